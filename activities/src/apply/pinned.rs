//! Loads the bundle to deploy, from its source or from the stack's record.

use crate::concurrently::off_thread;
use crate::session::{LockClaim, read_pinned};
use crate::source::{self, SourceAccess, SourceDetails, StackSource};
use crate::store::{BlobKind, StoredHead};
use crate::task::StackTask;
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyInput, DeployInput, ManifestOptions};
use slipway_contract::source::Source;
use slipway_policy::bundle::Bundle;
use slipway_policy::helm::{ChartInputs, ChartRelease};
use slipway_policy::identity::Digest;
use slipway_policy::record::{DeployDirection, Provenance, Revision};
use slipway_policy::text::short_list;

/// A bundle that is ready to deploy, with its digest and any chart's release.
pub struct LoadedBundle {
    pub bundle: Bundle,
    pub digest: Digest,
    /// The Helm release that the bundle's chart was rendered as.
    pub chart_release: Option<ChartRelease>,
    /// That release's values and tests, encoded for the record.
    pub(super) chart_inputs: Option<Vec<u8>>,
    /// The provenance and the chart's notes, if the source is known here.
    found: Option<SourceDetails>,
    pub(super) direction: DeployDirection,
    /// Whether the bundle was read from the record, and so need not be stored again.
    pub(super) is_stored: bool,
}

impl LoadedBundle {
    pub async fn new(mut bundle: Bundle, mut found: SourceDetails) -> Self {
        crate::memory::reserve_for_bundle(&mut bundle).await;
        bundle.notices.append(&mut found.notices);
        let inputs =
            ChartInputs { values: std::mem::take(&mut found.values), tests: bundle.tests.clone() };
        let mut chart_release = None;
        let mut chart_inputs = None;
        if let Some(Some(release)) = found.provenance.release_slot() {
            chart_inputs = (!inputs.is_empty()).then(|| inputs.encode());
            release.inputs = chart_inputs.as_deref().map(Digest::of);
            chart_release = Some(ChartRelease::clone(release));
        } else {
            let skipped = bundle.tests.drain(..).map(|it| it.key);
            bundle
                .notices
                .extend(skipped.map(|key| format!("skipped {key}: it is a Helm test hook")));
        }
        off_thread(move || Self {
            digest: Digest::of(&bundle.encode()),
            bundle,
            chart_release,
            chart_inputs,
            found: Some(found),
            direction: DeployDirection::Forward,
            is_stored: false,
        })
        .await
    }

    /// Loads the bundle of an earlier revision, for a rollback.
    pub async fn of_revision(
        task: &StackTask,
        stored: Option<&StoredHead>,
        number: u32,
    ) -> Result<Self, Failure> {
        let revision @ Revision { bundle, chart_release, .. } = revision(stored, number)?;
        let found =
            revision.adopted_from().map(|source| Provenance::Adopted(source.clone()).into());
        // Do not load the values or the tests. A rollback does not use them, and must not fail if
        // they are lost.
        let pinned = Self::from_record(task, bundle).await?;
        let chart_release = chart_release.clone();
        Ok(Self { direction: DeployDirection::Back, chart_release, found, ..pinned })
    }

    pub(super) fn is_adopted(&self) -> bool {
        matches!(self.found, Some(SourceDetails { provenance: Provenance::Adopted(_), .. }))
    }

    pub fn provenance(&self) -> Option<Provenance> {
        self.found.as_ref().map(|found| found.provenance.sanitized())
    }

    /// Returns the chart's notes, with the values of its Secrets masked.
    pub fn notes(&self) -> String {
        let notes = self.found.as_ref().map(|found| &found.notes).filter(|it| !it.is_empty());
        notes.map(|notes| self.bundle.redactor().clean(notes)).unwrap_or_default()
    }

    /// Loads a bundle from the record.
    pub async fn from_record(task: &StackTask, digest: &Digest) -> Result<Self, Failure> {
        Ok(Self {
            bundle: task.store().bundle(digest).await?,
            digest: digest.clone(),
            chart_release: None,
            chart_inputs: None,
            found: None,
            direction: DeployDirection::Forward,
            is_stored: true,
        })
    }

    /// Loads a bundle from the record, with its chart's values and tests.
    pub async fn from_record_with_chart(
        task: &StackTask,
        digest: &Digest,
        chart_release: Option<ChartRelease>,
    ) -> Result<Self, Failure> {
        let inputs = async {
            match chart_release.as_ref().and_then(|release| release.inputs.as_ref()) {
                Some(digest) => task.store().chart_inputs(digest).await.map(Some),
                None => Ok(None),
            }
        };
        let (mut pinned, inputs) = tokio::try_join!(Self::from_record(task, digest), inputs)?;
        pinned.chart_inputs = inputs.as_ref().map(ChartInputs::encode);
        pinned.bundle.tests = inputs.unwrap_or_default().tests;
        Ok(Self { chart_release, ..pinned })
    }

