//! Pulls artifacts and charts from an OCI registry.

use super::chart::choose_version;
use super::scratch::{ScratchDir, safe_join};
use super::{SourceAccess, files, invalid, web};
use crate::cluster::with_causes;
use docker_credential::DockerCredential;
use futures::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use reqwest::{Response, redirect::Policy};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::manifest::limits::RAW_BYTES;
use slipway_policy::source::chart::is_exact_version;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;
use url::{Host, Url};

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(120);
const CHART_MEDIA_TYPE: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const TITLE_ANNOTATION: &str = "org.opencontainers.image.title";
const MAX_TAG_PAGES: usize = 1000;
/// The keys under which Docker, Helm and other tools store Docker Hub's login.
const DOCKER_HUB_NAMES: [&str; 4] =
    ["https://index.docker.io/v1/", "index.docker.io", "registry-1.docker.io", "docker.io"];

/// Splits `oci://HOST/NAME:TAG//PATH` into the artifact and the path in it.
pub fn split_path(text: &str) -> (&str, Option<&str>) {
    let inner = text.match_indices("//").nth(1);
    inner.map_or((text, None), |(at, _)| (&text[..at], Some(&text[at + 2..])))
}

pub fn with_path(artifact: String, path: Option<&str>) -> String {
    path.map(|path| format!("{artifact}//{path}")).unwrap_or(artifact)
}

pub struct OciArtifact {
    client: Client,
    auth: RegistryAuth,
    reference: Reference,
    names_its_tag: bool,
    is_local: bool,
}

impl OciArtifact {
    /// Checks an `oci://` reference, and prepares a client for its registry. `helm_logins` is the
    /// file that `helm registry login` writes.
    pub async fn at(
        text: &str,
        helm_logins: Option<&Path>,
        access: SourceAccess<'_>,
    ) -> Result<Self, Failure> {
        let malformed = || {
            invalid(
                "an oci:// reference",
                "it must be oci://HOST/NAME:TAG or oci://HOST/NAME@DIGEST",
            )
        };
        let bare =
            text.strip_prefix("oci://").filter(|it| it.contains('/')).ok_or_else(malformed)?;
        let reference: Reference = bare.parse().map_err(|_| malformed())?;
        let url = format!("oci://{}/{}", reference.registry(), reference.repository());
        let url = Url::parse(&url).map_err(|_| malformed())?;
        access.check(&url)?;
        // As for Docker, a registry on this machine needs no TLS.
        let is_local = match url.host_str().map(Host::parse) {
            Some(Ok(Host::Ipv4(address))) => address.is_loopback(),
            Some(Ok(Host::Ipv6(address))) => address.is_loopback(),
            _ => url.host_str() == Some("localhost"),
        };
        let config = ClientConfig {
            protocol: if is_local { ClientProtocol::Http } else { ClientProtocol::Https },
            connect_timeout: Some(REGISTRY_TIMEOUT),
            read_timeout: Some(REGISTRY_TIMEOUT),
            ..ClientConfig::default()
        };
        let client = Client::try_from(config).map_err(|error| invalid(text, error))?;
        let registry = reference.registry().to_owned();
        let helm_logins = helm_logins.map(Path::to_owned);
        let auth = if access.has_logins {
            crate::concurrently::off_thread(move || login(&registry, helm_logins.as_deref())).await
        } else {
            RegistryAuth::Anonymous
        };
        let names_its_tag = bare.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        Ok(Self { client, auth, reference, names_its_tag, is_local })
    }

    fn failure(&self, error: OciDistributionError) -> Failure {
        use OciDistributionError::{RegistryError, RequestError, ServerError};
        let code = match &error {
            RequestError(_) | ServerError { code: 429 | 500.., .. } => Code::Unavailable,
            RegistryError { envelope, .. }
                if envelope.errors.iter().any(|it| it.code == OciErrorCode::Toomanyrequests) =>
            {
                Code::Unavailable
            }
            _ => Code::InvalidInput,
        };
        code.because(format!("could not fetch oci://{}", self.reference)).with_evidence([
            match error {
                // A redirect's URL may be signed.
                RequestError(error) => with_causes(&error.without_url()),
                other => other.to_string(),
            },
        ])
    }

