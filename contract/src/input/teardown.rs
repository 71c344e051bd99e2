//! The options of a teardown, and its escapes.

use super::{RemovalInput, TeardownInput};
use crate::failure::{Code, Failure};
use crate::remedy::Escape;
use crate::step::DeleteGate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::{Digest, Label, ObjectName, StackRef};
use slipway_policy::record::Timer;
use slipway_policy::text::period::Period;
use std::{fmt, str::FromStr};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TeardownOptions {
    /// Leaves the stack's CRDs in place.
    pub keep_crds: bool,
    /// Waits for an `approve` update before any delete.
    pub gated: bool,
    /// How long the gate waits for an answer. Default: 48h.
    pub gate_timeout: Option<Period>,
    /// Returns what the teardown would do, and writes nothing.
    pub preview: bool,
    /// The digest of a preview, from its `plan` field. The teardown deletes what that preview
    /// showed, or fails as `StalePlan`.
    pub expect: Option<Digest>,
    /// The digest of the confirmed list of deletes, which is in the record. Set by the CLI after a
    /// prompt.
    #[schemars(skip)]
    pub approved: Option<Digest>,
    /// When the record was read, by the cluster's clock. Set if the stack was chosen by its record.
    #[schemars(skip)]
    pub requested: Option<jiff::Timestamp>,
    /// The id of the mandate that the teardown continues under. Set for a retry.
    #[schemars(skip)]
    pub mandate: Option<String>,
    /// The id of the expiry timer that started the teardown. The teardown runs only if that timer
    /// is still the stack's.
    #[schemars(skip)]
    pub expiry_timer: Option<String>,
    /// How long to keep retrying unattended, if the teardown is blocked or retains something.
    pub keep_trying: Option<Period>,
    /// The number of tries so far. Set by the timer.
    #[schemars(skip)]
    pub tries: Option<u32>,
    /// The span of the first try, or else of the operation that set the timer. Set by the timer.
    #[schemars(skip)]
    pub linked_span: Option<crate::span_attribute::SpanLink>,
    /// Stops the stack's workloads now, and tears down after this long.
    pub hold: Option<Period>,
    /// Deletes nothing: takes the stack's marks off its objects, and removes its record.
    pub disown: bool,
}

/// The kind of teardown that was asked for. `Until` is a hold's length in an input, and its timer
/// in a step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TeardownMode<Until> {
    Preview,
    Disown,
    Hold(Until),
    /// Deletes once a person has approved the preview.
    Gated,
    Delete,
}

/// The options that override a delete rule. They apply to one operation, and a retry repeats none
/// but `noHooks`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Escapes {
    /// Finalizers to remove, each as `OBJECT=FINALIZER`. A part of `OBJECT` may end in `*`.
    pub release_finalizer: Vec<FinalizerRelease>,
    /// The stack's own namespaces to delete even though other objects are in them.
    pub delete_occupants: Vec<Label>,
    /// The UIDs of the occupants that a preview listed. If given, any other occupant still keeps
    /// its namespace, so an empty list allows none.
    pub listed_occupants: Option<Vec<String>>,
    /// Deletes the claims that the stack's StatefulSets made, and the webhook configurations and
    /// APIServices whose only backends are the stack's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delete_leftovers: bool,
    /// Drops retained objects from the record, and leaves them in the cluster.
    pub forget: bool,
    /// Runs no delete hook.
    pub no_hooks: bool,
    /// Dependent stacks that must not block this teardown.
    pub ignore_dependant: Vec<StackRef>,
    /// Protected children that kro is allowed to delete.
    pub let_kro_delete: Vec<ObjectName>,
}

impl TeardownInput {
    /// Returns the teardown's mode, or refuses options that cannot go together.
    pub fn mode(&self) -> Result<TeardownMode<Period>, Failure> {
        let TeardownOptions { hold, disown, gated, expect, preview, .. } = &self.options;
        let deletes_now =
            *gated || expect.is_some() || self.escapes.forget || !self.escapes.named().is_empty();
        match (*hold, disown) {
            (Some(_), true) => Err(Code::InvalidInput.because("give only one of hold and disown")),
            (Some(_), _) | (_, true) if deletes_now => Err(Code::InvalidInput
                .because("hold and disown go with no gate, no expect and no escape")),
            _ if *preview => Ok(TeardownMode::Preview),
            (Some(length), _) => Ok(TeardownMode::Hold(length)),
            (None, true) => Ok(TeardownMode::Disown),
            (None, false) if *gated => Ok(TeardownMode::Gated),
            (None, false) => Ok(TeardownMode::Delete),
        }
    }
}

impl RemovalInput {
    /// Returns the mode of a teardown's first step. A step that was scheduled before format 3 has a
    /// `mode` only for a hold or a disown.
    pub fn mode(&self) -> TeardownMode<Timer> {
        let step = self.within.details();
        match (step.mode, step.gate) {
            _ if self.options.preview => TeardownMode::Preview,
            (Some(mode), _) => mode,
            (None, Some(DeleteGate::Ask)) => TeardownMode::Gated,
            (None, _) => TeardownMode::Delete,
        }
    }
}

impl Escapes {
    /// Returns the escapes that are aimed at particular objects. Each displays as the flag that
    /// begins its line in a report's `escapes`.
    pub fn named(&self) -> Vec<Escape> {
        let releases = self.release_finalizer.iter().cloned().map(Escape::ReleaseFinalizer);
        let occupants =
            self.delete_occupants.iter().map(|it| Escape::DeleteOccupants(it.to_string()));
        let children = self.let_kro_delete.iter().cloned().map(Escape::LetKroDelete);
        let dependants = self.ignore_dependant.iter().cloned().map(Escape::IgnoreDependant);
        let leftovers = self.delete_leftovers.then_some(Escape::DeleteLeftovers);
        releases.chain(occupants).chain(leftovers).chain(children).chain(dependants).collect()
    }
}

/// A finalizer to remove from one object, or from each that matches a pattern like `Widget/shop/*`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", rename = "FinalizerRelease")]
pub struct FinalizerRelease {
    pub object: ObjectName,
    pub finalizer: String,
}
slipway_policy::serde_as_text!(FinalizerRelease, |release| release.to_string());

impl FromStr for FinalizerRelease {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let sides = text.rsplit_once('=').filter(|(_, finalizer)| !finalizer.is_empty());
        let (object, finalizer) = sides.ok_or(format!("{text:?} is not OBJECT=FINALIZER"))?;
        Ok(Self { object: object.parse()?, finalizer: finalizer.to_owned() })
    }
}

impl fmt::Display for FinalizerRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.object, self.finalizer)
    }
}
