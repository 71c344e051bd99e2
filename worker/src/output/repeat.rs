//! The command as it was typed, to offer it again with other flags.
//!
//! A word that may be a secret, or that names a pipe which has been read, is not repeated. A shell
//! variable stands in its place, so the command fails with that name unless the variable is set.

use serde_json::Value;
use slipway_contract::report::Report;
use slipway_policy::text::quoted;
use std::collections::BTreeSet;

pub struct Repeat {
    words: Vec<String>,
    /// The values that the command's own result has shown, and that are therefore no secret.
    shown: BTreeSet<String>,
}

pub fn was_typed(flag: &str) -> bool {
    Repeat::typed().words.iter().any(|word| word.split('=').next() == Some(flag))
}

/// The command as it was typed, with these flags added if it lacks them.
pub fn same_command(flags: &[&str]) -> String {
    Repeat::typed().with(flags)
}

impl Repeat {
    pub fn typed() -> Self {
        let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        Self { words: words.collect(), shown: BTreeSet::new() }
    }

    /// Drops the flags that made it a preview.
    pub fn after_preview(mut self) -> Self {
        const PREVIEWING: [&str; 6] =
            ["--preview", "--exit-code", "--all", "-omarkdown", "-o=markdown", "--output=markdown"];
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

    pub fn showing_values_of(mut self, report: &Report) -> Self {
        let changes = report.items().flat_map(|item| &item.changes);
        for value in changes.filter_map(|change| change.to.as_ref()) {
            self.note_shown(value);
        }
        self
    }

    fn note_shown(&mut self, value: &Value) {
        match value {
            // An image's tag is set apart from its name.
            Value::String(text) => {
                self.shown.extend(text.split(':').chain([&**text]).map(str::to_owned))
            }
            Value::Array(items) => items.iter().for_each(|item| self.note_shown(item)),
            Value::Object(map) => map.values().for_each(|item| self.note_shown(item)),
            other => drop(self.shown.insert(other.to_string())),
        }
    }

    /// Returns the command, with these flags added if it lacks them.
    pub fn with(&self, flags: &[&str]) -> String {
        let mut words = vec!["slipway".to_owned()];
        let mut flag_before = "";
        for word in &self.words {
            words.push(match word.split_once('=').filter(|_| word.starts_with('-')) {
                Some((flag, value)) => match self.stand_in(flag, value) {
                    Some(variable) => format!("{flag}={variable}"),
                    None => quoted(word),
                },
                None => self.stand_in(flag_before, word).unwrap_or_else(|| quoted(word)),
            });
            flag_before = word;
        }
        let added = flags.iter().filter(|flag| !self.words.iter().any(|word| word == *flag));
        words.extend(added.map(quoted));
        words.join(" ")
    }

    /// Returns what to write in place of a flag's value, if that must not be repeated.
    fn stand_in(&self, flag: &str, value: &str) -> Option<String> {
        if flag == "--set" {
            let (key, rest) = value.split_once('=').unwrap_or(("", value));
            let is_plain = matches!(rest, "" | "true" | "false" | "null")
                || rest.parse::<u8>().is_ok()
                || self.shown.contains(rest);
            let name = key.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            return (!is_plain)
                .then(|| quoted(format!("{key}=")) + &variable(&format!("SET_{name}")));
        }
        let pipes = ["/dev/fd/", "/dev/stdin", "/proc/self/fd/"];
        if value == "-" || pipes.iter().any(|pipe| value.trim_start_matches("-f").starts_with(pipe))
        {
            let joined = if value.starts_with("-f") { "-f " } else { "" };
            return Some(format!("{joined}{}", variable("FILE")));
        }
        let url = url::Url::parse(value).ok().filter(url::Url::has_host)?;
        let has_login =
            url.password().is_some() || (url.scheme() != "ssh" && !url.username().is_empty());
        (has_login || url.query().is_some()).then(|| variable("URL"))
    }
}

fn variable(name: &str) -> String {
    format!("\"${{{name}:?}}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_and_no_spent_pipe_is_repeated() {
        let typed = "deploy db --set auth.password=a,b --set=token=x9 --set tag=v2 --set on=true \
                     --values /dev/fd/63 -f - --git https://me:pw@example.com/r.git --chart c";
        let words = typed.split(' ').map(str::to_owned).collect();
        let command = Repeat { words, shown: ["v2".to_owned()].into() }.with(&["--yes"]);
        assert_eq!(
            command,
            "slipway deploy db --set auth.password=\"${SET_AUTH_PASSWORD:?}\" \
             --set=token=\"${SET_TOKEN:?}\" --set tag=v2 --set on=true --values \"${FILE:?}\" \
             -f \"${FILE:?}\" --git \"${URL:?}\" --chart c --yes"
        );
    }
}
