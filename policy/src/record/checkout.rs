//! The commit that a revision was deployed from.

use super::Provenance;
use super::provenance::without_credentials;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// For each CI system, the variable that has the commit, and those that spell the repository's URL.
const CI_VARIABLES: [(&str, &[&str]); 7] = [
    ("GITHUB_SHA", &["GITHUB_SERVER_URL", "GITHUB_REPOSITORY"]),
    ("CI_COMMIT_SHA", &["CI_PROJECT_URL"]),
    ("BUILDKITE_COMMIT", &["BUILDKITE_REPO"]),
    ("CIRCLE_SHA1", &["CIRCLE_REPOSITORY_URL"]),
    ("BITBUCKET_COMMIT", &["BITBUCKET_GIT_HTTP_ORIGIN"]),
    ("BUILD_SOURCEVERSION", &["BUILD_REPOSITORY_URI"]),
    ("GIT_COMMIT", &["GIT_URL"]),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceCommit {
    /// The commit that is deployed. Default: that of a git source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The URL of that commit's repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
}

impl SourceCommit {
    /// Reads what a CI job has checked out from its variables.
    pub fn of_ci(variable: impl Fn(&str) -> Option<String>) -> Self {
        let of_system = |(commit, url): &(&str, &[&str])| {
            let parts: Option<Vec<String>> = url.iter().map(|name| variable(name)).collect();
            Some(Self { commit: Some(variable(commit)?), repository: parts.map(|it| it.join("/")) })
        };
        CI_VARIABLES.iter().find_map(of_system).unwrap_or_default().sanitized()
    }

    pub fn of_source(source: &Provenance) -> Self {
        match source {
            Provenance::Git { url, commit, .. } => {
                Self { commit: Some(commit.clone()), repository: Some(url.clone()) }
            }
            _ => Self::default(),
        }
    }

    /// Fills in from `other` what this one lacks.
    pub fn or(self, other: Self) -> Self {
        Self {
            commit: self.commit.or(other.commit),
            repository: self.repository.or(other.repository),
        }
    }

    pub fn sanitized(&self) -> Self {
        Self {
            commit: self.commit.as_deref().map(without_credentials),
            repository: self.repository.as_deref().map(without_credentials),
        }
    }
}
