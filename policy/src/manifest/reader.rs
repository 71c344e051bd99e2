//! Gathers the objects and the faults of several files.

use super::limits::Budget;
use super::stream::DocumentStream;
use super::{Document, LineFault, ManifestFault, Parsed, SourceLocation, encoding, json, shape};
use crate::bundle::Manifest;
use crate::kubernetes::object::Object;
use serde_json::Value;
use std::fmt::Display;

/// Reads the files of one bundle, which share the [limits](super::limits). Passing a total is one
/// fault, after which nothing more is read.
#[derive(Default)]
pub struct Reader {
    documents: Vec<Document>,
    faults: Vec<ManifestFault>,
    budget: Budget,
    names_the_nameless: bool,
}

impl Reader {
    /// Makes a reader that gives unnamed objects a name, for objects that are only inspected.
    pub fn allowing_unnamed() -> Self {
        Self { names_the_nameless: true, ..Self::default() }
    }

    pub fn read(&mut self, file: &str, bytes: &[u8]) {
        if self.budget.is_spent() {
            return;
        }
        if let Err(limit) = self.budget.charge_input(bytes.len()) {
            return self.fault(file, limit);
        }
        let text = encoding::decode(bytes);
        if let Err(flaw) = check_line_ends(&text) {
            return self.faults.push(flaw.in_file(file));
        }
        let mut stream = DocumentStream::new(&text);
        while let Some(outcome) = stream.next(&mut self.budget) {
            self.accept(file, outcome);
        }
    }

    /// Takes a document that is already parsed. Null is an empty document.
    pub fn read_value(&mut self, file: &str, value: Value) {
        if !self.budget.is_spent() && !value.is_null() {
            let outcome = json::from_value(value, &mut self.budget);
            self.accept(file, outcome);
        }
    }

    /// Notes a fault of a whole file, such as that it cannot be opened.
    pub fn fault(&mut self, file: &str, cause: impl Display) {
        self.faults.push(LineFault::new(0, cause).in_file(file));
    }

    /// Adds the documents and faults that another reader has found.
    pub fn extend(
        &mut self,
        documents: impl IntoIterator<Item = Document>,
        faults: Vec<ManifestFault>,
    ) {
        self.documents.extend(documents);
        self.faults.extend(faults);
    }

    pub fn documents(&self) -> &[Document] {
        &self.documents
    }

    pub fn documents_mut(&mut self) -> &mut Vec<Document> {
        &mut self.documents
    }

    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    /// Returns the valid objects and every fault, each in the order read.
    pub fn finish(self) -> (Vec<Document>, Vec<ManifestFault>) {
        (self.documents, self.faults)
    }

    fn accept(&mut self, file: &str, outcome: Result<Parsed, LineFault>) {
        let whole = match outcome {
            Ok(list) if list.is_list_of_items() && !shape::is_encrypted(&list.value) => {
                for item in list.items {
                    self.flatten(
                        file,
                        shape::with_type_of_list(&list.value, item.parse()),
                        item.line,
                    );
                }
                return;
            }
            other => other.and_then(|parsed| Ok((parsed.line, parsed.whole()?))),
        };
        match whole {
            Ok((line, value)) => self.flatten(file, value, line),
            Err(flaw) => {
                let line = flaw.line;
                self.faults.push(flaw.in_file(file));
                // Counting it bounds the list of faults.
                self.count_object(file, line);
            }
        }
    }

    fn flatten(&mut self, file: &str, mut value: Value, line: usize) {
        let items = if shape::is_encrypted(&value) { None } else { shape::take_items(&mut value) };
        if let Some(items) = items {
            for item in items {
                self.flatten(file, shape::with_type_of_list(&value, item), line);
            }
        } else if shape::is_kustomization(file, &value) && self.count_object(file, line) {
            self.fault(file, "it is a kustomization, not a manifest; give its folder with -k");
        } else if self.count_object(file, line) {
            let origin = SourceLocation { file: file.to_owned(), line };
            if self.names_the_nameless {
                value = shape::named(value);
            }
            let causes = shape::faults(&value);
            if causes.is_empty() {
                self.documents.push(Document { object: Manifest::of(&Object(value)), origin });
            } else {
                self.faults.extend(
                    causes.into_iter().map(|cause| ManifestFault { origin: origin.clone(), cause }),
                );
            }
        }
    }

    /// Counts one more object, and returns whether the limits still hold.
    fn count_object(&mut self, file: &str, line: usize) -> bool {
        if !self.budget.is_spent()
            && let Err(limit) = self.budget.charge_object()
        {
            self.faults.push(LineFault::new(line, limit).in_file(file));
        }
        !self.budget.is_spent()
    }
}

/// Refuses bare CR line ends. kubectl would read one document, and silently drop all but the first.
fn check_line_ends(text: &str) -> Result<(), LineFault> {
    let text = text.trim();
    if text.contains('\r') && !text.contains('\n') && !text.starts_with('{') {
        return Err(LineFault::new(
            0,
            "its lines end in a bare CR; save it with LF or CRLF line ends",
        ));
    }
    Ok(())
}

/// The text of a file that SOPS has encrypted, with plain line ends. None for any other file.
pub fn encrypted_text(bytes: &[u8]) -> Option<String> {
    let text = encoding::decode(bytes);
    if !text.contains("ENC[") {
        return None;
    }
    let mut stream = DocumentStream::new(&text);
    let mut budget = Budget::default();
    std::iter::from_fn(|| stream.next(&mut budget))
        .any(|parsed| parsed.is_ok_and(|parsed| shape::is_encrypted(&parsed.value)))
        .then(|| text.replace("\r\n", "\n"))
}

/// Reads a file that holds one document of any shape, by the same rules. An empty file is null.
pub fn read_data(file: &str, bytes: &[u8]) -> Result<Value, ManifestFault> {
    only_document(bytes).map_err(|flaw| flaw.in_file(file))
}

fn only_document(bytes: &[u8]) -> Result<Value, LineFault> {
    let mut budget = Budget::default();
    budget.charge_input(bytes.len()).map_err(|limit| LineFault::new(0, limit))?;
    let text = encoding::decode(bytes);
    check_line_ends(&text)?;
    let mut stream = DocumentStream::new(&text);
    let first = stream.next(&mut budget).transpose()?;
    match stream.next(&mut budget).transpose()? {
        Some(second) => {
            Err(LineFault::new(second.line, "expected one document, but a second begins here"))
        }
        None => first.map_or(Ok(Value::Null), Parsed::whole),
    }
}
