//! Text that is safe to show: no Secret values, no terminal controls, no unbounded lists.

use crate::identity::SECRET;
use crate::object::Object;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use std::fmt::Display;

pub const MASK: &str = "<redacted>";

/// Removes the values of Secrets from text that came from the cluster.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Longest first, so that a value which contains another goes whole.
    values: Vec<String>,
}

impl Redactor {
    /// Shorter values are ordinary words too often; masking them would garble every message.
    const SHORTEST_IN_ANY_TEXT: usize = 6;

    /// For any text.
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Self {
        Self::at_least(Self::SHORTEST_IN_ANY_TEXT, objects)
    }

    /// For what the server says about this very object.
    pub fn strict(object: &Object) -> Self {
        Self::at_least(3, [object])
    }

    fn at_least<'a>(shortest: usize, objects: impl IntoIterator<Item = &'a Object>) -> Self {
        let secrets = objects.into_iter().filter(|object| object.is(SECRET));
        let data = secrets.filter_map(|secret| secret.0["data"].as_object()).flatten();
        let mut values = Vec::new();
        for encoded in data.filter_map(|(_, value)| value.as_str()) {
            let plain = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            if plain.len() < shortest {
                continue;
            }
            let plain = String::from_utf8_lossy(&plain);
            // Logs come a line at a time, and Go quotes what it echoes.
            let quoted = Value::from(plain.as_ref()).to_string();
            let lines = plain.lines().map(str::trim).filter(|line| line.len() >= shortest);
            // A diagnosis puts its texts on one line.
            values.push(plain.split_whitespace().collect::<Vec<_>>().join(" "));
            values.extend(
                lines.chain([&plain, encoded, &quoted[1..quoted.len() - 1]]).map(str::to_owned),
            );
        }
        values.retain(|value| value.len() >= shortest);
        let mut redactor = Self::default();
        redactor.add(Self { values });
        redactor
    }

    pub fn add(&mut self, more: Self) {
        self.values.extend(more.values);
        self.values.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.values.dedup();
    }

    pub fn clean(&self, text: &str) -> String {
        let present = self.values.iter().filter(|value| text.contains(value.as_str()));
        present.fold(text.to_owned(), |text, value| text.replace(value, MASK))
    }
}

/// Passes every text in the value through `clean`.
pub fn clean_json(value: &mut Value, clean: &impl Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = clean(text),
        Value::Array(items) => items.iter_mut().for_each(|item| clean_json(item, clean)),
        Value::Object(map) => map.values_mut().for_each(|item| clean_json(item, clean)),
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

pub fn shortened(text: &str, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(most_bytes)])
}

/// One word of a shell command.
pub fn quoted(word: impl Display) -> String {
    let word = printable(&word.to_string()).replace('\n', " ");
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:@".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word;
    }
    shlex::try_quote(&word).map(String::from).unwrap_or_default()
}

/// `a, b, c and 4 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `; did you mean X?`, if one of the names is a slip of the keys away from what was typed.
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

/// `1 object`, `2 objects`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
