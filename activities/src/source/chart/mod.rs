//! Renders a Helm chart with the `helm` program, with the stack as its release.

mod copy;
mod crds;
mod dependencies;
mod discovery_proxy;
mod fetch;
mod past;
mod repository;
mod schema;
mod template;
mod values;
mod versions;

pub use copy::{CopiedChart, copy};
pub use fetch::ChartFetcher;
pub use versions::choose_version;

use super::scratch::ScratchDir;
use super::{SourceAccess, SourceDetails, SourceDocuments, StackSource, invalid, program};
use base64::{Engine, prelude::BASE64_STANDARD};
use past::ReleaseHistory;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use slipway_contract::failure::Failure;
use slipway_contract::source::ChartSource;
use slipway_policy::helm::crds::CrdPolicy;
use slipway_policy::helm::{ChartRelease, RevisionNumbering, digest_of_values};
use slipway_policy::hook::is_test;
use slipway_policy::identity::Digest;
use slipway_policy::record::Provenance;
use slipway_policy::source::program::Program;
use template::{HelmTemplate, RenderedChart, RenderedChartMetadata};

/// The output of one of our own templates. It is JSON in base64, since helm refuses YAML with a
/// control character.
#[derive(Deserialize)]
struct EncodedTemplateOutput {
    encoded: String,
}

impl EncodedTemplateOutput {
    fn decode<T: DeserializeOwned>(&self) -> Result<T, String> {
        let bytes = BASE64_STANDARD.decode(&self.encoded).map_err(|error| error.to_string())?;
        serde_json::from_slice(&bytes).map_err(|error| error.to_string())
    }
}

pub async fn render(
    reading: &mut SourceDocuments,
    chart: &ChartSource,
    recipe: &StackSource<'_>,
    access: SourceAccess<'_>,
) -> Result<SourceDetails, Failure> {
    let task = recipe.task;
    let scratch = &mut ScratchDir::new()?;
    let mut fetcher = ChartFetcher { scratch, access };
    let (is_version_3, fetched, past) = tokio::try_join!(
        is_version_3(),
        fetcher.fetch(&chart.reference, chart.version.as_deref(), 0),
        ReleaseHistory::read(recipe),
    )?;
    let values = past.values(recipe, chart, scratch, access).await?;
    let skips_schema =
        access.allowed.is_some() && schema::any_schema_has_external_ref(&fetched.folder, scratch);
    let flags = [
        ("--is-upgrade", past.numbering.is_upgrade),
        ("--validate", is_version_3),
        ("--skip-schema-validation", skips_schema),
    ];
    let skip_crds = recipe.manifests.skip_crds;
    let mut template = HelmTemplate {
        task,
        chart: &fetched,
        release: &past.id,
        values: &values.flags,
        flags: flags.into_iter().filter_map(|(flag, is_on)| is_on.then_some(flag)).collect(),
        creates_crds: !skip_crds,
        proxy: None,
    };
    let (rendered, revision, rendering) =
        render_with_revision(&mut template, &past.numbering, recipe).await?;
    let RenderedChart {
        about: RenderedChartMetadata { name, version, notes },
        documents,
        crds,
        faults,
    } = rendered;
    if let Some(wanted) = &fetched.version
        && !versions::is_in_range(&version, Some(wanted)).await?
    {
        return Err(invalid(name, format!("its version is {version}, not {wanted}")));
    }

    let chooser = CrdPolicy { stack: &task.stack, helms: past.helms.as_ref(), skip_crds };
    let mut crds = crds::choose(task, &chooser, past.revisions.last_written(), crds).await?;
    reading.reader.extend(crds.documents.into_iter().chain(documents), faults);
    if skips_schema {
        let warning = "the values were not checked: the chart's schema refers to a URL or a file";
        crds.notices.push(warning.to_owned());
    }
    let release = ChartRelease {
        id: past.id.clone(),
        revision,
        offset: past.numbering.offset,
        rendering,
        values: digest_of_values(&values.merged),
        reused: values.reused,
        inputs: None,
    };
    let from = fetched.reference.clone();
    let release = Some(Box::new(release));
    Ok(SourceDetails {
        provenance: Provenance::Chart { name, version, from, release },
        notes: notes.trim().to_owned(),
        values: values.merged,
        notices: crds.notices,
    })
}

/// Renders the chart, and returns the output, its revision number and its digest. Reuses an earlier
/// revision's number if that gives the same output as before, and else takes the next.
async fn render_with_revision(
    template: &mut HelmTemplate<'_>,
    numbering: &RevisionNumbering,
    recipe: &StackSource<'_>,
) -> Result<(RenderedChart, u32, Digest), Failure> {
    for (revision, before) in &numbering.earlier {
        // A template may fail for an old number, and work for the new one.
        if let Ok(rendered) = template.render(*revision).await
            && digest_of(&rendered, recipe) == *before
        {
            return Ok((rendered, *revision, before.clone()));
        }
    }
    let rendered = template.render(numbering.next).await?;
    let digest = digest_of(&rendered, recipe);
    Ok((rendered, numbering.next, digest))
}

/// Hashes the rendered objects, except tests, with the patches and the image overrides. Nothing
/// else makes two bundles of one chart differ.
fn digest_of(rendered: &RenderedChart, recipe: &StackSource<'_>) -> Digest {
    let documents = rendered.documents.iter().chain(&rendered.crds).map(|it| &it.object);
    let digests: Vec<Digest> =
        documents.filter(|it| !is_test(&it.parse().0)).map(|it| it.digest()).collect();
    let patches: Vec<_> = recipe.patches.iter().map(|it| &it.patch).collect();
    Digest::of(json!([digests, patches, recipe.manifests.image]).to_string().as_bytes())
}

/// Whether helm is version 3, which reads the cluster's capabilities only with a flag that Helm 4
/// refuses.
async fn is_version_3() -> Result<bool, Failure> {
    let version = program::text(program::find(Program::Helm)?.args(["version", "--short"])).await;
    Ok(version.map_err(|complaint| invalid("helm version", complaint))?.starts_with("v3."))
}
