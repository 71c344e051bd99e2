//! Fetches a chart's declared dependencies into its `charts/`, as `helm dependency build` would.

use super::fetch::{ChartFetcher, ChartPackaging};
use super::repository::parse;
use super::versions::{choose_version, is_in_range};
use crate::source::{files, invalid, program};
use serde::Deserialize;
use slipway_contract::failure::Failure;
use slipway_policy::source::program::Program;
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
struct Requirements {
    dependencies: Option<Vec<Dependency>>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    version: Option<String>,
    repository: Option<String>,
}

/// A chart in `charts/`.
#[derive(Deserialize)]
struct VendoredChart {
    name: String,
    version: String,
    #[serde(skip)]
    path: PathBuf,
}

/// Reads the dependencies that these files list. Skips an unreadable file, which helm will report.
fn read_dependencies(folder: &Path, names: [&str; 2]) -> Vec<Dependency> {
    let read = |name| parse::<Requirements>(&std::fs::read(folder.join(name)).ok()?).ok();
    names.into_iter().filter_map(|name| read(name)?.dependencies).flatten().collect()
}

impl ChartFetcher<'_> {
    /// Makes `charts/` match the declared dependencies. `folder` is our copy of the chart at
    /// `real`.
    pub(super) async fn add_dependencies(
        &mut self,
        folder: &Path,
        real: &Path,
        depth: usize,
    ) -> Result<(), Failure> {
        let declared = read_dependencies(folder, ["Chart.yaml", "requirements.yaml"]);
        let locked = read_dependencies(folder, ["Chart.lock", "requirements.lock"]);
        let mut vendored = self.vendored(folder, &declared);
        let mut used = Vec::new();
        for Dependency { name, version, repository } in &declared {
            let in_lock =
                locked.iter().filter(|it| it.name == *name).filter_map(|it| it.version.clone());
            let in_lock: Vec<String> = in_lock.collect();
            let pinned = if in_lock.is_empty() {
                None
            } else {
                choose_version(version.as_deref(), &in_lock).await?
            };
            let wanted = pinned.as_deref().or(version.as_deref()).filter(|it| !it.is_empty());
            let namesakes: Vec<&VendoredChart> =
                vendored.iter().filter(|it| it.name == *name).collect();
            let mut fitting = None;
            for chart in &namesakes {
                if wanted.is_none() || is_in_range(&chart.version, wanted).await? {
                    fitting = Some(chart.path.clone());
                }
            }
            let wrong = |found: &str| {
                let wanted = wanted.unwrap_or_default();
                invalid(
                    format!("the dependency {name}"),
                    format!("its version is {found}, not {wanted}"),
                )
            };
            match (fitting, repository.as_deref().filter(|it| !it.is_empty())) {
                (Some(path), _) => used.push(path),
                (None, Some(repository)) => {
                    let added = self.add(name, wanted, repository, real, folder, depth).await?;
                    if wanted.is_some() && !is_in_range(&added.version, wanted).await? {
                        return Err(wrong(&added.version));
                    }
                    used.push(added.path.clone());
                    vendored.push(added);
                }
                (None, None) => namesakes.first().map_or(Ok(()), |it| Err(wrong(&it.version)))?,
            }
        }
        // Remove the unused versions. helm would render them too, whatever their condition or
        // alias.
        for VendoredChart { path, .. } in vendored.iter().filter(|it| !used.contains(&it.path)) {
            let removed = if path.is_dir() {
                std::fs::remove_dir_all(path)
            } else {
                std::fs::remove_file(path)
            };
            removed.map_err(|error| invalid(path.display(), error))?;
        }
        Ok(())
    }

    /// Returns the charts in `charts/` that have the name of a dependency.
    fn vendored(&mut self, folder: &Path, declared: &[Dependency]) -> Vec<VendoredChart> {
        let entries = folder.join("charts").read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        // helm ignores these names.
        paths.retain(|path| {
            path.file_name().is_some_and(|it| !it.to_string_lossy().starts_with(['_', '.']))
        });
        let charts = paths
            .into_iter()
            .filter(|_| !declared.is_empty())
            .filter_map(|it| self.read_vendored(it));
        charts.filter(|chart| declared.iter().any(|it| it.name == chart.name)).collect()
    }

    fn read_vendored(&mut self, path: PathBuf) -> Option<VendoredChart> {
        let folder = if path.is_dir() {
            path.clone()
        } else {
            self.unpack(&files::read(&path).ok()?).ok()?
        };
        Some(VendoredChart { path, ..parse(&std::fs::read(folder.join("Chart.yaml")).ok()?).ok()? })
    }

    /// Fetches one dependency into `charts/`. It is stored as an archive, so that the parent's
    /// `.helmignore` does not apply to its files.
    async fn add(
        &mut self,
        name: &str,
        version: Option<&str>,
        repository: &str,
        real: &Path,
        folder: &Path,
        depth: usize,
    ) -> Result<VendoredChart, Failure> {
        let alias = repository.strip_prefix('@').or(repository.strip_prefix("alias:"));
        let reference = match repository.strip_prefix("file://") {
            Some(path) => real.join(path).display().to_string(),
            None => format!("{}/{name}", alias.unwrap_or(repository).trim_end_matches('/')),
        };
        let fetched = Box::pin(self.fetch(&reference, version, depth + 1)).await?;
        let archive = match fetched.package {
            ChartPackaging::Archive => {
                self.scratch.pack(&fetched.folder).map_err(|error| invalid(name, error))?
            }
            ChartPackaging::Folder => self.package(name, &fetched.folder).await?,
        };
        let number =
            self.scratch.new_path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let path = folder.join(format!("charts/dependency-{number}.tgz"));
        let moved = std::fs::create_dir_all(folder.join("charts"))
            .and_then(|()| std::fs::rename(archive, &path));
        moved.map_err(|error| invalid(name, error))?;
        let described =
            self.read_vendored(fetched.folder).map(|chart| VendoredChart { path, ..chart });
        described.ok_or_else(|| invalid(name, "its Chart.yaml lacks a name or a version"))
    }

    /// Packs a chart with `helm package`, which applies the chart's own `.helmignore`.
    async fn package(&mut self, name: &str, folder: &Path) -> Result<PathBuf, Failure> {
        let mut helm = program::find(Program::Helm)?;
        let output = self.scratch.new_path();
        helm.arg("package").arg("--destination").arg(&output).arg(folder);
        program::text(&mut helm).await.map_err(|complaint| invalid(name, complaint))?;
        let archive = output.read_dir().into_iter().flatten().flatten().next();
        archive.map(|it| it.path()).ok_or_else(|| invalid(name, "helm could not package it"))
    }
}
