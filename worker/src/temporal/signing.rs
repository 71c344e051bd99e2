//! Signing the payloads of an embedded command.
//!
//! Any user of the machine can reach an embedded server, pose as its workflow worker, and schedule
//! an activity. So this process signs what it sends, and its activities accept nothing else.

use super::converter::Converted;
use futures::future::FutureExt;
use ring::hmac;
use slipway_contract::failure::Code;
use temporalio_common::data_converters::{
    PayloadCodec, PayloadConversionError, SerializationContextData,
};
use temporalio_common::protos::temporal::api::common::v1::Payload;

const SIGNATURE: &str = "slipway-signature";

/// A payload codec with a key that never leaves this process.
#[derive(Clone)]
pub struct Signer(hmac::Key);

impl Signer {
    pub fn with_new_key() -> Self {
        let secret = [uuid::Uuid::new_v4().into_bytes(), uuid::Uuid::new_v4().into_bytes()];
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_flattened()))
    }

    fn has_signed(&self, payload: &Payload) -> bool {
        let signature = payload.metadata.get(SIGNATURE);
        signature.is_some_and(|it| hmac::verify(&self.0, &payload.data, it).is_ok())
    }
}

impl PayloadCodec for Signer {
    fn encode(&self, _: &SerializationContextData, mut payloads: Vec<Payload>) -> Converted {
        for payload in &mut payloads {
            let signature = hmac::sign(&self.0, &payload.data);
            payload.metadata.insert(SIGNATURE.to_owned(), signature.as_ref().to_vec());
        }
        std::future::ready(Ok(payloads)).boxed()
    }

    fn decode(&self, context: &SerializationContextData, payloads: Vec<Payload>) -> Converted {
        // A workflow whose payload cannot be decoded is tried for ever, so only activities refuse.
        // A stranger's own workflow is refused by the worker's permit.
        let is_forged = matches!(context, SerializationContextData::Activity(_))
            && !payloads.iter().all(|payload| self.has_signed(payload));
        let refusal = || {
            let failure = Code::NotAllowed.because("the input does not come from this command");
            PayloadConversionError::EncodingError(Box::new(failure))
        };
        std::future::ready(if is_forged { Err(refusal()) } else { Ok(payloads) }).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use temporalio_common::data_converters::ActivitySerializationContext;

    #[tokio::test]
    async fn an_activity_takes_only_what_this_process_has_signed() {
        let activity = SerializationContextData::Activity(ActivitySerializationContext::new());
        let (own, stranger) = (Signer::with_new_key(), Signer::with_new_key());
        let plain = vec![Payload { data: br#"{"stack":"web"}"#.to_vec(), ..Payload::default() }];
        let signed = own.encode(&activity, plain.clone()).await.unwrap();
        assert_eq!(own.decode(&activity, signed.clone()).await.unwrap()[0].data, plain[0].data);

        let mut edited = signed;
        edited[0].data = br#"{"stack":"db"}"#.to_vec();
        let foreign = stranger.encode(&activity, plain.clone()).await.unwrap();
        for forged in [plain, edited, foreign] {
            assert!(own.decode(&activity, forged).await.is_err());
        }
    }
}
