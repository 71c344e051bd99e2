//! Calls: the workflows that run a single activity, to read a record or make a small change to it.
//!
//! The CLI does the same work in its own process, unless it is given `--remote`.

use crate::Input;
use crate::compose::compose;
use crate::input::Target;
use crate::remedy::{Remedy, Suggestion};
use crate::view;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_policy::identity::{Label, ObjectName};
use slipway_policy::stack::labels::StackSelector;
use slipway_policy::text::period::Period;

/// The workflow name, input and output of a call.
pub trait Call: 'static {
    const NAME: &'static str;
    type Input: Input + Send + Sync;
    type Output: Serialize + DeserializeOwned + Send;
}

macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident($input:ty) -> $output:ty;)+) => {$(
        $(#[$doc])*
        pub struct $name;

        impl $crate::call::Call for $name {
            const NAME: &'static str = concat!("slipway.", stringify!($name));
            type Input = $input;
            type Output = $output;
        }
    )+};
}
pub(crate) use calls;

calls! {
    List(ListInput) -> CallReply<view::StackListing>;
    Status(StatusInput) -> CallReply<view::Status>;
    History(StackInput) -> CallReply<view::StackHistory>;
    Drift(DriftInput) -> CallReply<view::DriftResult>;
    Logs(StackInput) -> CallReply<view::StackLogs>;
    Show(ShowInput) -> CallReply<view::Show>;
    Explain(ExplainInput) -> CallReply<view::Explanation>;
    Wait(StackInput) -> crate::report::Report;
    Protect(ProtectInput) -> CallReply<view::Protection>;
    Dismiss(StackInput) -> CallReply<view::Dismissal>;
    Cancel(StackInput) -> CallReply<view::Cancellation>;
    /// Internal: decides which operation `slipway.Retry` runs.
    ChooseRetry(crate::input::RetryInput) -> ChosenOperation;
    /// Internal: finds the operations that `retry --all` would repeat.
    FindRetries(FindRetriesInput) -> DueRetries;
    /// Internal: decides which deploy `slipway.Rollback` runs.
    ChooseRollback(crate::input::RollbackInput) -> ChosenOperation;
    /// Internal: decides which deploy `slipway.Restore` runs.
    ChooseRestore(crate::input::RestoreInput) -> ChosenOperation;
}

/// The operation that a retry, a rollback or a restore must run, as decided from the record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChosenOperation {
    Run {
        request: crate::record::OperationInput,
        notes: Vec<String>,
        warnings: Vec<String>,
    },
    /// The record is lost, and the stack is half deleted. A person must confirm its teardown.
    Confirm(Target),
    /// There is nothing to do, and the report says why.
    Done(Box<crate::report::Report>),
}

compose! {
    FindRetriesInput { place: CallTarget, options: crate::input::RetryOptions }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DueRetries {
    pub due: Vec<DueRetry>,
    /// A warning for each stack that is skipped.
    pub warnings: Vec<String>,
}

/// A stack that `retry --all` would retry, with a preview of that retry.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DueRetry {
    pub stack: Label,
    pub preview: crate::report::Report,
    pub has_gate: bool,
    pub seen: crate::input::SeenRetry,
}

/// The result of a call, and the JSON of the command of that name.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "{Body}Reply")]
pub struct CallReply<Body> {
    pub ok: bool,
    #[serde(flatten)]
    pub body: Body,
    /// The commands that a person would run next.
    pub next: Vec<String>,
    /// The next steps in a form for programs, where a Slipway workflow can perform them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Suggestion>,
    /// The `pageToken` of the next page, if the list was truncated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

impl<Body> CallReply<Body> {
    pub fn new(body: Body) -> Self {
        Self { ok: true, body, next: Vec::new(), remedies: Vec::new(), next_page_token: None }
    }

    /// Suggests a next step, in both `next` and `remedies`.
    pub fn offer(&mut self, remedy: &Remedy, target: &Target) {
        let command = remedy.command(target);
        if !self.next.contains(&command) {
            self.next.push(command);
            self.remedies.push(remedy.suggestion(target));
        }
    }
}

compose! {
    /// The input of a workflow that needs only the stack.
    StackInput { target: Target }
}
compose! {
    /// The input of `slipway.List`.
    #[derive(Default)]
    ListInput { place: CallTarget, options: ListOptions, page: PageRequest }
}
compose! {
    /// The input of `slipway.Status`.
    StatusInput { target: Target, options: StatusOptions, page: PageRequest }
}
compose! {
    /// The input of `slipway.Drift`.
    DriftInput { target: Target<Option<Label>>, options: DriftOptions, page: PageRequest }
}
compose! {
    /// The input of `slipway.Show`.
    ShowInput { target: Target, options: ShowOptions, page: PageRequest }
}
compose! {
    /// The input of `slipway.Explain`.
    #[derive(Default)]
    ExplainInput { place: CallTarget, options: ExplainOptions, page: PageRequest }
}
compose! {
    /// The input of `slipway.Protect`.
    ProtectInput { target: Target, options: ProtectOptions }
}

/// A cluster, a record namespace and a caller: a [`Target`] without a stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CallTarget {
    /// A context of the worker's kubeconfig. Default: its current one.
    pub context: Option<String>,
    /// The namespace of the stacks' records. Default: the worker's setting, or slipway-system.
    pub record_namespace: Option<Label>,
    /// The caller's name.
    pub by: Option<String>,
    /// The time limit for each wait on the cluster. Default: 10m.
    pub timeout: Option<Period>,
    /// The task queue of the Nexus endpoint that the request came through.
    #[schemars(skip)]
    pub endpoint: Option<String>,
}

