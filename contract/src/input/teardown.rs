//! The options of a teardown, and its escapes.

use super::{RemovalInput, TeardownInput};
use crate::failure::{Code, Failure};
use crate::remedy::Escape;
use crate::step::Gating;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::{Digest, Label, ObjectName, StackRef};
use slipway_policy::period::Period;
use slipway_policy::record::Timer;
use std::{fmt, str::FromStr};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TeardownOptions {
    pub keep_crds: bool,
    /// Holds for an `approve` update before any delete.
    pub gated: bool,
    /// Default: 48h.
    pub gate_timeout: Option<Period>,
    /// Returns what the teardown would do, and writes nothing.
    pub preview: bool,
    /// The `plan` of a preview. The teardown deletes what that showed, or fails as `StalePlan`.
    pub expect: Option<Digest>,
    /// Set by the CLI after a prompt: the digest of the list that was confirmed, which is in the record.
    #[schemars(skip)]
    pub approved: Option<Digest>,
    /// Set where a stack was chosen by its record: when that was read, by the cluster's clock.
    #[schemars(skip)]
    pub requested: Option<jiff::Timestamp>,
    /// Set for a retry: the id of the mandate that it carries on under.
    #[schemars(skip)]
    pub mandate: Option<String>,
    /// Set by an expiry timer, to its own id: tears down only if that timer is still the stack's.
    #[schemars(skip)]
    pub expiry_timer: Option<String>,
    /// If it is blocked or keeps something, it tries again by itself for this long.
    pub keep_trying: Option<Period>,
    /// Set by that timer: how many tries there have been.
    #[schemars(skip)]
    pub tries: Option<u32>,
    /// Set by that timer: the span of the first try, or else of the operation that set the timer.
    #[schemars(skip)]
    pub linked_span: Option<crate::span_attribute::SpanLink>,
    /// Stops the stack's workloads now, and tears down after this long.
    pub hold: Option<Period>,
    /// Deletes nothing: takes the stack's marks off its objects, and removes its record.
    pub disown: bool,
}

/// What a teardown is asked to do. A hold has its length in an input, and its timer in a step.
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

/// Ways past a guard. They hold for one operation, and a retry repeats none but `noHooks`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Escapes {
    /// `OBJECT=FINALIZER`. A part of `OBJECT` may end in `*`.
    pub release_finalizer: Vec<Release>,
    /// Namespaces of the stack's own that go with their occupants.
    pub delete_occupants: Vec<Label>,
    /// The UIDs that a preview listed. If given, any other occupant still keeps its namespace,
    /// so an empty list allows none.
    pub listed_occupants: Option<Vec<String>>,
    /// Deletes the claims that the stack's StatefulSets made, and the webhook configurations and
    /// APIServices whose only backends are the stack's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delete_leftovers: bool,
    /// Lets go of whatever is retained.
    pub forget: bool,
    /// Runs no delete hook.
    pub no_hooks: bool,
    /// Stacks that depend on this one, and are left without it.
    pub ignore_dependant: Vec<StackRef>,
    /// Protected children that kro may delete.
    pub let_kro_delete: Vec<ObjectName>,
}

impl TeardownInput {
    /// Refuses the options that cannot go together.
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
    /// The mode of a teardown's first step. One that was scheduled before format 3 names only a
    /// hold or a disown.
    pub fn mode(&self) -> TeardownMode<Timer> {
        let step = self.within.details();
        match (step.mode, step.gate) {
            _ if self.options.preview => TeardownMode::Preview,
            (Some(mode), _) => mode,
            (None, Some(Gating::Ask)) => TeardownMode::Gated,
            (None, _) => TeardownMode::Delete,
        }
    }
}

impl Escapes {
    /// Each escape that is meant for certain objects, as a flag. A line of a report's `escapes` begins with one.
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

/// One finalizer on one object, or on each that a pattern such as `Widget/shop/*` fits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", rename = "FinalizerRelease")]
pub struct Release {
    pub object: ObjectName,
    pub finalizer: String,
}
slipway_policy::serde_as_text!(Release, |release| release.to_string());

impl FromStr for Release {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let sides = text.rsplit_once('=').filter(|(_, finalizer)| !finalizer.is_empty());
        let (object, finalizer) = sides.ok_or(format!("{text:?} is not OBJECT=FINALIZER"))?;
        Ok(Self { object: object.parse()?, finalizer: finalizer.to_owned() })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.object, self.finalizer)
    }
}
