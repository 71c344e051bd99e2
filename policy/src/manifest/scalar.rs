//! Resolves a YAML scalar as kubectl does: by go-yaml v2's rules, and then a round trip through
//! JSON.

use base64::Engine as _;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use granit_parser::Tag;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scalar {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Scalar {
    pub fn resolve(text: &str, is_plain: bool, tag: Option<&Tag>) -> Result<Self, &'static str> {
        let Some(tag) = tag else {
            return Ok(if is_plain { Self::guess(text) } else { Self::Text(text.to_owned()) });
        };
        match (standard_name(tag).as_deref(), Self::guess(text)) {
            (Some("binary"), _) => {
                binary(text).map(Self::Text).ok_or("a !!binary value is not base64")
            }
            (Some("null"), fitting @ Self::Null)
            | (Some("bool"), fitting @ Self::Bool(_))
            | (Some("int"), fitting @ Self::Integer(_))
            | (Some("float"), fitting @ Self::Float(_)) => Ok(fitting),
            (Some("float"), Self::Integer(whole)) => Ok(Self::Float(whole as f64)),
            (Some("null" | "bool" | "int" | "float"), _) => Err("a value does not fit its tag"),
            _ => Ok(Self::Text(text.to_owned())),
        }
    }

    fn guess(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
                Self::Bool(true)
            }
            "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off"
            | "OFF" => Self::Bool(false),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            _ => number(text).unwrap_or_else(|| Self::Text(text.to_owned())),
        }
    }

    pub fn into_value(self) -> Result<Value, &'static str> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => truth.into(),
            Self::Integer(whole) => whole.into(),
            Self::Float(float) if float.is_finite() => float_value(float),
            Self::Float(_) => {
                return Err("JSON has no infinity or NaN; quote the value if it is text");
            }
            Self::Text(text) => text.into(),
        })
    }

    pub fn into_key(self) -> Result<String, &'static str> {
        Ok(match self {
            Self::Null => return Err("a key is empty or null; quote it if it is text"),
            Self::Bool(truth) => truth.to_string(),
            Self::Integer(whole) => whole.to_string(),
            Self::Float(float) => float_key(float as f32),
            Self::Text(text) => text,
        })
    }
}

/// Returns a standard tag's name, such as `int` for `!!int`, however the tag is spelled.
pub(super) fn standard_name(tag: &Tag) -> Option<String> {
    tag.suffix_in_namespace("tag:yaml.org,2002:").map(String::from)
}

/// Converts a float to JSON. Go writes a whole one with no fraction, so the server reads an
/// integer.
pub(super) fn float_value(float: f64) -> Value {
    float.to_string().parse::<i64>().map_or_else(|_| float.into(), Value::from)
}

fn number(text: &str) -> Option<Scalar> {
    match text.as_bytes().first()? {
        b'.' if has_valid_underscores(text) => float(&text.replace('_', "")),
        b'+' | b'-' | b'0'..=b'9' => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits))
        }
        _ => None,
    }
}

/// Whether each underscore is between digits. After a leading dot, this rule of Go's replaces
/// YAML's.
fn has_valid_underscores(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    text.match_indices('_')
        .all(|(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit))
}

fn integer(text: &str) -> Option<Scalar> {
    if let Some(signed_bits) = text.strip_prefix("0b").filter(|bits| bits.starts_with(['+', '-'])) {
        return i64::from_str_radix(signed_bits, 2).ok().map(Scalar::Integer);
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    let signed = if text.starts_with('-') { -i128::from(magnitude) } else { i128::from(magnitude) };
    match i64::try_from(signed) {
        Ok(whole) => Some(Scalar::Integer(whole)),
        // go-yaml reads this as unsigned, and kubectl then holds it as a float.
        Err(_) => (unsigned == text).then_some(Scalar::Float(magnitude as f64)),
    }
}

/// Parses a finite float. One that overflows, such as the commit hash `12e4567`, stays text.
fn float(text: &str) -> Option<Scalar> {
    text.parse().ok().filter(|float: &f64| float.is_finite()).map(Scalar::Float)
}

/// Formats a float as a map's key, which Go does with `%g` at single precision.
fn float_key(float: f32) -> String {
    let scientific = format!("{float:e}");
    let parts = scientific
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    match parts {
        Some((_, -4..6)) => float.to_string(),
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None if float.is_nan() => ".nan".to_owned(),
        None if float < 0.0 => "-.inf".to_owned(),
        None => ".inf".to_owned(),
    }
}

/// Decodes a `!!binary` value. Like Go's JSON writer, it replaces each byte that is not UTF-8.
fn binary(text: &str) -> Option<String> {
    let lenient = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    let bytes = GeneralPurpose::new(&base64::alphabet::STANDARD, lenient)
        .decode(text.replace(['\r', '\n'], ""))
        .ok()?;
    let mut decoded = String::new();
    for chunk in bytes.utf8_chunks() {
        decoded.push_str(chunk.valid());
        decoded.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    Some(decoded)
}
