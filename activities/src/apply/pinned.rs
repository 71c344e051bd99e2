//! A bundle on its way into the record, or out of it.

use crate::concurrently::off_thread;
use crate::session::{Claim, read_pinned};
use crate::source::{self, Access, Found, Reading, Terms};
use crate::store::{BlobKind, Stored};
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Manifests;
use slipway_contract::record::Request;
use slipway_contract::source::Source;
use slipway_policy::bundle::Bundle;
use slipway_policy::identity::Digest;
use slipway_policy::record::{Direction, Provenance};
use slipway_policy::text::some_of;

/// A bundle with its digest.
pub struct Pinned {
    pub bundle: Bundle,
    pub digest: Digest,
    /// What reading the manifests has shown, if they were read here.
    found: Option<Found>,
    pub(super) direction: Direction,
    /// It was read from the record, and so need not be put there.
    pub(super) is_stored: bool,
}

impl Pinned {
    pub async fn new(bundle: Bundle, found: Found) -> Self {
        off_thread(move || Self {
            digest: Digest::of(&bundle.encode()),
            bundle,
            found: Some(found),
            direction: Direction::Forward,
            is_stored: false,
        })
        .await
    }

    /// For a rollback.
    pub async fn of_revision(
        task: &Task,
        stored: Option<&Stored>,
        number: u32,
    ) -> Result<Self, Failure> {
        let pinned = Self::stored(task, revision_bundle(stored, number)?).await?;
        Ok(Self { direction: Direction::Back, ..pinned })
    }

    pub fn provenance(&self) -> Option<Provenance> {
        self.found.as_ref().map(|found| found.provenance.fit_to_record())
    }

    /// The chart's notes, without the values of its Secrets.
    pub fn notes(&self) -> String {
        let notes = self.found.as_ref().map(|found| &found.notes).filter(|it| !it.is_empty());
        notes.map(|notes| self.bundle.redactor().clean(notes)).unwrap_or_default()
    }

    pub async fn stored(task: &Task, digest: &Digest) -> Result<Self, Failure> {
        Ok(Self {
            bundle: task.store().bundle(digest).await?,
            digest: digest.clone(),
            found: None,
            direction: Direction::Forward,
            is_stored: true,
        })
    }

    /// For a bundle that the record should have, and may have lost.
    pub async fn store_again(&self, task: &Task) -> Result<(), Failure> {
        task.store().put(BlobKind::Bundle, self.bundle.encode()).await.map(drop)
    }

    /// Whether an attempt that ended so can start over at once, since a late kind has come to be served.
    pub(super) async fn settles_kinds_after<T>(
        &mut self,
        task: &Task,
        attempt: &Result<T, Failure>,
    ) -> bool {
        let may_pass = attempt.as_ref().is_err_and(|failure| failure.code == Code::Unavailable);
        may_pass
            && !self.bundle.late_kinds.is_empty()
            && task.cluster.catalog().await.is_ok_and(|it| self.bundle.settle_kinds(&it))
    }

    pub(super) fn introduce(&self, task: &Task) {
        task.journal.hide_secrets_of(&self.digest, &self.bundle);
        task.journal.report(|report| report.bundle = Some(self.digest.clone()));
        self.bundle.notices.iter().for_each(|notice| task.journal.warn(notice));
    }
}

/// The digest of one of the stack's revisions.
pub fn revision_bundle(stored: Option<&Stored>, number: u32) -> Result<&Digest, Failure> {
    let revisions = stored.map_or(&[][..], |stored| &stored.head.revisions()[..]);
    let kept = || some_of(revisions.iter().rev().map(|revision| revision.number));
    let found = revisions.iter().find(|revision| revision.number == number);
    // A rollback to the oldest revision pushes that one out, and may have to be tried again.
    let begun = revisions.last().filter(|latest| latest.rollback_to == Some(number));
    found.or(begun).map(|revision| &revision.bundle).ok_or_else(|| {
        Code::InvalidInput
            .because(format!("the record has no revision {number}; it has: {}", kept()))
    })
}

pub(super) async fn load(
    task: &Task,
    claim: &Claim,
    manifests: &Manifests,
) -> Result<(Pinned, Option<Stored>), Failure> {
    manifests.check_inline_secrets()?;
    if let Source::Bundle(digest) = &manifests.source {
        let (stored, pinned) = tokio::join!(read_pinned(task), Pinned::stored(task, digest));
        let stored = stored?;
        return Ok((pinned?, stored));
    }
    let stored = read_pinned(task).await?;
    if let Source::Revision(number) = manifests.source {
        return Ok((Pinned::of_revision(task, stored.as_ref(), number).await?, stored));
    }
    // The files may have changed since an earlier attempt read them.
    let last = stored.as_ref().and_then(|stored| stored.head.last());
    let own =
        last.filter(|last| *last.activity.as_ref().unwrap_or(&last.id) == claim.step.operation);
    if let Some(digest) = own.and_then(|own| own.bundle.as_ref()) {
        match Pinned::stored(task, digest).await {
            // It had the lock, and died before it could store the bundle again.
            Err(failure) if failure.code == Code::StaleBundle => {}
            pinned => {
                let request = own.and_then(|own| own.request.as_ref());
                let found = request.and_then(Request::provenance).map(Found::from);
                return Ok((Pinned { found, ..pinned? }, stored));
            }
        }
    }
    Ok((read(task, manifests).await?, stored))
}

pub(super) async fn read(task: &Task, manifests: &Manifests) -> Result<Pinned, Failure> {
    let (mut reading, access) = (Reading::default(), Access::confined(&task.settings.sources));
    let found = reading.add(&manifests.source, Terms::of(task, manifests, access)).await?;
    let catalog = task.cluster.catalog().await?;
    let bundle =
        source::bundle(reading.finish(), manifests, task.cluster.default_namespace(), &catalog)?;
    Ok(Pinned::new(bundle, found).await)
}
