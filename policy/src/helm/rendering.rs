//! Decides the release, revision number and values for rendering a chart, and what is stored of
//! them.

use super::{RecordedRelease, ReleaseId};
use crate::bundle::Manifest;
use crate::hook::Hook;
use crate::identity::Digest;
use crate::kubernetes::object::Object;
use crate::record::{RecordFormatError, Revision, Revisions, each_line, encode_lines};
use crate::report::failure::{Code, Failure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The release that a revision's chart was rendered as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChartRelease {
    #[serde(flatten)]
    pub id: ReleaseId,
    /// The value of `.Release.Revision`.
    pub revision: u32,
    /// How far Helm's count of revisions is ahead of the stack's.
    pub offset: i64,
    /// The digest of the rendered manifests, which detects a redeploy that changes nothing.
    pub rendering: Digest,
    /// The digest of the values that the user gave.
    pub values: Digest,
    /// The digest of the values that `--reuse-values` built on. A revision does not store it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused: Option<Digest>,
    /// The blob with the chart's values and tests, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Digest>,
}

impl ChartRelease {
    fn has_values(&self) -> bool {
        self.values != digest_of_values(&Map::new())
    }

    /// Fails if another deploy has changed the reused values, which this one would undo. That can
    /// happen since a chart is rendered before its deploy has the lock.
    pub fn check_reuse(&self, revisions: &Revisions) -> Result<(), Failure> {
        let now = reusable(revisions).and_then(|revision| revision.chart_release.as_ref());
        match (&self.reused, now) {
            (Some(reused), Some(now)) if ![reused, &self.values].contains(&&now.values) => {
                Err(Code::Superseded.because(
                    "another deploy has changed the values that this one reused; nothing was \
                     changed. Deploy again, to build on the new ones",
                ))
            }
            _ => Ok(()),
        }
    }
}

pub fn digest_of_values(values: &Map<String, Value>) -> Digest {
    Digest::of(Value::Object(values.clone()).to_string().as_bytes())
}

/// Returns the revision whose values are reused. As in Helm, that is a failed one only if no deploy
/// has succeeded.
fn reusable(revisions: &Revisions) -> Option<&Revision> {
    revisions.fallback().or(revisions.last_written()).or(revisions.last_standing())
}

/// The values and tests that are stored beside a chart's bundle. Neither is part of it: a test's
/// name is often random, and a value that changes no object makes no new release.
#[derive(Clone, Debug, Default)]
pub struct ChartInputs {
    /// The values that the user gave, merged.
    pub values: Map<String, Value>,
    pub tests: Vec<Hook>,
}

impl ChartInputs {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.tests.is_empty()
    }

    pub fn encode(&self) -> Vec<u8> {
        let tests = self.tests.iter().map(|test| Manifest::parse(&test.manifest).0);
        encode_lines([Value::Object(self.values.clone())].into_iter().chain(tests))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, RecordFormatError> {
        let mut lines = each_line::<Map<String, Value>>(bytes)?;
        let values = lines.next().ok_or(RecordFormatError::Malformed)??;
        let test = |line: Result<Map<_, _>, _>| {
            Hook::of(&Object(line?.into())).ok_or(RecordFormatError::Malformed)
        };
        Ok(Self { values, tests: lines.map(test).collect::<Result<_, _>>()? })
    }
}

/// The candidates for a chart's `.Release.Revision`.
#[derive(Clone, Debug, PartialEq)]
pub struct RevisionNumbering {
    pub is_upgrade: bool,
    /// The numbers of earlier revisions, each with what it rendered. A deploy that renders the same
    /// under such a number keeps it, so that a Job which is named after it does not run again.
    pub earlier: Vec<(u32, Digest)>,
    /// The number for a deploy that changes something.
    pub next: u32,
    pub offset: i64,
}

