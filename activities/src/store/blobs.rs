//! Stores a record's blobs, such as bundles and inventories. Each is compressed, split across
//! Secrets, and named by its digest.

use super::{HEAD, PART, RecordStore, StoredHead};
use crate::cluster::{ANY_VERSION, Api, Filter};
use crate::concurrently::{concurrently, off_thread};
use crate::memory;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::de::DeserializeOwned;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::item::{Action, Item};
use slipway_contract::record::StackHead;
use slipway_policy::bundle::Bundle;
use slipway_policy::helm::ChartInputs;
use slipway_policy::identity::{Digest, SECRET};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::manifest::limits::RAW_BYTES;
use slipway_policy::record::{
    ApprovalLine, ApprovalList, Intent, InventoryState, Ledger, RecordFormatError, decode_lines,
};
use slipway_policy::stack::inventory::{Entry, Inventory, ObjectRef};
use slipway_policy::stack::marks;
use slipway_policy::text::period::Period;
use std::collections::BTreeSet;
use std::io::Read;

const CHUNK_BYTES: usize = 900 * 1024;
const MAX_CHUNKS: usize = 40;
const CHUNK_COUNT_KEY: &str = "slipway.dev/chunks";
const NAME_DIGITS: usize = 32;
/// How long to keep a bundle or an approval that the head does not name. It may belong to an
/// operation that is still in the queue.
const STAGED_BLOB_TTL: Period = Period::seconds(24 * 3600);

/// The type of a blob's contents, which its Secrets carry as a label.
#[derive(Clone, Copy, PartialEq)]
pub enum BlobKind {
    Bundle,
    /// A chart's values and tests, which are stored with its bundle, or a batch's source snapshot.
    ChartInputs,
    Inventory,
    Gate,
    Ledger,
    /// The list that a person confirmed at a prompt. Like a bundle, it is stored before its
    /// operation has the lock.
    Approval,
}

impl BlobKind {
    pub(super) fn has(self, chunk: &Live) -> bool {
        chunk.label(PART) == Some(self.part())
    }

    fn part(self) -> &'static str {
        match self {
            Self::Bundle => "bundle",
            Self::ChartInputs => "chart-inputs",
            Self::Inventory => "inventory",
            Self::Gate => "gate",
            Self::Ledger => "ledger",
            Self::Approval => "approval",
        }
    }
}

pub(super) fn is_part_of(chunk: &Live, blob: &Digest) -> bool {
    chunk.key.name.contains(blob.short(NAME_DIGITS))
}

/// Reads a blob's uncompressed size from the zstd header in its first chunk. Returns 0 if unknown.
fn unpacked_size(first: &Object) -> usize {
    const HEADER_DIGITS: usize = 24;
    let text = first.text_or_empty("/data/chunk");
    let header = BASE64_STANDARD.decode(text.get(..HEADER_DIGITS).unwrap_or(text));
    let size = zstd::zstd_safe::get_frame_content_size(&header.unwrap_or_default());
    size.ok().flatten().and_then(|size| size.try_into().ok()).unwrap_or(0)
}

impl RecordStore {
    fn chunk_name(&self, digest: &Digest, index: usize) -> String {
        format!("{}.{}.{index}", self.head_name(), digest.short(NAME_DIGITS))
    }

    /// Stores a blob, and returns its digest.
    pub async fn put(&self, contents: BlobKind, bytes: Vec<u8>) -> Result<Digest, Failure> {
        Ok(self.put_if_absent(contents, bytes).await?.0)
    }

    /// Stores a blob, and returns its digest and whether any of its chunks existed already.
    pub(super) async fn put_if_absent(
        &self,
        contents: BlobKind,
        bytes: Vec<u8>,
    ) -> Result<(Digest, bool), Failure> {
        let (digest, packed) =
            off_thread(move || (Digest::of(&bytes), zstd::bulk::compress(&bytes, 3))).await;
        let packed = packed.map_err(|error| {
            Code::Unavailable
                .because(format!("could not compress the {}: {error}", contents.part()))
        })?;
        let chunks: Vec<&[u8]> = packed.chunks(CHUNK_BYTES).collect();
        if chunks.len() > MAX_CHUNKS {
            let limit = (MAX_CHUNKS * CHUNK_BYTES) >> 20;
            return Err(Code::InvalidInput.because(format!(
                "the {} is larger than the limit of {limit} MiB compressed",
                contents.part()
            )));
        }
        let mut was_there = false;
        // The first chunk is written last, so if it exists the blob is complete.
        for (index, chunk) in chunks.iter().enumerate().rev() {
            let mut secret =
                self.secret(&self.chunk_name(&digest, index), contents.part(), "chunk", chunk);
            secret.set(&["immutable"], true);
            secret.set(&["metadata", "annotations", CHUNK_COUNT_KEY], chunks.len().to_string());
            match self.cluster.create(&Api::known(SECRET), &secret).await {
                Err(error) if !error.has_code(409) => return Err(self.failed("write", error)),
                created => was_there |= created.is_err(),
            }
        }
        Ok((digest, was_there))
    }