impl CallTarget {
    pub fn target<Name>(&self, stack: Name) -> Target<Name> {
        let Self { context, record_namespace, by, timeout, endpoint } = self.clone();
        Target { context, record_namespace, by, timeout, endpoint, ..Target::of(stack) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListOptions {
    /// Lists only the stacks that need a person.
    pub failed: bool,
    /// Lists the stacks of every context that the worker serves.
    pub all_contexts: bool,
    /// Lists only the stacks whose labels match.
    pub selector: Option<StackSelector>,
}

/// The ways to check several stacks for drift. Either one may replace `stack`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DriftOptions {
    /// Checks every stack of the record namespace.
    pub all: bool,
    /// Checks the stacks whose labels match.
    pub selector: Option<StackSelector>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusOptions {
    /// Searches every kind for the children of custom resources, not only the likeliest.
    pub all_kinds: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ShowOptions {
    /// The revision to show. Default: the latest.
    pub revision: Option<u32>,
    /// Shows only what has changed from this revision.
    pub against: Option<u32>,
}

/// The subject of an explanation. Give exactly one field.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExplainOptions {
    /// The object to explain, as `KIND[.GROUP]/[NAMESPACE/]NAME`.
    pub object: Option<ObjectName>,
    /// Explains every terminating object in the cluster, grouped by cause.
    pub stuck: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProtectOptions {
    /// Removes the stack's protection.
    pub off: bool,
}

/// Selects one page of a long list. Each page is read afresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PageRequest {
    /// The most entries to return. Default: as many as fit a payload.
    pub page_size: Option<std::num::NonZeroUsize>,
    /// The `nextPageToken` of the page before.
    pub page_token: Option<String>,
}

/// The calls whose replies are paginated.
pub const PAGED_CALLS: [&str; 5] =
    [List::NAME, Status::NAME, Drift::NAME, Show::NAME, Explain::NAME];
/// The fields of a reply that hold its list. No reply has more than one.
const LIST_FIELDS: [&str; 4] = ["stacks", "objects", "manifests", "causes"];
const PAGE_BYTES: usize = 400 * 1024;

impl PageRequest {
    /// Cuts the list of a reply down to this page.
    pub fn apply_to(&self, reply: &mut Value) {
        let Some(name) = LIST_FIELDS.into_iter().find(|name| reply[name].is_array()) else {
            return;
        };
        let Value::Array(entries) = reply[name].take() else { return };
        // Stacks come and go between pages, so their token is a name and not a position.
        let token = |(index, entry): (usize, Value)| match entry["stack"].as_str() {
            Some(stack) => {
                (format!("{}\t{stack}", entry["context"].as_str().unwrap_or_default()), entry)
            }
            None => (format!("{index:010}"), entry),
        };
        let mut entries: Vec<(String, Value)> =
            entries.into_iter().enumerate().map(token).collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.retain(|(token, _)| Some(token) > self.page_token.as_ref());
        let fitting = crate::cap::count_fitting(
            entries.iter().map(|(_, entry)| entry.to_string().len()),
            PAGE_BYTES,
        );
        let kept = fitting.max(1).min(self.page_size.map_or(usize::MAX, Into::into));
        if kept < entries.len() {
            entries.truncate(kept);
            reply["nextPageToken"] = entries[kept - 1].0.clone().into();
        }
        reply[name] = entries.into_iter().map(|(_, entry)| entry).collect();
    }

    /// Adds the next page to a reply.
    pub fn join(reply: &mut Value, mut page: Value) {
        for name in LIST_FIELDS {
            if let (Some(Value::Array(all)), Some(Value::Array(more))) =
                (reply.get_mut(name), page.get_mut(name))
            {
                all.append(more);
            }
        }
        reply["nextPageToken"] = page["nextPageToken"].take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn page_of(mut reply: Value, size: usize, earlier: &Value) -> Value {
        let page_token = earlier["nextPageToken"].as_str().map(str::to_owned);
        PageRequest { page_size: size.try_into().ok(), page_token }.apply_to(&mut reply);
        reply
    }

    #[test]
    fn pages_fit_a_payload_and_add_up_to_the_whole() {
        let objects: Vec<Value> = (0..900).map(|n| json!({"n": n, "x": "x".repeat(999)})).collect();
        let whole = json!({"objects": objects});
        let mut joined = page_of(whole.clone(), 0, &Value::Null);
        while joined["nextPageToken"].is_string() {
            let page = page_of(whole.clone(), 0, &joined);
            assert!(page.to_string().len() < 512 * 1024);
            PageRequest::join(&mut joined, page);
        }
        assert_eq!(joined["objects"], whole["objects"]);
    }

    #[test]
    fn a_stack_that_goes_between_pages_hides_no_other() {
        let listing = |names: &[&str]| json!({"stacks": names.iter().map(|name| json!({"stack": name})).collect::<Vec<_>>()});
        let first = page_of(listing(&["a", "b", "c"]), 2, &Value::Null);
        assert_eq!(page_of(listing(&["b", "c"]), 2, &first), listing(&["c"]));
    }
}