    /// Stores the bundle and its chart's inputs again, in case they have been deleted from the
    /// record.
    pub async fn store_again(&self, task: &StackTask) -> Result<(), Failure> {
        if let Some(inputs) = &self.chart_inputs {
            task.store().put(BlobKind::ChartInputs, inputs.clone()).await?;
        }
        task.store().put(BlobKind::Bundle, self.bundle.encode()).await.map(drop)
    }

    /// Updates the bundle's unknown kinds from discovery after an attempt has failed as
    /// `Unavailable`. Returns true if one is now served, so that the attempt can restart at once.
    pub(super) async fn resolve_late_kinds_for_retry<T>(
        &mut self,
        task: &StackTask,
        attempt: &Result<T, Failure>,
    ) -> bool {
        let is_transient = attempt.as_ref().is_err_and(|failure| failure.code == Code::Unavailable);
        is_transient
            && !self.bundle.late_kinds.is_empty()
            && task.cluster.catalog().await.is_ok_and(|it| self.bundle.settle_kinds(&it))
    }

    /// Puts the bundle's digest and warnings into the report, and has its Secret values masked.
    pub(super) fn register_with_journal(&self, task: &StackTask) {
        task.journal.hide_secrets_of(&self.digest, &self.bundle);
        task.journal.report(|report| report.bundle = Some(self.digest.clone()));
        for notice in &self.bundle.notices {
            task.journal.warn(notice);
        }
    }
}

/// Returns the digest of a revision's bundle.
pub fn revision_bundle(stored: Option<&StoredHead>, number: u32) -> Result<&Digest, Failure> {
    let revision = revision(stored, number)?;
    revision.check_has_bundle().map(|()| &revision.bundle)
}

pub fn revision(stored: Option<&StoredHead>, number: u32) -> Result<&Revision, Failure> {
    let revisions = stored.map_or(&[][..], |stored| &stored.head.revisions()[..]);
    let kept = || short_list(revisions.iter().rev().map(|revision| revision.number));
    let found = revisions.iter().find(|revision| revision.number == number);
    // A rollback to the oldest revision drops that one from the history, and may still have to be
    // retried.
    let begun = revisions.last().filter(|latest| latest.rollback_to == Some(number));
    found.or(begun).ok_or_else(|| {
        Code::InvalidInput
            .because(format!("the record has no revision {number}; it has: {}", kept()))
    })
}

/// Loads an Apply's bundle and the stack's record.
pub(super) async fn load(
    task: &StackTask,
    claim: &LockClaim,
    ApplyInput { manifests, options, within, .. }: &ApplyInput,
) -> Result<(LoadedBundle, Option<StoredHead>), Failure> {
    manifests.check()?;
    if let Source::Bundle(digest) = &manifests.source {
        let release = options.provenance.clone().and_then(|mut it| it.take_release());
        let (stored, pinned) = tokio::join!(
            read_pinned(task),
            LoadedBundle::from_record_with_chart(task, digest, release)
        );
        let stored = stored?;
        let mut pinned = pinned?;
        if pinned.chart_release.is_none() && options.provenance.is_none() {
            let revisions = stored.iter().flat_map(|stored| stored.head.revisions().iter());
            let same = revisions.rev().find(|revision| revision.bundle == *digest);
            pinned.chart_release = same.and_then(|revision| revision.chart_release.clone());
        }
        return Ok((pinned, stored));
    }
    let stored = read_pinned(task).await?;
    if let Source::Revision(number) = manifests.source {
        if !DeployInput::parse(&within.details().input).is_ok_and(|it| it.options.resumes) {
            revision(stored.as_ref(), number)?.check_has_bundle()?;
        }
        return Ok((LoadedBundle::of_revision(task, stored.as_ref(), number).await?, stored));
    }
    // Reuse the bundle of an earlier attempt, since the files may have changed after it read them.
    let last = stored.as_ref().and_then(|stored| stored.head.last());
    let own =
        last.filter(|last| *last.activity.as_ref().unwrap_or(&last.id) == claim.step.operation);
    if let Some(digest) = own.and_then(|own| own.bundle.as_ref()) {
        let provenance = own.and_then(|own| own.request.as_ref()?.provenance());
        let release = provenance.clone().and_then(|mut it| it.take_release());
        match LoadedBundle::from_record_with_chart(task, digest, release).await {
            // That attempt held the lock, and died before it could store the bundle again.
            Err(failure) if failure.code == Code::StaleBundle => {}
            pinned => {
                return Ok((
                    LoadedBundle { found: provenance.map(SourceDetails::from), ..pinned? },
                    stored,
                ));
            }
        }
    }
    Ok((read_from_source(task, manifests).await?, stored))
}

/// Reads the manifests from their source, within the caller's access limits.
pub(super) async fn read_from_source(
    task: &StackTask,
    manifests: &ManifestOptions,
) -> Result<LoadedBundle, Failure> {
    let access = SourceAccess::of_caller(&task.settings, task.target.endpoint.as_deref());
    let (reading, found) = StackSource::new(task, manifests, access)?.read().await?;
    let catalog = task.cluster.catalog().await?;
    let bundle =
        source::bundle(reading.finish(), manifests, task.cluster.default_namespace(), &catalog)?;
    Ok(LoadedBundle::new(bundle, found).await)
}
