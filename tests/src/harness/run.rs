//! A finished command, and assertions on it.

use super::Names;
use serde_json::Value;
use std::fmt;
use std::process::ExitStatus;

/// A finished command. Each assertion expands the test's names in its text, and shows the whole run
/// when it fails.
pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub(super) command_line: String,
    pub(super) names: Names,
}

impl Run {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit code {code} from\n{self}");
        self
    }

    /// Asserts that the text is on stdout or on stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let text = self.names.expand(text);
        assert!(self.contains(&text), "expected {text:?} from\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        let text = self.names.expand(text);
        assert!(!self.contains(&text), "did not expect {text:?} from\n{self}");
        self
    }

    /// Parses stdout, which must be exactly one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("expected one JSON document ({error}) from\n{self}"),
        }
    }

    fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command_line, status, stdout, stderr, .. } = self;
        write!(f, "$ {command_line}\n--- {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
