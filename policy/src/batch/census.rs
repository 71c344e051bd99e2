//! Finds the stacks that a named batch has deployed, and that its file no longer lists.
//!
//! Each such stack's record names the batch, and the other places that the batch had. So a context
//! that has left the file altogether is still searched.

use super::expression::could_expand_to;
use crate::identity::{Label, StackRef};
use crate::stack::labels::Labels;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The most other places that one record names. Their records name the places that follow.
const PLACES_PER_RECORD: usize = 12;

/// A record namespace in a cluster. A field that is `None` means the worker's default.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordPlace {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_namespace: Option<Label>,
}

/// A place with its API server, since a context's name may mean another cluster to the next caller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KnownPlace {
    pub place: RecordPlace,
    pub server: String,
}

/// A stack's membership in the named batch that deployed it last, as its record stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchMembership {
    pub batch: Label,
    /// Whether a flag or a variable decided the stack's name or place.
    #[serde(default)]
    pub is_variable: bool,
    #[serde(default)]
    pub teardown: ListedTeardown,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<KnownPlace>,
}

/// The teardown options that the batch file gave a stack. They still apply once the file drops it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListedTeardown {
    pub keep_crds: bool,
    pub gated: bool,
    pub no_hooks: bool,
}

/// A stack that the file lists, whether or not it is selected.
pub struct ListedStack {
    pub name: Label,
    pub place: RecordPlace,
    /// The stack's name as the file spells it, if a flag or a variable decides its name or place.
    /// Another run of the same file may then have deployed the same entry elsewhere.
    pub variable_entry: Option<String>,
}

/// A stack as its record describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedStack {
    pub name: Label,
    pub record_uid: String,
    pub labels: Labels,
    pub depends_on: Vec<StackRef>,
    pub is_protected: bool,
    /// Whether a flag or a variable decided the stack's name or place.
    pub is_variable: bool,
    pub teardown: ListedTeardown,
    /// When the record was read, by the cluster's clock. An operation that starts later supersedes
    /// a teardown that is based on this read.
    pub read_at: Timestamp,
}

/// The stacks found in one record namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordNamespaceSurvey {
    pub context: String,
    pub record_namespace: Label,
    pub server: String,
    pub stacks: Vec<RecordedStack>,
    /// The places that their records name.
    pub places: BTreeSet<KnownPlace>,
    /// The stacks whose records cannot be read.
    pub unreadable: Vec<String>,
}

/// A survey has nothing to mask: it holds only names from the record.
impl crate::masking::OutsideText for RecordNamespaceSurvey {
    fn clean_texts(&mut self, _: &impl Fn(&str) -> String) {}
}

#[derive(Debug, Default)]
pub struct DroppedStackFindings {
    pub dropped: Vec<(RecordPlace, RecordedStack)>,
    /// The places that the next run must search.
    pub places: Vec<KnownPlace>,
    pub warnings: Vec<String>,
}

/// A search for a batch's dropped stacks, across clusters and record namespaces.
pub struct DroppedStackSearch {
    listed: Vec<ListedStack>,
    /// Whether to search the places that the records name, and not only the file's.
    follows_records: bool,
    remembered: BTreeSet<KnownPlace>,
    asked: BTreeSet<RecordPlace>,
    surveys: Vec<(RecordPlace, RecordNamespaceSurvey)>,
    unreached: Vec<(RecordPlace, String)>,
}

impl DroppedStackSearch {
    pub fn new(listed: Vec<ListedStack>, follows_records: bool) -> Self {
        Self {
            listed,
            follows_records,
            remembered: BTreeSet::new(),
            asked: BTreeSet::new(),
            surveys: Vec::new(),
            unreached: Vec::new(),
        }
    }

    /// Returns the places to survey next. The census is done when there are none.
    pub fn next_places(&mut self) -> Vec<RecordPlace> {
        let surveyed: Vec<RecordPlace> =
            self.surveys.iter().map(|(place, survey)| known(place, survey).place).collect();
        let remembered =
            self.remembered.iter().map(|it| &it.place).filter(|it| !surveyed.contains(it));
        let all = self.listed.iter().map(|stack| &stack.place).chain(remembered);
        all.filter(|place| self.asked.insert((*place).clone())).cloned().collect()
    }

