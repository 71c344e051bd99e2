//! Manifests for a worker whose cluster this process does not reach. What is local travels inline.

use crate::manifests::{add_files, read_data_file};
use serde_json::{Map, Value};
use slipway_activities::source::{self, Access, Reading, Terms};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Manifests, holds_secret};
use slipway_contract::report::Report;
use slipway_contract::source::{Chart, Source, Values};
use slipway_policy::chart::ChartRef;
use slipway_policy::identity::Digest;
use slipway_policy::manifest::{Document, Fault, Location};
use slipway_policy::record::Provenance;
use std::path::Path;

/// Where the documents were read. The worker knows only their positions.
#[derive(Default)]
pub struct Origins {
    pub provenance: Option<Provenance>,
    locations: Vec<Location>,
}

impl Origins {
    pub fn restore(&self, report: &mut Report) {
        let restore = |line: &mut String| {
            for (index, location) in self.locations.iter().enumerate() {
                *line = line.replace(&format!("source.documents[{index}]"), &location.to_string());
            }
        };
        report.error.iter_mut().flat_map(|failure| &mut failure.evidence).for_each(restore);
    }
}

/// `permission` is how the user allows inline Secrets.
pub async fn inline(
    manifests: &mut Manifests,
    digests: &[Digest],
    permission: &str,
) -> Result<Origins, Failure> {
    let (mut reading, is_allowed) = (Reading::default(), manifests.allow_inline_secrets);
    let read = |path: &Path| {
        match is_allowed {
        true => read_values(path),
        false => Err(Code::InvalidInput.because(format!(
            "{}: a values file may hold secrets, and would be stored in Temporal's history; to accept that, give {permission}",
            path.display()
        ))),
    }
    };
    let provenance = match &mut manifests.source {
        Source::Paths(paths) => {
            let names: Vec<String> =
                paths.iter().map(|it| it.to_string_lossy().into_owned()).collect();
            add_files(&mut reading, &names, digests, manifests.recursive).await?
        }
        source @ Source::Kustomize(_) => {
            let terms = Terms { access: Access::OWN, recursive: false, release: None };
            reading.add(source, terms).await?.provenance
        }
        Source::Chart(chart) => {
            refuse_local(chart)?;
            return inline_values(chart.values.as_mut(), |_| true, &read)
                .map(|()| Origins::default());
        }
        Source::Git(_, within) => {
            if let Source::Chart(chart) = &mut **within {
                // A relative path is the repository's own.
                inline_values(chart.values.as_mut(), Path::is_absolute, &read)?;
            }
            return Ok(Origins::default());
        }
        _ => return Ok(Origins::default()),
    };
    let (documents, mut faults) = reading.finish();
    let split = |Document { object, origin }| (object.parse().0, origin);
    let (documents, locations): (Vec<Value>, Vec<Location>) =
        documents.into_iter().map(split).unzip();
    for (document, origin) in documents.iter().zip(&locations) {
        if holds_secret(document) && !manifests.allow_inline_secrets {
            let cause = format!(
                "this Secret would be stored in Temporal's history; to accept that, give {permission}"
            );
            faults.push(Fault { origin: origin.clone(), cause });
        }
    }
    if !faults.is_empty() {
        return Err(source::refusal(faults));
    }
    manifests.source = Source::Documents(documents);
    Ok(Origins { provenance: Some(provenance.fit_to_record()), locations })
}

fn refuse_local(chart: &Chart) -> Result<(), Failure> {
    match ChartRef::of(&chart.reference) {
        ChartRef::Path(path) if Path::new(path).exists() => Err(Code::InvalidInput.because(format!(
            "the chart {path} is on this machine, and only the worker can render it against its cluster; \
             name it by git, by a repository or by oci://"
        ))),
        _ => Ok(()),
    }
}

fn inline_values(
    values: Option<&mut Values>,
    is_local: fn(&Path) -> bool,
    read: &impl Fn(&Path) -> Result<Map<String, Value>, Failure>,
) -> Result<(), Failure> {
    match values {
        Some(Values::Several(all)) => {
            all.iter_mut().try_for_each(|it| inline_values(Some(it), is_local, read))
        }
        Some(values) => {
            let Values::File(path) = &*values else { return Ok(()) };
            if is_local(path) {
                *values = Values::Inline(read(path)?);
            }
            Ok(())
        }
        None => Ok(()),
    }
}

fn read_values(path: &Path) -> Result<Map<String, Value>, Failure> {
    match read_data_file(path)? {
        Value::Object(values) => Ok(values),
        Value::Null => Ok(Default::default()),
        _ => {
            Err(Code::InvalidInput.because("a chart's values are a mapping").about(path.display()))
        }
    }
}
