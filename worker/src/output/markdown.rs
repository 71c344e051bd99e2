//! A plan as a comment on a pull request.
//!
//! Whatever came from a manifest or a cluster is inside a code fence that it cannot close.

use super::changes::change_lines;
use super::report::{counts, extras};
use serde::Deserialize;
use serde_json::Value;
use slipway_contract::item::{Action, Item};
use slipway_contract::report::Report;
use slipway_policy::text::{counted, printable};

/// GitHub takes 65,536 characters.
const MOST_BYTES: usize = 60_000;
/// Of a section, around its diff.
const FRAME_BYTES: usize = 500;

/// `json` is a report, or has several as its `results`.
pub fn comment(json: &Value) -> String {
    let mut whole = Report::deserialize(json).unwrap_or_default();
    let (mut reports, how) = match std::mem::take(&mut whole.results) {
        several if several.is_empty() => (vec![whole], "give `--expect"),
        several => (several, "give its stack `expect:"),
    };
    reports.sort_by_key(|it| (it.ok, it.count(Action::Delete) + it.count(Action::Replace) == 0));
    let (mut text, room) =
        (String::new(), (MOST_BYTES / reports.len()).saturating_sub(FRAME_BYTES).max(FRAME_BYTES));
    for (index, report) in reports.iter().enumerate() {
        let section = section(report, room, how);
        if index > 0 && text.len() + section.len() > MOST_BYTES {
            return text
                + &format!("**{} left out.**\n", counted(reports.len() - index, "more stack"));
        }
        text += &section;
    }
    text
}

fn section(report: &Report, room: usize, how_to_expect: &str) -> String {
    let subject = report.stack.as_ref().map(|stack| format!(" of `{stack}`")).unwrap_or_default();
    let verdict = match (report.ok, report.has_changes()) {
        (false, _) => "it would fail",
        (true, false) => "no changes",
        (true, true) => "changes",
    };
    let mut text = format!("### Slipway: preview{subject}: {verdict}\n\n");
    if !report.counts.is_empty() {
        text += &format!("{}.\n\n", counts(&report.counts, true));
    }
    let mut lines = lines(report, true);
    if lines.len() > room {
        lines = self::lines(report, false);
        text += "The diff is too long for a comment, so only the objects are listed.\n\n";
    }
    if lines.len() > room {
        let kept = lines[..lines.floor_char_boundary(room)].rfind('\n').map_or(0, |end| end + 1);
        let left_out = counted(lines[kept..].lines().count(), "more line");
        lines = format!("{}… {left_out} left out\n", &lines[..kept]);
    }
    if !lines.is_empty() {
        text += &fenced(&lines);
    }
    match report.plan.as_ref().filter(|_| report.ok && report.has_changes()) {
        Some(plan) => text + &format!("To do exactly this, {how_to_expect} {plan}`.\n\n"),
        None => text,
    }
}

/// What fails or deletes comes first, where no cut reaches it.
fn lines(report: &Report, with_changes: bool) -> String {
    let one_line = |text: &str| text.replace('\n', " ");
    let mut lines = String::new();
    lines.extend(report.context.iter().map(|name| format!("context {}\n", one_line(name))));
    if let Some(failure) = &report.error {
        let said = failure.evidence.iter().chain([&failure.message]);
        lines.extend(said.map(|line| format!("! {}\n", one_line(line))));
    }
    lines.extend(
        report.warnings.iter().map(|warning| format!("! warning: {}\n", one_line(warning))),
    );
    let mut items: Vec<&Item> =
        report.items().filter(|it| it.action != Action::Unchanged).collect();
    items
        .sort_by_key(|item| matches!(item.action, Action::Create | Action::Update | Action::Adopt));
    for item in items {
        let sign = if matches!(item.action, Action::Delete | Action::Replace) { '-' } else { '#' };
        let unverified = if item.unverified { " (unverified)" } else { "" };
        let colon = if item.reason.is_empty() { "" } else { ": " };
        let action = if item.action == Action::WouldPrune {
            "would prune".to_owned()
        } else {
            item.action.to_string()
        };
        lines +=
            &one_line(&format!("{sign} {action} {}{unverified}{colon}{}", item.key, item.reason));
        lines += "\n";
        if with_changes {
            // A diff's fence colours `!`, and not `~`.
            lines += &format!("\n{}", change_lines(item, "")).replace("\n~ ", "\n! ")[1..];
        }
    }
    printable(&(lines + &extras(report).to_string()))
}

fn fenced(lines: &str) -> String {
    let longest_run = lines.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}diff\n{lines}{fence}\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;
    use slipway_policy::apply::diff::FieldChange;
    use slipway_policy::identity::{CONFIG_MAP, ObjectKey};

    fn plan_of(count: usize, value: &str) -> Report {
        let mut report = Report { ok: true, preview: true, ..Report::default() };
        let key = |name: usize| ObjectKey::of(CONFIG_MAP, Some("ns"), &format!("c{name}"));
        for name in 0..count {
            let changes = vec![FieldChange::new(".data.text", None, Some(value.into()))];
            report.add(Item { changes, ..Action::Create.on(&key(name)) });
        }
        report.add(Action::Delete.on(&key(count)));
        report
    }

    #[test]
    fn a_manifest_cannot_close_the_fence() {
        let comment = comment(&json!(plan_of(1, "`````\n<img src=x> @everyone")));
        let parts: Vec<&str> = comment.split("``````").collect();
        assert_eq!(parts.len(), 3, "{comment}");
        assert!(parts[1].contains("<img src=x> @everyone"));
    }

    #[test]
    fn a_long_plan_fits_a_comment_and_keeps_its_deletes() {
        let comment = comment(&json!(plan_of(5000, "value")));
        assert!(comment.len() < 65_536);
        assert!(
            comment.contains("- delete ConfigMap/ns/c5000") && comment.contains("lines left out")
        );
    }
}
