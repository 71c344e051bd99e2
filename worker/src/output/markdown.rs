//! Renders a plan as Markdown, for a comment on a pull request.
//!
//! All text from a manifest or a cluster goes inside a code fence that it cannot close.

use super::changes::change_lines;
use super::report::{counts, extras};
use super::review;
use serde::Deserialize;
use serde_json::Value;
use slipway_contract::item::{Action, Item};
use slipway_contract::report::Report;
use slipway_policy::text::{counted, printable};

/// The size limit of a comment. GitHub accepts 65,536 characters.
const MAX_COMMENT_BYTES: usize = 60_000;
/// The bytes reserved for a section's text around its diff.
const FRAME_BYTES: usize = 500;

/// Renders the comment. `json` is a stack's report, or a batch's with the stacks' in `results`.
pub fn comment(json: &Value) -> String {
    let whole = Report::deserialize(json).unwrap_or_default();
    if whole.results.is_empty() {
        return section(&whole, MAX_COMMENT_BYTES - FRAME_BYTES) + &how_to_expect(&whole);
    }
    let mut text = format!("## Slipway: batch plan\n\n{}.\n\n", review::summary(&whole));
    let notes = review::dropped_table(&whole.dropped_stacks).to_string()
        + &whole.warnings.iter().map(|it| format!("! warning: {it}\n")).collect::<String>();
    if !notes.is_empty() {
        text += &fenced(&cut(printable(notes.trim_start()), MAX_COMMENT_BYTES / 10));
    }
    text += &how_to_expect(&whole);
    let mut plans: Vec<&Report> =
        whole.results.iter().filter(|plan| !review::is_quiet(plan)).collect();
    plans.sort_by_key(|it| (it.ok, it.count(Action::Delete) + it.count(Action::Replace) == 0));
    let needs: Vec<usize> = plans.iter().map(|plan| lines(plan, true).len()).collect();
    let room =
        fair_share(needs, MAX_COMMENT_BYTES.saturating_sub(text.len() + plans.len() * FRAME_BYTES));
    for (index, plan) in plans.iter().enumerate() {
        let section = section(plan, room.max(FRAME_BYTES));
        if index > 0 && text.len() + section.len() > MAX_COMMENT_BYTES {
            return text
                + &format!("**{} left out.**\n", counted(plans.len() - index, "more stack"));
        }
        text += &section;
    }
    text
}

/// Returns the most bytes that one section may take. Room that short ones leave goes to long ones.
fn fair_share(mut needs: Vec<usize>, mut room: usize) -> usize {
    needs.sort_unstable();
    for (index, need) in needs.iter().enumerate() {
        let share = room / (needs.len() - index);
        if *need > share {
            return share;
        }
        room -= need;
    }
    MAX_COMMENT_BYTES
}

fn how_to_expect(report: &Report) -> String {
    let has_changes = report.has_changes() || report.results.iter().any(Report::has_changes);
    let plan = report.plan.as_ref().filter(|_| report.ok && has_changes);
    plan.map(|plan| format!("To do exactly this, give `--expect {plan}`.\n\n")).unwrap_or_default()
}

fn cut(lines: String, room: usize) -> String {
    if lines.len() <= room {
        return lines;
    }
    let kept = lines[..lines.floor_char_boundary(room)].rfind('\n').map_or(0, |end| end + 1);
    format!(
        "{}… {} left out\n",
        &lines[..kept],
        counted(lines[kept..].lines().count(), "more line")
    )
}

fn section(report: &Report, room: usize) -> String {
    let subject = report.stack.as_ref().map(|stack| format!(" of `{stack}`")).unwrap_or_default();
    let verdict = match (report.ok, report.has_changes()) {
        (false, _) => "it would fail",
        _ if report.provisional => "provisional, until its dependencies are deployed",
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
    if !lines.is_empty() {
        text += &fenced(&cut(lines, room));
    }
    text
}

/// Renders a plan as diff lines. Failures and deletes come first, so that truncation spares them.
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
            // A `diff` code block colours `!`, but not `~`.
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
    fn a_batchs_comment_spends_its_room_on_the_stacks_that_change() {
        let unchanged = Report { ok: true, stack: "quiet".parse().ok(), ..Report::default() };
        let mut results = vec![unchanged; 29];
        results.push(plan_of(300, "the new value"));
        let comment = comment(&json!(Report { ok: true, results, ..Report::default() }));
        assert_eq!(comment.matches("the new value").count(), 300);
        assert!(
            comment.contains("30 stacks, 1 to change, 29 unchanged") && !comment.contains("quiet")
        );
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
