//! Expands a batch file into one stack for each entry and context, by applying its defaults, its
//! expressions and its selector.

use super::stack::{CHART_FIELDS, UsedOutput};
use super::{BatchInput, BatchStack, MAX_STACKS};
use crate::failure::{Code, Failure};
use crate::input::DeployInput;
use crate::parse;
use serde_json::{Map, Value, json};
use slipway_policy::batch::expression::{Expression, Quoting, expand, fill_field};
use slipway_policy::identity::Digest;
use slipway_policy::stack::labels::{Labels, StackSelector};
use slipway_policy::text::did_you_mean;
use std::collections::BTreeMap;

type StackFields = Map<String, Value>;

const SOURCE_FIELDS: [&str; 5] = ["files", "kustomize", "chart", "oci", "source"];
const CHART_OPTIONS: [&str; 4] = ["releaseName", "reuseValues", "resetValues", "skipCrds"];
/// The fields that say which stack it is, and where.
const IDENTITY_FIELDS: [&str; 5] = ["name", "context", "contexts", "taskQueue", "recordNamespace"];
/// The fields that may use another stack's outputs, since they are not read until the stack's turn.
/// Every other field is pinned before the first write.
const FIELDS_ALLOWING_OUTPUTS: [&str; 8] =
    ["values", "set", "setString", "setJson", "image", "patch", "chart", "source"];

/// The values that a run supplies in addition to the batch file.
#[derive(Default)]
pub struct BatchArguments {
    pub vars: Vec<(String, String)>,
    pub selector: Option<StackSelector>,
    /// The context of a stack that names none, if that is known.
    pub context: Option<String>,
}

fn invalid(fault: impl std::fmt::Display) -> Failure {
    Code::InvalidInput.because(fault)
}

/// The variables of a batch file, by name. A null one has no default, and must be given.
struct BatchVariables(BTreeMap<String, Option<String>>);

impl BatchVariables {
    fn new(file: &Value, given: &BatchArguments) -> Result<Self, Failure> {
        let mut all = BTreeMap::new();
        let declared: Option<StackFields> = parse(&file["vars"]).map_err(|it| it.about("vars"))?;
        for (name, value) in declared.unwrap_or_default() {
            let text = match value {
                Value::Null => None,
                Value::String(text) => Some(text),
                value if value.is_boolean() || value.is_i64() => Some(value.to_string()),
                // Other numbers are refused, since YAML has already turned 1.10 into 1.1.
                _ => {
                    return Err(invalid(format!("vars.{name}: it must be text; put it in quotes")));
                }
            };
            all.insert(name, text);
        }
        let whole = file.to_string();
        for (name, value) in &given.vars {
            let mention = format!("vars.{name}");
            let ends_there = |(at, _)| whole[at + mention.len()..].starts_with([' ', '}']);
            if !all.contains_key(name) && !whole.match_indices(&mention).any(ends_there) {
                let hint = did_you_mean(name, all.keys()).unwrap_or_default();
                return Err(invalid(format!("--var {name}: the file has no such variable{hint}")));
            }
            all.insert(name.clone(), Some(value.clone()));
        }
        Ok(Self(all))
    }

    fn get(&self, name: &str) -> Result<String, String> {
        self.0.get(name).cloned().flatten().ok_or_else(|| {
            let others = self.0.keys().filter(|other| *other != name);
            let hint = did_you_mean(name, others).unwrap_or(format!("; give --var {name}=VALUE"));
            format!("the variable {name} has no value{hint}")
        })
    }

    /// Expands the variables in a field that is the same in every context.
    fn fill(&self, name: &str, value: &mut Value) -> Result<(), Failure> {
        let mut fill = |text: &str, quoting: Quoting| {
            expand(text, quoting, |expression| match expression {
                Expression::Var(name) => self.get(name),
                _ => Err("only a variable can stand here".to_owned()),
            })
        };
        fill_field(name, value, &mut fill).map_err(|fault| invalid(format!("{name}: {fault}")))
    }
}

/// Merges the defaults into a stack's fields. The stack's own field wins, except that its labels
/// are added to the default ones, and its values are layered over the default ones.
fn with_defaults(own: &StackFields, defaults: &StackFields) -> StackFields {
    let has_any = |names: &[&str]| names.iter().any(|name| own.contains_key(*name));
    let mut fields = defaults.clone();
    for alternatives in [&SOURCE_FIELDS[..], &["context", "contexts"]] {
        if has_any(alternatives) {
            fields.retain(|name, _| !alternatives.contains(&name.as_str()));
        }
    }
    if own.get("chart").or(fields.get("chart")).is_none_or(|chart| chart.is_null()) {
        let is_for_chart = |name: &str| {
            CHART_OPTIONS.contains(&name) || CHART_FIELDS.iter().any(|(field, _)| *field == name)
        };
        fields.retain(|name, _| !is_for_chart(name));
    }
    for (name, value) in own {
        let merged = match (name.as_str(), fields.remove(name), value) {
            ("labels", Some(Value::Object(mut all)), Value::Object(more)) => {
                all.extend(more.clone());
                all.into()
            }
            ("values", Some(first), more) if !more.is_null() => json!([first, more]),
            _ => value.clone(),
        };
        fields.insert(name.clone(), merged);
    }
    fields
}

