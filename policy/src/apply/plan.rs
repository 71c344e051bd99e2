//! The digest of a deploy's plan.
//!
//! A plan is stored nowhere, yet a stale one must say what differs. So its digest begins with a
//! short tag for each [`PlanPart`]. The other 160 bits hash all parts, and bind a deploy to the plan.

use crate::hook::HookItem;
use crate::identity::{Digest, StackId};
use crate::report::item::{Action, Item};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const TAG_DIGITS: usize = 4;
const PARTS: [PlanPart; 6] = [
    PlanPart::Stack,
    PlanPart::Manifests,
    PlanPart::Base,
    PlanPart::Writes,
    PlanPart::Deletes,
    PlanPart::Hooks,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlanPart {
    Stack,
    Manifests,
    /// The bundle that the stack has now.
    Base,
    Writes,
    /// Prunes, replacements and escapes.
    Deletes,
    Hooks,
}

#[derive(Clone, Copy, PartialEq)]
pub enum DigestDetail {
    /// The digest covers the fields that each write changes.
    Fields,
    /// The digest covers only which objects are written. Without a dry run, the server's defaults
    /// are not known.
    Objects,
}

pub struct Plan<'a> {
    pub stack: &'a StackId,
    pub bundle: &'a Digest,
    pub base: Option<&'a Digest>,
    pub items: Vec<&'a Item>,
    pub hooks: &'a [HookItem],
    pub escapes: &'a [String],
}

impl Plan<'_> {
    pub fn digest(&self, detail: DigestDetail) -> Digest {
        let parts = PARTS.map(|part| Digest::of(self.part(part, detail).to_string().as_bytes()));
        let whole = Digest::of(json!(parts).to_string().as_bytes());
        let tags: String = parts.iter().map(|part| part.short(TAG_DIGITS)).collect();
        format!("{tags}{}", whole.short(64 - tags.len())).parse().unwrap_or(whole)
    }

    /// Returns the parts that differ from the expected plan, or `None` if this is that plan.
    pub fn differences(&self, expected: &Digest) -> Option<Vec<PlanPart>> {
        let own = [DigestDetail::Fields, DigestDetail::Objects].map(|detail| self.digest(detail));
        let tag = |digest: &Digest, at: usize| {
            digest.short((at + 1) * TAG_DIGITS)[at * TAG_DIGITS..].to_owned()
        };
        let differs = |at: &usize| own.iter().all(|it| tag(it, *at) != tag(expected, *at));
        let parts = (0..PARTS.len()).filter(differs).map(|at| PARTS[at]);
        (!own.contains(expected)).then(|| parts.collect())
    }

    pub fn writes(&self) -> impl Iterator<Item = &Item> {
        let is_write = |it: &&Item| it.action.changes_something() && it.action != Action::Delete;
        self.items.iter().copied().filter(is_write)
    }

    /// Returns the deletes and replacements. Denied deletes count, since whoever carries out the
    /// plan may have a right that the planner lacked.
    pub fn deletes(&self) -> impl Iterator<Item = &Item> {
        let is_delete =
            |it: &&Item| it.denied || matches!(it.action, Action::Delete | Action::Replace);
        self.items.iter().copied().filter(is_delete)
    }

    fn part(&self, part: PlanPart, detail: DigestDetail) -> Value {
        // The bundle's digest covers the new values. Admission may add some that differ each time.
        let write = |item: &Item| match detail {
            DigestDetail::Fields if item.action != Action::Create => {
                let old: Vec<_> = item.changes.iter().map(|it| (&it.path, &it.from)).collect();
                json!([item.action, item.key, old]).to_string()
            }
            _ => json!([item.action, item.key]).to_string(),
        };
        let delete = |item: &Item| json!([item.key, item.uid]).to_string();
        let sorted = |lines: BTreeSet<String>| json!(lines);
        match part {
            PlanPart::Stack => json!(self.stack.to_string()),
            PlanPart::Manifests => json!(self.bundle),
            PlanPart::Base => json!(self.base),
            PlanPart::Writes => sorted(self.writes().map(write).collect()),
            PlanPart::Deletes => {
                sorted(self.deletes().map(delete).chain(self.escapes.iter().cloned()).collect())
            }
            PlanPart::Hooks => json!(self.hooks),
        }
    }
}
