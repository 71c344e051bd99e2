//! The sources of a batch file's stacks.

use crate::manifests::as_artifact;
use slipway_activities::source::{self, Access};
use slipway_contract::batch::BatchInput;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::source::{Source, Values};
use std::path::{Path, PathBuf};

/// Makes each path relative to the batch file's folder, and pins what the stacks `here` share.
/// The workflow pins the rest.
pub async fn resolve_sources(
    folder: &Path,
    batch: &mut BatchInput,
    here: &[usize],
) -> Result<(), Failure> {
    for stack in &mut batch.stacks {
        let mut source = stack.deploy()?.manifests.source;
        match &mut source {
            Source::Paths(paths) => paths.iter_mut().for_each(|path| *path = beside(folder, path)),
            Source::Kustomize(path) => *path = folder.join(&path),
            Source::Chart(chart) => {
                move_if_there(folder, &mut chart.reference);
                chart.values.iter_mut().for_each(|values| move_values(folder, values));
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

fn move_values(folder: &Path, values: &mut Values) {
    match values {
        Values::File(path) => *path = beside(folder, path),
        Values::Several(all) => all.iter_mut().for_each(|values| move_values(folder, values)),
        Values::Inline(_) => {}
    }
}

/// A URL stays as it is. The dot keeps a file named `-` from meaning standard input.
fn beside(folder: &Path, path: &Path) -> PathBuf {
    match path.to_string_lossy().contains("://") {
        true => path.to_owned(),
        false => folder.join(".").join(path).components().collect(),
    }
}
