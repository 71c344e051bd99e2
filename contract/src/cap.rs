//! Truncates a report to fit a Temporal payload and the record, and counts what it leaves out.

use crate::item::{Action, Item};
use crate::report::Report;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::apply::diff::FieldChange;
use slipway_policy::record::LogEvent;
use slipway_policy::report::container_log::keep_tails;
use slipway_policy::text::{counted, shortened};

/// The bytes of JSON allowed for each list. With all lists full, a report stays under the size at
/// which Temporal warns.
const LIST_BYTES: usize = 32 * 1024;
/// The bytes allowed for a plan's objects, which a person must review.
const PLAN_BYTES: usize = 320 * 1024;
const TEXT_BYTES: usize = 4 * 1024;
const MAX_LOGS: usize = 64;

/// The number of entries left out of each list. For the lists of objects, see `counts`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Omitted {
    pub escapes: usize,
    pub warnings: usize,
    pub next: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub hooks: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub left_behind: usize,
    /// The number of events left out. The oldest go first.
    pub events: usize,
    /// The number of container logs left out. The oldest go first.
    pub logs: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Omitted {
    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn add(&mut self, more: Self) {
        self.escapes += more.escapes;
        self.warnings += more.warnings;
        self.next += more.next;
        self.left_behind += more.left_behind;
        self.events += more.events;
        self.logs += more.logs;
    }
}

impl Report {
    /// Truncates the report to fit a payload.
    pub fn cap(&mut self) {
        self.cap_lists(if self.preview { PLAN_BYTES } else { LIST_BYTES }, LIST_BYTES);
    }

    /// Truncates the report to fit the record. A plan gets less room here, since the record's head
    /// is written whole at every renewal of the lock.
    pub fn cap_for_record(&mut self) {
        self.cap_lists(LIST_BYTES, LIST_BYTES);
    }

    /// Truncates one of `count` plans that share a payload. Its counts and verdict always stay.
    pub fn cap_as_one_of(&mut self, count: usize) {
        let share = PLAN_BYTES / count.max(1);
        self.cap_lists(share, (share / 4).min(LIST_BYTES));
        self.notes.clear();
        self.remedies.clear();
        self.omitted.events += std::mem::take(&mut self.events).len();
        self.omitted.warnings += cap_lines(&mut self.warnings, share / 4);
        self.cap_hooks(share / 4);
        if let Some(error) = &mut self.error {
            error.message = shortened(&error.message, share.max(200));
            cap_evidence(&mut error.evidence, share.clamp(100, LIST_BYTES / 2));
        }
    }

    /// Truncates the hooks to `bytes`, dropping their contents before any of their names.
    fn cap_hooks(&mut self, bytes: usize) {
        while json_bytes(&self.hooks) > bytes
            && let Some(largest) =
                self.hooks.iter_mut().filter(|it| !it.changes.is_empty()).max_by_key(json_bytes)
        {
            largest.omitted_changes = Some(std::mem::take(&mut largest.changes).len());
        }
        let kept = count_fitting(self.hooks.iter().map(json_bytes), bytes);
        self.omitted.hooks += self.hooks.split_off(kept).len();
    }

    fn cap_lists(&mut self, objects_bytes: usize, other_bytes: usize) {
        let [objects, others @ ..] = self.lists();
        cap_items(objects, objects_bytes);
        for list in others {
            cap_items(list, other_bytes);
        }
        if let Some(error) = &mut self.error {
            error.message = shortened(&error.message, TEXT_BYTES);
            cap_evidence(&mut error.evidence, LIST_BYTES / 2);
        }
        let kept = count_fitting(self.left_behind.iter().map(json_bytes), other_bytes / 2);
        self.omitted.left_behind += self.left_behind.split_off(kept).len();
        self.omitted.escapes += cap_lines(&mut self.escapes, LIST_BYTES / 4);
        self.omitted.warnings += cap_lines(&mut self.warnings, LIST_BYTES / 4);
        self.omitted.next += cap_lines(&mut self.next, LIST_BYTES / 4);
        self.align_remedies();
        self.cap_hooks(LIST_BYTES / 2);
        // A partial list of steps would mislead, so a plan has all of them or none.
        if json_bytes(&self.steps) > other_bytes {
            self.steps.clear();
        }
        self.notes = shortened(&self.notes, LIST_BYTES / 2);
        let events = self.events.len();
        keep_latest_events(&mut self.events);
        self.omitted.events += events - self.events.len();
        let excess = self.logs.len().saturating_sub(MAX_LOGS);
        self.logs.drain(..excess);
        self.omitted.logs += excess;
        keep_tails(&mut self.logs, LIST_BYTES);
    }
}

/// Drops the oldest events until the rest fit one list's allowance.
pub fn keep_latest_events(events: &mut Vec<LogEvent>) {
    events.drain(..events.len() - count_fitting(events.iter().rev().map(json_bytes), LIST_BYTES));
}