    pub fn add(&mut self, place: RecordPlace, survey: Result<RecordNamespaceSurvey, String>) {
        let is_listed = self.listed.iter().any(|stack| stack.place == place);
        match survey {
            Ok(survey) if is_listed || self.remembered.contains(&known(&place, &survey)) => {
                if self.follows_records {
                    self.remembered.extend(survey.places.iter().cloned());
                }
                self.surveys.push((place, survey));
            }
            Ok(survey) => {
                self.unreached.push((place, format!("it is now the server {}", survey.server)))
            }
            Err(why) => self.unreached.push((place, why)),
        }
    }

    fn is_listed_at(&self, place: &RecordPlace, name: &Label) -> bool {
        self.listed.iter().any(|stack| stack.place == *place && stack.name == *name)
    }

    /// Whether the file may mean this stack, although it does not list it in its place.
    fn may_be_meant(&self, stack: &RecordedStack) -> bool {
        let mut variable = self.listed.iter().filter_map(|it| it.variable_entry.as_deref());
        variable.any(|entry| could_expand_to(entry, stack.name.as_str()))
            || self.unreached.iter().any(|(place, _)| self.is_listed_at(place, &stack.name))
    }

    pub fn finish(self) -> DroppedStackFindings {
        let all = || {
            self.surveys
                .iter()
                .flat_map(|(place, it)| it.stacks.iter().map(move |stack| (place, it, stack)))
        };
        // Two contexts may be one cluster, so a record is known by its UID.
        let listed = all().filter(|(place, _, stack)| self.is_listed_at(place, &stack.name));
        let mut seen: BTreeSet<&String> = listed.map(|(.., stack)| &stack.record_uid).collect();
        // A flag can choose another record namespace for the same entry.
        let is_listed_beside = |survey: &RecordNamespaceSurvey, name: &Label| {
            let mut beside = self
                .surveys
                .iter()
                .filter(|(_, it)| (&it.server, &it.context) == (&survey.server, &survey.context));
            beside.any(|(place, _)| self.is_listed_at(place, name))
        };
        let mut findings = DroppedStackFindings::default();
        let mut places = BTreeSet::new();
        for (place, survey, stack) in all() {
            let is_meant = self.may_be_meant(stack) || is_listed_beside(survey, &stack.name);
            if !is_meant && seen.insert(&stack.record_uid) {
                findings.dropped.push((known(place, survey).place, stack.clone()));
                if !stack.is_variable {
                    places.insert(known(place, survey));
                }
            }
        }
        for (place, survey) in &self.surveys {
            if self.listed.iter().any(|it| it.place == *place && it.variable_entry.is_none()) {
                places.insert(known(place, survey));
            }
        }
        for (place, why) in &self.unreached {
            let name = place.context.as_ref().or(place.task_queue.as_ref());
            let name = name.map_or("the default context", String::as_str);
            findings.warnings.push(format!("could not look for dropped stacks in {name}: {why}"));
            let is_same_cluster = |it: &&KnownPlace| {
                (&it.place.context, &it.place.task_queue) == (&place.context, &place.task_queue)
            };
            places.extend(self.remembered.iter().filter(is_same_cluster).cloned());
        }
        DroppedStackFindings { places: places.into_iter().collect(), ..findings }
    }
}

fn known(place: &RecordPlace, survey: &RecordNamespaceSurvey) -> KnownPlace {
    let place = RecordPlace {
        context: Some(survey.context.clone()),
        task_queue: place.task_queue.clone(),
        record_namespace: Some(survey.record_namespace.clone()),
    };
    KnownPlace { place, server: survey.server.clone() }
}

/// Returns the places that the record of a stack in `own` is to name.
pub fn places_to_name(all: &[KnownPlace], own: &RecordPlace) -> Vec<KnownPlace> {
    let start = all.iter().position(|it| it.place > *own).unwrap_or(0);
    all.iter().cycle().skip(start).take(all.len().min(PLACES_PER_RECORD)).cloned().collect()
}
