//! Keeping a large bundle compressed while its deploy waits for the stack's lock.
//!
//! A deploy in the queue holds no share of the worker's memory, since the lock's holder may need
//! that. It cannot simply read the bundle again either: the holder may delete it from the record.

use crate::concurrently::off_thread;
use crate::memory;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::bundle::{Bundle, Manifest, ManifestMap};
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::object::Object;
use std::io::{self, Write};

/// Runs `wait` with the bundle's objects compressed, and then puts them back.
pub async fn parked_during<T>(
    bundle: &mut Bundle,
    wait: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let objects = std::mem::take(&mut bundle.objects);
    let text_bytes = objects.values().map(|manifest| manifest.json().len()).sum();
    let parked = off_thread(move || ParkedObjects::pack(objects)).await.map_err(failed)?;
    bundle.reservation = None;
    let waited = wait.await?;
    let _room = memory::for_text(text_bytes).await;
    bundle.objects = off_thread(move || parked.unpack()).await.map_err(failed)?;
    memory::reserve_for_bundle(bundle).await;
    Ok(waited)
}

fn failed(error: io::Error) -> Failure {
    Code::Unavailable
        .because("the bundle could not be compressed for its wait")
        .with_evidence([error])
}

struct ParkedObjects {
    keys: Vec<ObjectKey>,
    compressed: Vec<u8>,
}

impl ParkedObjects {
    fn pack(objects: ManifestMap) -> io::Result<Self> {
        let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
        for manifest in objects.values() {
            encoder.write_all(manifest.json().as_bytes())?;
        }
        Ok(Self { keys: objects.into_keys().collect(), compressed: encoder.finish()? })
    }

    fn unpack(self) -> io::Result<ManifestMap> {
        let text = zstd::decode_all(self.compressed.as_slice())?;
        let objects = serde_json::Deserializer::from_slice(&text).into_iter::<Object>();
        self.keys.into_iter().zip(objects).map(|(key, it)| Ok((key, Manifest::of(&it?)))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[tokio::test]
    async fn a_bundle_comes_back_with_the_same_digest() {
        let object = |name| {
            let metadata = json!({"name": name, "namespace": "shop"});
            let spec = json!({"ratio": 0.1, "large": u64::MAX, "text": "two\nlines"});
            Object(
                json!({"apiVersion": "a.test/v1", "kind": "A", "metadata": metadata, "spec": spec}),
            )
        };
        let objects = ["a", "b"].map(object).map(|it| (it.key(), Manifest::of(&it)));
        let mut bundle = Bundle { objects: objects.into(), ..Bundle::default() };
        let before = bundle.encode();
        assert_eq!(parked_during(&mut bundle, async { Ok(7) }).await, Ok(7));
        assert_eq!(bundle.encode(), before);
    }
}