    /// Pins the reference to its current digest, and returns it with the manifest.
    pub async fn pin(&mut self) -> Result<(String, OciImageManifest), Failure> {
        let pulled = self.client.pull_image_manifest(&self.reference, &self.auth).await;
        let (manifest, digest) = pulled.map_err(|error| self.failure(error))?;
        let tag = self.reference.tag().map(|tag| format!(":{tag}")).unwrap_or_default();
        self.reference = self.reference.clone_with_digest(digest.clone());
        let registry = self.reference.registry();
        let name = self.reference.repository();
        Ok((format!("oci://{registry}/{name}{tag}@{digest}"), manifest))
    }

    async fn layer(&self, layer: &OciDescriptor) -> Result<Vec<u8>, Failure> {
        // Pull by digest only. The external URLs that a manifest may name must not be followed.
        let pulled = self.client.pull_blob_stream(&self.reference, layer.digest.as_str()).await;
        let mut stream = pulled.map_err(|error| self.failure(error))?.stream;
        let mut bytes = Vec::new();
        let broken = |error| {
            Code::Unavailable.because(format!("could not fetch oci://{}: {error}", self.reference))
        };
        while let Some(chunk) = stream.try_next().await.map_err(broken)? {
            bytes.extend(chunk);
            if bytes.len() > RAW_BYTES {
                return Err(invalid(
                    &self.reference,
                    format!("a layer is past the limit of {} MiB", RAW_BYTES >> 20),
                ));
            }
        }
        Ok(bytes)
    }

    /// Unpacks the files as Flux or oras packed them. Returns the pinned reference.
    pub async fn unpack(
        mut self,
        scratch: &mut ScratchDir,
        folder: &Path,
    ) -> Result<String, Failure> {
        let (pinned, manifest) = self.pin().await?;
        if manifest.layers.iter().any(|layer| layer.media_type == CHART_MEDIA_TYPE) {
            return Err(invalid(pinned, files::IS_A_CHART_MESSAGE));
        }
        std::fs::create_dir_all(folder).map_err(|error| invalid(&pinned, error))?;
        for layer in &manifest.layers {
            let bytes = self.layer(layer).await?;
            let title = layer.annotations.as_ref().and_then(|all| all.get(TITLE_ANNOTATION));
            let is_archive =
                |title: &&String| title.ends_with(".tgz") || title.ends_with(".tar.gz");
            let unpacked = match title.filter(|it| !is_archive(it)) {
                _ if layer.media_type.ends_with("gzip") => scratch.unpack_gzipped(&bytes, folder),
                Some(name) => {
                    safe_join(folder, Path::new(name)).and_then(|to| scratch.write(&to, &*bytes))
                }
                None if title.is_some() => scratch.unpack_gzipped(&bytes, folder),
                None if layer.media_type.ends_with("tar") => scratch.unpack(&*bytes, folder),
                None => Err(io::Error::other(format!(
                    "a layer has no name, and is of type {}",
                    layer.media_type
                ))),
            };
            unpacked.map_err(|error| invalid(&pinned, error))?;
        }
        Ok(pinned)
    }

    /// Returns the pinned reference and the chart's archive.
    pub async fn chart(mut self, wanted: Option<&str>) -> Result<(String, Vec<u8>), Failure> {
        if !self.names_its_tag {
            let version = match wanted.filter(|it| is_exact_version(it)) {
                Some(exact) => exact.to_owned(),
                None => {
                    let versions = self.versions().await?;
                    let chosen = choose_version(wanted, &versions).await?;
                    let none =
                        || format!("it has no version {}", wanted.unwrap_or("that is a release"));
                    chosen.ok_or_else(|| invalid(self.reference.repository(), none()))?
                }
            };
            let registry = self.reference.registry().into();
            let name = self.reference.repository().into();
            // A tag cannot hold a plus.
            self.reference = Reference::with_tag(registry, name, version.replace('+', "_"));
        } else if wanted
            .is_some_and(|it| self.reference.tag().is_some_and(|tag| tag != it.replace('+', "_")))
        {
            return Err(invalid(&self.reference, "its tag and the chart's version differ"));
        }
        let (pinned, manifest) = self.pin().await?;
        let layer = manifest.layers.iter().find(|layer| layer.media_type == CHART_MEDIA_TYPE);
        let bytes =
            self.layer(layer.ok_or_else(|| invalid(&pinned, "it is no Helm chart"))?).await?;
        Ok((pinned, bytes))
    }