/// Truncates the items to `bytes`. The names of objects and fields matter most, so line diffs get
/// only the room that is left.
fn cap_items(items: &mut Vec<Item>, bytes: usize) {
    for item in items.iter_mut() {
        item.reason = shortened(&item.reason, TEXT_BYTES);
        let kept =
            count_fitting(item.changes.iter().map(change_bytes), (bytes / 8).max(TEXT_BYTES));
        item.omitted_changes += item.changes.len() - kept;
        item.changes.truncate(kept);
    }
    let mut total = items.iter_mut().map(item_bytes).sum::<usize>();
    // A new object's contents are in the caller's manifests, so they go before any name does.
    for item in items.iter_mut().rev().filter(|item| item.action == Action::Create) {
        if total > bytes {
            total -= item_bytes(item);
            item.omitted_changes += std::mem::take(&mut item.changes).len();
            total += item_bytes(item);
        }
    }
    if total > bytes {
        items
            .sort_by_key(|item| (item.action != Action::Refused, item.action == Action::Unchanged));
        let kept = count_fitting(items.iter_mut().map(item_bytes), bytes);
        items.truncate(kept);
    }
    let mut room = bytes.saturating_sub(items.iter_mut().map(item_bytes).sum());
    for change in items.iter_mut().flat_map(|item| &mut item.changes) {
        let kept = count_fitting(change.diff.iter().map(json_bytes), room);
        change.omitted_lines += change.diff.len() - kept;
        change.diff.truncate(kept);
        room -= change.diff.iter().map(json_bytes).sum::<usize>();
    }
}

/// Returns an item's size in JSON, without its line diffs.
fn item_bytes(item: &mut Item) -> usize {
    let changes = std::mem::take(&mut item.changes);
    let bytes = json_bytes(item) + changes.iter().map(change_bytes).sum::<usize>();
    item.changes = changes;
    bytes
}

/// Returns a change's size in JSON, without its line diff. Truncating the diff does not alter this
/// size, so a second cap cuts nothing.
fn change_bytes(change: &FieldChange) -> usize {
    let field_names = if change.has_diff() { 80 } else { 20 };
    field_names + json_bytes(&(&change.path, &change.from, &change.to))
}

/// Truncates evidence, and notes the cut in a last line, since a failure may travel without its
/// report.
fn cap_evidence(lines: &mut Vec<String>, bytes: usize) {
    const LAST_LINE_BYTES: usize = 64;
    let total = lines.len();
    if cap_lines(lines, bytes) > 0 {
        cap_lines(lines, bytes - LAST_LINE_BYTES);
        lines.push(format!("… {} left out", counted(total - lines.len(), "more line")));
    }
}

/// Truncates the lines to `bytes`, and returns how many were dropped.
fn cap_lines(lines: &mut Vec<String>, bytes: usize) -> usize {
    for line in lines.iter_mut() {
        *line = shortened(line, TEXT_BYTES);
    }
    let kept = count_fitting(lines.iter().map(json_bytes), bytes);
    lines.split_off(kept).len()
}

/// Returns a value's size in JSON, including the comma after it.
fn json_bytes<T: Serialize>(value: &T) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len()) + 1
}

/// Returns how many of the leading sizes fit in `bytes`.
pub(crate) fn count_fitting(sizes: impl Iterator<Item = usize>, bytes: usize) -> usize {
    let totals = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    totals.take_while(|total| *total <= bytes).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Code;
    use slipway_policy::identity::{CONFIG_MAP, ObjectKey};
    use slipway_policy::masking::OutsideText;
    use slipway_policy::report::container_log::ContainerLog;

    fn rewritten(path: &str, lines: usize) -> FieldChange {
        let text = |word| (0..lines).map(|line| format!("{word} {line}\n")).collect::<String>();
        FieldChange::new(path, Some(text("old").into()), Some(text("new").into()))
    }

    fn updated(name: usize, changes: Vec<FieldChange>) -> Item {
        let key = ObjectKey::of(CONFIG_MAP, Some("ns"), &name.to_string());
        Item { changes, ..Action::Update.on(&key) }
    }

    #[test]
    fn every_cut_is_counted_once() {
        let mut report = Report::default();
        report.add(updated(0, (0..50).map(|n| rewritten(&format!(".{n}"), 5000)).collect()));
        report.warnings = (0..2000).map(|n| format!("warning {n}")).collect();
        report.logs =
            vec![ContainerLog { lines: vec!["x".repeat(50); 99], ..Default::default() }; 70];
        report.conclude(Err(Code::NotReady.because("no").with_evidence(vec!["evidence"; 9000])));
        report.clean_texts(&str::to_owned);
        report.cap();

        let item = &report.objects[0];
        assert!(item.omitted_changes > 0 && item.changes.len() + item.omitted_changes == 50);
        assert!(item.changes.iter().all(|one| one.diff.len() + one.omitted_lines == 10_001));
        assert_eq!(report.warnings.len() + report.omitted.warnings, 2000);
        assert_eq!(report.logs.len() + report.omitted.logs, 70);
        assert!(report.logs.iter().all(|log| log.lines.len() + log.omitted_lines == 99));
        let (last, kept) = report.error.as_ref().unwrap().evidence.split_last().unwrap();
        assert_eq!(*last, format!("… {} more lines left out", 9000 - kept.len()));
        assert!(serde_json::to_vec(&report).unwrap().len() < 4 * LIST_BYTES);

        let mut again = report.clone();
        again.cap();
        assert_eq!(again, report);
    }

    #[test]
    fn a_long_diff_pushes_no_object_out_of_its_list() {
        let mut report = Report::default();
        for name in 0..20 {
            report.add(updated(name, vec![rewritten(".data.file", 5000)]));
        }
        report.clean_texts(&str::to_owned);
        report.cap();
        assert_eq!(report.objects.iter().map(|item| item.changes.len()).sum::<usize>(), 20);
    }
}
