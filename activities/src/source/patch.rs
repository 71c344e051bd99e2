//! Implements `--patch`. kustomize changes the objects, and Slipway checks that each patch matches
//! one.

use super::scratch::ScratchDir;
use super::{SourceAccess, files, invalid, kustomize};
use serde_json::{Value, json};
use slipway_contract::failure::Failure;
use slipway_contract::parse;
use slipway_contract::source::Patches;
use slipway_policy::bundle::Manifest;
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::manifest::{Document, Reader, SourceLocation, read_data};
use slipway_policy::masking::{ChartValues, Redactor};
use slipway_policy::source::patch::{Patch, PatchTarget, TargetedPatch};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The prefix of the temporary name for a hook that has only `generateName`, since kustomize needs
/// a name.
const PLACEHOLDER_NAME_PREFIX: &str = "slipway-nameless-";

pub struct NamedPatch {
    /// Where the patch was given, for messages.
    name: String,
    pub patch: TargetedPatch,
}

/// Reads a file of patches.
pub fn read_file(path: &Path, access: SourceAccess<'_>) -> Result<Vec<Patch>, Failure> {
    let name = path.display().to_string();
    let bytes =
        files::read_values_or_patches(path, access)?.map_err(|cause| invalid(&name, cause))?;
    let data = read_data(&name, &bytes).map_err(|fault| invalid("--patch", fault))?;
    let entries = data.as_array().filter(|entries| !entries.is_empty()).ok_or_else(|| {
        invalid(&name, "it must be a list of patches, each with `patch` and perhaps `target`")
    })?;
    let entry = |(index, entry): (usize, &Value)| {
        // The parser would quote the text, which may be a Secret's.
        let parsed = if entry.is_object() {
            parse::<Patch>(entry).map_err(|failure| failure.message)
        } else {
            Err("it must be a mapping with `patch`".to_owned())
        };
        parsed.map_err(|cause| invalid(format!("{name}, patch {}", index + 1), cause))
    };
    entries.iter().enumerate().map(entry).collect()
}

pub fn load(
    mut given: Option<Patches>,
    access: SourceAccess<'_>,
) -> Result<Vec<NamedPatch>, Failure> {
    let mut named = Vec::new();
    for (place, leaf) in given.iter_mut().flat_map(Patches::leaves_mut).enumerate() {
        match leaf {
            Patches::File(path) => {
                let entries = read_file(path, access)?.into_iter().enumerate();
                named.extend(
                    entries.map(|(at, it)| (format!("{}, patch {}", path.display(), at + 1), it)),
                );
            }
            Patches::Inline(patch) => {
                named.push((format!("patch {}", place + 1), Patch::clone(patch)))
            }
            Patches::Several(_) => {}
        }
    }
    let mut all = Vec::new();
    for (name, patch) in named {
        let targeted = patch.targeted().map_err(|cause| invalid(&name, cause))?;
        all.extend(targeted.into_iter().map(|patch| NamedPatch { name: name.clone(), patch }));
    }
    Ok(all)
}

/// Applies one patch. Only the objects that it matches pass through kustomize, so all others stay
/// as they were read.
pub async fn apply(
    NamedPatch { name, patch }: &NamedPatch,
    documents: &mut Vec<Document>,
    namespace: &str,
) -> Result<(), Failure> {
    let matched =
        matches(&patch.target, documents, namespace).await.map_err(|it| invalid(name, it))?;
    if matched.is_empty() {
        let why =
            format!("it matches no object, so nothing was changed; its target is {}", patch.target);
        return Err(invalid(name, why));
    }
    let mut places = 0..;
    let chosen: Vec<Document> = documents
        .extract_if(.., |_| places.next().is_some_and(|at| matched.contains(&at)))
        .collect();
    let for_all = PatchTarget { name: ".*".to_owned(), ..PatchTarget::default() };
    let patch = TargetedPatch { target: for_all, ..patch.clone() };
    let with_name = |document: &Document| {
        let mut object = document.object.parse();
        if object.name().is_empty() {
            let stem = object.text_or_empty("/metadata/generateName").to_owned();
            object.set(&["metadata", "name"], format!("{PLACEHOLDER_NAME_PREFIX}{stem}"));
        }
        (object, document.origin.clone())
    };
    for round in split_duplicate_names(chosen.iter().map(with_name)) {
        let origins: BTreeMap<ObjectKey, SourceLocation> =
            round.iter().map(|(object, origin)| (object.key(), origin.clone())).collect();
        let objects: Vec<Object> = round.into_iter().map(|(object, _)| object).collect();
        for mut object in build(&objects, &patch).await.map_err(|cause| invalid(name, cause))? {
            let origin = origins.get(&object.key()).cloned();
            if object.name().starts_with(PLACEHOLDER_NAME_PREFIX) {
                object.remove("/metadata", "name");
            }
            let origin = origin.unwrap_or_else(|| SourceLocation { file: name.clone(), line: 0 });
            documents.push(Document { object: Manifest::of(&object), origin });
        }
    }
    Ok(())
}

