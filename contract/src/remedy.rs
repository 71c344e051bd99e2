//! The next steps that a result suggests, as CLI commands and as workflow inputs.

use crate::input::{FinalizerRelease, Target};
use crate::workflow;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use slipway_policy::adoption::AdoptionSource;
use slipway_policy::identity::{Label, ObjectName, StackRef};
use std::fmt;

/// A next step that a result can suggest.
#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    Status,
    History,
    FollowLogs,
    Retry,
    Approve,
    Reject,
    /// Answers the stage that waits in the batch of this workflow id.
    ApproveStage(String),
    RejectStage(String),
    Dismiss,
    Rollback,
    Test,
    PreviewAdoption(AdoptionSource),
    Deploy,
    Teardown,
    PreviewTeardown,
    /// Previews the teardown of a stack that is not in the caller's record namespace.
    PreviewTeardownElsewhere,
    TeardownWith(Escape),
    /// Tears down again, and removes all these finalizers in one command.
    Release(Vec<FinalizerRelease>),
    Restore,
    Unprotect,
    /// Deploys the revision again, and deletes what it does not declare.
    Prune {
        revision: u32,
    },
    /// Deploys the revision again, over whoever has changed its fields.
    UndoDrift {
        revision: u32,
    },
    /// Like `UndoDrift`, and also removes the fields that people have added.
    RevertEdits {
        revision: u32,
    },
}

/// A suggested next step, in a form that a Temporal client can run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Suggestion {
    /// The workflow to start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// The workflow's input. A deploy's lacks only the `source`.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub input: Map<String, Value>,
    /// Fields to add to the original input before it is sent again, in place of a new `workflow`.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub add: Map<String, Value>,
    /// The update to send to the waiting workflow, in place of a new `workflow`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<String>,
    /// The line of `next` that does the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

/// An option that a refused deploy needs in order to succeed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    TakeOver,
    ForceConflicts,
    AllowMove,
    ReuseValues,
    ResetValues,
}

impl Permission {
    /// The options that a deploy may need in any combination.
    pub const CUMULATIVE: [Self; 3] = [Self::TakeOver, Self::ForceConflicts, Self::AllowMove];
    /// The options for chart values, of which a deploy needs only one.
    pub const VALUES_CHOICES: [Self; 2] = [Self::ReuseValues, Self::ResetValues];

    /// Returns the option's name as an input field and as a flag.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::TakeOver => ("takeOver", "--take-over"),
            Self::ForceConflicts => ("forceConflicts", "--force-conflicts"),
            Self::AllowMove => ("allowMove", "--allow-move"),
            Self::ReuseValues => ("reuseValues", "--reuse-values"),
            Self::ResetValues => ("resetValues", "--reset-values"),
        }
    }
}

/// Returns a command that takes a batch's workflow id in place of a stack's name.
pub fn batch_command(verb: &str, batch: &str) -> String {
    format!("slipway {verb} {}", slipway_policy::text::shell_quoted(batch))
}

impl Suggestion {
    /// Suggests the same input again with an escape, for an activity's caller, who has no command
    /// to run.
    pub fn with_escape(escape: &Escape) -> Self {
        Self { add: escape.fields().as_object().cloned().unwrap_or_default(), ..Self::default() }
    }

    pub fn with_permissions(permissions: &[Permission]) -> Self {
        let add = permissions.iter().map(|it| (it.names().0.to_owned(), json!(true)));
        Self { add: add.collect(), ..Self::default() }
    }
}

/// One override of one delete rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Escape {
    Forget,
    NoHooks,
    DeleteLeftovers,
    DeleteOccupants(String),
    LetKroDelete(ObjectName),
    ReleaseFinalizer(FinalizerRelease),
    IgnoreDependant(StackRef),
}

impl Escape {
    fn fields(&self) -> Value {
        match self {
            Self::Forget => json!({"forget": true}),
            Self::NoHooks => json!({"noHooks": true}),
            Self::DeleteLeftovers => json!({"deleteLeftovers": true}),
            Self::DeleteOccupants(namespace) => json!({"deleteOccupants": [namespace]}),
            Self::LetKroDelete(child) => json!({"letKroDelete": [child]}),
            Self::ReleaseFinalizer(release) => json!({"releaseFinalizer": [release]}),
            Self::IgnoreDependant(stack) => json!({"ignoreDependant": [stack]}),
        }
    }

    fn words(&self) -> Vec<String> {
        let (flag, value) = match self {
            Self::Forget => ("--forget", None),
            Self::NoHooks => ("--no-hooks", None),
            Self::DeleteLeftovers => ("--delete-leftovers", None),
            Self::DeleteOccupants(namespace) => ("--delete-occupants", Some(namespace.clone())),
            Self::LetKroDelete(child) => ("--let-kro-delete", Some(child.to_string())),
            Self::ReleaseFinalizer(release) => ("--release-finalizer", Some(release.to_string())),
            Self::IgnoreDependant(stack) => ("--ignore-dependant", Some(stack.to_string())),
        };
        std::iter::once(flag.to_owned()).chain(value).collect()
    }
}