    async fn chunk(&self, digest: &Digest, index: usize) -> Result<Option<Object>, Failure> {
        self.cluster
            .get(&Api::known(SECRET), self.namespace(), &self.chunk_name(digest, index))
            .await
            .map_err(|error| self.failed("read", error))
    }

    /// Reads and decodes a blob. Returns `None` if it is absent, corrupt or malformed.
    async fn get<T: Send + 'static>(
        &self,
        digest: &Digest,
        decode: fn(&[u8]) -> Result<T, RecordFormatError>,
    ) -> Result<Option<T>, Failure> {
        let Some(first) = self.chunk(digest, 0).await? else { return Ok(None) };
        let count = first
            .annotation(CHUNK_COUNT_KEY)
            .and_then(|count| count.parse().ok())
            .unwrap_or(1)
            .min(MAX_CHUNKS);
        let _room = if first.label(PART) == Some(BlobKind::Bundle.part()) {
            memory::for_text(unpacked_size(&first)).await
        } else {
            None
        };
        let rest = concurrently((1..count).map(|index| self.chunk(digest, index)))
            .await
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        let expected = digest.clone();
        let decoded = off_thread(move || {
            let chunks = std::iter::once(first).chain(rest.into_iter().flatten());
            let packed: Vec<u8> = chunks
                .flat_map(|chunk| {
                    BASE64_STANDARD.decode(chunk.text_or_empty("/data/chunk")).unwrap_or_default()
                })
                .collect();
            let mut bytes = Vec::new();
            let unpacked = zstd::Decoder::new(packed.as_slice())
                .and_then(|decoder| decoder.take(4 * RAW_BYTES as u64).read_to_end(&mut bytes));
            if unpacked.is_ok() && Digest::of(&bytes) == expected {
                decode(&bytes)
            } else {
                Err(RecordFormatError::Malformed)
            }
        });
        match decoded.await {
            Ok(value) => Ok(Some(value)),
            Err(RecordFormatError::Malformed) => Ok(None),
            Err(newer) => Err(Code::NewerFormat.because(format!(
                "{digest} in the record of stack {} cannot be read: {newer}",
                self.stack.name
            ))),
        }
    }

    async fn lines<T: DeserializeOwned + Send + 'static>(
        &self,
        digest: &Digest,
    ) -> Result<Option<Vec<T>>, Failure> {
        self.get(digest, decode_lines::<T>).await
    }

    pub async fn bundle(&self, digest: &Digest) -> Result<Bundle, Failure> {
        let absent = || {
            Code::StaleBundle.because(format!(
                "bundle {digest} is not in the record of stack {}",
                self.stack.name
            ))
        };
        let mut bundle = self.get(digest, Bundle::decode).await?.ok_or_else(absent)?;
        memory::reserve_for_bundle(&mut bundle).await;
        if !bundle.late_kinds.is_empty() {
            bundle.settle_kinds(&*self.cluster.catalog().await?);
        }
        Ok(bundle)
    }

    pub async fn chart_inputs(&self, digest: &Digest) -> Result<ChartInputs, Failure> {
        self.get(digest, ChartInputs::decode).await?.ok_or_else(|| {
            Code::StaleBundle.because(format!(
                "the record of stack {} has lost the chart's values and tests; deploy it with its values",
                self.stack.name
            ))
        })
    }

    pub(crate) async fn snapshot(
        &self,
        digest: &Digest,
    ) -> Result<crate::source::SourceSnapshot, Failure> {
        self.get(digest, crate::source::SourceSnapshot::decode).await?.ok_or_else(|| {
            let stack = &self.stack.name;
            Code::StaleBundle.because(format!(
                "the record of stack {stack} has lost the source that the batch pinned"
            ))
        })
    }

    /// Reads the inventory that `head` names. Returns `None` if it is lost, or was never written.
    pub async fn inventory(&self, head: &StackHead) -> Result<Option<Inventory>, Failure> {
        let entries = match head.inventory() {
            InventoryState::Unwritten | InventoryState::Lost => None,
            InventoryState::Empty => Some(Vec::new()),
            InventoryState::Stored(digest) => self.lines::<Entry>(digest).await?,
        };
        Ok(entries
            .map(|entries| entries.into_iter().map(|entry| (entry.key.clone(), entry)).collect()))
    }

    /// Reads the list that a person has confirmed. A lost list approves no object and no hook.
    pub async fn approval(&self, digest: &Digest) -> Result<ApprovalList, Failure> {
        let nothing = || vec![ApprovalLine::Hooks { hooks_of: Vec::new() }];
        Ok(ApprovalList(self.lines(digest).await?.unwrap_or_else(nothing)))
    }

    /// Reads what a gate has shown: a deploy's plan, or a list of deletes. Returns `None` if that
    /// is lost.
    pub async fn shown_at_gate(&self, digest: &Digest) -> Result<Option<Vec<Item>>, Failure> {
        #[derive(serde::Deserialize)]
        #[serde(untagged)]
        enum Line {
            Planned(Box<Item>),
            Listed(ApprovalLine),
        }
        let item = |line| match line {
            Line::Planned(item) => Some(*item),
            Line::Listed(ApprovalLine::Object(ObjectRef { key, uid })) => {
                Some(Item { uid: Some(uid), ..Action::Delete.on(&key) })
            }
            Line::Listed(_) => None,
        };
        Ok(self.lines(digest).await?.map(|lines| lines.into_iter().filter_map(item).collect()))
    }

    pub(crate) async fn intents(&self, ledger: &Ledger) -> Result<Vec<Intent>, Failure> {
        let mut intents = ledger.inline.clone();
        for blob in concurrently(ledger.blobs.iter().map(|digest| self.lines(digest))).await {
            intents.extend(blob?.unwrap_or_default());
        }
        Ok(intents)
    }

    /// Whether an inventory has outlived the head that pointed to it.
    pub(crate) async fn has_stray_inventory(&self) -> Result<bool, Failure> {
        let name = &self.stack.name;
        let part = BlobKind::Inventory.part();
        let labels = format!("{}={name},{PART}={part}", marks::RECORD_OF);
        let filter = Filter::within(self.namespace()).labelled(labels);
        let chunks =
            self.cluster.list_live_as_of(&Api::known(SECRET), &filter, Some(ANY_VERSION)).await;
        Ok(!chunks.map_err(|error| self.failed("list", error))?.is_empty())
    }

    /// Lists the Secrets of the stack's blobs. The list may be stale, but has all that were written
    /// before this head.
    pub(crate) async fn chunks(&self, head: &StoredHead) -> Result<Vec<Live>, Failure> {
        let filter = Filter::within(self.namespace()).labelled(format!(
            "{}={},{PART},{PART}!={HEAD}",
            marks::RECORD_OF,
            self.stack.name
        ));
        self.cluster
            .list_live_as_of(&Api::known(SECRET), &filter, Some(&head.live.meta.resource_version))
            .await
            .map_err(|error| self.failed("list", error))
    }

    /// Returns those of `chunks` that `head` no longer needs, and that are safe to delete.
    pub(crate) fn garbage(&self, head: &StackHead, mut chunks: Vec<Live>) -> Vec<Live> {
        let kept = head.blobs();
        let now = self.cluster.now();
        chunks.retain(|chunk| {
            let is_among =
                |digests: &BTreeSet<Digest>| digests.iter().any(|it| is_part_of(chunk, it));
            let is_old = chunk
                .meta
                .creation_timestamp
                .is_some_and(|born| Period::between(born, now) > STAGED_BLOB_TTL);
            let is_staged = [BlobKind::Bundle, BlobKind::ChartInputs, BlobKind::Approval]
                .iter()
                .any(|it| it.has(chunk));
            !is_among(&kept) && (!is_staged || is_among(head.discarded()) || is_old)
        });
        chunks
    }

    pub(crate) async fn delete_chunks(&self, chunks: &[Live]) -> Result<(), Failure> {
        let results =
            concurrently(chunks.iter().map(|it| self.cluster.delete_record_part(it))).await;
        for result in results {
            result.map_err(|error| self.failed("tidy", error))?;
        }
        Ok(())
    }
}
