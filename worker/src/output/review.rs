//! Renders a batch's plan: the stacks that change, the dropped stacks, and one summary.

use super::report::{counts, warning_line};
use super::table::{or_dash, table};
use super::{CommandOutput, StyledText, Tone};
use serde_json::json;
use slipway_contract::batch::DroppedStack;
use slipway_contract::report::Report;
use slipway_policy::record::Verb;
use slipway_policy::text::counted;

impl CommandOutput {
    pub fn review(mut review: Report) -> Self {
        let worth_showing = review.results.iter().filter(|plan| !is_quiet(plan)).cloned();
        let mut shown = Self::several(worth_showing.collect());
        review.next.extend(shown.next());
        let quiet = review.results.iter().filter(|plan| is_quiet(plan));
        shown.warnings.extend(
            quiet.flat_map(|it| &it.warnings).chain(&review.warnings).map(|it| warning_line(it)),
        );
        shown.text += dropped_table(&review.dropped_stacks)
            + Tone::Strong.paint("batch plan")
            + format!(": {}\n", summary(&review));
        let exit = shown.exit;
        Self { json: json!(review), ..shown }.with_exit(exit)
    }
}

/// Whether a stack's plan has nothing for a reviewer to look at.
pub fn is_quiet(plan: &Report) -> bool {
    plan.ok
        && !plan.has_changes()
        && plan.operation != Verb::Teardown
        && plan.would_prune.is_empty()
        && plan.retained.is_empty()
}

pub fn summary(review: &Report) -> String {
    let count =
        |is_meant: fn(&Report) -> bool| review.results.iter().filter(|plan| is_meant(plan)).count();
    let parts = [
        (count(|plan| plan.ok && plan.has_changes()), "to change"),
        (count(|plan| plan.provisional), "of those provisional"),
        (count(|plan| !plan.ok), "would fail"),
        (count(|plan| plan.ok && !plan.has_changes()), "unchanged"),
    ];
    let parts = parts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, words)| format!("{count} {words}"));
    let mut facts = vec![format!(
        "{}, {}",
        counted(review.results.len(), "stack"),
        Vec::from_iter(parts).join(", ")
    )];
    facts.extend(
        (!review.counts.is_empty()).then(|| format!("objects: {}", counts(&review.counts, true))),
    );
    let dropped = review.dropped_stacks.len();
    facts.extend((dropped > 0).then(|| counted(dropped, "dropped stack")));
    facts.join("; ")
}

pub fn dropped_table(dropped: &[DroppedStack]) -> StyledText {
    let row = |stack: &DroppedStack| {
        let unmoved = "no longer in the file; --prune-stacks tears it down";
        let detail = if stack.standing.is_none() { unmoved } else { &stack.reason };
        vec![
            stack.name.as_str().into(),
            or_dash(stack.context.as_ref()),
            or_dash(stack.standing),
            detail.into(),
        ]
    };
    if dropped.is_empty() {
        return StyledText::default();
    }
    StyledText::from("\n")
        + table(&["DROPPED", "CONTEXT", "TEARDOWN", "DETAIL"], dropped.iter().map(row))
}
