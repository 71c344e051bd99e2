//! Renders the changes to an object, field by field.

use super::text::{StyledText, Tone};
use serde_json::Value;
use slipway_contract::item::{Action, Item};
use slipway_policy::apply::diff::FieldChange;
use slipway_policy::identity::CRD;
use slipway_policy::masking::MASK;
use slipway_policy::text::counted;

pub fn change_lines(item: &Item, indent: &str) -> StyledText {
    let is_new_crd = item.action == Action::Create && item.key.is(CRD);
    let (schemas, changes): (Vec<_>, Vec<_>) =
        item.changes.iter().partition(|it| is_new_crd && it.path.starts_with(".spec.versions"));
    let mut lines: Vec<(Tone, String)> = changes.into_iter().flat_map(one_change).collect();
    if !schemas.is_empty() {
        lines.push((Tone::Good, "+ .spec.versions: its schema, which -o json has".to_owned()));
    }
    if item.omitted_changes > 0 {
        lines.push((
            Tone::Quiet,
            format!("… {} left out", counted(item.omitted_changes, "more change")),
        ));
    }
    lines
        .into_iter()
        .map(|(tone, line)| StyledText::from(indent) + tone.paint(line) + "\n")
        .collect()
}

fn one_change(change: &FieldChange) -> Vec<(Tone, String)> {
    let shown = |value: &Value| if value == MASK { MASK.to_owned() } else { value.to_string() };
    let (tone, sign, values) =
        match (change.from.as_ref().map(shown), change.to.as_ref().map(shown)) {
            (Some(from), Some(to)) => (Tone::Notable, '~', format!("{from} -> {to}")),
            (None, to) => (Tone::Good, '+', to.unwrap_or_default()),
            (Some(from), None) => (Tone::Bad, '-', from),
        };
    let path = change.path.replace('\n', " ");
    if !change.has_diff() {
        let values = if change.shortened { "only a Secret's value in it differs" } else { &values };
        return vec![(tone, format!("{sign} {path}: {values}"))];
    }
    let diff_line = |line: &String| match line.chars().next() {
        Some('+') => (Tone::Good, format!("    {line}")),
        Some('-') => (Tone::Bad, format!("    {line}")),
        _ => (Tone::Quiet, format!("    {line}")),
    };
    let mut lines = vec![(tone, format!("{sign} {path}:"))];
    lines.extend(change.diff.iter().map(diff_line));
    if change.omitted_lines > 0 {
        lines.push((
            Tone::Quiet,
            format!("    … {} left out", counted(change.omitted_lines, "more line")),
        ));
    }
    lines
}
