//! Rewrites what go-yaml reads differently from YAML 1.2 into a form on which both agree.

use granit_parser::{ErrorKind, Event, ScalarKind, ScanError, Span};

const FLOW_ENTRY_ENDS: [char; 3] = [',', ']', '}'];

/// Returns the repaired document, if `error` is about something that kubectl accepts.
pub(super) fn after_error(text: &str, error: &ScanError) -> Option<String> {
    let (before, after) = text.split_at_checked(error.marker().byte_offset()?)?;
    match error.kind() {
        ErrorKind::CommentNotSeparated if after.starts_with('#') => {
            Some(format!("{before} {after}"))
        }
        ErrorKind::UnknownQuotedScalarEscape => {
            Some(format!("{before}{}", unescape_apostrophes(after)?))
        }
        ErrorKind::PlainScalarStartsWithDashFlowIndicator
            if before.trim_end().ends_with(['[', '{', ',', ':']) =>
        {
            Some(format!("{before}'-'{}", after.strip_prefix('-')?))
        }
        _ => None,
    }
}

/// Quotes a word that ends in a colon within brackets. In `[cut, -d:, -f1]` kubectl takes the colon
/// as part of the word, where YAML 1.2 sees a key without a value.
pub(super) fn final_colon(text: &str, event: &Event<'_>, span: Span) -> Option<String> {
    let (word, style) = event.scalar()?;
    let range = span.byte_range()?;
    let after = text
        .get(range.end..)?
        .strip_prefix(':')
        .filter(|after| after.starts_with(FLOW_ENTRY_ENDS))?;
    let is_bare_word = style.kind() == ScalarKind::Plain && text.get(range.clone())? == word;
    is_bare_word.then(|| format!("{}'{}:'{after}", &text[..range.start], word.replace('\'', "''")))
}

/// Turns `\'` into `'` within the double-quoted scalar that `text` begins with.
fn unescape_apostrophes(text: &str) -> Option<String> {
    let mut rest = text.strip_prefix('"')?.chars();
    let mut repaired = String::from('"');
    while let Some(c) = rest.next() {
        match c {
            '"' => break,
            '\\' => match rest.next()? {
                '\'' => repaired.push('\''),
                escaped => repaired.extend(['\\', escaped]),
            },
            _ => repaired.push(c),
        }
    }
    repaired.extend(["\"", rest.as_str()]);
    (repaired.len() < text.len()).then_some(repaired)
}
