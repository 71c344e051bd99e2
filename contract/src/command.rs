//! Builds the CLI commands that results suggest.

use crate::input::Target;
use slipway_policy::identity::Label;
use slipway_policy::text::shell_quoted;
use std::fmt::Display;

impl Target {
    /// Returns `slipway VERB STACK ARGUMENTS` with the flags for this cluster and record namespace,
    /// quoted for a shell.
    pub fn command(&self, verb: &str, arguments: &[&dyn Display]) -> String {
        let mut words = vec!["slipway".to_owned(), verb.to_owned(), self.stack.to_string()];
        words.extend(arguments.iter().map(shell_quoted));
        if let Some(context) = &self.context {
            words.extend(["--context".to_owned(), shell_quoted(context)]);
        }
        if let Some(namespace) = self
            .record_namespace
            .as_ref()
            .filter(|name| **name != Label::default_record_namespace())
        {
            words.extend(["--record-namespace".to_owned(), namespace.to_string()]);
        }
        words.join(" ")
    }
}
