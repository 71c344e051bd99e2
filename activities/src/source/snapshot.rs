//! Captures a source when a batch begins, so that any worker can render it when its turn comes.

use super::chart::CopiedChart;
use super::scratch::Scratch;
use super::{Access, Found, Reading, Recipe, invalid, patch, refusal};
use crate::task::Task;
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_contract::failure::Failure;
use slipway_contract::input::Manifests;
use slipway_contract::parse;
use slipway_contract::source::{Patches, Source};
use slipway_policy::batch::expression::{Quoting, fill_field};
use slipway_policy::record::{Provenance, Unreadable};

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// The stack's options, with patches inlined. The source is the copied chart, or else the
    /// documents that were read.
    manifests: Manifests,
    chart: Option<CopiedChart>,
    provenance: Provenance,
}

/// A stack's manifests, with the options that they are to be bundled under.
pub struct Rendered {
    pub reading: Reading,
    pub found: Found,
    pub manifests: Manifests,
}

impl Snapshot {
    pub async fn take(
        task: &Task,
        manifests: &Manifests,
        access: Access<'_>,
    ) -> Result<Self, Failure> {
        let mut recipe = Recipe::new(task, manifests, access)?;
        recipe.copies_chart = true;
        let (mut reading, Found { provenance, .. }) = recipe.read_unpatched().await?;
        let mut chart = reading.copied_chart.take();
        let (documents, faults) = reading.finish();
        if !faults.is_empty() {
            return Err(refusal(faults));
        }
        let source = match &mut chart {
            Some(copied) => Source::Chart(std::mem::take(&mut copied.chart)),
            None => Source::Documents(documents.iter().map(|it| it.object.parse().0).collect()),
        };
        let mut manifests = Manifests { source, ..manifests.clone() };
        for leaf in manifests.patch.iter_mut().flat_map(Patches::leaves_mut) {
            if let Patches::File(path) = leaf {
                let entries = patch::read_file(path, access)?.into_iter();
                *leaf = Patches::Several(entries.map(|it| Patches::Inline(it.into())).collect());
            }
        }
        Ok(Self { manifests, chart, provenance: provenance.fit_to_record() })
    }

    pub fn encode(&self) -> Vec<u8> {
        json!(self).to_string().into_bytes()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        serde_json::from_slice(bytes).map_err(|_| Unreadable::Malformed)
    }

    /// Renders the snapshot against the cluster's current state. `outputs` pairs each placeholder
    /// with its value.
    pub async fn render(
        &self,
        task: &Task,
        outputs: &[(&str, String)],
        access: Access<'_>,
    ) -> Result<Rendered, Failure> {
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
        let mut manifests: Manifests = parse(&fields)?;
        let mut scratch = Scratch::new()?;
        let folder = scratch.place();
        let mut origin = String::new();
        if let (Some(copied), Source::Chart(chart)) = (&self.chart, &mut manifests.source) {
            let path = copied
                .lay_out(&mut scratch, &folder)
                .map_err(|error| invalid("the chart", error))?;
            origin = std::mem::replace(&mut chart.reference, path.to_owned());
        }
        let (reading, mut found) =
            Recipe::new(task, &manifests, access.within(&folder))?.read().await?;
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
        Ok(Rendered { reading, found, manifests })
    }
}
