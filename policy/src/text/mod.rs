//! Makes text safe to show: no terminal controls, no forged lines, no unbounded lists.

mod macros;
pub mod period;

use serde_json::Value;
use std::fmt::Display;

/// Passes every text in the value through `clean`.
pub fn clean_json(value: &mut Value, clean: &impl Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = clean(text),
        Value::Array(items) => {
            for item in items {
                clean_json(item, clean);
            }
        }
        Value::Object(map) => {
            for item in map.values_mut() {
                clean_json(item, clean);
            }
        }
        _ => {}
    }
}

/// Replaces whatever could drive a terminal or reorder what it shows. Line breaks stay.
pub fn printable(text: &str) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |c: char| match c {
        '\n' => c,
        '\t' | '\r' => ' ',
        _ if c.is_control() || reorders(c) => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(shown).collect()
}

/// Defuses the commands that a CI system would obey in its log, such as a line that begins with
/// `::error::`. An object's name or a pod's log may hold one.
pub fn without_log_commands(text: &str) -> String {
    let line = |line: &str| {
        let command = line.trim_start().strip_prefix("::");
        let is_command =
            command.is_some_and(|it| it.starts_with(char::is_alphabetic) && it.contains("::"));
        let line = if is_command { line.replacen("::", ": :", 1) } else { line.to_owned() };
        line.replace("##[", "## [").replace("##vso[", "## vso[")
    };
    text.split_inclusive('\n').map(line).collect()
}

pub fn shortened(text: &str, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(most_bytes)])
}

/// Quotes a word for a shell command.
pub fn shell_quoted(word: impl Display) -> String {
    let word = printable(&word.to_string()).replace('\n', " ");
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:@".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word;
    }
    shlex::try_quote(&word).map(String::from).unwrap_or_default()
}

/// Joins the first few items and counts the rest: `a, b, c and 4 more`.
pub fn short_list(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Returns `; did you mean X?`, if what was typed looks like a typo of one of the names.
pub fn did_you_mean(
    typed: &str,
    names: impl IntoIterator<Item = impl AsRef<str>>,
) -> Option<String> {
    nearest(typed, names).map(|name| format!("; did you mean {name}?"))
}

pub fn nearest(typed: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let distance = |name: &str| strsim::damerau_levenshtein(&typed.to_lowercase(), name);
    let nearest = names.into_iter().map(|it| (distance(it.as_ref()), it.as_ref().to_owned())).min();
    let is_near = |(distance, name): &(usize, String)| *distance <= (name.len() / 3).clamp(1, 2);
    nearest.filter(is_near).map(|(_, name)| name)
}

/// Formats a count with its noun: `1 object`, `2 objects`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
