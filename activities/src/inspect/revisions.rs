//! A revision's manifests, and its difference from another, with Secret values masked.

use crate::apply::revision_bundle;
use crate::concurrently::concurrently;
use crate::session;
use crate::store::StoredHead;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::item::{Action, Item};
use slipway_contract::view::Show;
use slipway_policy::apply::diff::manifest_changes;
use slipway_policy::bundle::{Bundle, Manifest};
use slipway_policy::identity::{Digest, ObjectKey};
use slipway_policy::masking::{Redactor, mask_values, masked};
use std::collections::{BTreeMap, BTreeSet};

/// Returns a revision's manifests, or the latest's if `revision` is `None`.
pub async fn manifests(task: &StackTask, revision: Option<u32>) -> Result<Show, Failure> {
    let stored = session::read_existing_record(task).await?;
    let revision = revision.map_or_else(|| latest(task, &stored), Ok)?;
    let digest = revision_bundle(Some(&stored), revision)?;
    let (bundle, redactor) =
        tokio::try_join!(read(task, digest), secrets_of_every_revision(task, &stored))?;
    let manifests =
        bundle.manifests().map(|(_, object)| masked(&object.parse(), &redactor).0).collect();
    Ok(Show::Manifests {
        stack: task.stack.name.clone(),
        revision,
        bundle: digest.clone(),
        manifests,
    })
}

pub async fn compare(
    task: &StackTask,
    revision: Option<u32>,
    against: u32,
) -> Result<Show, Failure> {
    let stored = session::read_existing_record(task).await?;
    let revision = revision.map_or_else(|| latest(task, &stored), Ok)?;
    let (old, new, redactor) = tokio::try_join!(
        read(task, revision_bundle(Some(&stored), against)?),
        read(task, revision_bundle(Some(&stored), revision)?),
        secrets_of_every_revision(task, &stored),
    )?;
    let old = by_key(&old);
    let new = by_key(&new);
    let places: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let differences =
        places.into_iter().map(|at| difference(at.0, [old.get(at), new.get(at)], &redactor));
    let objects: Vec<Item> = differences.flatten().collect();
    let mut counts = BTreeMap::new();
    for item in &objects {
        *counts.entry(item.action).or_default() += 1;
    }
    Ok(Show::Comparison { stack: task.stack.name.clone(), revision, against, counts, objects })
}

/// Indexes the manifests by key and by position among those of that key, since hooks may share a
/// key with each other and with an object.
fn by_key(bundle: &Bundle) -> BTreeMap<(&ObjectKey, usize), &Manifest> {
    let mut all = BTreeMap::new();
    for (key, manifest) in bundle.manifests() {
        all.insert((key, all.range((key, 0)..=(key, usize::MAX)).count()), manifest);
    }
    all
}

fn difference(key: &ObjectKey, both: [Option<&&Manifest>; 2], redactor: &Redactor) -> Option<Item> {
    let [old, new] = both.map(|it| it.map(|it| it.parse()));
    let old = old.as_ref();
    let new = new.as_ref();
    let action = match (old, new) {
        _ if old == new => return None,
        (None, _) => Action::Create,
        (_, None) => Action::Delete,
        _ => Action::Update,
    };
    let mut changes = manifest_changes(old, new);
    for change in &mut changes {
        change.path = redactor.clean(&change.path);
        // Strings are left to the line diff, which needs them unmasked.
        let values = [&mut change.from, &mut change.to].into_iter().flatten();
        for value in values.filter(|value| !value.is_string()) {
            mask_values(value, redactor);
        }
        change.prepare_to_show(&|text| redactor.clean(text));
    }
    Some(Item { changes, ..action.on(key) })
}

fn latest(task: &StackTask, stored: &StoredHead) -> Result<u32, Failure> {
    stored.head.revisions().last().map(|latest| latest.number).ok_or_else(|| {
        Code::InvalidInput.because(format!("stack {} has no revision yet", task.stack.name))
    })
}

async fn read(task: &StackTask, digest: &Digest) -> Result<Bundle, Failure> {
    task.store().bundle(digest).await
}

/// Builds a redactor from the Secrets of every revision, since an object may quote a value that
/// only another revision's Secret has.
async fn secrets_of_every_revision(
    task: &StackTask,
    stored: &StoredHead,
) -> Result<Redactor, Failure> {
    let revisions = stored.head.revisions().iter();
    let last = stored.head.last();
    let digests: BTreeSet<&Digest> =
        revisions.map(|it| &it.bundle).chain(last.and_then(|it| it.bundle.as_ref())).collect();
    let secrets = digests
        .iter()
        .map(|digest| async move { read(task, digest).await.map(|bundle| bundle.redactor()) });
    let mut redactor = Redactor::default();
    for secrets in concurrently(secrets).await {
        match secrets {
            Ok(secrets) => redactor.add(secrets),
            Err(failure) if failure.code == Code::StaleBundle => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(redactor)
}
