//! Decodes bytes to text. As in kubectl, a byte order mark picks the encoding and bad bytes become
//! U+FFFD.

use std::borrow::Cow;

pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
