//! One object of a bundle, held as JSON text. Parsed, it would take about twenty times the memory.

use super::{defined_kind, order};
use crate::health::is_waited_for;
use crate::identity::{Digest, GroupKind};
use crate::kubernetes::catalog::Catalog;
use crate::kubernetes::object::{Object, parsed_size};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

/// A manifest stored as JSON text. Dereferencing parses it, and caches that until
/// [`release`](Self::release). Code that goes through a whole bundle uses the methods here, or
/// [`parse`](Self::parse).
#[derive(Debug)]
pub struct Manifest {
    packed: Arc<Packed>,
    parsed: OnceLock<Box<Object>>,
}

#[derive(Debug)]
struct Packed {
    json: Box<str>,
    parsed_size: usize,
    kind: GroupKind,
    version: Box<str>,
    wave: i32,
    is_waited_for: bool,
    defines: Option<Box<GroupKind>>,
}

impl Manifest {
    pub fn of(object: &Object) -> Self {
        let packed = Packed {
            json: object.0.to_string().into(),
            parsed_size: parsed_size(&object.0),
            kind: object.group_kind(),
            version: object.version().into(),
            wave: order::wave_of(object).unwrap_or(0),
            is_waited_for: is_waited_for(object),
            defines: defined_kind(object).map(Box::new),
        };
        Self { packed: Arc::new(packed), parsed: OnceLock::new() }
    }

    pub fn parse(&self) -> Object {
        serde_json::from_str(self.json()).expect("it was written from a value of bounded depth")
    }

    pub fn release(&mut self) {
        self.parsed.take();
    }

    pub fn json(&self) -> &str {
        &self.packed.json
    }

    pub fn parsed_size(&self) -> usize {
        self.packed.parsed_size
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.json().as_bytes())
    }

    pub fn is_served_by(&self, catalog: &Catalog) -> bool {
        catalog.serves(&self.packed.kind, self.version())
    }

    pub fn version(&self) -> &str {
        &self.packed.version
    }

    pub fn wave(&self) -> i32 {
        self.packed.wave
    }

    pub fn is_waited_for(&self) -> bool {
        self.packed.is_waited_for
    }

    /// Returns the kind that a CRD, an RGD or an APIService defines.
    pub fn defines(&self) -> Option<&GroupKind> {
        self.packed.defines.as_deref()
    }
}

impl Deref for Manifest {
    type Target = Object;

    fn deref(&self) -> &Object {
        self.parsed.get_or_init(|| Box::new(self.parse()))
    }
}

/// A clone shares the text, and parses it for itself.
impl Clone for Manifest {
    fn clone(&self) -> Self {
        Self { packed: self.packed.clone(), parsed: OnceLock::new() }
    }
}

impl PartialEq for Manifest {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}
