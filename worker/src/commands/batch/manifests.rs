//! The sources of a batch file's stacks.

use crate::manifests::as_artifact;
use slipway_activities::source::{self, Access};
use slipway_contract::batch::BatchInput;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Manifests;
use slipway_contract::source::{Chart, Patches, Source, Values, file_assignments};
use std::path::{Path, PathBuf};

/// Makes each path relative to the batch file's folder, and pins what the stacks `here` share.
/// The workflow pins the rest.
pub async fn resolve_sources(
    folder: &Path,
    batch: &mut BatchInput,
    here: &[usize],
) -> Result<(), Failure> {
    for stack in &mut batch.stacks {
        let Manifests { mut source, mut patch, .. } = stack.deploy()?.manifests;
        for leaf in patch.iter_mut().flat_map(Patches::leaves_mut) {
            if let Patches::File(path) = leaf {
                *path = beside(folder, path);
            }
        }
        stack.fields.extend(patch.map(|it| ("patch".to_owned(), serde_json::json!(it))));
        match &mut source {
            Source::Paths(paths) => paths.iter_mut().for_each(|path| *path = beside(folder, path)),
            Source::Kustomize(path) => *path = folder.join(&path),
            Source::Chart(chart) => {
                move_if_there(folder, &mut chart.reference);
                move_values(folder, chart)?;
            }
            Source::Git(git, _) => move_if_there(folder, &mut git.url),
            Source::Bundle(_) | Source::Revision(_) => {
                let fault = "a batch file names manifests, not a stored bundle or revision";
                return Err(Code::InvalidInput.because(fault).about(&stack.name));
            }
            _ => {}
        }
        *stack = stack.with_source(&as_artifact(source));
    }
    let remote_of = |at: &usize| batch.stacks[*at].deploy().ok()?.manifests.source.remote();
    let read_here: Vec<_> = here.iter().filter_map(remote_of).collect();
    for remote in batch.shared_remotes().into_iter().filter(|remote| read_here.contains(remote)) {
        batch.pin(&remote, &source::resolve(&remote, Access::OWN).await?);
    }
    Ok(())
}

/// For a name that may also be a repository's.
fn move_if_there(folder: &Path, name: &mut String) {
    if name.starts_with('.') || folder.join(&name).exists() {
        *name = beside(folder, Path::new(name)).to_string_lossy().into_owned();
    }
}

fn move_values(folder: &Path, chart: &mut Chart) -> Result<(), Failure> {
    for leaf in chart.values.iter_mut().flat_map(Values::leaves_mut) {
        if let Values::File(path) = leaf {
            *path = beside(folder, path);
        }
    }
    for assignments in std::mem::take(&mut chart.set_file) {
        let files = file_assignments(&assignments).map_err(|it| Code::InvalidInput.because(it))?;
        let moved =
            files.iter().map(|(key, path)| format!("{key}={}", beside(folder, path).display()));
        chart.set_file.extend(moved);
    }
    Ok(())
}

/// A URL stays as it is. The dot keeps a file named `-` from meaning standard input.
fn beside(folder: &Path, path: &Path) -> PathBuf {
    match path.to_string_lossy().contains("://") {
        true => path.to_owned(),
        false => folder.join(".").join(path).components().collect(),
    }
}
