//! Cuts a file into documents where kubectl does, and finds the next one after a fault.

use super::limits::Budget;
use super::{LineFault, Parsed, count_line_breaks, json, yaml};

const SEPARATOR: &str = "---";

pub(super) struct DocumentStream<'a> {
    rest: &'a str,
    line: usize,
    /// Whether the documents so far were JSON, which needs no separators.
    is_json: bool,
    may_be_flow_style: bool,
}

impl<'a> DocumentStream<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            rest: text,
            line: 1,
            is_json: text.trim_start().starts_with('{'),
            may_be_flow_style: true,
        }
    }

    /// The next document that is not empty. Nothing follows the fault that spends the budget.
    pub fn next(&mut self, budget: &mut Budget) -> Option<Result<Parsed, LineFault>> {
        while !self.rest.is_empty() && !budget.is_spent() {
            let outcome = if self.is_json { self.json(budget) } else { self.yaml(budget) };
            match outcome {
                Some(Ok(Parsed { value: serde_json::Value::Null, .. })) | None => {}
                found => return found,
            }
        }
        None
    }

    fn yaml(&mut self, budget: &mut Budget) -> Option<Result<Parsed, LineFault>> {
        let line = self.line;
        if self.rest.starts_with(SEPARATOR) {
            let separator = self.take(self.rest.find('\n').map_or(self.rest.len(), |end| end + 1));
            let trailing = separator[SEPARATOR.len()..].trim();
            let is_clean = trailing.is_empty() || trailing.starts_with('#');
            return (!is_clean)
                .then(|| Err(LineFault::new(line, "only a comment may follow '---' on its line")));
        }
        let text = self.take(self.length_before(|line| line.starts_with(SEPARATOR)));
        Some(yaml::parse(text, line, budget))
    }

    fn json(&mut self, budget: &mut Budget) -> Option<Result<Parsed, LineFault>> {
        self.take(self.rest.len() - self.rest.trim_start().len());
        if !self.rest.starts_with('{') {
            self.is_json = false;
            return None;
        }
        let line = self.line;
        let flaw = match json::measure(self.rest, line) {
            Ok(length) => return Some(json::parse(self.take(length), line, budget)),
            Err(flaw) => flaw,
        };
        // YAML's flow style begins with a brace too. Trying it once keeps a file of broken JSON
        // linear.
        if std::mem::take(&mut self.may_be_flow_style) {
            let length = self.length_before(|line| line.starts_with(SEPARATOR));
            let outcome = yaml::parse(&self.rest[..length], line, budget);
            let is_meant_as_json = self.rest[1..].trim_start().starts_with('"');
            if outcome.is_ok() || budget.is_spent() || !is_meant_as_json {
                self.take(length);
                self.is_json = false;
                return Some(outcome);
            }
        }
        self.take(self.length_before(|line| line.starts_with('{') || line.starts_with(SEPARATOR)));
        Some(Err(flaw))
    }

    /// The length up to the next line that `is_boundary`, or to the end.
    fn length_before(&self, is_boundary: impl Fn(&str) -> bool) -> usize {
        let mut line_starts = self.rest.match_indices('\n').map(|(at, _)| at + 1);
        line_starts.find(|&start| is_boundary(&self.rest[start..])).unwrap_or(self.rest.len())
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.line += count_line_breaks(taken);
        taken
    }
}
