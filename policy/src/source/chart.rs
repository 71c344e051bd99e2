//! Parses a reference to a Helm chart: a path, an archive's URL, a repository or an OCI artifact.

#[derive(Debug, PartialEq)]
pub enum ChartRef<'a> {
    /// A local folder or archive.
    Path(&'a str),
    /// The URL of an archive.
    Archive(&'a str),
    InRepository {
        url: &'a str,
        name: &'a str,
    },
    Oci(&'a str),
}

impl<'a> ChartRef<'a> {
    pub fn of(text: &'a str) -> Self {
        let path = text.split(['?', '#']).next().unwrap_or_default();
        match text.split_once("://") {
            None => Self::Path(text),
            Some(("file", path)) => Self::Path(path),
            Some(("oci", _)) => Self::Oci(text),
            Some(_) if path.ends_with(".tgz") || path.ends_with(".tar.gz") => Self::Archive(text),
            Some(_) => {
                let (url, name) = text.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
                Self::InRepository { url, name }
            }
        }
    }
}

/// Whether `wanted` is an exact version and not a range, so that no versions need be listed.
pub fn is_exact_version(wanted: &str) -> bool {
    semver::Version::parse(wanted.strip_prefix('v').unwrap_or(wanted)).is_ok()
}
