//! Captures a source when a batch begins, so that any worker can render it when its turn comes.

use super::chart::CopiedChart;
use super::scratch::ScratchDir;
use super::{
    SourceAccess, SourceDetails, SourceDocuments, StackSource, faults_failure, invalid, patch,
};
use crate::task::StackTask;
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_contract::failure::Failure;
use slipway_contract::input::ManifestOptions;
use slipway_contract::parse;
use slipway_contract::source::{Patches, Source};
use slipway_policy::batch::expression::{Quoting, fill_field};
use slipway_policy::record::{Provenance, RecordFormatError};

#[derive(Serialize, Deserialize)]
pub struct SourceSnapshot {
    /// The stack's options, with patches inlined. The source is the copied chart, or else the
    /// documents that were read.
    manifests: ManifestOptions,
    chart: Option<CopiedChart>,
    provenance: Provenance,
}

/// A stack's manifests, with the options that they are to be bundled under.
pub struct RenderedSnapshot {
    pub reading: SourceDocuments,
    pub found: SourceDetails,
    pub manifests: ManifestOptions,
}

impl SourceSnapshot {
    pub async fn take(
        task: &StackTask,
        manifests: &ManifestOptions,
        access: SourceAccess<'_>,
    ) -> Result<Self, Failure> {
        let mut recipe = StackSource::new(task, manifests, access)?;
        recipe.copies_chart = true;
        let (mut reading, SourceDetails { provenance, .. }) = recipe.read_unpatched().await?;
        let mut chart = reading.copied_chart.take();
        let (documents, faults) = reading.finish();
        if !faults.is_empty() {
            return Err(faults_failure(faults));
        }
        let source = match &mut chart {
            Some(copied) => Source::Chart(std::mem::take(&mut copied.chart)),
            None => Source::Documents(documents.iter().map(|it| it.object.parse().0).collect()),
        };
        let mut manifests = ManifestOptions { source, ..manifests.clone() };
        for leaf in manifests.patch.iter_mut().flat_map(Patches::leaves_mut) {
            if let Patches::File(path) = leaf {
                let entries = patch::read_file(path, access)?.into_iter();
                *leaf = Patches::Several(entries.map(|it| Patches::Inline(it.into())).collect());
            }
        }
        Ok(Self { manifests, chart, provenance: provenance.sanitized() })
    }

    pub fn encode(&self) -> Vec<u8> {
        json!(self).to_string().into_bytes()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, RecordFormatError> {
        serde_json::from_slice(bytes).map_err(|_| RecordFormatError::Malformed)
    }

    /// Renders the snapshot against the cluster's current state. `outputs` pairs each placeholder
    /// with its value.
    pub async fn render(
        &self,
        task: &StackTask,
        outputs: &[(&str, String)],
        access: SourceAccess<'_>,
    ) -> Result<RenderedSnapshot, Failure> {
        let mut fields = json!(self.manifests);
        let mut fill = |text: &str, quoting: Quoting| {
            let mut text = text.to_owned();
            for (placeholder, value) in outputs {
                if text.contains(placeholder) {
                    text = text.replace(placeholder, &quoting.quote(value)?);
                }
            }
            Ok(text)
        };
        fill_field("manifests", &mut fields, &mut fill)
            .map_err(|fault| invalid("outputs", fault))?;
        let mut manifests: ManifestOptions = parse(&fields)?;
        let mut scratch = ScratchDir::new()?;
        let folder = scratch.new_path();
        let mut origin = String::new();
        if let (Some(copied), Source::Chart(chart)) = (&self.chart, &mut manifests.source) {
            let path = copied
                .write_to(&mut scratch, &folder)
                .map_err(|error| invalid("the chart", error))?;
            origin = std::mem::replace(&mut chart.reference, path.to_owned());
        }
        let (reading, mut found) =
            StackSource::new(task, &manifests, access.within(&folder))?.read().await?;
        if let Provenance::Chart { from, .. } = &mut found.provenance {
            *from = origin;
        }
        found.provenance = match self.provenance.clone() {
            Provenance::Git { url, commit, .. } if self.chart.is_some() => {
                Provenance::Git { url, commit, within: Box::new(found.provenance) }
            }
            _ if self.chart.is_some() => found.provenance,
            other => other,
        };
        Ok(RenderedSnapshot { reading, found, manifests })
    }
}
