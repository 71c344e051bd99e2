//! The difference between two texts, in the unified format of `diff -u`.

use crate::text::shortened;
use similar::{Algorithm, DiffTag, capture_diff_slices, group_diff_ops};
use std::ops::Range;

const CONTEXT_LINES: usize = 2;
const CONTEXT_BYTES: usize = 400;

/// One side of a comparison.
#[derive(Default)]
pub(super) struct DiffSide {
    pub raw: String,
    /// The text with Secret values masked. Only this is ever shown.
    pub redacted: String,
}

/// Returns every changed line in full, under `@@` headers and with a little context.
pub(super) fn unified(old: Option<&DiffSide>, new: Option<&DiffSide>) -> Vec<String> {
    // A final line break is worth a line of its own only where the other side lacks it.
    let both_end_a_line = [old, new].into_iter().flatten().all(|text| text.raw.ends_with('\n'));
    let split = |side: Option<&DiffSide>, pick: fn(&DiffSide) -> &str| -> Vec<String> {
        let Some(text) = side.map(pick) else { return Vec::new() };
        let text = text.strip_suffix('\n').filter(|_| both_end_a_line).unwrap_or(text);
        text.split('\n').map(str::to_owned).collect()
    };
    let [old_raw, new_raw] = [old, new].map(|side| split(side, |text| &text.raw));
    let [old, new] = [old, new].map(|side| split(side, |text| &text.redacted));
    // Comparing the raw lines also finds a line in which only a masked value has changed.
    // That works unless a mask has swallowed line breaks.
    let operations = if old_raw.len() == old.len() && new_raw.len() == new.len() {
        capture_diff_slices(Algorithm::Myers, &old_raw, &new_raw)
    } else {
        capture_diff_slices(Algorithm::Myers, &old, &new)
    };
    let mut lines = Vec::new();
    for hunk in group_diff_ops(operations, CONTEXT_LINES) {
        let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
        lines.push(format!(
            "@@ -{} +{} @@",
            span(first.old_range().start..last.old_range().end),
            span(first.new_range().start..last.new_range().end)
        ));
        for operation in hunk {
            let (tag, old_range, new_range) = operation.as_tag_tuple();
            if tag == DiffTag::Equal {
                let context = |line: &String| format!(" {}", shortened(line, CONTEXT_BYTES));
                lines.extend(old[old_range].iter().map(context));
            } else {
                lines.extend(old[old_range].iter().map(|line| format!("-{line}")));
                lines.extend(new[new_range].iter().map(|line| format!("+{line}")));
            }
        }
    }
    lines
}

/// Formats a hunk's range as its first line and count. An empty range names the line before it.
fn span(lines: Range<usize>) -> String {
    format!("{},{}", lines.start + usize::from(!lines.is_empty()), lines.len())
}
