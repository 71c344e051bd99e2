//! Resolves the sources of a batch file's stacks.

use super::places::is_prepared_locally;
use crate::app::{App, ci_checkout};
use crate::inline::inline;
use crate::manifests::as_artifact;
use slipway_activities::source::{self, SourceAccess};
use slipway_contract::batch::{BatchInput, BatchStack};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::ManifestOptions;
use slipway_contract::source::{ChartSource, Patches, Source, ValuesSource, file_assignments};
use std::path::{Path, PathBuf};

/// Resolves each path against the batch file's folder, and pins the remote sources that locally
/// prepared stacks share. The other stacks get their local files inline, and the workflow pins the
/// rest.
pub async fn resolve_sources(
    app: &App,
    folder: &Path,
    batch: &mut BatchInput,
) -> Result<(), Failure> {
    for stack in &mut batch.stacks {
        stack.default_checkout(ci_checkout());
        resolve_paths(folder, &mut stack.deploy.manifests).map_err(|it| it.about(stack.name()))?;
    }
    let here = batch.stacks.iter().filter(|stack| is_prepared_locally(app, stack));
    let read_here: Vec<_> =
        here.filter_map(|stack| stack.deploy.manifests.source.remote()).collect();
    for remote in batch.shared_remotes().into_iter().filter(|remote| read_here.contains(remote)) {
        batch.pin(&remote, &source::resolve(&remote, SourceAccess::UNRESTRICTED).await?);
    }
    for BatchStack { deploy, .. } in
        batch.stacks.iter_mut().filter(|stack| !is_prepared_locally(app, stack))
    {
        let origins = inline(&mut deploy.manifests, &[], "`allowInlineSecrets: true`").await;
        deploy.options.provenance =
            origins.map_err(|it| it.about(&deploy.target.stack))?.provenance;
    }
    Ok(())
}

fn resolve_paths(
    folder: &Path,
    ManifestOptions { source, patch, .. }: &mut ManifestOptions,
) -> Result<(), Failure> {
    for leaf in patch.iter_mut().flat_map(Patches::leaves_mut) {
        if let Patches::File(path) = leaf {
            *path = resolve_path(folder, path);
        }
    }
    match source {
        Source::Paths(paths) => {
            for path in paths {
                *path = resolve_path(folder, path);
            }
        }
        Source::Kustomize(path) => *path = folder.join(&path),
        Source::Chart(chart) => {
            resolve_if_local(folder, &mut chart.reference);
            resolve_values_paths(folder, chart)?;
        }
        Source::Git(git, _) => resolve_if_local(folder, &mut git.url),
        Source::Bundle(_) | Source::Revision(_) => {
            let fault = "a batch file names manifests, not a stored bundle or revision";
            return Err(Code::InvalidInput.because(fault));
        }
        _ => {}
    }
    *source = as_artifact(source.clone());
    Ok(())
}

/// Resolves `name` against `folder` if it is a local path, and not a repository's name.
fn resolve_if_local(folder: &Path, name: &mut String) {
    if name.starts_with('.') || folder.join(&name).exists() {
        *name = resolve_path(folder, Path::new(name)).to_string_lossy().into_owned();
    }
}

fn resolve_values_paths(folder: &Path, chart: &mut ChartSource) -> Result<(), Failure> {
    for leaf in chart.values.iter_mut().flat_map(ValuesSource::leaves_mut) {
        if let ValuesSource::File(path) = leaf {
            *path = resolve_path(folder, path);
        }
    }
    for assignments in std::mem::take(&mut chart.set_file) {
        let files = file_assignments(&assignments).map_err(|it| Code::InvalidInput.because(it))?;
        let moved = files
            .iter()
            .map(|(key, path)| format!("{key}={}", resolve_path(folder, path).display()));
        chart.set_file.extend(moved);
    }
    Ok(())
}

/// Joins a path to `folder`, but leaves a URL as it is. The dot keeps a file named `-` from meaning
/// standard input.
fn resolve_path(folder: &Path, path: &Path) -> PathBuf {
    if path.to_string_lossy().contains("://") {
        path.to_owned()
    } else {
        folder.join(".").join(path).components().collect()
    }
}
