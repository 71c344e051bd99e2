//! Fits the YAML 1.2 parser to what kubectl accepts, and words its errors without quoting the
//! source.

use super::limits::{Budget, Exceeded};
use super::{LineFault, count_line_breaks, repair};
use granit_parser::{ErrorKind, Event, Parser, StrInput};
use std::borrow::Cow;

pub(super) const MISSING_SEPARATOR: &str =
    "a second document begins without a '---' line before it";

/// Each repair parses the document again.
const REPAIRS_PER_DOCUMENT: usize = 32;

pub(super) struct YamlEvents<'text> {
    text: &'text str,
    parser: Parser<'text, StrInput<'text>>,
    first_line: usize,
    /// The text to try next, if the last error was only a difference between the YAML versions.
    repaired: Option<String>,
}

impl<'text> YamlEvents<'text> {
    /// The next event, and its line in the file.
    pub fn next(&mut self) -> Result<(Event<'text>, usize), LineFault> {
        let in_file = |line: usize| self.first_line + line.saturating_sub(1);
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                let line = in_file(span.start.line());
                self.repaired = repair::final_colon(self.text, &event, span);
                match self.repaired {
                    Some(_) => Err(LineFault::new(
                        line,
                        "invalid YAML: quote a value that ends in ':' within brackets",
                    )),
                    None => Ok((event, line)),
                }
            }
            Some(Err(error)) => {
                self.repaired = repair::after_error(self.text, &error);
                Err(match no_break_space(self.text, error.marker().line()) {
                    Some(line) => LineFault::new(
                        in_file(line),
                        "invalid YAML: a no-break space stands where a plain one must",
                    ),
                    None => LineFault::new(in_file(error.marker().line()), describe(error.kind())),
                })
            }
            None => {
                Err(LineFault::new(self.first_line, "invalid YAML: the document ends too early"))
            }
        }
    }
}

/// Runs `build` over the events of `text`, and again if a syntax error is one that kubectl
/// forgives.
pub(super) fn with_events<T>(
    text: &str,
    first_line: usize,
    budget: &mut Budget,
    build: impl Fn(&mut YamlEvents<'_>, &mut Budget) -> Result<T, LineFault>,
) -> Result<T, LineFault> {
    if let Some(at) = text.find(is_forbidden) {
        let line = first_line + count_line_breaks(&text[..at]);
        return Err(LineFault::new(
            line,
            "invalid YAML: a control character; is this a binary file?",
        ));
    }
    let mut text = with_plain_line_ends(text);
    let unspent = budget.clone();
    let mut repairs = 0;
    loop {
        let options = granit_parser::options! { bom_inside_document_as_content: true };
        let parser = Parser::new_from_str_with_options(&text, options);
        let mut events = YamlEvents { text: &text, parser, first_line, repaired: None };
        let outcome = build(&mut events, budget);
        let repaired = events.repaired.take().filter(|_| repairs < REPAIRS_PER_DOCUMENT);
        drop(events);
        let Some(repaired) = repaired else { return outcome };
        text = repaired.into();
        repairs += 1;
        *budget = unspent.clone();
    }
}

/// Finds the line of a misplaced no-break space. Text from a web page has them, and they are
/// invisible. The parser may fail only a line later.
fn no_break_space(text: &str, error_line: usize) -> Option<usize> {
    let is_misplaced = |line: &str| {
        line.trim_start_matches([' ', '-']).starts_with('\u{a0}') || line.contains(":\u{a0}")
    };
    let mut near = (1..=error_line).zip(text.lines()).skip(error_line.saturating_sub(2));
    near.find(|(_, line)| is_misplaced(line)).map(|(number, _)| number)
}

fn is_forbidden(c: char) -> bool {
    matches!(c, '\0'..='\x08' | '\x0B' | '\x0C' | '\x0E'..='\x1F' | '\x7F'..='\u{84}' | '\u{86}'..='\u{9F}' | '\u{FFFE}' | '\u{FFFF}')
}

/// Normalises line ends. YAML 1.1 takes U+0085 for one, and kubectl ends the last line too.
fn with_plain_line_ends(text: &str) -> Cow<'_, str> {
    let mut text = if text.contains('\u{85}') {
        text.replace('\u{85}', "\n").into()
    } else {
        Cow::Borrowed(text)
    };
    if !text.ends_with('\n') {
        text.to_mut().push('\n');
    }
    text
}

fn describe(kind: &ErrorKind) -> String {
    use ErrorKind::*;
    let cause = match kind {
        RecursionLimitExceeded => return Exceeded::Depth.to_string(),
        ExpectedDocumentStart => {
            "unexpected text after the end of a document; check the indentation and the '---' lines"
        }
        ExpectedBlockMappingKey => "expected a key; check the indentation",
        ExpectedBlockSequenceEntry => "expected '-'; check the indentation",
        SimpleKeyExpected | InvalidSimpleKey => "expected ':' after a key",
        MappingValueNotAllowed | InvalidColonPlacement => {
            "unexpected ':'; check the indentation, or quote the value"
        }
        BlockSequenceEntryNotAllowed => "unexpected '-'; check the indentation, or quote the value",
        TabNotAllowed
        | TabInBlockIndentation
        | TabInIndentation
        | TabAtBlockScalarStart
        | TabInPlainScalar => "a tab cannot indent; use spaces",
        UnclosedQuotedScalar | DocumentIndicatorInQuotedScalar => "a quote is never closed",
        InvalidTrailingSingleQuotedScalar | InvalidTrailingDoubleQuotedScalar => {
            "text follows a closing quote"
        }
        UnknownQuotedScalarEscape => {
            "an unknown escape within double quotes; double the backslash, or use single quotes"
        }
        UnclosedFlowCollection { .. } | UnexpectedEofFlowSequence | UnexpectedEofFlowMapping => {
            "a bracket is never closed"
        }
        MismatchedFlowCollectionEnd { .. } | MisplacedFlowCollectionEnd => {
            "a closing bracket matches no opening one"
        }
        ExpectedFlowMappingSeparator => "expected ',' or '}'",
        ExpectedFlowSequenceSeparator => "expected ',' or ']'",
        ExpectedNodeContent => "expected a value",
        UnknownAnchor => {
            "an alias names no anchor of its document; quote a value that begins with '*'"
        }
        UnexpectedCharacter { .. } => "a value begins with a reserved character; quote it",
        other => return format!("invalid YAML: {}", name_in_words(other)),
    };
    format!("invalid YAML: {cause}")
}

/// Turns `InvalidIndentation` into "invalid indentation". Fields are dropped, as they may quote
/// source.
fn name_in_words(kind: &ErrorKind) -> String {
    let mut words = String::new();
    for letter in format!("{kind:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.push(letter.to_ascii_lowercase());
    }
    words
}
