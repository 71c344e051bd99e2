//! Confines a Nexus endpoint's callers, its tenants, to one context and one record namespace.
//!
//! An input is checked as JSON, against an allowlist of fields. So a new field is refused until it
//! is listed.

use crate::identity::Label;
use crate::kubernetes::live::Live;
use crate::report::failure::{Code, Failure};
use crate::stack::marks;
use crate::text::{did_you_mean, printable, shortened};
use serde_json::{Map, Value};

/// The rule for what a tenant may put in one input field.
#[derive(Clone, Copy, Debug)]
pub enum FieldRule {
    /// Any value is allowed, at any depth.
    Open,
    /// The field bypasses a guard, or takes over someone else's objects.
    Escape,
    /// The field is an escape, unless the input is only a preview.
    EscapeUnlessPreview,
    /// The field reaches beyond the endpoint, for this reason.
    Closed(&'static str),
    Context,
    RecordNamespace,
    TaskQueue,
    /// A stack, as `STACK` or `RECORD-NAMESPACE/STACK`.
    Stack,
    /// An object whose fields are in these lists. A string is accepted too, but not a list, since
    /// serde would read that as the fields in their order.
    Object(&'static [FieldRules]),
    Each(&'static FieldRule),
    Both(&'static FieldRule, &'static FieldRule),
}

pub type FieldRules = &'static [(&'static str, FieldRule)];

/// The limits on what one endpoint's callers may reach.
pub struct Tenancy<'a> {
    pub context: &'a str,
    pub record_namespace: &'a Label,
    /// The task queue on which that context's work runs.
    pub task_queue: &'a str,
    pub allows_escapes: bool,
}

/// Whether a value asks for nothing, as a generated type's defaults do.
fn is_blank(value: &Value) -> bool {
    matches!(value, Value::Null | Value::Bool(false)) || value.as_array().is_some_and(Vec::is_empty)
}

fn escape_refused(path: &str) -> Failure {
    let why = "it is an escape or a take-over, and this endpoint's `escapes` does not allow those";
    Code::NotAllowed.because(why).about(path)
}

impl Tenancy<'_> {
    /// Refuses an input that reaches beyond the endpoint.
    pub fn check(&self, input: &Value, rules: &[FieldRules]) -> Result<(), Failure> {
        let not_an_object = || Code::InvalidInput.because("the input must be a JSON object");
        self.check_object(input.as_object().ok_or_else(not_an_object)?, rules, "")
    }

    fn check_object(
        &self,
        fields: &Map<String, Value>,
        rules: &[FieldRules],
        parent: &str,
    ) -> Result<(), Failure> {
        let listed = || rules.iter().copied().flatten();
        let is_preview = fields.get("preview").is_some_and(|preview| *preview == true);
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let path = format!("{parent}{}", shortened(&printable(name), 100));
            match listed().find(|(listed, _)| listed == name) {
                Some((_, FieldRule::EscapeUnlessPreview)) if is_preview => {}
                Some((_, rule)) => self.check_field(value, *rule, &path)?,
                None => {
                    let public = listed().filter(|(_, rule)| !matches!(rule, FieldRule::Closed(_)));
                    let hint = did_you_mean(name, public.map(|(name, _)| name)).unwrap_or_default();
                    return Err(Code::InvalidInput.because(format!("unknown field `{path}`{hint}")));
                }
            }
        }
        Ok(())
    }

    fn check_field(&self, value: &Value, rule: FieldRule, path: &str) -> Result<(), Failure> {
        let only = |what: &str, own: &str, given: Option<&str>| {
            if given == Some(own) {
                return Ok(());
            }
            let why = format!("this endpoint serves only the {what} {own}");
            Err(Code::NotAllowed.because(why).about(path))
        };
        let malformed = |expected| Code::InvalidInput.because(expected).about(path);
        let home = self.record_namespace.as_str();
        match rule {
            FieldRule::Open => Ok(()),
            FieldRule::Escape | FieldRule::EscapeUnlessPreview => {
                if self.allows_escapes || is_blank(value) {
                    Ok(())
                } else {
                    Err(escape_refused(path))
                }
            }
            FieldRule::Closed(_) if is_blank(value) => Ok(()),
            FieldRule::Closed(why) => Err(Code::NotAllowed
                .because(format!("an endpoint refuses it, since {why}"))
                .about(path)),
            FieldRule::Context => only("context", self.context, value.as_str()),
            FieldRule::RecordNamespace => only("record namespace", home, value.as_str()),
            FieldRule::TaskQueue => only("task queue", self.task_queue, value.as_str()),
            FieldRule::Stack => {
                let reference = value.as_str().ok_or_else(|| malformed("expected a stack"))?;
                let namespace = reference.split_once('/').map_or(home, |(namespace, _)| namespace);
                only("record namespace", home, Some(namespace))
            }
            FieldRule::Object(rules) => match value {
                Value::Object(fields) => self.check_object(fields, rules, &format!("{path}.")),
                Value::String(_) => Ok(()),
                _ => Err(malformed("expected an object")),
            },
            FieldRule::Each(rule) => {
                let items = value.as_array().ok_or_else(|| malformed("expected a list"))?;
                for (index, item) in items.iter().enumerate() {
                    self.check_field(item, *rule, &format!("{path}[{index}]"))?;
                }
                Ok(())
            }
            FieldRule::Both(first, second) => {
                self.check_field(value, *first, path)?;
                self.check_field(value, *second, path)
            }
        }
    }
}

/// Refuses a recorded input, such as the one that a retry repeats, if it uses an escape.
pub fn check_no_escape(input: &Value, rules: &[FieldRules]) -> Result<(), Failure> {
    let mut listed = rules.iter().copied().flatten();
    let used = listed.find(|(name, rule)| {
        matches!(rule, FieldRule::Escape | FieldRule::Both(FieldRule::Escape, _))
            && !is_blank(&input[name])
    });
    used.map_or(Ok(()), |(name, _)| Err(escape_refused(name)))
}

/// Refuses to tell a tenant about an object that only stacks of other record namespaces have.
pub fn check_readable(live: &Live, home: &Label) -> Result<(), Failure> {
    let holders = marks::holders(live).map(|(holder, _)| holder);
    let owners = holders.chain(marks::labelled_stack(live)).chain(marks::recorded_stack(live));
    let homes: Vec<Label> = owners.map(|stack| stack.record_namespace).collect();
    if homes.is_empty() || homes.contains(home) {
        return Ok(());
    }
    Err(Code::NotAllowed
        .because(format!("{} belongs to a stack outside the record namespace {home}", live.key)))
}