/// A reference to another stack's output, not yet checked against that stack.
struct OutputRequest {
    stack: String,
    name: String,
    placeholder: String,
}

/// Expands the entries of a batch file into stacks.
struct EntryExpander<'a> {
    /// `None` if the batch is already expanded, or predates expressions.
    variables: Option<&'a BatchVariables>,
    default_context: Option<&'a str>,
}

impl EntryExpander<'_> {
    /// Returns the stacks of one entry, each with the outputs that it uses.
    fn stacks(
        &self,
        mut fields: StackFields,
    ) -> Result<Vec<(BatchStack, Vec<OutputRequest>)>, Failure> {
        let is_given = |name: &str| fields.get(name).is_some_and(|value| !value.is_null());
        let is_placed = ["context", "contexts", "taskQueue"].into_iter().any(is_given);
        let varies =
            |name: &str| fields.get(name).is_some_and(|it| it.to_string().contains("vars."));
        let is_variable = !is_placed || IDENTITY_FIELDS.into_iter().any(varies);
        let spelt_name = fields.get("name").and_then(Value::as_str).map(str::to_owned);
        for name in ["context", "contexts"] {
            if let Some((variables, value)) = self.variables.zip(fields.get_mut(name)) {
                variables.fill(name, value)?;
            }
        }
        let listed = fields.remove("contexts").unwrap_or_default();
        let listed: Option<Vec<String>> = parse(&listed).map_err(|it| it.about("contexts"))?;
        // One more than a batch may have is enough to refuse it.
        let mut contexts: Vec<Value> =
            listed.iter().flatten().take(MAX_STACKS + 1).map(|it| json!(it)).collect();
        match fields.remove("context").filter(|context| !context.is_null()) {
            Some(_) if !contexts.is_empty() => {
                return Err(invalid("give only one of context and contexts"));
            }
            single if contexts.is_empty() => contexts.push(single.unwrap_or_default()),
            _ => {}
        }
        let mut stacks = Vec::new();
        for context in contexts {
            let mut fields = fields.clone();
            let wanted = self.fill(&mut fields, context.as_str())?;
            fields.insert("context".to_owned(), context);
            let mut stack = BatchStack::try_from(fields)?;
            if self.variables.is_some() && is_variable {
                stack.state.variable_entry.clone_from(&spelt_name);
            }
            stacks.push((stack, wanted));
        }
        Ok(stacks)
    }

    fn fill(
        &self,
        fields: &mut StackFields,
        context: Option<&str>,
    ) -> Result<Vec<OutputRequest>, Failure> {
        let Some(variables) = self.variables else { return Ok(Vec::new()) };
        // Another task queue's workers have a default context of their own.
        let context =
            context.or(self.default_context.filter(|_| !fields.contains_key("taskQueue")));
        // The salt keeps any text in the file or in a variable from equalling a placeholder.
        let salt = Digest::of(json!([fields, variables.0]).to_string().as_bytes());
        let mut wanted: Vec<OutputRequest> = Vec::new();
        for (field, value) in fields {
            let mut value_of = |expression: Expression<'_>| match expression {
                Expression::Var(name) => variables.get(name),
                Expression::Context => context
                    .map(str::to_owned)
                    .ok_or_else(|| "the stack has no context; give it one".to_owned()),
                Expression::Output { stack, name }
                    if FIELDS_ALLOWING_OUTPUTS.contains(&field.as_str()) =>
                {
                    let tag = Digest::of(format!("{salt} {stack}.{name}").as_bytes());
                    let placeholder = format!("unknown-output-{}", tag.short(10));
                    if wanted.iter().all(|known| known.placeholder != placeholder) {
                        wanted.push(OutputRequest {
                            stack: stack.to_owned(),
                            name: name.to_owned(),
                            placeholder: placeholder.clone(),
                        });
                    }
                    Ok(placeholder)
                }
                Expression::Output { .. } => {
                    Err("an output can stand only in a chart's values, an image or a patch"
                        .to_owned())
                }
            };
            let mut fill = |text: &str, quoting: Quoting| expand(text, quoting, &mut value_of);
            fill_field(field, value, &mut fill)
                .map_err(|fault| invalid(format!("{field}: {fault}")))?;
        }
        Ok(wanted)
    }
}

