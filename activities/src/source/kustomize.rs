//! Builds kustomizations with the `kustomize` or the `kubectl` program.

use super::{SourceAccess, files, program};
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::kubernetes::object::JsonFields;
use slipway_policy::manifest::{Reader, read_data};
use slipway_policy::masking::without_generator_values;
use slipway_policy::source::program::Program;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The kustomization fields whose entries may be remote, or folders anywhere.
const INCLUDE_FIELDS: [&str; 8] = [
    "resources",
    "bases",
    "components",
    "generators",
    "transformers",
    "validators",
    "crds",
    "configurations",
];

pub async fn build(
    folder: &Path,
    access: SourceAccess<'_>,
) -> Result<Result<Vec<u8>, String>, Failure> {
    let real = match files::resolve(folder, access)? {
        Ok(real) => real,
        Err(cause) => return Ok(Err(cause)),
    };
    if access.allowed.is_some() {
        check_references(&real, access, &mut BTreeSet::new())?;
    }
    Ok(run(&real, without_generator_values).await)
}

pub async fn run(folder: &Path, mask: impl Fn(&str) -> String) -> Result<Vec<u8>, String> {
    let mut command = program::find(Program::Kustomize).map_err(|missing| missing.message)?;
    let verb = if program::is_named(&command, "kubectl") { "kustomize" } else { "build" };
    program::run(command.arg(verb).arg(folder), mask).await
}

pub fn has_kustomization(folder: &Path) -> bool {
    FILE_NAMES.iter().any(|name| folder.join(name).exists())
}

/// Fails if a kustomization refers to anything outside the allowed folders. kustomize confines
/// plain files to the kustomization's folder, but follows bases anywhere.
fn check_references(
    folder: &Path,
    access: SourceAccess<'_>,
    seen: &mut BTreeSet<PathBuf>,
) -> Result<(), Failure> {
    let refused = |what: &str| {
        Code::NotAllowed.because(format!(
            "the kustomization in {} uses {what}, which is not under the worker's `sources.roots`",
            folder.display()
        ))
    };
    for file in FILE_NAMES.iter().map(|name| folder.join(name)).filter(|file| file.exists()) {
        let bytes = files::resolve(&file, access)?
            .and_then(|real| files::read(&real))
            .map_err(|cause| Code::InvalidInput.because(cause))?;
        let kustomization = read_data(&file.display().to_string(), &bytes)
            .map_err(|fault| Code::InvalidInput.because(fault))?;
        if let Some(url) = remote_file(&kustomization, "") {
            return Err(refused(url));
        }
        if access.fetched.is_some() {
            check_plugin_references(&kustomization, folder, access)
                .map_err(|what| refused(&what))?;
        }
        // kustomize matches field names case-insensitively.
        let lists = kustomization
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| INCLUDE_FIELDS.contains(&name.to_lowercase().as_str()));
        for entry in lists
            .flat_map(|(_, list)| list.items(""))
            .filter_map(Value::as_str)
            .filter(|entry| !entry.contains('\n'))
        {
            let real = files::resolve(&folder.join(entry), access)?.map_err(|_| refused(entry))?;
            if real.is_dir() && seen.insert(real.clone()) {
                check_references(&real, access, seen)?;
            }
        }
    }
    Ok(())
}

/// Fails if a plugin's configuration may name a remote file. A configuration that is built from a
/// folder cannot be checked beforehand, so it fails too.
fn check_plugin_references(
    kustomization: &Value,
    folder: &Path,
    access: SourceAccess<'_>,
) -> Result<(), String> {
    let is_plugin = |name: &str| {
        ["generators", "transformers", "validators"].contains(&name.to_lowercase().as_str())
    };
    let lists = kustomization.as_object().into_iter().flatten().filter(|(name, _)| is_plugin(name));
    for entry in lists.flat_map(|(_, list)| list.items("")).filter_map(Value::as_str) {
        let real = files::resolve(&folder.join(entry), access).ok().and_then(Result::ok);
        let bytes = real.map_or(Ok(entry.into()), |real| files::read(&real));
        let mut reader = Reader::allowing_unnamed();
        reader.read("", &bytes.map_err(|_| entry.to_owned())?);
        let (documents, faults) = reader.finish();
        if !faults.is_empty() || documents.iter().any(|it| remote_file(&it.object.0, "").is_some())
        {
            return Err("a plugin that may name a remote file".to_owned());
        }
    }
    Ok(())
}

/// Finds a URL in a field from which kustomize would fetch it.
fn remote_file<'a>(value: &'a Value, field: &str) -> Option<&'a str> {
    let names_a_file = INCLUDE_FIELDS
        .iter()
        .chain(&[
            "path",
            "paths",
            "targetfilepath",
            "files",
            "envs",
            "env",
            "patchesstrategicmerge",
        ])
        .any(|name| field.eq_ignore_ascii_case(name));
    match value {
        Value::String(text) => {
            (names_a_file && text.contains("://") && !text.contains('\n')).then_some(text)
        }
        Value::Array(items) => items.iter().find_map(|item| remote_file(item, field)),
        Value::Object(map) => map.iter().find_map(|(name, inner)| remote_file(inner, name)),
        _ => None,
    }
}
