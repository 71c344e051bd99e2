//! Encodes the record's head and blobs, and checks their format version on reading.

use super::{Head, migration};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub const HEAD_FORMAT: u64 = 3;
/// The format version of blobs. A bundle's digest covers it, so change it only if a blob's lines
/// must change.
const BLOB_FORMAT: u64 = 1;
/// The format version of a bundle with hooks that release 0.1.0 left out. That release must refuse
/// it, or it would apply them as ordinary objects.
pub(crate) const FORMAT_WITH_HOOKS: u64 = 2;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RecordFormatError {
    #[error(
        "it has format {found}, and this version of Slipway reads up to {known}; upgrade Slipway"
    )]
    Newer { found: u64, known: u64 },
    #[error("it is malformed")]
    Malformed,
}

fn format_of(header: &Value, known: u64) -> Result<u64, RecordFormatError> {
    match header["format"].as_u64() {
        None | Some(0) => Err(RecordFormatError::Malformed),
        Some(found) if found > known => Err(RecordFormatError::Newer { found, known }),
        Some(found) => Ok(found),
    }
}

impl<Request: DeserializeOwned, Report: DeserializeOwned> Head<Request, Report> {
    /// Parses a stored head. An older format is migrated here, so the next write stores the current
    /// one.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordFormatError> {
        let mut head: Value =
            serde_json::from_slice(bytes).map_err(|_| RecordFormatError::Malformed)?;
        let format = format_of(&head, HEAD_FORMAT)?;
        migration::migrate(&mut head, format).ok_or(RecordFormatError::Malformed)?;
        serde_json::from_value(head).map_err(|_| RecordFormatError::Malformed)
    }
}

/// Deserializes a value, or gives `None` if it is malformed. An unreadable request or report must
/// not cost the stack its inventory.
pub(super) fn or_none<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).unwrap_or(None))
}

/// Encodes a blob: a line with the format, then a line of JSON for each item.
pub fn encode_lines<T: Serialize>(items: impl IntoIterator<Item = T>) -> Vec<u8> {
    encode_after(format!("{{\"format\":{BLOB_FORMAT}}}\n"), items)
}

/// Like [`encode_lines`], but includes the lock's epoch, so blobs of different epochs always
/// differ. A blob that the head has dropped is then never referenced again, and is safe to delete.
pub fn encode_lines_of_epoch<T: Serialize>(
    epoch: u64,
    items: impl IntoIterator<Item = T>,
) -> Vec<u8> {
    encode_after(format!("{{\"format\":{BLOB_FORMAT},\"epoch\":{epoch}}}\n"), items)
}

fn encode_after<T: Serialize>(header: String, items: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut bytes = header.into_bytes();
    for item in items {
        serde_json::to_writer(&mut bytes, &item).expect("record items have only text keys");
        bytes.push(b'\n');
    }
    bytes
}

pub fn decode_lines<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, RecordFormatError> {
    each_line(bytes)?.collect()
}

pub fn each_line<T: DeserializeOwned>(
    bytes: &[u8],
) -> Result<impl Iterator<Item = Result<T, RecordFormatError>>, RecordFormatError> {
    let mut lines = bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    let header = lines.next().and_then(|line| serde_json::from_slice(line).ok());
    format_of(&header.unwrap_or_default(), FORMAT_WITH_HOOKS)?;
    Ok(lines.map(|line| serde_json::from_slice(line).map_err(|_| RecordFormatError::Malformed)))
}
