//! Downloads files over HTTP, within the caller's access limits.

use super::SourceAccess;
use super::access::redacted_url;
use crate::cluster::with_causes;
use reqwest::{Response, StatusCode, redirect::Policy};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::identity::Digest;
use slipway_policy::manifest::limits::RAW_BYTES;
use std::time::Duration;
use url::Url;

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 10;

/// Basic-auth credentials for one server. They are never sent to another, even after a redirect.
pub struct BasicAuthLogin {
    pub server: url::Origin,
    pub user: String,
    pub password: String,
}

/// Whether the same request may succeed later.
pub fn is_outage(status: StatusCode) -> bool {
    status.is_server_error()
        || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
}

pub fn check_digest(bytes: Vec<u8>, expected: &Digest) -> Result<Vec<u8>, String> {
    match Digest::of(&bytes) {
        actual if actual == *expected || bytes.len() > RAW_BYTES => Ok(bytes),
        actual => Err(format!("its SHA-256 is {actual}, not the expected {expected}")),
    }
}

/// Downloads a URL, and checks each redirect against `access`. Stops just past the size limit,
/// which is enough for a reader to refuse the input.
pub async fn download(
    url: &str,
    login: Option<&BasicAuthLogin>,
    access: SourceAccess<'_>,
) -> Result<Result<Vec<u8>, String>, Failure> {
    let unreachable = |error: reqwest::Error| {
        Code::Unavailable
            .because(format!("could not fetch {}", redacted_url(url)))
            .with_evidence([with_causes(&error.without_url())])
    };
    let Some(mut url) =
        Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
    else {
        return Ok(Err("it is not an http or https URL".to_owned()));
    };
    let client = reqwest::Client::builder()
        .redirect(Policy::none())
        .timeout(DOWNLOAD_TIMEOUT)
        .build()
        .map_err(unreachable)?;
    for _ in 0..=MAX_REDIRECTS {
        access.check(&url)?;
        let mut request = client.get(url.clone());
        if let Some(login) = login.filter(|login| login.server == url.origin()) {
            request = request.basic_auth(&login.user, Some(&login.password));
        }
        let response = request.send().await.map_err(unreachable)?;
        let location = response
            .headers()
            .get(http::header::LOCATION)
            .and_then(|to| url.join(to.to_str().ok()?).ok());
        match (response.status(), location) {
            (status, Some(next)) if status.is_redirection() => url = next,
            (status, _) if is_outage(status) => {
                return response.error_for_status().map(|_| Ok(Vec::new())).map_err(unreachable);
            }
            (status, _) if !status.is_success() => {
                return Ok(Err(format!("the server answered {status}")));
            }
            _ => return body(response).await.map(Ok).map_err(unreachable),
        }
    }
    Ok(Err("it redirects too often".to_owned()))
}

pub async fn body(mut response: Response) -> reqwest::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await?.filter(|_| bytes.len() <= RAW_BYTES) {
        bytes.extend(chunk);
    }
    Ok(bytes)
}
