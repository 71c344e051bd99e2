//! Rebuilds the command as it was typed, to suggest it again with other flags.
//!
//! A word that may be a secret, or that names a pipe which has been read, is not repeated. A shell
//! variable stands in its place, so the command fails with that name unless the variable is set.

use serde_json::Value;
use slipway_contract::report::Report;
use slipway_policy::text::shell_quoted;
use std::collections::{BTreeMap, BTreeSet};

pub struct TypedCommand {
    words: Vec<String>,
    /// The values that the command's own result has shown, and that are therefore no secret.
    shown: BTreeSet<String>,
}

pub fn was_typed(flag: &str) -> bool {
    TypedCommand::typed().words.iter().any(|word| word.split('=').next() == Some(flag))
}

/// Returns the command as it was typed, with these flags added if it lacks them.
pub fn same_command(flags: &[&str]) -> String {
    TypedCommand::typed().with(flags)
}

impl TypedCommand {
    pub fn typed() -> Self {
        let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        Self { words: words.collect(), shown: BTreeSet::new() }
    }

    /// Drops a flag, and the value that it takes.
    pub fn without_value(mut self, flag: &str) -> Self {
        if let Some(at) = self.words.iter().position(|word| word == flag) {
            self.words.drain(at..self.words.len().min(at + 2));
        }
        self.words.retain(|word| word.split('=').next() != Some(flag));
        self
    }

    /// Drops the flags that made the command a preview.
    pub fn after_preview(mut self) -> Self {
        const PREVIEWING: [&str; 7] = [
            "--plan",
            "--preview",
            "--exit-code",
            "--all",
            "-omarkdown",
            "-o=markdown",
            "--output=markdown",
        ];
        self.words.retain(|word| !PREVIEWING.contains(&word.as_str()));
        let is_markdown =
            |pair: &[String]| ["-o", "--output"].contains(&&*pair[0]) && pair[1] == "markdown";
        if let Some(at) = self.words.windows(2).position(is_markdown) {
            self.words.drain(at..at + 2);
        }
        self
    }

    pub fn into_deploy(mut self) -> Self {
        if let Some(verb) = self.words.iter_mut().find(|word| *word == "plan") {
            *verb = "deploy".to_owned();
        }
        self
    }

    /// Allows the values that `report` displays to be repeated, since they are no secret.
    pub fn showing_values_of(mut self, report: &Report) -> Self {
        let changes = report.items().flat_map(|item| &item.changes);
        for value in changes.filter_map(|change| change.to.as_ref()) {
            self.note_shown(value);
        }
        self
    }

    fn note_shown(&mut self, value: &Value) {
        match value {
            // Split at colons, so that an image's tag counts as shown on its own.
            Value::String(text) => {
                self.shown.extend(text.split(':').chain([&**text]).map(str::to_owned))
            }
            Value::Array(items) => {
                for item in items {
                    self.note_shown(item);
                }
            }
            Value::Object(map) => {
                for item in map.values() {
                    self.note_shown(item);
                }
            }
            other => drop(self.shown.insert(other.to_string())),
        }
    }

    /// Returns the command, with these flags added if it lacks them.
    pub fn with(&self, flags: &[&str]) -> String {
        let mut words = vec!["slipway".to_owned()];
        let mut flag_before = "";
        let mut variables = ShellVariables::default();
        for word in &self.words {
            let joined = match word.split_once('=') {
                Some((flag, value)) if flag.starts_with("--") => Some((flag, "=", value)),
                _ => word.strip_prefix("-f").filter(|it| !it.is_empty()).map(|it| ("-f", " ", it)),
            };
            let replaced = match joined {
                Some((flag, joint, value)) => self
                    .placeholder_for(flag, value, &mut variables)
                    .map(|it| format!("{flag}{joint}{it}")),
                None => self.placeholder_for(flag_before, word, &mut variables),
            };
            words.push(replaced.unwrap_or_else(|| shell_quoted(word)));
            flag_before = word;
        }
        let added = flags.iter().filter(|flag| !self.words.iter().any(|word| word == *flag));
        words.extend(added.map(shell_quoted));
        words.join(" ")
    }

    /// Returns what to write in place of a flag's value, if that must not be repeated.
    fn placeholder_for(
        &self,
        flag: &str,
        value: &str,
        variables: &mut ShellVariables,
    ) -> Option<String> {
        if ["--set", "--set-string", "--set-json"].contains(&flag) {
            return self.assignments(value, variables);
        }
        if let Some((key, file)) = value.split_once('=').filter(|_| flag == "--set-file") {
            return self
                .placeholder_for("", file, variables)
                .map(|it| shell_quoted(format!("{key}=")) + &it);
        }
        let pipes = ["/dev/fd/", "/dev/stdin", "/proc/self/fd/"];
        if value == "-" || pipes.iter().any(|pipe| value.starts_with(pipe)) {
            return Some(variables.next("FILE"));
        }
        let url = url::Url::parse(value).ok().filter(url::Url::has_host)?;
        let has_login =
            url.password().is_some() || (url.scheme() != "ssh" && !url.username().is_empty());
        (has_login || url.query().is_some()).then(|| variables.next("URL"))
    }

    fn assignments(&self, text: &str, variables: &mut ShellVariables) -> Option<String> {
        let is_plain = |assignment: &str| {
            assignment.split_once('=').is_some_and(|(_, value)| {
                matches!(value, "" | "true" | "false" | "null")
                    || value.parse::<u8>().is_ok()
                    || self.shown.contains(value)
            })
        };
        match text.split_once('=') {
            _ if text.split(',').all(is_plain) => None,
            Some((key, value)) if !value.contains(',') => {
                let name = key.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                Some(shell_quoted(format!("{key}=")) + &variables.next(&format!("SET_{name}")))
            }
            // What follows a comma may be another key, or the rest of a password.
            _ => Some(variables.next("SET")),
        }
    }
}

/// Counts the uses of each name, so that no two words share a variable.
#[derive(Default)]
struct ShellVariables(BTreeMap<String, usize>);

impl ShellVariables {
    fn next(&mut self, name: &str) -> String {
        let uses = self.0.entry(name.to_owned()).or_default();
        *uses += 1;
        let number = if *uses == 1 { String::new() } else { uses.to_string() };
        format!("\"${{{name}{number}:?}}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_and_no_spent_pipe_is_repeated() {
        let typed = "deploy db --set auth.password=a,b --set=token=x9 --set tag=v2 --set on=true \
                     --values /dev/fd/63 -f - -fhttps://me:pw@example.com/r --chart c";
        let words = typed.split(' ').map(str::to_owned).collect();
        let command = TypedCommand { words, shown: ["v2".to_owned()].into() }.with(&["--yes"]);
        assert_eq!(
            command,
            "slipway deploy db --set \"${SET:?}\" \
             --set=token=\"${SET_TOKEN:?}\" --set tag=v2 --set on=true --values \"${FILE:?}\" \
             -f \"${FILE2:?}\" -f \"${URL:?}\" --chart c --yes"
        );
    }
}
