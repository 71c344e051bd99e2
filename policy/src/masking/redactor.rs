//! Finds the values of Secrets in a text, in time that grows only with that text.

use crate::identity::SECRET;
use crate::kubernetes::object::Object;
use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

pub const MASK: &str = "<redacted>";

/// How much of each value's start goes into the automaton, which takes about 30 bytes of memory for
/// each byte of a pattern.
const PREFIX_BYTES: usize = 48;

/// Removes the values of Secrets from text that came from the cluster.
#[derive(Clone, Default)]
pub struct Redactor {
    values: BTreeSet<String>,
    /// The automaton, built at the first search. `None` if there are more values than it can hold.
    prefixes: OnceLock<Option<AhoCorasick>>,
}

impl Redactor {
    /// The shortest value to mask. Shorter ones are often ordinary words, and would garble every
    /// message.
    pub(super) const MIN_MASKED_BYTES: usize = 6;

    /// Makes a redactor for any text.
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Self {
        Self::of_secrets(Self::MIN_MASKED_BYTES, objects)
    }

    /// Makes a redactor for what the server says about this very object.
    pub fn strict(object: &Object) -> Self {
        Self::of_secrets(3, [object])
    }

    fn of_secrets<'a>(shortest: usize, objects: impl IntoIterator<Item = &'a Object>) -> Self {
        let secrets = objects.into_iter().filter(|object| object.is(SECRET));
        let data = secrets.filter_map(|secret| secret.0["data"].as_object()).flatten();
        let mut redactor = Self::default();
        for encoded in data.filter_map(|(_, value)| value.as_str()) {
            redactor.learn(&BASE64_STANDARD.decode(encoded).unwrap_or_default(), shortest);
        }
        redactor
    }

    /// Learns a value in each form in which a text may quote it.
    pub(super) fn learn(&mut self, value: &[u8], shortest: usize) {
        if value.len() < shortest {
            return;
        }
        let plain = String::from_utf8_lossy(value);
        // Go quotes what it echoes, and a diagnosis puts its texts on one line.
        let quoted = Value::from(plain.as_ref()).to_string();
        let on_one_line = plain.split_whitespace().collect::<Vec<_>>().join(" ");
        let encoded = BASE64_STANDARD.encode(value);
        let whole = [&plain, &quoted[1..quoted.len() - 1], &on_one_line, &encoded];
        // Logs come a line at a time.
        let forms = plain.lines().map(str::trim).chain(whole);
        self.values.extend(forms.filter(|form| form.len() >= shortest).map(str::to_owned));
        self.prefixes.take();
    }

    pub fn add(&mut self, more: Self) {
        let known = self.values.len();
        self.values.extend(more.values);
        if self.values.len() > known {
            self.prefixes.take();
        }
    }

    pub fn clean(&self, text: &str) -> String {
        let mut cleaned = String::new();
        let mut done = 0;
        for found in self.occurrences(text) {
            // Values that overlap share one mask.
            if found.start >= done {
                cleaned += &text[done..found.start];
                cleaned += MASK;
            }
            done = done.max(found.end);
        }
        cleaned + &text[done..]
    }

    /// Returns where the values are in the text, in the order of their starts.
    fn occurrences(&self, text: &str) -> Vec<Range<usize>> {
        if self.values.is_empty() || text.is_empty() {
            return Vec::new();
        }
        let Some(prefixes) = self.prefixes.get_or_init(|| self.automaton()) else {
            return Vec::from_iter(Some(0..text.len()));
        };
        let mut found = Vec::new();
        for hit in prefixes.find_overlapping_iter(text) {
            let prefix = &text[hit.range()];
            let rest = &text[hit.start()..];
            let candidates = self.values.range(prefix.to_owned()..);
            let fitting = candidates.take_while(|value| prefix_of(value) == prefix);
            let longest = fitting.filter(|value| rest.starts_with(*value)).last();
            found.extend(longest.map(|value| hit.start()..hit.start() + value.len()));
        }
        found.sort_by_key(|range| range.start);
        found
    }

    fn automaton(&self) -> Option<AhoCorasick> {
        let prefixes: BTreeSet<&str> = self.values.iter().map(|value| prefix_of(value)).collect();
        AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(prefixes).ok()
    }
}

fn prefix_of(value: &str) -> &str {
    &value[..value.ceil_char_boundary(PREFIX_BYTES.min(value.len()))]
}
