//! Workflow and update arguments that always deserialise, so that the workflow can validate them.

use crate::failure::{Code, Failure};
use crate::report::Report;
use serde_json::Value;
use slipway_policy::text::{printable, shortened};
use temporalio_protos::temporal::api::common::v1::Payload;
use temporalio_workflow::common::data_converters::{
    GenericPayloadConverter, PayloadConversionError, SerializationContext, TemporalDeserializable,
    TemporalSerializable,
};
use temporalio_workflow::common::{HasWorkflowDefinition, WorkflowDefinition};

/// The only field of an argument that was still encoded. Its value is the encoding.
const ENCODED_AS: &str = "$encodedAs";

/// Returns the encoding of a payload that has been through a codec, or `None` for a plain one.
pub fn codec_encoding(payload: &Payload) -> Option<String> {
    const PLAIN: [&str; 5] =
        ["json/plain", "json/protobuf", "binary/null", "binary/plain", "binary/protobuf"];
    let encoding = String::from_utf8_lossy(payload.metadata.get("encoding")?);
    // A codec that stores payloads elsewhere may keep the encoding, and add a key of its own.
    let is_marked = payload.metadata.keys().any(|key| key != "encoding" && key != "messageType");
    (is_marked || !PLAIN.contains(&encoding.as_ref()))
        .then(|| shortened(&printable(&encoding), 100))
}

pub fn missing_codec(encoding: &str) -> Failure {
    Code::InvalidInput.because(format!(
        "a payload is encoded as {encoding}, and Slipway has no codec to decode it; set \
         TEMPORAL_CODEC_ENDPOINT for the worker and the CLI"
    ))
}

pub(crate) fn check_decoded(argument: &Value) -> Result<(), Failure> {
    argument[ENCODED_AS].as_str().map_or(Ok(()), |encoding| Err(missing_codec(encoding)))
}

/// A workflow's argument, which never fails to deserialise. A missing or non-JSON one is null.
#[derive(Clone, Debug)]
pub struct WorkflowArgument(pub Value);

impl TemporalSerializable for WorkflowArgument {
    fn to_payload(
        &self,
        context: &SerializationContext<'_>,
    ) -> Result<Payload, PayloadConversionError> {
        context.converter.to_payload(context, &self.0)
    }
}

impl TemporalDeserializable for WorkflowArgument {
    fn from_payload(
        _: &SerializationContext<'_>,
        payload: Payload,
    ) -> Result<Self, PayloadConversionError> {
        Ok(Self(match (serde_json::from_slice(&payload.data), codec_encoding(&payload)) {
            (Err(_), Some(encoding)) => serde_json::json!({ENCODED_AS: encoding}),
            (json, _) => json.unwrap_or_default(),
        }))
    }

    fn from_payloads(
        context: &SerializationContext<'_>,
        payloads: Vec<Payload>,
    ) -> Result<Self, PayloadConversionError> {
        Self::from_payload(context, payloads.into_iter().next().unwrap_or_default())
    }
}

/// The argument of an update. It is optional, so an unreadable one must not be mistaken for none.
#[derive(Clone, Debug)]
pub enum UpdateArgument {
    Json(Value),
    /// Describes what arrived instead of JSON: its encoding, or the number of arguments.
    Unreadable(String),
}

impl TemporalSerializable for UpdateArgument {
    fn to_payload(
        &self,
        context: &SerializationContext<'_>,
    ) -> Result<Payload, PayloadConversionError> {
        match self {
            Self::Json(value) => context.converter.to_payload(context, value),
            Self::Unreadable(_) => Err(PayloadConversionError::WrongEncoding),
        }
    }
}

impl TemporalDeserializable for UpdateArgument {
    fn from_payload(
        _: &SerializationContext<'_>,
        payload: Payload,
    ) -> Result<Self, PayloadConversionError> {
        let encoding = payload.metadata.get("encoding").map(|name| String::from_utf8_lossy(name));
        Ok(match (encoding.as_deref(), serde_json::from_slice(&payload.data)) {
            (None | Some("binary/null"), _) if payload.data.is_empty() => Self::Json(Value::Null),
            (None | Some("json/plain"), Ok(value)) => Self::Json(value),
            (encoding, _) => Self::Unreadable(encoding.unwrap_or("none").to_owned()),
        })
    }

    fn from_payloads(
        context: &SerializationContext<'_>,
        payloads: Vec<Payload>,
    ) -> Result<Self, PayloadConversionError> {
        if payloads.len() > 1 {
            return Ok(Self::Unreadable(format!("{} arguments", payloads.len())));
        }
        Self::from_payload(context, payloads.into_iter().next().unwrap_or_default())
    }
}

/// A Slipway workflow, by name, that takes JSON and returns a report.
#[derive(Clone, Copy)]
pub struct NamedWorkflow(pub &'static str);

impl WorkflowDefinition for NamedWorkflow {
    type Input = Value;
    type Output = Report;

    fn name(&self) -> &str {
        self.0
    }
}

impl HasWorkflowDefinition for NamedWorkflow {
    type Run = Self;
}

/// A workflow whose result is not a report: a [`Call`](crate::call::Call)'s, or a third party's.
#[derive(Clone)]
pub struct JsonWorkflow(pub String);

impl WorkflowDefinition for JsonWorkflow {
    type Input = Value;
    type Output = WorkflowArgument;

    fn name(&self) -> &str {
        &self.0
    }
}

impl HasWorkflowDefinition for JsonWorkflow {
    type Run = Self;
}
