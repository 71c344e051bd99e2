//! Keeps Secret values and terminal controls out of all that Slipway shows.
//!
//! Text from a cluster or from another program is *outside text*. A result, a span and a
//! notification take only a [`Masked`] value, and only [`Redactor::mask`] makes one.

mod chart_values;
mod kustomize;
mod manifest;
mod redactor;

pub use chart_values::ChartValues;
pub use kustomize::without_generator_values;
pub use manifest::{mask_values, masked};
pub use redactor::{MASK, Redactor};

use crate::report::failure::Failure;
use crate::text::printable;

/// A value that may hold outside text.
pub trait OutsideText {
    /// Passes each such text through `clean`. Names, codes and digests stay as they are.
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String);
}

/// A value whose outside text has been through a [`Redactor`].
#[derive(Clone, Debug)]
pub struct Masked<T>(T);

impl<T> Masked<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> std::ops::Deref for Masked<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl Redactor {
    pub fn mask<T: OutsideText>(&self, mut value: T) -> Masked<T> {
        value.clean_texts(&|text| printable(&self.clean(text)));
        Masked(value)
    }
}

impl OutsideText for String {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        *self = clean(self);
    }
}

impl<T: OutsideText> OutsideText for Option<T> {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        if let Some(value) = self {
            value.clean_texts(clean);
        }
    }
}

impl<T: OutsideText> OutsideText for Vec<T> {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        for value in self {
            value.clean_texts(clean);
        }
    }
}

impl OutsideText for () {
    fn clean_texts(&mut self, _: &impl Fn(&str) -> String) {}
}

impl OutsideText for Failure {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        self.message.clean_texts(clean);
        self.evidence.clean_texts(clean);
    }
}

impl OutsideText for crate::report::item::Item {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        self.reason.clean_texts(clean);
        for change in &mut self.changes {
            change.prepare_to_show(clean);
        }
    }
}
