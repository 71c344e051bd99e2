//! A workflow's argument, taken as it comes.

use crate::report::Report;
use serde_json::Value;
use temporalio_protos::temporal::api::common::v1::Payload;
use temporalio_workflow::common::data_converters::{
    GenericPayloadConverter, PayloadConversionError, SerializationContext, TemporalDeserializable,
    TemporalSerializable,
};
use temporalio_workflow::common::{HasWorkflowDefinition, WorkflowDefinition};

/// Never fails to deserialise: a missing argument, or one that is not JSON, is null.
#[derive(Clone, Debug)]
pub struct Argument(pub Value);

impl TemporalSerializable for Argument {
    fn to_payload(
        &self,
        context: &SerializationContext<'_>,
    ) -> Result<Payload, PayloadConversionError> {
        context.converter.to_payload(context, &self.0)
    }
}

impl TemporalDeserializable for Argument {
    fn from_payload(
        _: &SerializationContext<'_>,
        payload: Payload,
    ) -> Result<Self, PayloadConversionError> {
        Ok(Self(serde_json::from_slice(&payload.data).unwrap_or_default()))
    }

    fn from_payloads(
        context: &SerializationContext<'_>,
        payloads: Vec<Payload>,
    ) -> Result<Self, PayloadConversionError> {
        Self::from_payload(context, payloads.into_iter().next().unwrap_or_default())
    }
}

/// Any of Slipway's workflows, as a caller sees it.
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
