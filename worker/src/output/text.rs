//! Styled text. A terminal gets it in colour and fitted to its width, and a pipe gets it plain.

use console::{Style, Term};
use slipway_contract::item::Action;
use slipway_policy::batch::StackProgress;
use slipway_policy::health::HealthState;
use slipway_policy::record::OperationOutcome;
use slipway_policy::text::{printable, without_log_commands};
use std::fmt::{self, Display};
use std::ops::{Add, AddAssign};

/// The meaning of a span of text, which picks its colour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Good,
    Notable,
    Bad,
    Quiet,
    Strong,
}

/// Standard output or standard error.
#[derive(Clone, Copy)]
pub enum OutputStream {
    Out,
    Err,
}

/// Text in styled spans. The style is kept apart from the words, so that text from a cluster cannot
/// inject its own.
#[derive(Clone, Debug, Default)]
pub struct StyledText(Vec<(Tone, String)>);

impl OutputStream {
    /// Returns the terminal's width, or `None` if the stream is not a terminal.
    pub fn width(self) -> Option<usize> {
        let term = match self {
            Self::Out => Term::stdout(),
            Self::Err => Term::stderr(),
        };
        term.size_checked().map(|(_, columns)| usize::from(columns))
    }

    fn has_colour(self) -> bool {
        match self {
            Self::Out => console::colors_enabled(),
            Self::Err => console::colors_enabled_stderr(),
        }
    }
}

impl Tone {
    pub fn paint(self, text: impl Display) -> StyledText {
        StyledText(vec![(self, text.to_string())])
    }

    fn style(self) -> Style {
        let style = Style::new().force_styling(true);
        match self {
            Self::Plain => style,
            Self::Good => style.green(),
            Self::Notable => style.yellow(),
            Self::Bad => style.red(),
            Self::Quiet => style.dim(),
            Self::Strong => style.bold(),
        }
    }
}

impl From<Action> for Tone {
    fn from(action: Action) -> Self {
        match action {
            Action::Create => Self::Good,
            Action::Update | Action::Adopt | Action::Retained | Action::WouldPrune => Self::Notable,
            Action::Replace | Action::Delete | Action::Refused | Action::Blocked => Self::Bad,
            Action::Unchanged => Self::Quiet,
        }
    }
}

impl From<OperationOutcome> for Tone {
    fn from(outcome: OperationOutcome) -> Self {
        match outcome {
            OperationOutcome::Succeeded | OperationOutcome::Absent => Self::Good,
            OperationOutcome::Failed
            | OperationOutcome::Blocked
            | OperationOutcome::Interrupted => Self::Bad,
            _ => Self::Notable,
        }
    }
}

impl From<StackProgress> for Tone {
    fn from(standing: StackProgress) -> Self {
        match standing {
            StackProgress::Succeeded => Self::Good,
            StackProgress::Failed => Self::Bad,
            StackProgress::Running => Self::Notable,
            StackProgress::Pending | StackProgress::Skipped => Self::Quiet,
        }
    }
}

impl From<HealthState> for Tone {
    fn from(state: HealthState) -> Self {
        match state {
            HealthState::Ready => Self::Good,
            HealthState::Failed => Self::Bad,
            _ => Self::Notable,
        }
    }
}

impl StyledText {
    /// Returns a status word in the colour of its meaning.
    pub fn of(word: impl Display + Into<Tone> + Copy) -> Self {
        word.into().paint(word)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|(_, text)| text.is_empty())
    }

    /// Returns the tone of the first span.
    pub fn tone(&self) -> Tone {
        self.0.first().map_or(Tone::Plain, |(tone, _)| *tone)
    }

    /// Renders the text for a stream, without control characters or CI log commands.
    pub fn for_stream(&self, stream: OutputStream) -> String {
        let span = |(tone, text): &(Tone, String)| {
            if stream.has_colour() {
                tone.style().apply_to(printable(text)).to_string()
            } else {
                printable(text)
            }
        };
        without_log_commands(&self.0.iter().map(span).collect::<String>())
    }

    /// Ends the line with `rest`. Text beyond a terminal's width continues beneath, indented.
    pub fn line(self, rest: &str, stream: OutputStream) -> Self {
        const INDENT: &str = "    ";
        let rest = split_long_line(rest);
        let taken = " ".repeat(self.to_string().chars().count());
        let Some(width) = stream.width() else { return self + rest.join("\n    ") + "\n" };
        let mut lines = Vec::new();
        for (index, part) in rest.iter().enumerate() {
            let first = if index == 0 { &taken } else { INDENT };
            lines.extend(wrapped(part, width, first, INDENT));
        }
        let joined = lines.join("\n");
        self + joined.strip_prefix(&taken).unwrap_or(&joined) + "\n"
    }
}

/// Wraps text without breaking a word, so that names can be copied.
pub fn wrapped(text: &str, width: usize, first_indent: &str, indent: &str) -> Vec<String> {
    let options = textwrap::Options::new(width)
        .initial_indent(first_indent)
        .subsequent_indent(indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::wrap(text, options).into_iter().map(Into::into).collect()
}

/// Splits a very long line into several, and cuts the middle out of any that is still too long. An
/// API server may quote a whole spec before it says what is wrong.
fn split_long_line(line: &str) -> Vec<String> {
    const LONGEST: usize = 500;
    const END: usize = 200;
    let cut = |part: &str| match part.len() {
        ..=LONGEST => part.to_owned(),
        length => format!(
            "{} … (-o json has it all) … {}",
            &part[..part.floor_char_boundary(END)],
            &part[part.ceil_char_boundary(length - END)..]
        ),
    };
    if line.len() <= LONGEST { vec![line.to_owned()] } else { line.split("; ").map(cut).collect() }
}

impl Display for StyledText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (_, text) in &self.0 {
            f.write_str(text)?;
        }
        Ok(())
    }
}

impl From<String> for StyledText {
    fn from(text: String) -> Self {
        Self(vec![(Tone::Plain, text)])
    }
}

impl From<&str> for StyledText {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl<More: Into<StyledText>> AddAssign<More> for StyledText {
    fn add_assign(&mut self, more: More) {
        self.0.extend(more.into().0);
    }
}

impl<More: Into<StyledText>> Add<More> for StyledText {
    type Output = Self;

    fn add(mut self, more: More) -> Self {
        self += more;
        self
    }
}

impl<More: Into<StyledText>> Extend<More> for StyledText {
    fn extend<All: IntoIterator<Item = More>>(&mut self, all: All) {
        for more in all {
            *self += more;
        }
    }
}

impl<More: Into<StyledText>> FromIterator<More> for StyledText {
    fn from_iter<All: IntoIterator<Item = More>>(all: All) -> Self {
        all.into_iter().fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_very_long_line_keeps_each_cause_and_both_its_ends() {
        let line = format!(
            "spec: Invalid value: {}: field is immutable; use a new name",
            "é".repeat(2000)
        );
        let lines = split_long_line(&line);
        assert!(
            lines[0].starts_with("spec: Invalid value") && lines[0].ends_with("field is immutable")
        );
        assert!(lines[0].len() < 500);
        assert_eq!(lines[1..], ["use a new name"]);
    }
}
