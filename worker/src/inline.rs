//! Inlines local files into an input, for a worker whose cluster this process does not reach.

use serde_json::{Map, Value};
use slipway_activities::source::{
    self, SourceAccess, SourceDocuments, SourceReadOptions, add_files,
};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ManifestOptions, holds_secret};
use slipway_contract::report::Report;
use slipway_contract::source::{ChartSource, Patches, Source, ValuesSource, file_assignments};
use slipway_policy::identity::Digest;
use slipway_policy::manifest::{Document, ManifestFault, SourceLocation, read_data};
use slipway_policy::record::Provenance;
use slipway_policy::source::chart::ChartRef;
use std::fmt::Display;
use std::path::Path;

/// The files and lines that inline documents came from. The worker knows only their indices.
#[derive(Default)]
pub struct DocumentOrigins {
    pub provenance: Option<Provenance>,
    locations: Vec<SourceLocation>,
}

impl DocumentOrigins {
    /// Replaces each `source.documents[N]` in a failure's evidence with its file and line.
    pub fn restore(&self, report: &mut Report) {
        for line in report.error.iter_mut().flat_map(|failure| &mut failure.evidence) {
            for (index, location) in self.locations.iter().enumerate() {
                *line = line.replace(&format!("source.documents[{index}]"), &location.to_string());
            }
        }
    }
}

/// Whether secrets may be sent inline.
#[derive(Clone, Copy)]
struct InlineSecretsPolicy<'a> {
    is_allowed: bool,
    permission: &'a str,
}

impl InlineSecretsPolicy<'_> {
    fn check(self, file: impl Display, what: &str) -> Result<(), Failure> {
        if self.is_allowed {
            return Ok(());
        }
        let why = format!(
            "{what} would be stored in Temporal's history; to accept that, give {}",
            self.permission
        );
        Err(Code::InvalidInput.because(why).about(file))
    }
}

/// Replaces the local files in `manifests` with their contents. `permission` names the option that
/// allows inline Secrets, for error messages.
pub async fn inline(
    manifests: &mut ManifestOptions,
    digests: &[Digest],
    permission: &str,
) -> Result<DocumentOrigins, Failure> {
    let mut reading = SourceDocuments::default();
    let exposure = InlineSecretsPolicy { is_allowed: manifests.allow_inline_secrets, permission };
    inline_patches(manifests.patch.as_mut(), exposure)?;
    let provenance = match &mut manifests.source {
        Source::Paths(paths) => {
            let names: Vec<String> =
                paths.iter().map(|it| it.to_string_lossy().into_owned()).collect();
            add_files(&mut reading, &names, digests, manifests.recursive).await?
        }
        source @ Source::Kustomize(_) => {
            let terms = SourceReadOptions {
                access: SourceAccess::UNRESTRICTED,
                recursive: false,
                recipe: None,
            };
            reading.add(source, terms).await?.provenance
        }
        Source::Chart(chart) => {
            refuse_local(chart)?;
            return inline_values(chart, |_| true, exposure)
                .await
                .map(|()| DocumentOrigins::default());
        }
        Source::Git(_, within) => {
            if let Source::Chart(chart) = &mut **within {
                // A relative path is inside the repository, so only absolute ones are local.
                inline_values(chart, Path::is_absolute, exposure).await?;
            }
            return Ok(DocumentOrigins::default());
        }
        _ => return Ok(DocumentOrigins::default()),
    };
    for file in &reading.decrypted {
        exposure.check(file, "what SOPS had encrypted")?;
    }
    let (documents, mut faults) = reading.finish();
    let split = |Document { object, origin }| (object.parse().0, origin);
    let (documents, locations): (Vec<Value>, Vec<SourceLocation>) =
        documents.into_iter().map(split).unzip();
    for (document, origin) in documents.iter().zip(&locations) {
        if holds_secret(document) && !manifests.allow_inline_secrets {
            let cause = format!(
                "this Secret would be stored in Temporal's history; to accept that, give {permission}"
            );
            faults.push(ManifestFault { origin: origin.clone(), cause });
        }
    }
    if !faults.is_empty() {
        return Err(source::faults_failure(faults));
    }
    manifests.source = Source::Documents(documents);
    Ok(DocumentOrigins { provenance: Some(provenance.sanitized()), locations })
}

fn refuse_local(chart: &ChartSource) -> Result<(), Failure> {
    match ChartRef::of(&chart.reference) {
        ChartRef::Path(path) if Path::new(path).exists() => Err(Code::InvalidInput.because(format!(
            "the chart {path} is on this machine, and only the worker can render it against its cluster; \
             name it by git, by a repository or by oci://"
        ))),
        _ => Ok(()),
    }
}

fn inline_patches(
    patches: Option<&mut Patches>,
    exposure: InlineSecretsPolicy<'_>,
) -> Result<(), Failure> {
    for leaf in patches.into_iter().flat_map(Patches::leaves_mut) {
        let Patches::File(path) = &*leaf else { continue };
        let entries = source::read_patch_file(path, SourceAccess::UNRESTRICTED)?;
        if entries.iter().any(|patch| patch.may_hold_secret()) {
            exposure.check(path.display(), "a patch for a Secret")?;
        }
        *leaf =
            Patches::Several(entries.into_iter().map(|it| Patches::Inline(it.into())).collect());
    }
    Ok(())
}

async fn inline_values(
    chart: &mut ChartSource,
    is_local: fn(&Path) -> bool,
    exposure: InlineSecretsPolicy<'_>,
) -> Result<(), Failure> {
    let read = |path: &Path| {
        exposure.check(path.display(), "a values file may hold secrets, and")?;
        source::read_data_file(path)
            .map_err(|cause| Code::InvalidInput.because(cause).about(path.display()))
    };
    for leaf in chart.values.iter_mut().flat_map(ValuesSource::leaves_mut) {
        if let ValuesSource::File(path) = &*leaf
            && is_local(path)
        {
            *leaf =
                ValuesSource::Inline(parse_values(&path.display().to_string(), read(path)?).await?);
        }
    }
    for assignments in std::mem::take(&mut chart.set_file) {
        for (key, path) in
            file_assignments(&assignments).map_err(|it| Code::InvalidInput.because(it))?
        {
            if !is_local(path) {
                chart.set_file.push(format!("{key}={}", path.display()));
                continue;
            }
            let text = String::from_utf8(read(path)?).map_err(|_| {
                Code::InvalidInput
                    .because("only UTF-8 text can be sent to a worker")
                    .about(path.display())
            })?;
            // Helm would read these as the end of the value, or the start of a list.
            let escaped = text.replace('\\', "\\\\").replace(',', "\\,").replace('{', "\\{");
            chart.set_string.push(format!("{key}={escaped}"));
        }
    }
    Ok(())
}

async fn parse_values(name: &str, bytes: Vec<u8>) -> Result<Map<String, Value>, Failure> {
    let plain = source::decrypt(name, &bytes, SourceAccess::UNRESTRICTED).await?.unwrap_or(bytes);
    match read_data(name, &plain).map_err(|fault| Code::InvalidInput.because(fault))? {
        Value::Object(values) => Ok(values),
        Value::Null => Ok(Map::new()),
        _ => Err(Code::InvalidInput.because("a chart's values are a mapping").about(name)),
    }
}
