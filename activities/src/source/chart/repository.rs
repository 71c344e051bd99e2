//! Reads Helm chart repositories, with the names and logins that `helm repo add` has stored.

use super::versions::choose_version;
use crate::source::access::redacted_url;
use crate::source::web::{self, BasicAuthLogin};
use crate::source::{SourceAccess, invalid, program};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use slipway_contract::failure::Failure;
use slipway_policy::manifest::limits::RAW_BYTES;
use slipway_policy::source::program::Program;
use std::collections::BTreeMap;
use std::path::PathBuf;
use url::Url;

#[derive(Default, Deserialize)]
pub struct Repositories {
    repositories: Option<Vec<Repository>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Repository {
    name: String,
    url: String,
    username: String,
    password: String,
    pass_credentials_all: bool,
}

#[derive(Deserialize)]
struct Index {
    entries: BTreeMap<String, Option<Vec<Option<IndexEntry>>>>,
}

/// One chart version in a repository's index. helm skips an invalid entry, so one must not fail the
/// whole index here.
#[derive(Deserialize)]
#[serde(untagged)]
enum IndexEntry {
    Valid(IndexedChartVersion),
    Invalid(IgnoredAny),
}

#[derive(Deserialize)]
pub struct IndexedChartVersion {
    #[serde(deserialize_with = "text_or_number")]
    pub version: String,
    pub urls: Vec<String>,
    pub digest: Option<String>,
}

/// Reads a version as text, even if the index leaves it unquoted, as in `2`.
fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    Ok(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// Parses one of Helm's own YAML files. It sets no parser budget, since an index can be far larger
/// than any manifest, and little of it is kept.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    if bytes.len() > RAW_BYTES {
        return Err(format!("it is past the limit of {} MiB", RAW_BYTES >> 20));
    }
    let options = serde_saphyr::options! { budget: None, with_snippet: false };
    serde_saphyr::from_slice_with_options(bytes, options).map_err(|error| error.to_string())
}

/// Asks `helm env` for the path of one of helm's files.
pub async fn helm_path(variable: &str) -> Result<PathBuf, Failure> {
    let path = program::text(program::find(Program::Helm)?.args(["env", variable])).await;
    path.map(PathBuf::from).map_err(|complaint| invalid("helm env", complaint))
}

impl Repositories {
    pub async fn read(access: SourceAccess<'_>) -> Result<Self, Failure> {
        if !access.has_logins {
            return Ok(Self::default());
        }
        let path = helm_path("HELM_REPOSITORY_CONFIG").await?;
        let Ok(bytes) = std::fs::read(&path) else { return Ok(Self::default()) };
        parse(&bytes).map_err(|cause| invalid(path.display(), cause))
    }

    fn all(&self) -> impl Iterator<Item = &Repository> {
        self.repositories.iter().flatten()
    }

    pub fn url_of(&self, name: &str) -> Option<&str> {
        self.all().find(|it| it.name == name).map(|it| it.url.trim_end_matches('/'))
    }

    /// Returns the login of the repository at `home`, to download the file at `url`.
    fn login(&self, url: &str, home: &str) -> Option<BasicAuthLogin> {
        let covers = |it: &&Repository| {
            !it.username.is_empty()
                && home.starts_with(&format!("{}/", it.url.trim_end_matches('/')))
        };
        let Repository { username, password, pass_credentials_all, .. } =
            self.all().find(covers)?;
        Some(BasicAuthLogin {
            server: Url::parse(if *pass_credentials_all { url } else { home }).ok()?.origin(),
            user: username.clone(),
            password: password.clone(),
        })
    }

    /// Downloads `url` with the login for `home`. For a file that an index names, `home` is the
    /// repository's URL.
    pub async fn download(
        &self,
        url: &str,
        home: &str,
        access: SourceAccess<'_>,
    ) -> Result<Vec<u8>, Failure> {
        let bytes = web::download(url, self.login(url, home).as_ref(), access).await?;
        bytes.map_err(|cause| invalid(redacted_url(url), cause))
    }

    /// Finds the wanted version of a chart in the repository's index, and makes its URLs absolute.
    pub async fn find_version(
        &self,
        url: &str,
        name: &str,
        wanted: Option<&str>,
        access: SourceAccess<'_>,
    ) -> Result<IndexedChartVersion, Failure> {
        let at = format!("{url}/index.yaml");
        let bytes = self.download(&at, &at, access).await?;
        let index = crate::concurrently::off_thread(move || parse::<Index>(&bytes)).await;
        let offers = index.map_err(|cause| invalid(redacted_url(&at), cause))?.entries.remove(name);
        let offers =
            offers.ok_or_else(|| invalid(redacted_url(url), format!("it has no chart {name}")))?;
        let usable = |entry| match entry {
            IndexEntry::Valid(offer) if !offer.urls.is_empty() => Some(offer),
            _ => None,
        };
        let offers: Vec<IndexedChartVersion> =
            offers.into_iter().flatten().flatten().filter_map(usable).collect();
        let versions: Vec<String> = offers.iter().map(|offer| offer.version.clone()).collect();
        let chosen = choose_version(wanted, &versions).await?;
        let none = || {
            invalid(name, format!("it has no version {}", wanted.unwrap_or("that is a release")))
        };
        let mut offer =
            offers.into_iter().find(|it| Some(&it.version) == chosen.as_ref()).ok_or_else(none)?;
        let absolute = |url: &String| Some(Url::parse(&at).ok()?.join(url).ok()?.to_string());
        offer.urls = offer.urls.iter().filter_map(absolute).collect();
        Ok(offer)
    }
}
