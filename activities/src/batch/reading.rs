//! Reads one stack of a batch: from its source, from its record, or from its snapshot.

use super::SourceReader;
use crate::apply::LoadedBundle;
use crate::source::{RenderedSnapshot, SourceAccess, SourceSnapshot, StackSource};
use crate::task::StackTask;
use crate::wait::read_outputs;
use slipway_contract::batch::{BatchStack, RenderState, UsedOutput};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::WaitSubjects;
use slipway_contract::source::Source;
use slipway_policy::bundle::Manifest;

/// A stack's manifests: just read from the source, loaded from the record, or not yet available.
pub enum BatchStackContents {
    Fresh(Box<RenderedSnapshot>),
    Stored(Box<LoadedBundle>),
    /// Rendering failed, but may work once the stack's dependencies are deployed.
    Unrendered(Failure),
}

impl BatchStackContents {
    /// The objects that have been read so far.
    pub fn manifests(&self) -> Vec<&Manifest> {
        match self {
            Self::Fresh(fresh) => fresh.reading.documents().iter().map(|it| &it.object).collect(),
            Self::Stored(pinned) => pinned.bundle.objects.values().collect(),
            Self::Unrendered(_) => Vec::new(),
        }
    }
}

/// The result of reading one stack.
pub struct BatchStackRead {
    pub contents: BatchStackContents,
    /// The snapshot, if it has only now been taken.
    pub new_snapshot: Option<Vec<u8>>,
    /// Why an output could not be read yet. Its placeholder stands in the manifests.
    pub unknown_output: Option<Failure>,
}

/// Reads a stack's manifests. If `renders_again` is set, a provisional bundle is rendered again
/// from its snapshot, and not loaded from the record.
pub async fn read(
    task: &StackTask,
    stack: &BatchStack,
    reader: SourceReader,
    renders_again: bool,
) -> Result<BatchStackRead, Failure> {
    let access = match reader {
        SourceReader::Person => SourceAccess::UNRESTRICTED,
        SourceReader::Worker => {
            SourceAccess::of_caller(&task.settings, task.target.endpoint.as_deref())
        }
    };
    let manifests = &stack.deploy.manifests;
    let state = &stack.state;
    let is_due =
        state.rendering == RenderState::Failed || (renders_again && !state.rendering.is_final());
    let contents = match (&state.snapshot, &manifests.source) {
        (Some(digest), _) if is_due => {
            return render(task, stack, &task.store().snapshot(digest).await?, access).await;
        }
        (_, Source::Bundle(digest)) => {
            let release =
                stack.deploy.options.provenance.clone().and_then(|mut it| it.take_release());
            BatchStackContents::Stored(
                LoadedBundle::from_record_with_chart(task, digest, release).await?.into(),
            )
        }
        (_, Source::Revision(number)) => {
            let stored = task.store().read().await?;
            BatchStackContents::Stored(
                LoadedBundle::of_revision(task, stored.as_ref(), *number).await?.into(),
            )
        }
        _ if stack.needs_snapshot() => {
            let snapshot = SourceSnapshot::take(task, manifests, access).await?;
            let read = render(task, stack, &snapshot, access).await?;
            return Ok(BatchStackRead { new_snapshot: Some(snapshot.encode()), ..read });
        }
        _ => {
            let (reading, found) = StackSource::new(task, manifests, access)?.read().await?;
            BatchStackContents::Fresh(Box::new(RenderedSnapshot {
                reading,
                found,
                manifests: manifests.clone(),
            }))
        }
    };
    Ok(BatchStackRead { contents, new_snapshot: None, unknown_output: None })
}

/// Whether deploying a stack's dependencies might fix this failure. That cannot fix a template that
/// does not parse.
pub fn may_be_fixed_by_dependencies(stack: &BatchStack, failure: &Failure) -> bool {
    stack.state.awaits_others
        && failure.code == Code::InvalidInput
        && !failure.evidence.iter().any(|line| line.contains("parse error at ("))
}

/// Renders a snapshot, with the current values of the outputs that the stack uses.
async fn render(
    task: &StackTask,
    stack: &BatchStack,
    snapshot: &SourceSnapshot,
    access: SourceAccess<'_>,
) -> Result<BatchStackRead, Failure> {
    let mut values = Vec::new();
    let mut unknown_output = None;
    for used in &stack.state.outputs {
        match value_of(task, used).await {
            Ok(value) => values.push((used.placeholder.as_str(), value)),
            Err(failure) if may_be_fixed_by_dependencies(stack, &failure) => {
                unknown_output = Some(failure)
            }
            Err(failure) => return Err(failure),
        }
    }
    let contents = match snapshot.render(task, &values, access).await {
        Ok(rendered) => BatchStackContents::Fresh(Box::new(rendered)),
        Err(failure) if may_be_fixed_by_dependencies(stack, &failure) => {
            BatchStackContents::Unrendered(failure)
        }
        Err(failure) => return Err(failure),
    };
    Ok(BatchStackRead { contents, new_snapshot: None, unknown_output })
}

/// Reads one output's value from the cluster, as text.
async fn value_of(
    task: &StackTask,
    UsedOutput { name, output, namespace, .. }: &UsedOutput,
) -> Result<String, Failure> {
    let outputs = [(name.clone(), output.clone())].into();
    let subjects = WaitSubjects { objects: Vec::new(), namespace: namespace.clone(), outputs };
    let apart = task.for_preview(Default::default());
    read_outputs(&apart, &subjects).await?;
    let value = apart.journal.report(|report| report.outputs.remove(name)).unwrap_or_default();
    Ok(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}
