//! The forms in which a stack's record stores an operation's input and result.

use crate::Input;
use crate::input::{DEFAULT_GATE_TIMEOUT, DeployInput, Target, TeardownInput};
use crate::report::Report;
use crate::source::Source;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use slipway_policy::identity::Digest;
use slipway_policy::record::{self, Verb};
use slipway_policy::text::period::Period;

pub type StackHead = record::Head<OperationInput, Report>;
pub type StackHeadEvent = record::StackEvent<OperationInput, Report>;
pub type StoredOperation = record::OperationRecord<OperationInput, Report>;

/// The stored input of an operation, which `retry` can start again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OperationInput {
    Deploy(#[serde(serialize_with = "write", deserialize_with = "read")] Box<DeployInput>),
    Teardown(#[serde(serialize_with = "write", deserialize_with = "read")] Box<TeardownInput>),
}

#[expect(clippy::borrowed_box, reason = "serde passes the field as it is")]
fn write<I: Input, S: Serializer>(input: &Box<I>, serializer: S) -> Result<S::Ok, S::Error> {
    input.to_json().serialize(serializer)
}

fn read<'de, I: Input, D: Deserializer<'de>>(deserializer: D) -> Result<Box<I>, D::Error> {
    parse_stored_input(Value::deserialize(deserializer)?)
        .map(Box::new)
        .map_err(serde::de::Error::custom)
}

/// Parses an input from a record or a history. It drops `yes`, which a teardown's input could have
/// before format 3.
pub fn parse_stored_input<I: Input>(mut json: Value) -> Result<I, crate::failure::Failure> {
    if let Some(fields) = json.as_object_mut() {
        fields.remove("yes");
    }
    I::parse(&json)
}

impl OperationInput {
    pub fn provenance(&self) -> Option<slipway_policy::record::Provenance> {
        match self {
            Self::Deploy(input) => input.options.provenance.clone(),
            _ => None,
        }
    }

    pub fn verb(&self) -> Verb {
        match self {
            Self::Deploy(_) => Verb::Deploy,
            Self::Teardown(_) => Verb::Teardown,
        }
    }

    /// Returns the deploy's bundle. `None` for a teardown, and for a rollback, whose revision names
    /// its bundle.
    pub fn bundle(&self) -> Option<&Digest> {
        let Self::Deploy(input) = self else { return None };
        if let Source::Bundle(digest) = &input.manifests.source { Some(digest) } else { None }
    }

    pub fn target_mut(&mut self) -> &mut Target {
        match self {
            Self::Deploy(input) => &mut input.target,
            Self::Teardown(input) => &mut input.target,
        }
    }

    pub fn gate_timeout(&self) -> Period {
        let given = match self {
            Self::Deploy(input) => input.options.gate_timeout,
            Self::Teardown(input) => input.options.gate_timeout,
        };
        given.unwrap_or(DEFAULT_GATE_TIMEOUT)
    }

    /// Returns the workflow's input as JSON.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Deploy(input) => input.to_json(),
            Self::Teardown(input) => input.to_json(),
        }
    }
}
