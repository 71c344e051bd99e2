//! The CLI's output. Results go to stdout, as text or as one JSON document. Progress, warnings and
//! errors go to stderr.

pub mod changes;
mod live;
mod markdown;
mod repeat;
pub mod report;
mod review;
pub mod table;
mod text;
pub mod yaml;

pub use live::LiveOutput;
pub use repeat::{TypedCommand, same_command, was_typed};
pub use text::{OutputStream, StyledText, Tone};

use crate::cli::OutputFormat;
use serde_json::{Value, json};
use slipway_contract::call::CallReply;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::text::printable;
use std::io::{ErrorKind, IsTerminal, Write};

/// The process's exit code.
#[derive(Clone, Copy, PartialEq)]
pub enum ExitKind {
    Done = 0,
    Failed = 1,
    BadInput = 2,
    /// The command succeeded, but found something to look at, such as drift or a retained object.
    NeedsAttention = 3,
}

impl From<ExitKind> for std::process::ExitCode {
    fn from(exit: ExitKind) -> Self {
        Self::from(exit as u8)
    }
}

/// A command's final output and exit code. The commands to run next are in `json`.
pub struct CommandOutput {
    pub json: Value,
    pub text: StyledText,
    pub warnings: StyledText,
    pub failure: StyledText,
    pub exit: ExitKind,
}

impl CommandOutput {
    /// Builds a successful result. `json` is an object, which gains `ok` and `next`.
    pub fn new(mut json: Value, text: impl Into<StyledText>, next: Vec<String>) -> Self {
        json["ok"] = json!(true);
        json["next"] = json!(next);
        Self {
            json,
            text: text.into(),
            warnings: StyledText::default(),
            failure: StyledText::default(),
            exit: ExitKind::Done,
        }
    }

    pub fn reply(reply: &CallReply<impl serde::Serialize>, text: impl Into<StyledText>) -> Self {
        Self::new(json!(reply), text, reply.next.clone())
    }

    pub fn with_exit(mut self, exit: ExitKind) -> Self {
        self.json["ok"] = json!(matches!(exit, ExitKind::Done | ExitKind::NeedsAttention));
        Self { exit, ..self }
    }

    /// Returns the failure's code, if the command failed.
    pub fn code(&self) -> Option<Code> {
        serde_json::from_value(self.json["error"]["code"].clone()).ok()
    }

    fn next(&self) -> Vec<String> {
        serde_json::from_value(self.json["next"].clone()).unwrap_or_default()
    }

    /// Passes each suggested command through `aim`.
    pub fn map_suggestions(mut self, aim: impl Fn(&str) -> String) -> Self {
        self.json["next"] = self.next().iter().map(|command| aim(command)).collect();
        let remedies = self.json.get_mut("remedies").and_then(Value::as_array_mut);
        for command in remedies.into_iter().flatten().filter_map(|it| it.get_mut("command")) {
            *command = aim(command.as_str().unwrap_or_default()).into();
        }
        self
    }

    pub fn print(&self, format: OutputFormat) -> ExitKind {
        let printed = match format {
            OutputFormat::Json => write_out(&format!("{:#}\n", self.json)),
            OutputFormat::Text | OutputFormat::Wide => {
                write_out(&self.text.for_stream(OutputStream::Out))
            }
            OutputFormat::Markdown => write_out(&markdown::comment(&self.json)),
        };
        let complaint =
            self.warnings.clone() + self.failure.clone() + report::next_lines(&self.next());
        let _ = std::io::stderr().write_all(complaint.for_stream(OutputStream::Err).as_bytes());
        exit_after(printed, self.exit)
    }
}

/// Writes to stdout, and flushes.
pub fn write_out(text: &str) -> Result<(), Failure> {
    let mut stdout = std::io::stdout().lock();
    check_written(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

/// Checks a write to stdout. A closed pipe, as after `head`, is not a failure, but a full disk is.
pub fn check_written(result: std::io::Result<()>) -> Result<(), Failure> {
    match result {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Code::Unavailable.because(format!("could not write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

/// Returns `exit`, or a failure if the result could not be printed, whatever that result was.
pub fn exit_after(printed: Result<(), Failure>, exit: ExitKind) -> ExitKind {
    match printed {
        Ok(()) => exit,
        Err(failure) => {
            say(report::failure_lines(&failure));
            ExitKind::Failed
        }
    }
}

impl From<Failure> for CommandOutput {
    fn from(failure: Failure) -> Self {
        let json =
            json!({"ok": false, "outcome": failure.code.outcome(), "error": failure, "next": []});
        Self {
            json,
            text: StyledText::default(),
            warnings: StyledText::default(),
            failure: report::failure_lines(&failure),
            exit: exit_for(&failure),
        }
    }
}

fn exit_for(failure: &Failure) -> ExitKind {
    if failure.code.is_bad_input() { ExitKind::BadInput } else { ExitKind::Failed }
}

/// Prints a line of progress to stderr.
pub fn say(lines: impl Into<StyledText>) {
    let lines: StyledText = lines.into();
    let end = if lines.to_string().ends_with('\n') { "" } else { "\n" };
    let _ = write!(std::io::stderr(), "{}{end}", lines.for_stream(OutputStream::Err));
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

pub async fn ask(question: &str) -> bool {
    let _ = write!(std::io::stderr(), "{} [y/N] ", printable(question));
    let answer =
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next().and_then(Result::ok)).await;
    answer
        .ok()
        .flatten()
        .is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Shows a preview and gets it confirmed: by `--yes`, or on the terminal. Otherwise the preview
/// is the command's result, with `again` as the way to confirm it.
pub async fn confirm(
    mut preview: CommandOutput,
    question: &str,
    yes: bool,
    again: String,
) -> Result<(), CommandOutput> {
    if yes || has_terminal() {
        say(preview.text + preview.warnings);
        return if yes || ask(question).await {
            Ok(())
        } else {
            Err(Code::Cancelled.because("not confirmed; nothing was changed").into())
        };
    }
    let failure = Code::InvalidInput
        .because("nothing was changed: with no terminal to ask on, --yes confirms this");
    let next = [vec![again], preview.next()].concat();
    preview.failure += report::failure_lines(&failure);
    preview.json["error"] = json!(failure);
    preview.json["next"] = json!(next);
    Err(preview.with_exit(ExitKind::BadInput))
}
