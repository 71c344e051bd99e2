//! Where a revision's manifests came from.

use crate::adoption::AdoptionSource;
use crate::helm::ChartRelease;
use crate::identity::Digest;
use crate::text::{printable, shortened};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

const MOST_PATHS: usize = 20;
const NAME_BYTES: usize = 300;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Provenance {
    /// The number of documents that were given inline.
    Documents(usize),
    /// Files and folders, or whatever else `-f` named.
    Path(Vec<String>),
    Kustomize(String),
    Url(String),
    Bundle(Digest),
    Revision(u32),
    /// Another tool has deployed it, so the stack has no manifests to apply.
    Adopted(AdoptionSource),
    /// A Helm chart. `from` is how it was named, with its digest if a registry had it.
    Chart {
        name: String,
        version: String,
        from: String,
        /// The Helm release that it was rendered as, until that moves to the revision's own field.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(skip)]
        release: Option<Box<ChartRelease>>,
    },
    /// An OCI artifact's reference, with its digest.
    Oci(String),
    Git {
        url: String,
        commit: String,
        within: Box<Provenance>,
    },
}

impl Provenance {
    pub fn is_chart(&self) -> bool {
        match self {
            Self::Git { within, .. } => within.is_chart(),
            other => matches!(other, Self::Chart { .. }),
        }
    }

    /// A chart's version, a repository's commit, or an artifact's tag and digest.
    pub fn version(&self) -> Option<String> {
        match self {
            Self::Chart { version, .. } => Some(version.clone()),
            Self::Git { commit, within, .. } => within.version().or(Some(commit.clone())),
            Self::Oci(reference) => {
                let artifact = reference.split("//").nth(1)?.rsplit('/').next()?;
                artifact.split_once([':', '@']).map(|(_, version)| version.to_owned())
            }
            _ => None,
        }
    }

    /// The field that holds the release that a chart was rendered as. None for any other source.
    pub fn release_slot(&mut self) -> Option<&mut Option<Box<ChartRelease>>> {
        match self {
            Self::Git { within, .. } => within.release_slot(),
            Self::Chart { release, .. } => Some(release),
            _ => None,
        }
    }

    pub fn take_release(&mut self) -> Option<ChartRelease> {
        self.release_slot()?.take().map(|release| *release)
    }

    /// A copy that is short enough for the head, without the parts of a URL that may hold a
    /// credential.
    pub fn sanitized(&self) -> Self {
        let tidy = |name: &String| without_credentials(name);
        match self {
            Self::Path(names) => {
                let more = names.len().checked_sub(MOST_PATHS).filter(|more| *more > 0);
                let names = names.iter().take(MOST_PATHS).map(tidy);
                Self::Path(names.chain(more.map(|more| format!("… {more} more"))).collect())
            }
            Self::Kustomize(folder) => Self::Kustomize(tidy(folder)),
            Self::Url(url) => Self::Url(tidy(url)),
            Self::Oci(reference) => Self::Oci(tidy(reference)),
            Self::Chart { name, version, from, release } => Self::Chart {
                name: tidy(name),
                version: tidy(version),
                from: tidy(from),
                release: release.clone(),
            },
            Self::Git { url, commit, within } => Self::Git {
                url: tidy(url),
                commit: tidy(commit),
                within: Box::new(within.sanitized()),
            },
            other => other.clone(),
        }
    }
}

/// Shortens a name and, if it is a URL, drops the parts that may hold a credential.
pub(super) fn without_credentials(name: &str) -> String {
    let bare = name.split_once("://").map(|(scheme, rest)| {
        if may_have_unescaped_password(rest) {
            return format!("{scheme}://…/");
        }
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        format!("{scheme}://{}/{path}", authority.rsplit('@').next().unwrap_or_default())
    });
    shortened(&printable(bare.as_deref().unwrap_or(name)), NAME_BYTES)
}

/// Whether a URL's password may run on past a `/`, `?` or `#`, so that its end cannot be told.
/// `rest` is what follows the scheme. An `@` after a plain host or port is a version or a digest.
fn may_have_unescaped_password(rest: &str) -> bool {
    let Some((authority, after)) = rest.split_once(['/', '?', '#']) else { return false };
    let Some((_, port)) = authority.split_once(':') else { return false };
    let is_ipv6 = authority.starts_with('[');
    !is_ipv6 && port.parse::<u16>().is_err() && after.contains('@')
}

impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Documents(_) => f.write_str("inline"),
            Self::Path(names) => f.write_str(&names.join(", ")),
            Self::Kustomize(folder) => write!(f, "kustomize {folder}"),
            Self::Url(url) | Self::Oci(url) => f.write_str(url),
            Self::Chart { name, version, .. } => write!(f, "chart {name} {version}"),
            Self::Git { commit, within, .. } => write!(f, "git {commit:.12}: {within}"),
            Self::Adopted(source) => write!(f, "adopted from {source}"),
            Self::Bundle(_) => f.write_str("a stored bundle"),
            Self::Revision(number) => write!(f, "revision {number}"),
        }
    }
}
