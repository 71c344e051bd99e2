//! Builds a value from JSON within the limits, with numbers as kubectl sends them.

use super::limits::{Budget, DEPTH, Exceeded};
use super::scalar::float_value;
use super::{LineFault, ListItem, Parsed, count_line_breaks};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, value::RawValue};
use std::fmt;

/// The length of the well-formed JSON value that `text` begins with.
pub(super) fn measure(text: &str, first_line: usize) -> Result<usize, LineFault> {
    let raw = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text));
    raw.map(|raw| raw.get().len()).map_err(|error| flaw(&error, first_line))
}

pub(super) fn parse(
    text: &str,
    first_line: usize,
    budget: &mut Budget,
) -> Result<Parsed, LineFault> {
    let source = &mut serde_json::Deserializer::from_str(text);
    let mut parsed = build(source, budget).map_err(|error| flaw(&error, first_line))?;
    parsed.line = first_line;
    if !parsed.items.is_empty() {
        let lines = item_lines(text, first_line).into_iter().chain(std::iter::repeat(first_line));
        for (item, line) in parsed.items.iter_mut().zip(lines) {
            item.line = line;
        }
    }
    Ok(parsed)
}

/// Applies the same limits and number rules to a value that was parsed elsewhere.
pub(super) fn from_value(value: Value, budget: &mut Budget) -> Result<Parsed, LineFault> {
    build(value, budget).map_err(|error| LineFault::new(0, error))
}

fn build<'de, D: Deserializer<'de>>(source: D, budget: &mut Budget) -> Result<Parsed, D::Error> {
    *budget.object_nodes() = 0;
    let mut items = Vec::new();
    let value = JsonBuilder { budget, depth: 0, items: Some(&mut items) }.deserialize(source)?;
    Ok(Parsed { value, line: 0, items })
}

/// Converts a JSON error. serde_json's syntax errors quote nothing, and its data errors are our
/// limits.
fn flaw(error: &serde_json::Error, first_line: usize) -> LineFault {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let line = first_line + error.line().saturating_sub(1);
    if error.is_data() {
        LineFault::new(line, cause)
    } else {
        LineFault::new(line, format!("invalid JSON: {cause}"))
    }
}

fn item_lines(text: &str, first_line: usize) -> Vec<usize> {
    #[derive(Default, Deserialize)]
    struct List<'a> {
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }
    let mut line = first_line;
    let mut counted = 0;
    let line_of = |item: &RawValue| {
        // An item is a slice of `text`, so its address gives its offset.
        let offset = item.get().as_ptr().addr() - text.as_ptr().addr();
        line += count_line_breaks(&text[counted..offset]);
        counted = offset;
        line
    };
    serde_json::from_str::<List>(text).unwrap_or_default().items.into_iter().map(line_of).collect()
}

struct JsonBuilder<'a> {
    budget: &'a mut Budget,
    /// How many collections enclose the value.
    depth: usize,
    /// The list that collects the top-level `items`. Only the document, and that key's value, have
    /// it.
    items: Option<&'a mut Vec<ListItem>>,
}

impl JsonBuilder<'_> {
    fn child(&mut self) -> JsonBuilder<'_> {
        JsonBuilder { budget: self.budget, depth: self.depth + 1, items: None }
    }

    fn check_depth<E: de::Error>(&self) -> Result<(), E> {
        if self.depth < DEPTH { Ok(()) } else { Err(E::custom(Exceeded::Depth)) }
    }
}

impl<'de> DeserializeSeed<'de> for JsonBuilder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        self.budget.charge_node().map_err(de::Error::custom)?;
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for JsonBuilder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(truth.into())
    }

    fn visit_i64<E>(self, whole: i64) -> Result<Value, E> {
        Ok(whole.into())
    }

    fn visit_u64<E>(self, whole: u64) -> Result<Value, E> {
        Ok(i64::try_from(whole).map_or_else(|_| float_value(whole as f64), Value::from))
    }

    fn visit_f64<E>(self, float: f64) -> Result<Value, E> {
        Ok(float_value(float))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        self.check_depth()?;
        let mut items = Vec::new();
        if let Some(aside) = self.items.take().filter(|_| self.depth == 1) {
            let of_list = std::mem::take(self.budget.object_nodes());
            while let Some(item) = source.next_element_seed(self.child())? {
                aside.push(ListItem::new(&item, std::mem::take(self.budget.object_nodes()), 0));
            }
            *self.budget.object_nodes() = of_list;
            return Ok(items.into());
        }
        while let Some(item) = source.next_element_seed(self.child())? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        self.check_depth()?;
        let mut entries = Map::new();
        let mut aside = self.items.take().filter(|_| self.depth == 0);
        while let Some(key) = source.next_key::<String>()? {
            let mut items = aside.as_deref_mut().filter(|_| key == "items");
            if let Some(earlier) = &mut items {
                earlier.clear();
            }
            entries.insert(key, source.next_value_seed(JsonBuilder { items, ..self.child() })?);
        }
        Ok(entries.into())
    }
}
