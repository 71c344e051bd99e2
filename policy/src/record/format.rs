//! How a head and its blobs are encoded, and how an older head is read.

use super::{Head, migration};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub const HEAD_FORMAT: u64 = 3;
/// A bundle's digest covers its format, so this changes only if a blob's lines must.
const BLOB_FORMAT: u64 = 1;
/// Of a bundle with hooks that release 0.1.0 left out. It would apply them as ordinary objects.
pub(crate) const FORMAT_WITH_HOOKS: u64 = 2;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "it has format {found}, and this version of Slipway reads up to {known}; upgrade Slipway"
    )]
    Newer { found: u64, known: u64 },
    #[error("it is malformed")]
    Malformed,
}

fn format_of(header: &Value, known: u64) -> Result<u64, Unreadable> {
    match header["format"].as_u64() {
        None | Some(0) => Err(Unreadable::Malformed),
        Some(found) if found > known => Err(Unreadable::Newer { found, known }),
        Some(found) => Ok(found),
    }
}

impl<Request: DeserializeOwned, Report: DeserializeOwned> Head<Request, Report> {
    /// An older head is migrated as it is read, and so is stored in today's format at its next write.
    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let mut head: Value = serde_json::from_slice(bytes).map_err(|_| Unreadable::Malformed)?;
        let format = format_of(&head, HEAD_FORMAT)?;
        migration::migrate(&mut head, format).ok_or(Unreadable::Malformed)?;
        serde_json::from_value(head).map_err(|_| Unreadable::Malformed)
    }
}

/// A request or a report that cannot be read must not cost the stack its inventory.
pub(super) fn or_none<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).unwrap_or(None))
}

/// A blob's contents: a line with the format, then a line of JSON for each item.
pub fn encode_lines<T: Serialize>(items: impl IntoIterator<Item = T>) -> Vec<u8> {
    encode_after(format!("{{\"format\":{BLOB_FORMAT}}}\n"), items)
}

/// As [`encode_lines`], but never equal to a blob of another epoch. So a blob that the head has
/// let go of is never pointed to again, and is safe to delete.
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

pub fn decode_lines<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, Unreadable> {
    each_line(bytes)?.collect()
}

pub fn each_line<T: DeserializeOwned>(
    bytes: &[u8],
) -> Result<impl Iterator<Item = Result<T, Unreadable>>, Unreadable> {
    let mut lines = bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    let header = lines.next().and_then(|line| serde_json::from_slice(line).ok());
    format_of(&header.unwrap_or_default(), FORMAT_WITH_HOOKS)?;
    Ok(lines.map(|line| serde_json::from_slice(line).map_err(|_| Unreadable::Malformed)))
}