/// Returns the positions of the documents that the target selects. kustomize is silent when a
/// target matches nothing, so it is given a stub of each document, and a patch that marks them.
async fn matches(
    target: &PatchTarget,
    documents: &[Document],
    namespace: &str,
) -> Result<BTreeSet<usize>, String> {
    let stub = |(position, document): (usize, &Document)| {
        let object = document.object.parse();
        let name = Some(object.name()).filter(|name| !name.is_empty());
        let metadata = json!({
            "name": name.unwrap_or(object.text_or_empty("/metadata/generateName")),
            "namespace": object.namespace().unwrap_or(namespace),
            "labels": object.at("/metadata/labels"),
            "annotations": object.at("/metadata/annotations"),
        });
        let stub = json!({"apiVersion": object.api_version(), "kind": object.kind(), "metadata": metadata, "position": position});
        (Object(stub), ())
    };
    let marker = TargetedPatch {
        patch: json!([{"op": "add", "path": "/matched", "value": true}]).to_string(),
        target: target.clone(),
        options: BTreeMap::new(),
    };
    let mut matched = BTreeSet::new();
    for round in split_duplicate_names(documents.iter().enumerate().map(stub)) {
        let stubs: Vec<Object> = round.into_iter().map(|(stub, ())| stub).collect();
        let marked = build(&stubs, &marker).await?.into_iter().filter(|it| it.is_true("/matched"));
        matched.extend(marked.filter_map(|stub| usize::try_from(stub.number("/position")?).ok()));
    }
    Ok(matched)
}

/// Splits the objects into groups with no duplicate names. kustomize refuses duplicates, and a hook
/// may share its name with another object.
fn split_duplicate_names<T>(objects: impl Iterator<Item = (Object, T)>) -> Vec<Vec<(Object, T)>> {
    let mut rounds = Vec::<Vec<_>>::new();
    let mut seen = BTreeMap::new();
    for (object, extra) in objects {
        let namespace = object.namespace().unwrap_or("default");
        let round: &mut usize =
            seen.entry(object.group_kind().named(Some(namespace), object.name())).or_default();
        rounds.resize_with(rounds.len().max(*round + 1), Vec::new);
        rounds[*round].push((object, extra));
        *round += 1;
    }
    rounds
}

async fn build(objects: &[Object], patch: &TargetedPatch) -> Result<Vec<Object>, String> {
    let mut scratch = ScratchDir::new().map_err(|failure| failure.message)?;
    let folder = scratch.new_path();
    let resources: String = objects.iter().map(|object| format!("---\n{}\n", object.0)).collect();
    let kustomization = json!({"resources": ["objects.yaml"], "patches": [patch]}).to_string();
    for (file, text) in [("objects.yaml", resources), ("kustomization.yaml", kustomization)] {
        scratch.write(&folder.join(file), text.as_bytes()).map_err(|error| error.to_string())?;
    }
    // kustomize quotes a patch that it cannot read, and an object that it cannot patch.
    let mut values = ChartValues::default();
    let secrets = Redactor::of(objects);
    values.add_file(patch.patch.as_bytes());
    let output =
        kustomize::run(&folder, |complaint| secrets.clean(&values.mask(complaint))).await?;
    let mut reader = Reader::default();
    reader.read("what it makes", &output);
    match reader.finish() {
        (_, faults) if !faults.is_empty() => Err(faults[0].to_string()),
        (documents, _) => Ok(documents.iter().map(|it| it.object.parse()).collect()),
    }
}