impl fmt::Display for Escape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words().join(" "))
    }
}

impl Remedy {
    pub fn suggestion(&self, target: &Target) -> Suggestion {
        use crate::call::{self, Call};
        let command = Some(self.command(target));
        let update = |name: &str| Suggestion {
            update: Some(name.to_owned()),
            command: command.clone(),
            ..Suggestion::default()
        };
        let (workflow, fields) = match self {
            Self::Approve | Self::ApproveStage(_) => return update(workflow::APPROVE),
            Self::Reject | Self::RejectStage(_) => return update(workflow::REJECT),
            Self::Dismiss => (call::Dismiss::NAME, json!({})),
            Self::Rollback => (workflow::ROLLBACK, json!({})),
            Self::Test => (workflow::TEST, json!({})),
            Self::PreviewAdoption(from) => {
                (workflow::ADOPT, json!({"from": from, "preview": true}))
            }
            Self::Status => (call::Status::NAME, json!({})),
            Self::History => (call::History::NAME, json!({})),
            Self::FollowLogs => (call::Logs::NAME, json!({})),
            Self::Unprotect => (call::Protect::NAME, json!({"off": true})),
            Self::Retry => (workflow::RETRY, json!({})),
            Self::Restore => (workflow::RESTORE, json!({})),
            Self::Deploy => (workflow::DEPLOY, json!({})),
            Self::Teardown => (workflow::TEARDOWN, json!({})),
            Self::PreviewTeardown | Self::PreviewTeardownElsewhere => {
                (workflow::TEARDOWN, json!({"preview": true}))
            }
            Self::TeardownWith(escape) => (workflow::TEARDOWN, escape.fields()),
            Self::Release(releases) => (workflow::TEARDOWN, json!({"releaseFinalizer": releases})),
            Self::Prune { revision } => {
                (workflow::ROLLBACK, json!({"revision": revision, "prune": "owned-only"}))
            }
            Self::UndoDrift { revision } => {
                (workflow::ROLLBACK, json!({"revision": revision, "forceConflicts": true}))
            }
            Self::RevertEdits { revision } => (
                workflow::ROLLBACK,
                json!({"revision": revision, "forceConflicts": true, "revertEdits": true}),
            ),
        };
        let aim = json!({"stack": target.stack, "context": target.context, "recordNamespace": target.record_namespace});
        let given = [aim, fields].into_iter().filter_map(|it| it.as_object().cloned()).flatten();
        Suggestion {
            workflow: Some(workflow.to_owned()),
            input: given.filter(|(_, value)| !value.is_null()).collect(),
            command,
            ..Suggestion::default()
        }
    }

    pub fn command(&self, target: &Target) -> String {
        match self {
            Self::Status => target.command("status", &[]),
            Self::History => target.command("history", &[]),
            Self::FollowLogs => target.command("logs", &[&"--follow"]),
            Self::Retry => target.command("retry", &[]),
            Self::Approve => target.command("approve", &[]),
            Self::Reject => target.command("reject", &[]),
            Self::ApproveStage(batch) => batch_command("approve", batch),
            Self::RejectStage(batch) => batch_command("reject", batch),
            Self::Dismiss => target.command("dismiss", &[]),
            Self::Rollback => target.command("rollback", &[]),
            Self::Test => target.command("test", &[]),
            Self::PreviewAdoption(from) => {
                target.command("adopt", &[&"--from", from, &"--preview"])
            }
            Self::Deploy => target.command("deploy", &[&"-f", &"FILE"]),
            Self::Teardown => target.command("teardown", &[]),
            Self::PreviewTeardown => target.command("teardown", &[&"--preview"]),
            // Even the default namespace is spelt out, or the caller's own would take its place.
            Self::PreviewTeardownElsewhere => {
                let mut target = target.clone();
                let namespace =
                    target.record_namespace.take().unwrap_or_else(Label::default_record_namespace);
                target.command("teardown", &[&"--preview", &"--record-namespace", &namespace])
            }
            Self::TeardownWith(escape) => {
                let words = escape.words();
                let words: Vec<&dyn fmt::Display> = words.iter().map(|word| word as _).collect();
                target.command("teardown", &words)
            }
            Self::Release(releases) => {
                let words = releases
                    .iter()
                    .flat_map(|it| [&"--release-finalizer" as &dyn fmt::Display, it]);
                target.command("teardown", &words.collect::<Vec<_>>())
            }
            Self::Restore => target.command("restore", &[]),
            Self::Unprotect => target.command("protect", &[&"--off"]),
            Self::Prune { revision } => target.command("rollback", &[revision, &"--prune"]),
            Self::UndoDrift { revision } => {
                target.command("rollback", &[revision, &"--force-conflicts"])
            }
            Self::RevertEdits { revision } => {
                target.command("rollback", &[revision, &"--force-conflicts", &"--revert-edits"])
            }
        }
    }
}
