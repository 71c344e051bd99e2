//! `slipway health`: judges the readiness of objects in files, without a cluster.

use super::CommandResult;
use crate::app::App;
use crate::output::table::table;
use crate::output::{CommandOutput, StyledText, Tone};
use serde_json::json;
use slipway_activities::source::SourceDocuments;
use slipway_activities::source::add_files;
use slipway_activities::source::faults_failure;
use slipway_policy::bundle::defined_kind;
use slipway_policy::health::{HealthFacts, ReadinessRules, StatusSchema, VolumeBinding, assess};
use slipway_policy::identity::CRD;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::manifest::Reader;

#[derive(clap::Args)]
pub struct HealthArgs {
    /// A file or folder of objects with their status, or - for standard input; may be repeated
    #[arg(
        short = 'f',
        long = "filename",
        visible_alias = "file",
        value_name = "FILE",
        required = true
    )]
    files: Vec<String>,
    /// Read folders recursively
    #[arg(short = 'R', long)]
    recursive: bool,
}

pub async fn run(app: &App, args: HealthArgs) -> CommandResult {
    let mut reading = SourceDocuments::with(Reader::allowing_unnamed());
    add_files(&mut reading, &args.files, &[], args.recursive).await?;
    let (documents, faults) = reading.finish();
    if !faults.is_empty() {
        return Err(faults_failure(faults).into());
    }
    let objects: Vec<Object> =
        documents.into_iter().map(|document| document.object.parse()).collect();
    let context: Vec<&Object> =
        objects.iter().filter(|object| object.is(CRD) || object.kind() == "StorageClass").collect();
    let rules = ReadinessRules::with(app.engine.settings.rules.clone());
    let mut rows = Vec::new();
    let mut verdicts = Vec::new();
    for object in &objects {
        let verdict = assess(object, &rules, &facts(object, &context));
        verdicts.push(json!({
            "group": object.group(), "kind": object.kind(), "namespace": object.namespace(), "name": object.name(),
            "state": verdict.state, "word": verdict.word, "reason": verdict.reason,
        }));
        rows.push(vec![
            object.key().to_string().into(),
            StyledText::of(verdict.state),
            Tone::from(verdict.state).paint(verdict.word),
            verdict.reason.into(),
        ]);
    }
    Ok(CommandOutput::new(
        json!({"objects": verdicts}),
        table(&["OBJECT", "STATE", "WORD", "REASON"], rows),
        Vec::new(),
    ))
}

/// Gathers the facts that a cluster would supply from the CRDs and StorageClasses among the files.
fn facts(object: &Object, context: &[&Object]) -> HealthFacts {
    let crd = context.iter().find(|crd| defined_kind(crd) == Some(object.group_kind()));
    let binds_late = |class: &&Object| {
        Some(class.name()) == object.text("/spec/storageClassName")
            && class.text("/volumeBindingMode") == Some("WaitForFirstConsumer")
    };
    HealthFacts {
        promise: crd.map(|crd| StatusSchema::of_crd(crd, object.version())).unwrap_or_default(),
        binding: if context.iter().any(binds_late) {
            VolumeBinding::WaitForFirstConsumer
        } else {
            VolumeBinding::Unknown
        },
    }
}