impl RevisionNumbering {
    /// Works out the numbers from the stack's and Helm's revisions. `is_lost` means that the stack
    /// has objects, but its record is gone.
    pub fn new(
        revisions: &Revisions,
        id: &ReleaseId,
        helms: Option<&RecordedRelease>,
        is_lost: bool,
    ) -> Self {
        let helms = helms.filter(|release| release.is_installed());
        let is_upgrade = revisions.is_installed() || helms.is_some() || is_lost;
        let own: Vec<&ChartRelease> = [revisions.last_standing(), revisions.last_written()]
            .into_iter()
            .filter_map(|revision| revision?.chart_release.as_ref())
            .filter(|release| release.id == *id)
            .collect();
        let stacks_next = i64::from(revisions.last().map_or(1, |latest| latest.number + 1));
        let next = match (own.first(), helms) {
            _ if !is_upgrade => 1,
            (Some(own), _) => stacks_next + own.offset,
            (None, Some(helms)) => i64::from(helms.version()) + 1,
            (None, None) => stacks_next.max(2),
        };
        let mut earlier: Vec<(u32, Digest)> =
            own.iter().map(|release| (release.revision, release.rendering.clone())).collect();
        earlier.dedup();
        earlier.retain(|_| is_upgrade);
        Self { is_upgrade, earlier, next: next.try_into().unwrap_or(1), offset: next - stacks_next }
    }
}

/// The values of the release that a deploy follows.
#[derive(Clone, Debug, PartialEq)]
pub enum PreviousValues<'a> {
    None,
    /// The values are in this blob of the stack's record.
    Stored(&'a Digest),
    Helms(Map<String, Value>),
    /// The last good revision had none, and a failed one after it had some.
    OnlyFailed,
    /// The record does not have the values.
    Unknown,
}

/// How a deploy treats the previous revision's values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValuesChoice {
    /// The deploy's own values replace them, and it must have some.
    Replace,
    Reuse,
    Reset,
}

impl<'a> PreviousValues<'a> {
    /// Finds the previous values. `is_lost` means that the stack has objects, but its record is
    /// gone.
    pub fn of(revisions: &'a Revisions, helms: Option<&RecordedRelease>, is_lost: bool) -> Self {
        let with_values = |revision: Option<&'a Revision>| {
            let release = revision?.chart_release.as_ref()?;
            release.inputs.as_ref().filter(|_| release.has_values())
        };
        let revision = reusable(revisions);
        let is_own = revision.is_some_and(|it| it.chart_release.is_some());
        if let Some(inputs) = with_values(revision) {
            return Self::Stored(inputs);
        }
        match helms.filter(|release| release.is_installed() && !is_own) {
            Some(helms) if !helms.values().is_empty() => Self::Helms(helms.values()),
            _ if with_values(revisions.last_written()).is_some() => Self::OnlyFailed,
            None if !is_own && (is_lost || revisions.is_installed()) => Self::Unknown,
            _ => Self::None,
        }
    }

    /// Refuses a deploy that would lose the values without being told to.
    pub fn check(&self, choice: ValuesChoice, has_values: bool) -> Result<(), Failure> {
        let whose = match (self, choice) {
            (Self::Unknown, ValuesChoice::Reuse) => {
                return Err(Code::InvalidInput.because(
                    "the last revision's values were not stored, so they cannot be reused; give them once more",
                ));
            }
            (Self::OnlyFailed, ValuesChoice::Replace) if !has_values => {
                return Err(Code::InvalidInput.because(
                    "the last revision had values, and this deploy gives none; nothing was changed. \
                     Give them again, or --reset-values. Since that revision failed, --reuse-values \
                     would take those of the last good one, which had none",
                ));
            }
            (Self::Stored(_), ValuesChoice::Replace) if !has_values => "the last revision",
            (Self::Helms(_), ValuesChoice::Replace) if !has_values => "Helm's release",
            _ => return Ok(()),
        };
        Err(Code::InvalidInput.because(format!(
            "{whose} had values, and this deploy gives none; nothing was changed. \
             --reuse-values keeps them, and --reset-values returns to the chart's defaults"
        )))
    }
}
