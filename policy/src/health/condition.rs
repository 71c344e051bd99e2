//! Reads one entry of a `conditions` list.

use super::{HealthState, HealthVerdict, generation};
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Condition<'a> {
    object: &'a Object,
    entry: &'a Value,
}

impl<'a> Condition<'a> {
    /// The conditions of `holder`, which is the object's status or a part of it.
    pub fn under(object: &'a Object, holder: &'a Value) -> impl Iterator<Item = Self> + use<'a> {
        holder.items("/conditions").iter().map(move |entry| Self { object, entry })
    }

    pub fn all(object: &'a Object) -> impl Iterator<Item = Self> + use<'a> {
        Self::under(object, object.at("/status"))
    }

    pub fn named(object: &'a Object, name: &str) -> Option<Self> {
        Self::all(object).find(|condition| condition.name() == name)
    }

    /// The named condition, if it has this truth for the current generation.
    pub fn current(object: &'a Object, name: &str, truth: bool) -> Option<Self> {
        Self::named(object, name)
            .filter(|condition| condition.truth() == Some(truth) && condition.is_current())
    }

    pub fn name(self) -> &'a str {
        self.entry.text_or_empty("/type")
    }

    pub fn reason(self) -> &'a str {
        self.entry.text_or_empty("/reason")
    }

    pub fn message(self) -> &'a str {
        self.entry.text_or_empty("/message").trim()
    }

    pub fn severity(self) -> &'a str {
        self.entry.text_or_empty("/severity")
    }

    pub fn has_status(self) -> bool {
        !self.entry.at("/status").is_null()
    }

    /// The condition's status as a `bool`, or `None` for `Unknown`.
    pub fn truth(self) -> Option<bool> {
        let status = self.entry.at("/status");
        status.as_bool().or_else(|| status.as_str()?.to_lowercase().parse().ok())
    }

    /// The verdict if the condition is of an older generation. Its own `observedGeneration` counts
    /// first, since Flux leaves the status's behind when it fails.
    pub fn lag(self) -> Option<HealthVerdict> {
        let observed = generation::observed_by(self.entry)
            .or(generation::observed_by(self.object.at("/status")));
        generation::lag(self.object, observed)
    }

    pub fn is_current(self) -> bool {
        self.lag().is_none()
    }

    pub fn verdict(self, state: HealthState) -> HealthVerdict {
        let status = status_text(self.truth());
        let statement = match self.reason() {
            "" => format!("{}={status}", self.name()),
            reason => format!("{}={status} ({reason})", self.name()),
        };
        let word = if self.reason().is_empty() && self.truth() == Some(true) {
            self.name()
        } else {
            self.reason()
        };
        HealthVerdict::quoting(state, word, statement).adding(self.message())
    }
}

pub fn status_text(truth: Option<bool>) -> &'static str {
    match truth {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    }
}
