//! Masks a chart's values in helm's error messages. Any of them may be a password.

use super::{MASK, Redactor};
use crate::manifest::read_data;
use serde_json::Value;
use std::collections::BTreeSet;

/// The values that a chart was given.
#[derive(Default)]
pub struct ChartValues {
    redactor: Redactor,
    /// The values that are too short for the redactor. They are masked only as whole words.
    words: BTreeSet<String>,
}

impl ChartValues {
    /// Learns the values of a file. If it cannot be parsed, whatever follows a key counts as a
    /// value.
    pub fn add_file(&mut self, bytes: &[u8]) {
        if let Ok(data) = read_data("values", bytes) {
            return self.add_data(&data);
        }
        for line in String::from_utf8_lossy(bytes).lines() {
            let value = line.split_once(':').map_or(line, |(_, value)| value);
            self.add(value.trim_matches(|c: char| c.is_whitespace() || "\"'*&!-[]{}".contains(c)));
        }
    }

    /// Learns a value that is a whole file. An error may quote any one of its lines.
    pub fn add_text(&mut self, text: &str) {
        for line in text.lines() {
            self.add(line.trim());
        }
    }

    /// Learns the values of a `--set`. helm splits one at each comma, and quotes a part with no
    /// `=`.
    pub fn add_assignments(&mut self, assignments: &str) {
        self.add(assignments.split_once('=').map_or(assignments, |(_, value)| value));
        for part in assignments.split(',') {
            let value = part.split_once('=').map_or(part, |(_, value)| value);
            self.add(value.replace('\\', "").trim_matches(['{', '}']));
        }
    }

    fn add_data(&mut self, data: &Value) {
        match data {
            Value::String(text) => self.add(text),
            // A shorter number is a port or a count, and would be taken for a line's number.
            Value::Number(number) => {
                self.redactor.learn(number.to_string().as_bytes(), Redactor::MIN_MASKED_BYTES);
            }
            Value::Array(items) => {
                for item in items {
                    self.add_data(item);
                }
            }
            Value::Object(map) => {
                for item in map.values() {
                    self.add_data(item);
                }
            }
            Value::Bool(_) | Value::Null => {}
        }
    }

    fn add(&mut self, value: &str) {
        // In a template that does not quote it, YAML takes such a value for an alias, and names
        // that.
        if let Some(name) = value.strip_prefix(['*', '&', '!']) {
            self.add(
                name.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c))
                    .next()
                    .unwrap_or(name),
            );
        }
        const SHORTEST_WORD: usize = 3;
        self.redactor.learn(value.as_bytes(), Redactor::MIN_MASKED_BYTES);
        if (SHORTEST_WORD..Redactor::MIN_MASKED_BYTES).contains(&value.len()) {
            self.words.insert(value.to_owned());
        }
    }

    /// Returns the complaint without the values. A schema's path and its reason stay.
    pub fn mask(&self, complaint: &str) -> String {
        let line = |line: &str| match schema_fault(line) {
            Some((place, fault)) => format!("{place}{}", self.mask_text(&without_instance(fault))),
            None => self.mask_text(line),
        };
        complaint.lines().map(line).collect::<Vec<_>>().join("\n")
    }

    fn mask_text(&self, text: &str) -> String {
        let is_separator = |c: char| c.is_whitespace() || "\"'`,;:=()[]{}<>".contains(c);
        let word = |piece: &str| {
            let word = piece.trim_end_matches(is_separator).trim_end_matches('.');
            if self.words.contains(word) { piece.replacen(word, MASK, 1) } else { piece.to_owned() }
        };
        self.redactor.clean(text).split_inclusive(is_separator).map(word).collect()
    }
}

/// Splits a line such as `- at '/auth/password': 'abc' does not match pattern '…'` after its path.
fn schema_fault(line: &str) -> Option<(&str, &str)> {
    const END_OF_PATH: &str = "': ";
    let end = line.find(END_OF_PATH).filter(|_| line.trim_start().starts_with("- at '"))?;
    Some(line.split_at(end + END_OF_PATH.len()))
}

/// Drops the value that a schema's fault quotes. It may be the chart's own, or have escapes.
fn without_instance(fault: &str) -> String {
    let verdicts = ["' does not match pattern", "' is not valid"];
    let verdict = verdicts.iter().find_map(|words| fault.rfind(words));
    if let Some(end) = verdict.filter(|_| fault.starts_with('\'')) {
        return format!("'{MASK}{}", &fault[end..]);
    }
    let bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
    match fault.split_once(": got ").zip(fault.split_once(", want ")) {
        Some(((bound, _), (_, wanted))) if bounds.contains(&bound) => {
            format!("{bound}: got {MASK}, want {wanted}")
        }
        _ => fault.to_owned(),
    }
}
