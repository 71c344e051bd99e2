//! Reads YAML and JSON manifests into exactly the values that kubectl would send.
//!
//! kubectl cuts its input at `---` lines and reads each piece as YAML 1.1, so `0644` is 420 and
//! `on` is true. Where kubectl would silently drop text, this reader reports a fault instead: an
//! object that goes unread would be pruned.
//!
//! A fault never quotes a value or a line of the source, because it may be a Secret's.

mod encoding;
mod json;
pub mod limits;
mod parsed;
mod reader;
mod repair;
mod scalar;
mod shape;
mod stream;
mod syntax;
mod yaml;

pub use reader::{Reader, encrypted_text, read_data};

use crate::bundle::Manifest;
use parsed::{ListItem, Parsed};
use std::fmt;

/// The start of a Git LFS pointer, which git keeps in place of the real file.
pub const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
pub const IS_LFS_POINTER: &str = "is a Git LFS pointer, and not the file itself";

/// A file and a line in the input. Lines count from 1; 0 stands for the whole file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLocation {
    pub file: String,
    pub line: usize,
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

/// An error in the input, with its file and line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct ManifestFault {
    pub origin: SourceLocation,
    pub cause: String,
}

/// An object that has an API version, a kind and a name.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub object: Manifest,
    pub origin: SourceLocation,
}

/// A fault within the file being read.
struct LineFault {
    line: usize,
    cause: String,
}

impl LineFault {
    fn new(line: usize, cause: impl fmt::Display) -> Self {
        Self { line, cause: cause.to_string() }
    }

    fn in_file(self, file: &str) -> ManifestFault {
        ManifestFault {
            origin: SourceLocation { file: file.to_owned(), line: self.line },
            cause: self.cause,
        }
    }
}

fn count_line_breaks(text: &str) -> usize {
    text.matches('\n').count()
}

pub use shape::{ENCRYPTED, is_encrypted};