fn used_output(
    user: &BatchStack,
    wanted: OutputRequest,
    all: &[BatchStack],
) -> Result<UsedOutput, String> {
    let OutputRequest { stack, name, placeholder } = wanted;
    let spelt = format!("outputs.{stack}.{name}");
    if user.depends_on.iter().all(|needed| needed.as_str() != stack) {
        return Err(format!("it uses {spelt}, so its dependsOn must have {stack}"));
    }
    let producer = all.iter().find(|it| it.name().as_str() == stack && it.place() == user.place());
    let producer =
        producer.ok_or(format!("it uses {spelt}, and its own context has no stack {stack}"))?;
    let outputs = &producer.deploy.options.outputs;
    let output = outputs.get(&name).cloned().ok_or_else(|| {
        let hint = did_you_mean(&name, outputs.keys()).unwrap_or_default();
        format!("it uses {spelt}, and {stack} has no such output{hint}")
    })?;
    let namespace = producer.deploy.manifests.namespace.clone();
    Ok(UsedOutput { name: format!("{stack}.{name}"), placeholder, output, namespace })
}

/// Parses and expands a batch. If `given` is `None`, its strings are taken literally.
pub(super) fn read(json: &Value, given: Option<&BatchArguments>) -> Result<BatchInput, Failure> {
    let Value::Object(mut file) = json.clone() else {
        return Err(invalid("a batch is a mapping with a list of `stacks`"));
    };
    let variables = given.map(|given| BatchVariables::new(json, given)).transpose()?;
    file.remove("vars");
    let entries = file
        .insert("stacks".to_owned(), json!([]))
        .ok_or_else(|| invalid("missing field `stacks`"))?;
    let entries: Vec<StackFields> = parse(&entries).map_err(|it| it.about("stacks"))?;
    let defaults: Option<StackFields> =
        parse(&file.remove("defaults").unwrap_or_default()).map_err(|it| it.about("defaults"))?;
    let defaults = defaults.unwrap_or_default();
    if defaults.contains_key("name") {
        return Err(invalid("defaults: each stack has a name of its own"));
    }
    if let Some(variables) = &variables {
        for (name, value) in file.iter_mut().filter(|(name, _)| *name != "resume") {
            variables.fill(name, value)?;
        }
    }
    let mut batch: BatchInput = parse(&file.into())?;
    let default_context = given.and_then(|given| given.context.as_deref());
    let expansion = EntryExpander { variables: variables.as_ref(), default_context };
    let mut wanted_by_each = Vec::new();
    for (entry, own) in entries.iter().enumerate() {
        let stacks = expansion.stacks(with_defaults(own, &defaults));
        for (mut stack, wanted) in stacks.map_err(|it| it.about(format!("stacks[{entry}]")))? {
            stack.entry = entry;
            let DeployInput { target, options, .. } = &mut stack.deploy;
            target.by = target.by.take().or(batch.by.clone());
            // A named batch fully declares its stacks, so no labels means an empty set.
            if batch.name.is_some() && given.is_some() {
                options.labels.get_or_insert_default();
            }
            batch.stacks.push(stack);
            wanted_by_each.push(wanted);
        }
        if batch.stacks.len() > MAX_STACKS {
            break;
        }
    }
    for (at, wanted) in wanted_by_each.into_iter().enumerate().filter(|(_, it)| !it.is_empty()) {
        let stack = &batch.stacks[at];
        let used = wanted.into_iter().map(|wanted| used_output(stack, wanted, &batch.stacks));
        let used = used.collect::<Result<_, _>>();
        let used = used.map_err(|fault| invalid(format!("stacks[{}]: {fault}", stack.entry)))?;
        batch.stacks[at].state.outputs = used;
    }
    batch.selector = given.and_then(|given| given.selector.clone()).or(batch.selector);
    batch.is_expanded = true;
    Ok(batch)
}

impl BatchInput {
    /// Moves the stacks that the selector does not match to `unselected`, and drops empty stages.
    pub(super) fn select(&mut self) -> Result<(), Failure> {
        let Some(selector) = &self.selector else { return Ok(()) };
        let is_left_out = |stack: &mut BatchStack| {
            !selector.matches(&stack.deploy.options.labels_after(&Labels::new()))
        };
        for mut stack in self.stacks.extract_if(.., is_left_out) {
            stack.drop_source();
            self.unselected.push(stack);
        }
        if self.stacks.is_empty() {
            return Err(invalid(format!("no stack of the batch has the labels {selector}")));
        }
        self.stages
            .retain(|stage| self.stacks.iter().any(|it| it.stage.as_ref() == Some(&stage.name)));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
