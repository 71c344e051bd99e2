//! The data converter, which decides which payloads go through the codec, and what happens without
//! one.

use super::codec::{CodecDirection, CodecUser, RemoteCodec};
use super::signing::Signer;
use futures::future::{BoxFuture, FutureExt};
use slipway_contract::failure::Failure;
use slipway_contract::{codec_encoding, missing_codec};
use std::collections::BTreeMap;
use temporalio_common::data_converters::{
    DataConverter, DefaultFailureConverter, PayloadCodec, PayloadConversionError, PayloadConverter,
    SerializationContextData,
};
use temporalio_common::protos::temporal::api::common::v1::Payload;

pub(super) type Converted = BoxFuture<'static, Result<Vec<Payload>, PayloadConversionError>>;

/// Whether a payload is a trace header. The SDKs' interceptors read those without a codec.
fn is_trace_header(payload: &Payload) -> bool {
    let is_known =
        |name: &String| ["traceparent", "tracestate", "baggage"].contains(&name.as_str());
    serde_json::from_slice::<BTreeMap<String, String>>(&payload.data)
        .is_ok_and(|carrier| carrier.contains_key("traceparent") && carrier.keys().all(is_known))
}

impl RemoteCodec {
    fn convert(&self, direction: CodecDirection, mut payloads: Vec<Payload>) -> Converted {
        let codec = self.clone();
        async move {
            let is_due = |payload: &Payload| match direction {
                CodecDirection::Encode => !is_trace_header(payload),
                CodecDirection::Decode => codec_encoding(payload).is_some(),
            };
            let due: Vec<usize> = (0..payloads.len()).filter(|at| is_due(&payloads[*at])).collect();
            if !due.is_empty() {
                let asked: Vec<Payload> =
                    due.iter().map(|at| std::mem::take(&mut payloads[*at])).collect();
                let converted = codec.send_with_retries(direction, &asked).await;
                for (at, payload) in due.into_iter().zip(converted.map_err(conversion_error)?) {
                    payloads[at] = payload;
                }
            }
            Ok(payloads)
        }
        .boxed()
    }
}

fn conversion_error(failure: Failure) -> PayloadConversionError {
    PayloadConversionError::EncodingError(Box::new(failure))
}

impl PayloadCodec for RemoteCodec {
    fn encode(&self, _: &SerializationContextData, payloads: Vec<Payload>) -> Converted {
        self.convert(CodecDirection::Encode, payloads)
    }

    fn decode(&self, _: &SerializationContextData, payloads: Vec<Payload>) -> Converted {
        self.convert(CodecDirection::Decode, payloads)
    }
}

/// Stands in for a missing codec, only to name the cause where the SDK would say "wrong encoding".
struct NoCodec(CodecUser);

impl PayloadCodec for NoCodec {
    fn encode(&self, _: &SerializationContextData, payloads: Vec<Payload>) -> Converted {
        std::future::ready(Ok(payloads)).boxed()
    }

    fn decode(&self, context: &SerializationContextData, payloads: Vec<Payload>) -> Converted {
        // A workflow refuses an encoded input itself. An error here would retry it for ever.
        let is_ours = self.0 == CodecUser::Command
            || matches!(context, SerializationContextData::Activity(_));
        let is_unreadable =
            |it: &&Payload| serde_json::from_slice::<serde::de::IgnoredAny>(&it.data).is_err();
        let encoding = payloads
            .iter()
            .filter(|it| is_ours && codec_encoding(it).is_some())
            .find(is_unreadable);
        let refusal =
            encoding.and_then(codec_encoding).map(|it| conversion_error(missing_codec(&it)));
        std::future::ready(refusal.map_or(Ok(payloads), Err)).boxed()
    }
}

/// Builds the data converter. With a codec, failure messages travel in encoded payloads too.
pub fn converter(
    codec: Option<RemoteCodec>,
    signer: Option<Signer>,
    party: CodecUser,
) -> DataConverter {
    let payloads = PayloadConverter::default();
    let failures = DefaultFailureConverter::new(codec.is_some());
    match (codec, signer) {
        (Some(codec), _) => DataConverter::new(payloads, failures, codec),
        (None, Some(signer)) => DataConverter::new(payloads, failures, signer),
        (None, None) => DataConverter::new(payloads, failures, NoCodec(party)),
    }
}
