//! A URL, pinned by its SHA-256.

use super::Access;
use crate::cluster::with_causes;
use reqwest::{Response, redirect::Policy};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::identity::Digest;
use slipway_policy::manifest::limits::RAW_BYTES;
use std::time::Duration;
use url::Url;

const PATIENCE: Duration = Duration::from_secs(120);
const MOST_REDIRECTS: usize = 10;

/// Without the password or the query, either of which may be a credential.
pub fn shown(url: &str) -> String {
    Url::parse(url).map_or_else(
        |_| "the URL".to_owned(),
        |url| format!("{}{}", url.origin().ascii_serialization(), url.path()),
    )
}

fn is_allowed(url: &Url, access: Access<'_>) -> bool {
    let Access::Confined(sources) = access else { return true };
    // A server may decode these into a path that climbs out again.
    let is_plain = !["%2f", "%5c", "%2e", "%25", ";"]
        .iter()
        .any(|code| url.path().to_lowercase().contains(code));
    let covers = |allowed: Url| {
        let rest = url.path().strip_prefix(allowed.path().trim_end_matches('/'));
        allowed.origin() == url.origin()
            && rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('/') && is_plain))
    };
    sources.urls.iter().filter_map(|allowed| Url::parse(allowed).ok()).any(covers)
}

pub async fn fetch(
    url: &str,
    digest: &Digest,
    access: Access<'_>,
) -> Result<Result<Vec<u8>, String>, Failure> {
    let unreachable = |error: reqwest::Error| {
        Code::Unavailable
            .because(format!("could not fetch {}", shown(url)))
            .showing([with_causes(&error.without_url())])
    };
    let Some(mut url) =
        Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
    else {
        return Ok(Err("it is not an http or https URL".to_owned()));
    };
    let client = reqwest::Client::builder()
        .redirect(Policy::none())
        .timeout(PATIENCE)
        .build()
        .map_err(unreachable)?;
    for _ in 0..MOST_REDIRECTS {
        if !is_allowed(&url, access) {
            return Err(Code::NotAllowed.because(format!(
                "{} is not among the worker's `sources.urls`",
                shown(url.as_str())
            )));
        }
        let response = client.get(url.clone()).send().await.map_err(unreachable)?;
        let location = response
            .headers()
            .get(http::header::LOCATION)
            .and_then(|to| url.join(to.to_str().ok()?).ok());
        match (response.status(), location) {
            (status, Some(next)) if status.is_redirection() => url = next,
            (status, _) if status.is_server_error() => {
                return response.error_for_status().map(|_| Ok(Vec::new())).map_err(unreachable);
            }
            (status, _) if !status.is_success() => {
                return Ok(Err(format!("the server answered {status}")));
            }
            _ => {
                let bytes = body(response).await.map_err(unreachable)?;
                let actual = Digest::of(&bytes);
                let is_sound = actual == *digest || bytes.len() > RAW_BYTES;
                return Ok(if is_sound {
                    Ok(bytes)
                } else {
                    Err(format!("its SHA-256 is {actual}, not the expected {digest}"))
                });
            }
        }
    }
    Ok(Err("it redirects too often".to_owned()))
}

async fn body(mut response: Response) -> reqwest::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await?.filter(|_| bytes.len() <= RAW_BYTES) {
        bytes.extend(chunk);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use slipway_contract::settings::Sources;

    #[test]
    fn an_allowed_url_covers_only_the_paths_beneath_it() {
        let sources =
            Sources { urls: vec!["https://files.test/team".to_owned()], ..Sources::default() };
        for (url, expected) in [
            ("https://files.test/team/app.yaml", true),
            ("https://files.test/team-b/app.yaml", false),
            ("https://files.test/team/../other.yaml", false),
            ("https://files.test/team/..%2Fother.yaml", false),
            ("https://files.test.other.test/team/app.yaml", false),
            ("https://files.test@other.test/team/app.yaml", false),
            ("http://files.test/team/app.yaml", false),
        ] {
            assert_eq!(
                is_allowed(&url.parse().unwrap(), Access::Confined(&sources)),
                expected,
                "{url}"
            );
        }
    }
}
