//! Reads a release's history and previous values, from the stack's record or from Helm's.

use super::values::ValueFlags;
use crate::helm::read_release;
use crate::recovery::has_marked_objects;
use crate::source::scratch::ScratchDir;
use crate::source::{SourceAccess, StackSource};
use serde_json::{Map, Value};
use slipway_contract::failure::Failure;
use slipway_contract::remedy::{Permission, Suggestion};
use slipway_contract::source::ChartSource;
use slipway_policy::helm::{
    PreviousValues, RecordedRelease, ReleaseId, RevisionNumbering, ValuesChoice, digest_of_values,
};
use slipway_policy::identity::{Digest, ObjectKey, SECRET};
use slipway_policy::record::Revisions;
use slipway_policy::record::TraceSearch;

pub struct ReleaseHistory {
    pub id: ReleaseId,
    pub revisions: Revisions,
    /// The Helm release that the stack is about to take over, if any.
    pub helms: Option<RecordedRelease>,
    pub numbering: RevisionNumbering,
    is_lost: bool,
}

/// The values of one rendering.
pub struct RenderValues {
    pub flags: ValueFlags,
    pub merged: Map<String, Value>,
    /// The digest of the previous values that `--reuse-values` started from.
    pub reused: Option<Digest>,
}

impl ReleaseHistory {
    pub async fn read(recipe: &StackSource<'_>) -> Result<Self, Failure> {
        let task = recipe.task;
        let stored = task.store().read().await?;
        let revisions = stored.map(|it| it.head.revisions().clone()).unwrap_or_default();
        let before = revisions.last_written().or(revisions.last_standing());
        let before = before.and_then(|it| it.chart_release.as_ref());
        let name = match (&recipe.manifests.release_name, before) {
            (Some(given), _) => given.to_string(),
            (None, Some(before)) => before.id.name.clone(),
            (None, None) => task.stack.name.to_string(),
        };
        let id = ReleaseId { name, namespace: recipe.namespace().to_owned() };
        let helms = async {
            if revisions.is_installed() && before.is_some_and(|before| before.id == id) {
                return Ok(None);
            }
            Ok::<_, Failure>(read_release(task, &id).await?.found())
        };
        let home = [ObjectKey::of(SECRET, Some(&id.namespace), &id.name)];
        let is_lost = async {
            Ok(revisions.is_empty()
                && has_marked_objects(task, home.iter(), TraceSearch::LikelyKinds).await?)
        };
        let (helms, is_lost) = tokio::try_join!(helms, is_lost)?;
        let numbering = RevisionNumbering::new(&revisions, &id, helms.as_ref(), is_lost);
        Ok(Self { id, revisions, helms, numbering, is_lost })
    }

    pub async fn values(
        &self,
        recipe: &StackSource<'_>,
        chart: &ChartSource,
        scratch: &mut ScratchDir,
        access: SourceAccess<'_>,
    ) -> Result<RenderValues, Failure> {
        let task = recipe.task;
        let choice = recipe.manifests.values_choice();
        let previous = PreviousValues::of(&self.revisions, self.helms.as_ref(), self.is_lost);
        let reused = match &previous {
            _ if choice != ValuesChoice::Reuse => None,
            PreviousValues::Stored(digest) => Some(task.store().chart_inputs(digest).await?.values),
            PreviousValues::Helms(values) => Some(values.clone()),
            _ => Some(Map::new()),
        };
        let mut flags = ValueFlags::default();
        if let Some(values) = reused.as_ref().filter(|values| !values.is_empty()) {
            flags.add_mapping(values, scratch)?;
        }
        flags.add_given(chart, scratch, access).await?;
        let merged = flags.merged(scratch).await?;
        let checked = previous.check(choice, !merged.is_empty());
        if checked.is_err() && choice == ValuesChoice::Replace {
            let ways_on = Permission::VALUES_CHOICES
                .map(|permission| Suggestion::with_permissions(&[permission]));
            task.journal.report(|report| report.remedies.extend(ways_on));
        }
        checked.map(|()| RenderValues {
            flags,
            merged,
            reused: reused.as_ref().map(digest_of_values),
        })
    }
}
