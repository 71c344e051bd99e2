//! Inputs are flat JSON objects made of shared groups of fields.
//!
//! They arrive as plain JSON and are checked here: an input that the SDK fails to deserialise
//! leaves its workflow running for ever. Each group is read on its own, because `serde(flatten)`
//! forgets which field was at fault.

use crate::failure::{Code, Failure};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

/// A workflow's or an activity's input, which is parsed from plain JSON.
pub trait Input: JsonSchema + Sized {
    /// Reads the known fields.
    fn from_fields(fields: &Value) -> Result<Self, Failure>;

    /// Returns every field, including the internal and the blank ones.
    fn all_fields(&self) -> Map<String, Value>;

    /// Parses the input, and refuses one that is too large or has an unknown field.
    fn parse(json: &Value) -> Result<Self, Failure> {
        crate::argument::check_decoded(json)?;
        let Value::Object(given) = json else {
            return Err(Code::InvalidInput.because("the input must be a JSON object"));
        };
        check_size(json, 0)?;
        let name = |name: &str| if name == "force" { "forceConflicts" } else { name }.to_owned();
        let present = given.iter().filter(|(_, value)| !value.is_null());
        let fields: Map<_, _> = present.map(|(key, value)| (name(key), value.clone())).collect();
        let names: Vec<String> = fields.keys().cloned().collect();
        let input = Self::from_fields(&Value::Object(fields))?;
        let known = input.all_fields();
        match names.iter().find(|name| !known.contains_key(*name)) {
            Some(unknown) => Err(unknown_field::<Self>(unknown)),
            None => Ok(input),
        }
    }

    /// Serialises the input without its blank fields, so that a history is easy to read.
    fn to_json(&self) -> Value {
        let (blank, filled): (Map<_, _>, Map<_, _>) =
            self.all_fields().into_iter().partition(|(_, value)| is_blank(value));
        let mut json = Value::Object(filled);
        // A blank value is kept if its field is required, or would otherwise default to none.
        let Ok(implied) = Self::from_fields(&json).map(|bare| bare.all_fields()) else {
            return self.all_fields().into();
        };
        for (name, value) in blank {
            if implied.get(&name).is_some_and(|implied| *implied != value) {
                json[name] = value;
            }
        }
        json
    }
}

pub(crate) fn is_blank(value: &Value) -> bool {
    matches!(value, Value::Null | Value::Bool(false))
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
}

/// Refuses an input that is too large once the workflow has added `growth` bytes. Temporal refuses
/// a payload of 2 MiB, and a workflow whose activity needs one hangs.
pub fn check_size(json: &Value, growth: usize) -> Result<(), Failure> {
    const MAX_INPUT_BYTES: usize = 1536 * 1024;
    if json.to_string().len() + growth <= MAX_INPUT_BYTES {
        return Ok(());
    }
    Err(Code::InvalidInput.because("the input is larger than the limit of 1.5 MiB; use a path, kustomize, url or bundle source"))
}

/// Returns the error for an unknown field. It lists the schema's fields, so no internal ones.
pub(crate) fn unknown_field<T: JsonSchema>(name: &str) -> Failure {
    let expected = crate::schema::field_names::<T>().join(", ");
    Code::InvalidInput.because(format!("unknown field `{name}`, expected one of {expected}"))
}

pub(crate) fn fields_of(group: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(group) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}

/// Deserialises JSON, with an error that names the field at fault.
pub fn parse<T: DeserializeOwned>(json: &Value) -> Result<T, Failure> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        Code::InvalidInput.because(match error.path().to_string().as_str() {
            "." => error.inner().to_string(),
            path => format!("{path}: {}", error.inner()),
        })
    })
}

/// Declares an input whose flat JSON is the union of its groups' fields.
macro_rules! compose {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $group:ty),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, schemars::JsonSchema)]
        #[schemars(deny_unknown_fields)]
        pub struct $name {
            $(#[schemars(flatten)] pub $field: $group),+
        }

        impl $crate::Input for $name {
            fn from_fields(fields: &serde_json::Value) -> Result<Self, $crate::failure::Failure> {
                Ok(Self { $($field: $crate::parse(fields)?),+ })
            }

            fn all_fields(&self) -> serde_json::Map<String, serde_json::Value> {
                [$($crate::compose::fields_of(&self.$field)),+].into_iter().flatten().collect()
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $crate::Input::to_json(self).serialize(serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let json = serde_json::Value::deserialize(deserializer)?;
                $crate::Input::parse(&json).map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use compose;
