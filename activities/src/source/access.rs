//! Limits the paths, URLs and credentials that may be used to read a source.

use slipway_contract::failure::{Code, Failure};
use slipway_contract::settings::{Settings, SourceSettings};
use std::path::Path;
use url::Url;

/// The limits under which one caller's sources are read.
#[derive(Clone, Copy)]
pub struct SourceAccess<'a> {
    /// The worker's `sources` settings. `None` for the CLI's user, who could read everything
    /// anyway.
    pub(super) allowed: Option<&'a SourceSettings>,
    /// The folder of a fetched repository or artifact. Paths and symlinks must stay inside it.
    pub(super) fetched: Option<&'a Path>,
    /// Whether this process's git, Helm and registry logins may be used.
    pub(super) has_logins: bool,
}

/// Formats a URL for messages, without its password or query. Either may be a credential.
pub fn redacted_url(url: &str) -> String {
    let Ok(url) = Url::parse(url) else { return "the URL".to_owned() };
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
}

impl<'a> SourceAccess<'a> {
    /// Unrestricted access, for the CLI's own user.
    pub const UNRESTRICTED: Self = Self { allowed: None, fetched: None, has_logins: true };

    /// Limits access to `sources`, since a workflow's caller borrows the worker's rights.
    pub(super) fn confined(sources: &'a SourceSettings) -> Self {
        Self { allowed: Some(sources), ..Self::UNRESTRICTED }
    }

    /// Returns the limits for a workflow's caller, who may have come through a Nexus endpoint. An
    /// endpoint that is not in this worker's settings may read nothing.
    pub fn of_caller(settings: &'a Settings, endpoint: Option<&str>) -> Self {
        static NONE: SourceSettings =
            SourceSettings { roots: Vec::new(), urls: Vec::new(), sops: false };
        let Some(name) = endpoint else { return Self::confined(&settings.sources) };
        let endpoint = settings.endpoint(name);
        Self {
            has_logins: endpoint.is_some_and(|endpoint| endpoint.logins),
            ..Self::confined(endpoint.map_or(&NONE, |endpoint| &endpoint.sources))
        }
    }

    pub(super) fn within(self, folder: &'a Path) -> Self {
        Self { fetched: Some(folder), ..self }
    }

    pub(super) fn without_fetched_folder(self) -> Self {
        Self { fetched: None, ..self }
    }

    /// Fails unless the URL is at or below one of the allowed `sources.urls`.
    pub(super) fn check(self, url: &Url) -> Result<(), Failure> {
        let Some(sources) = self.allowed else { return Ok(()) };
        // A server may decode these sequences into a path outside the allowed one.
        let is_plain = !["%2f", "%5c", "%2e", "%25", ";"]
            .iter()
            .any(|code| url.path().to_lowercase().contains(code));
        let server = |url: &Url| {
            (
                url.scheme().to_owned(),
                url.host_str().map(str::to_lowercase),
                url.port_or_known_default(),
            )
        };
        let covers = |allowed: Url| {
            let rest = url.path().strip_prefix(allowed.path().trim_end_matches('/'));
            server(&allowed) == server(url)
                && rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('/') && is_plain))
        };
        if sources.urls.iter().filter_map(|allowed| Url::parse(allowed).ok()).any(covers) {
            Ok(())
        } else {
            Err(Code::NotAllowed.because(format!(
                "{} is not among the `sources.urls` that the worker allows this caller",
                redacted_url(url.as_str())
            )))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowed_url_covers_only_the_paths_beneath_it() {
        let urls = ["https://files.test/team", "oci://charts.test/team"].map(String::from).into();
        let sources = SourceSettings { urls, ..SourceSettings::default() };
        for (url, expected) in [
            ("https://files.test/team/app.yaml", true),
            ("https://files.test/team-b/app.yaml", false),
            ("https://files.test/team/../other.yaml", false),
            ("https://files.test/team/..%2Fother.yaml", false),
            ("https://files.test.other.test/team/app.yaml", false),
            ("https://files.test@other.test/team/app.yaml", false),
            ("http://files.test/team/app.yaml", false),
            ("oci://charts.test/team/app", true),
            ("oci://charts.test:5000/team/app", false),
            ("oci://files.test/team/app", false),
        ] {
            let checked = SourceAccess::confined(&sources).check(&url.parse().unwrap());
            assert_eq!(checked.is_ok(), expected, "{url}");
        }
    }
}
