//! Masks a generator's values in kustomize's error messages.

use super::{ChartValues, MASK};

/// Masks the literals and env lines in an error of kustomize's. kustomize quotes all of a
/// generator's literals if one is at fault, and a whole line of an env file that is not UTF-8. They
/// may be in a remote base, so they are learned from the complaint.
pub fn without_generator_values(complaint: &str) -> String {
    const BAD_LINE: &str = "invalid utf8 bytes";
    if let Some((start, _)) = complaint.split_once(BAD_LINE) {
        return format!("{start}{BAD_LINE}");
    }
    let Some((start, rest)) = complaint.split_once("literal sources [") else {
        return complaint.to_owned();
    };
    let (literals, reason) = rest.rsplit_once("]: ").unwrap_or((rest, ""));
    let mut values = ChartValues::default();
    for word in literals.split_whitespace() {
        values.add_assignments(word);
    }
    format!("{start}literal sources [{MASK}]: {}", values.mask(reason))
}
