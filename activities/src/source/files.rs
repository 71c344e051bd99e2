//! Finds and reads local files, within the caller's access limits.

use super::SourceAccess;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::manifest::limits::RAW_BYTES;
use slipway_policy::manifest::{IS_LFS_POINTER, LFS_POINTER};
use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

pub const IS_A_CHART_MESSAGE: &str = "it is a Helm chart; give it with --chart";

/// A file's path as it was given, with its real path or the reason why it cannot be read.
type ResolvedFile = (PathBuf, Result<PathBuf, String>);

/// Resolves a path's symlinks, and fails if it leads outside the allowed folders. The inner error
/// is the file system's. A confined caller does not learn what exists elsewhere.
pub fn resolve(path: &Path, access: SourceAccess<'_>) -> Result<Result<PathBuf, String>, Failure> {
    let (roots, place): (Vec<&Path>, _) = match (access.fetched, access.allowed) {
        (Some(folder), _) => (vec![folder], "inside what was fetched"),
        (None, Some(sources)) => (
            sources.roots.iter().map(AsRef::as_ref).collect(),
            "under one of the `sources.roots` that the worker allows this caller",
        ),
        // A pipe, as from `<(helm template …)`, has no real path.
        (None, None) => {
            return Ok(path
                .metadata()
                .map(|_| path.canonicalize().unwrap_or_else(|_| path.to_owned()))
                .map_err(|error| error.to_string()));
        }
    };
    let roots: Vec<PathBuf> = roots.iter().filter_map(|root| root.canonicalize().ok()).collect();
    let absolute = roots
        .iter()
        .map(|root| root.join(path))
        .find(|joined| joined.exists())
        .or_else(|| Some(roots.first()?.join(path)));
    let nearest = absolute
        .iter()
        .flat_map(|path| path.ancestors())
        .find_map(|place| place.canonicalize().ok());
    match absolute
        .filter(|_| nearest.is_some_and(|real| roots.iter().any(|root| real.starts_with(root))))
    {
        Some(absolute) => Ok(absolute.canonicalize().map_err(|error| error.to_string())),
        None => Err(Code::NotAllowed.because(format!("{} is not {place}", path.display()))),
    }
}

/// Lists the manifest files in a folder, sorted. For a file, returns that file.
pub fn list_manifests(
    path: &Path,
    recursive: bool,
    access: SourceAccess<'_>,
) -> Result<Vec<ResolvedFile>, Failure> {
    let mut found = Vec::new();
    match resolve(path, access)? {
        Ok(real) if real.is_dir() => {
            walk(path, &real, recursive, access, &mut BTreeSet::new(), &mut found)?
        }
        real => found.push((path.to_owned(), real)),
    }
    Ok(found)
}

/// Splits a folder as Flux reads an artifact: into the folders that have a kustomization, and the
/// manifests that are in none of them. Fails if any part cannot be listed, since a prune would
/// delete what a partial bundle lacks.
pub fn find_kustomizations_and_manifests(
    folder: &Path,
    top: &Path,
) -> Result<(Vec<PathBuf>, Vec<PathBuf>), walkdir::Error> {
    let mut kustomizations = Vec::new();
    let mut manifests = Vec::new();
    let mut entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let path = entry.path();
        let is_folder = entry.file_type().is_dir();
        let named =
            path.strip_prefix(top).map_or(path.to_owned(), |inner| Path::new(".").join(inner));
        let is_hidden = entry.depth() > 0 && entry.file_name().to_string_lossy().starts_with('.');
        if is_hidden || !is_folder {
            manifests.extend((!is_hidden && has_manifest_extension(path)).then_some(named));
        } else if super::kustomize::has_kustomization(path) {
            kustomizations.push(named);
        } else if path.join("Chart.yaml").is_file() {
            manifests.push(named);
        } else {
            continue;
        }
        if is_folder {
            entries.skip_current_dir();
        }
    }
    Ok((kustomizations, manifests))
}

fn has_manifest_extension(path: &Path) -> bool {
    let endings = ["yaml", "yml", "json"];
    path.extension().is_some_and(|ending| endings.iter().any(|it| ending.eq_ignore_ascii_case(it)))
}

fn walk(
    named: &Path,
    real: &Path,
    recursive: bool,
    access: SourceAccess<'_>,
    seen: &mut BTreeSet<PathBuf>,
    found: &mut Vec<ResolvedFile>,
) -> Result<(), Failure> {
    if real.join("Chart.yaml").is_file() {
        found.push((named.to_owned(), Err(IS_A_CHART_MESSAGE.to_owned())));
        return Ok(());
    }
    let names = real.read_dir().and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name())).collect::<Result<BTreeSet<_>, _>>()
    });
    let names = match names {
        Ok(names) if seen.insert(real.to_owned()) => names,
        Ok(_) => return Ok(()),
        Err(error) => {
            found.push((named.to_owned(), Err(error.to_string())));
            return Ok(());
        }
    };
    // Skip hidden entries: editor and VCS files, or a mounted ConfigMap's second copy.
    for name in names.iter().filter(|name| !name.to_string_lossy().starts_with('.')) {
        let is_manifest = has_manifest_extension(Path::new(name));
        let is_folder = real.join(name).is_dir();
        if (is_folder && !recursive) || (!is_folder && !is_manifest) {
            continue;
        }
        match resolve(&real.join(name), access)? {
            Ok(inner) if is_folder => {
                walk(&named.join(name), &inner, recursive, access, seen, found)?
            }
            inner => found.push((named.join(name), inner)),
        }
    }
    Ok(())
}

pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = read_bounded(std::fs::File::open(path).map_err(|error| error.to_string())?)?;
    if bytes.starts_with(LFS_POINTER) { Err(format!("it {IS_LFS_POINTER}")) } else { Ok(bytes) }
}

/// Reads a values file or a batch file. An empty pipe is an error: its writer, such as a decryption
/// command, has probably failed, and nothing must be deployed without the data.
pub fn read_data_file(path: &Path) -> Result<Vec<u8>, String> {
    let is_stdin = path == Path::new("-");
    let bytes = if is_stdin { read_bounded(std::io::stdin()) } else { read(path) }?;
    let is_pipe = is_stdin || path.metadata().is_ok_and(|it| it.file_type().is_fifo());
    if bytes.is_empty() && is_pipe {
        return Err(
            "this pipe gave nothing, so the program that writes to it may have failed".to_owned()
        );
    }
    Ok(bytes)
}

/// Reads a file of values or patches. Looks in the fetched repository first, and then on this
/// machine.
pub fn read_values_or_patches(
    path: &Path,
    access: SourceAccess<'_>,
) -> Result<Result<Vec<u8>, String>, Failure> {
    if access.allowed.is_none() && path == Path::new("-") {
        return Ok(read_data_file(path));
    }
    let real = match resolve(path, access) {
        Ok(Ok(real)) => Ok(real),
        inside => resolve(path, access.without_fetched_folder()).or(inside)?,
    };
    Ok(real.and_then(|real| read_data_file(&real)))
}

/// Reads at most one byte past the size limit, which is enough for the manifest reader to refuse
/// the input.
pub fn read_bounded(input: impl Read) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    input.take(RAW_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_cannot_be_walked_is_not_taken_for_empty() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path();
        assert!(find_kustomizations_and_manifests(top, top).is_ok());
        assert!(find_kustomizations_and_manifests(&top.join("absent"), top).is_err());
    }
}
