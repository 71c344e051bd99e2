//! Fetches a chart and its dependencies into a temporary folder. helm downloads nothing itself, so
//! that every download is checked against the worker's settings.

use super::repository::{Repositories, helm_path};
use crate::source::access::redacted_url;
use crate::source::oci::OciArtifact;
use crate::source::scratch::ScratchDir;
use crate::source::{SourceAccess, files, invalid, web};
use slipway_contract::failure::Failure;
use slipway_policy::source::chart::ChartRef;
use std::path::{Path, PathBuf};

const MAX_DEPENDENCY_DEPTH: usize = 8;

pub struct FetchedChart {
    pub folder: PathBuf,
    pub package: ChartPackaging,
    /// The reference that, with `version`, pins this exact chart as far as its source allows.
    pub reference: String,
    pub version: Option<String>,
}

/// The form in which a chart came. helm applies `.helmignore` to a folder, and never inside an
/// archive.
#[derive(Clone, Copy, PartialEq)]
pub enum ChartPackaging {
    Folder,
    Archive,
}

pub struct ChartFetcher<'a> {
    pub scratch: &'a mut ScratchDir,
    pub access: SourceAccess<'a>,
}

impl ChartFetcher<'_> {
    pub async fn fetch(
        &mut self,
        reference: &str,
        version: Option<&str>,
        depth: usize,
    ) -> Result<FetchedChart, Failure> {
        // Keep the reference as it was written, since the URL behind an alias may hold a password.
        let mut pinned = reference.to_owned();
        let mut version = version.map(str::to_owned);
        let reference = &self.expand_repo_alias(reference).await?;
        let access = self.access;
        let archive = match ChartRef::of(reference) {
            ChartRef::Path(path) => {
                let real =
                    files::resolve(Path::new(path), access)?.map_err(|it| invalid(path, it))?;
                if real.is_dir() {
                    let folder = self.copy(path, &real, depth).await?;
                    return Ok(FetchedChart {
                        folder,
                        package: ChartPackaging::Folder,
                        reference: pinned,
                        version,
                    });
                }
                files::read(&real).map_err(|cause| invalid(path, cause))?
            }
            ChartRef::Archive(url) => {
                Repositories::read(access).await?.download(url, url, access).await?
            }
            ChartRef::Oci(url) => {
                let (found, archive) = oci_chart(url, version.take().as_deref(), access).await?;
                pinned = found;
                archive
            }
            ChartRef::InRepository { url, name } => {
                let repositories = Repositories::read(access).await?;
                let offer =
                    repositories.find_version(url, name, version.as_deref(), access).await?;
                let at =
                    offer.urls.first().ok_or_else(|| invalid(name, "its index gives no URL"))?;
                let archive = match ChartRef::of(at) {
                    ChartRef::Oci(at) => oci_chart(at, Some(&offer.version), access).await?.1,
                    _ => repositories.download(at, &format!("{url}/"), access).await?,
                };
                version = Some(offer.version.clone());
                match offer
                    .digest
                    .as_ref()
                    .and_then(|it| it.parse().ok())
                    .filter(|_| at.starts_with("http"))
                {
                    Some(digest) => web::check_digest(archive, &digest)
                        .map_err(|it| invalid(redacted_url(at), it))?,
                    None => archive,
                }
            }
        };
        let name =
            if reference.contains("://") { redacted_url(reference) } else { reference.clone() };
        let folder = self.unpack(&archive).map_err(|cause| invalid(name, cause))?;
        Ok(FetchedChart { folder, package: ChartPackaging::Archive, reference: pinned, version })
    }

    /// Expands `REPO/NAME` with the URL that `helm repo add` stored, unless such a local path
    /// exists.
    async fn expand_repo_alias(&self, reference: &str) -> Result<String, Failure> {
        let is_path = files::resolve(Path::new(reference), self.access).is_ok_and(|it| it.is_ok());
        let parts = reference.split_once('/').filter(|(_, name)| !is_path && !name.contains('/'));
        let Some((alias, name)) = parts else { return Ok(reference.to_owned()) };
        let url =
            Repositories::read(self.access).await?.url_of(alias).map(|url| format!("{url}/{name}"));
        Ok(url.unwrap_or_else(|| reference.to_owned()))
    }

    pub(super) fn unpack(&mut self, archive: &[u8]) -> Result<PathBuf, String> {
        let place = self.scratch.new_path();
        let unreadable = |error| format!("it cannot be unpacked as a chart's archive: {error}");
        self.scratch.unpack_gzipped(archive, &place).map_err(unreadable)?;
        let mut inner = place.read_dir().into_iter().flatten().flatten().map(|it| it.path());
        inner.find(|it| it.join("Chart.yaml").is_file()).ok_or("it holds no Chart.yaml".to_owned())
    }

    async fn copy(&mut self, named: &str, real: &Path, depth: usize) -> Result<PathBuf, Failure> {
        if !real.join("Chart.yaml").is_file() {
            return Err(invalid(named, "it is no chart, since it has no Chart.yaml"));
        }
        if depth > MAX_DEPENDENCY_DEPTH {
            return Err(invalid(named, "its dependencies are nested too deeply"));
        }
        let folder = self.scratch.new_path();
        self.scratch.copy(real, &folder, self.access)?.map_err(|error| invalid(named, error))?;
        self.add_dependencies(&folder, real, depth).await?;
        Ok(folder)
    }
}

async fn oci_chart(
    url: &str,
    version: Option<&str>,
    access: SourceAccess<'_>,
) -> Result<(String, Vec<u8>), Failure> {
    let logins = helm_path("HELM_REGISTRY_CONFIG").await?;
    OciArtifact::at(url, Some(&logins), access).await?.chart(version).await
}
