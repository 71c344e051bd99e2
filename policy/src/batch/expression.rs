//! Expands a batch file's `${{ … }}` expressions, and quotes each value so that it stays text.

use crate::manifest::read_data;
use serde_json::Value;

const OPEN: &str = "${{";
const CLOSE: &str = "}}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expression<'a> {
    Context,
    Var(&'a str),
    Output { stack: &'a str, name: &'a str },
}

impl<'a> Expression<'a> {
    fn parse(inside: &'a str) -> Option<Self> {
        let text = inside.trim();
        if let Some(name) = text.strip_prefix("vars.") {
            return Some(Self::Var(name));
        }
        if let Some(rest) = text.strip_prefix("outputs.") {
            return rest.split_once('.').map(|(stack, name)| Self::Output { stack, name });
        }
        (text == "context").then_some(Self::Context)
    }
}

/// How a value must be written, to be read back as the same text.
#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    None,
    /// Escapes for Helm's `--set`, where a backslash makes any character literal.
    HelmSet,
    /// Refuses a comma, for a comma-separated list that has no way to quote one.
    NoComma,
}

impl Quoting {
    pub fn quote(self, value: &str) -> Result<String, String> {
        match self {
            Self::HelmSet => {
                let mut quoted = String::new();
                for character in value.chars() {
                    if "\\,.=[]{}".contains(character) {
                        quoted.push('\\');
                    }
                    quoted.push(character);
                }
                Ok(quoted)
            }
            Self::NoComma if value.contains(',') => {
                Err("a value here cannot have a comma".to_owned())
            }
            Self::None | Self::NoComma => Ok(value.to_owned()),
        }
    }
}

/// Replaces each expression of one string. A value is never searched for further expressions.
pub fn expand(
    text: &str,
    quoting: Quoting,
    mut value_of: impl FnMut(Expression<'_>) -> Result<String, String>,
) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, opened)) = rest.split_once(OPEN) {
        let (inside, after) = opened.split_once(CLOSE).ok_or(format!("{OPEN} has no {CLOSE}"))?;
        let expression = Expression::parse(inside).ok_or_else(|| {
            format!("{OPEN}{inside}{CLOSE} is none of context, vars.NAME and outputs.STACK.NAME")
        })?;
        expanded += before;
        expanded += &quoting.quote(&value_of(expression)?)?;
        rest = after;
    }
    Ok(expanded + rest)
}

/// Whether `written` could expand to `text`, for some values of its expressions.
pub fn could_expand_to(written: &str, text: &str) -> bool {
    let Some((before, opened)) = written.split_once(OPEN) else { return written == text };
    let after = opened.split_once(CLOSE).map_or("", |(_, after)| after);
    let Some(rest) = text.strip_prefix(before) else { return false };
    if !after.contains(OPEN) {
        return rest.ends_with(after);
    }
    // The earliest match of the text between two expressions leaves the most for the others.
    let between = after.split(OPEN).next().unwrap_or_default();
    rest.find(between).is_some_and(|at| could_expand_to(after, &rest[at..]))
}

/// A function that expands one string, with the given quoting for each value.
pub type Fill<'a> = dyn FnMut(&str, Quoting) -> Result<String, String> + 'a;

/// Fills in every string in a field of a stack. Inline manifests are left as they are.
pub fn fill_field(name: &str, value: &mut Value, fill: &mut Fill<'_>) -> Result<(), String> {
    match (name, value) {
        ("documents", _) => Ok(()),
        ("values" | "labels" | "outputs", value) => fill_data(value, fill),
        (_, Value::Array(items)) => items.iter_mut().try_for_each(|it| fill_field(name, it, fill)),
        ("patch", Value::Object(entry)) => {
            entry.iter_mut().try_for_each(|(key, part)| match part {
                Value::String(text) if key == "patch" => fill_encoded(text, fill),
                part => fill_data(part, fill),
            })
        }
        (_, Value::Object(fields)) => {
            fields.iter_mut().try_for_each(|(name, field)| fill_field(name, field, fill))
        }
        ("setJson", Value::String(text)) => {
            let Some((key, json)) = text.split_once('=') else { return Ok(()) };
            let mut json = json.to_owned();
            if fill(&json, Quoting::None)? != json && serde_json::from_str::<Value>(&json).is_err()
            {
                return Err("an expression must stand inside a string of one JSON value".to_owned());
            }
            fill_encoded(&mut json, fill)?;
            *text = format!("{}={json}", fill(key, Quoting::HelmSet)?);
            Ok(())
        }
        (_, Value::String(text)) => {
            let quoting = match name {
                "set" | "setString" => Quoting::HelmSet,
                "setFile" => Quoting::NoComma,
                _ => Quoting::None,
            };
            *text = fill(text, quoting)?;
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Fills in data whose keys are the user's own, and so mean nothing here.
fn fill_data(value: &mut Value, fill: &mut Fill<'_>) -> Result<(), String> {
    match value {
        Value::String(text) => *text = fill(text, Quoting::None)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill_data(item, fill))?,
        Value::Object(fields) => {
            for (key, field) in fields {
                if fill(key, Quoting::None)? != *key {
                    return Err(format!("the key {key} has an expression, which only a value can"));
                }
                fill_data(field, fill)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Fills in YAML or JSON that a string holds. It is parsed first, or a value could add a key.
fn fill_encoded(text: &mut String, fill: &mut Fill<'_>) -> Result<(), String> {
    if fill(text, Quoting::None)? == *text {
        return Ok(());
    }
    let unreadable =
        |_| "with an expression, it must be one YAML document; put the expression in quotes";
    let mut data = read_data("", text.as_bytes()).map_err(unreadable)?;
    fill_data(&mut data, fill)?;
    *text = data.to_string();
    Ok(())
}