    /// Lists the repository's tags as versions. Follows the `Link` headers itself, since the client
    /// does not, and only the registry knows where the next page starts.
    async fn versions(&self) -> Result<Vec<String>, Failure> {
        #[derive(serde::Deserialize)]
        struct OciTagPage {
            tags: Option<Vec<String>>,
        }
        let token = self.client.auth(&self.reference, &self.auth, RegistryOperation::Pull).await;
        let token = token.map_err(|error| self.failure(error))?;
        let scheme = if self.is_local { "http" } else { "https" };
        let name = self.reference.repository();
        let first = format!("{scheme}://{}/v2/{name}/tags/list", self.reference.resolve_registry());
        let first = Url::parse(&first).map_err(|error| invalid(name, error))?;
        let failed = |error: reqwest::Error| {
            let code = match error.status() {
                Some(status) if !web::is_outage(status) => Code::InvalidInput,
                _ => Code::Unavailable,
            };
            code.because(format!(
                "could not list the versions of oci://{}/{name}",
                self.reference.registry()
            ))
            .with_evidence([with_causes(&error.without_url())])
        };
        let client =
            reqwest::Client::builder().redirect(Policy::none()).timeout(REGISTRY_TIMEOUT).build();
        let client = client.map_err(failed)?;
        let mut url = first.clone();
        let mut tags = Vec::new();
        for _ in 0..MAX_TAG_PAGES {
            let request = match (&token, &self.auth) {
                (Some(token), _) => client.get(url.clone()).bearer_auth(token),
                (None, RegistryAuth::Basic(user, password)) => {
                    client.get(url.clone()).basic_auth(user, Some(password))
                }
                _ => client.get(url.clone()),
            };
            let response =
                request.send().await.and_then(Response::error_for_status).map_err(failed)?;
            let next = next_page(&url, &response);
            let page =
                serde_json::from_slice::<OciTagPage>(&web::body(response).await.map_err(failed)?);
            let page =
                page.map_err(|_| invalid(name, "the registry's list of tags cannot be read"))?;
            // A tag cannot hold a plus.
            tags.extend(page.tags.into_iter().flatten().map(|tag| tag.replace('_', "+")));
            match next {
                Some(next) if next.origin() != first.origin() => {
                    return Err(invalid(name, "its list of tags goes on at another server"));
                }
                Some(next) if next != url => url = next,
                _ => return Ok(tags),
            }
        }
        Err(invalid(name, "its list of tags does not end"))
    }
}

/// Returns the target of a header such as `Link: </v2/app/tags/list?last=b>; rel="next"`.
fn next_page(url: &Url, response: &Response) -> Option<Url> {
    let links = response.headers().get_all(http::header::LINK).iter();
    let mut links = links.filter_map(|it| it.to_str().ok()).flat_map(|it| it.split('<'));
    let next = links.find_map(|link| link.split_once('>').filter(|(_, rel)| rel.contains("next")));
    url.join(next?.0).ok()
}

/// Finds the registry's credentials in Helm's logins, or else in Docker's. This may run a
/// credential helper.
fn login(registry: &str, helm_logins: Option<&Path>) -> RegistryAuth {
    let names =
        if DOCKER_HUB_NAMES.contains(&registry) { &DOCKER_HUB_NAMES[..] } else { &[registry] };
    let helms = names.iter().find_map(|name| {
        docker_credential::get_credential_from_reader(File::open(helm_logins?).ok()?, name).ok()
    });
    match helms.or_else(|| names.iter().find_map(|it| docker_credential::get_credential(it).ok())) {
        Some(DockerCredential::UsernamePassword(user, password)) => {
            RegistryAuth::Basic(user, password)
        }
        // Azure's registries take a refresh token under this user name.
        Some(DockerCredential::IdentityToken(token)) => {
            RegistryAuth::Basic(uuid::Uuid::nil().to_string(), token)
        }
        None => RegistryAuth::Anonymous,
    }
}
