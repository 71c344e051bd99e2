//! The sources that manifests are read from: files, kustomizations, charts, git, OCI and URLs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use slipway_policy::identity::Digest;
use slipway_policy::record::Provenance;
use slipway_policy::source::patch::Patch;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "SourceFields", into = "SourceFields")]
#[schemars(with = "SourceFields")]
pub enum Source {
    Documents(Vec<Value>),
    Paths(Vec<PathBuf>),
    Kustomize(PathBuf),
    Url(String, Digest),
    Bundle(Digest),
    Revision(u32),
    Chart(ChartSource),
    /// An artifact, as `oci://HOST/NAME:TAG`, or a path in one, as `oci://HOST/NAME:TAG//PATH`.
    Oci(String),
    /// Paths, a kustomization or a chart, inside a repository.
    Git(Git, Box<Source>),
}

/// A Helm chart and its values.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Chart")]
pub struct ChartSource {
    /// The chart's location: a folder, an archive, `REPO/NAME`, `https://REPOSITORY/NAME` or
    /// `oci://HOST/NAME`.
    #[serde(rename = "ref")]
    pub reference: String,
    /// The chart's version, or a range of versions. Default: the highest release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The chart's values: a mapping, a file, or a list of those. Inline values are stored in
    /// Temporal's history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<ValuesSource>,
    /// Values as `KEY=VALUE`, like Helm's `--set`. These override `values`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<String>,
    /// Values as `KEY=STRING`, like Helm's `--set-string`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_string: Vec<String>,
    /// Values as `KEY=FILE`, where the value is the file's contents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_file: Vec<String>,
    /// Values as `KEY=JSON`, like Helm's `--set-json`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_json: Vec<String>,
}

/// The schema of a field that takes one item or a list. Unlike the types below it is not recursive,
/// since code generators cannot follow that.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[expect(dead_code, reason = "only its schema is used")]
enum OneOrMore<T> {
    One(T),
    More(Vec<T>),
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "FileOr{T}")]
#[expect(dead_code, reason = "only its schema is used")]
enum FileOr<T> {
    File(PathBuf),
    Inline(T),
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Mapping(Map<String, Value>);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(with = "OneOrMore<FileOr<Mapping>>")]
#[serde(untagged, expecting = "a mapping, a file's path, or a list of those")]
pub enum ValuesSource {
    Inline(Map<String, Value>),
    File(PathBuf),
    /// Several layers of values, of which the later ones win.
    Several(Vec<ValuesSource>),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(with = "OneOrMore<FileOr<Patch>>")]
#[serde(untagged, expecting = "a file's path, an object with patch and target, or a list of those")]
pub enum Patches {
    /// A file that holds a list of patches.
    File(PathBuf),
    Several(Vec<Patches>),
    Inline(Box<Patch>),
}

impl Patches {
    /// Returns each file and each inline patch, in order.
    pub fn leaves_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Several(all) => all.iter_mut().flat_map(Self::leaves_mut).collect(),
            leaf => vec![leaf],
        }
    }
}

impl ValuesSource {
    /// Returns each file and each inline mapping, in order.
    pub fn leaves_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Several(all) => all.iter_mut().flat_map(Self::leaves_mut).collect(),
            leaf => vec![leaf],
        }
    }
}

/// Splits one `--set-file` argument, which may have several assignments, into keys and files.
pub fn file_assignments(text: &str) -> Result<Vec<(&str, &Path)>, String> {
    let pairs = text.split(',').map(|assignment| assignment.split_once('='));
    let pairs = pairs.map(|pair| pair.map(|(key, path)| (key, Path::new(path))));
    pairs.collect::<Option<_>>().ok_or_else(|| "--set-file takes KEY=FILE".to_owned())
}

/// A git repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Git {
    /// The repository's URL.
    pub url: String,
    /// A branch, a tag or a commit. Default: the default branch.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
}

/// The mutable reference in a source, such as a branch or a tag, whose target may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RemoteSource {
    Git(Git),
    Oci(String),
    Chart { reference: String, version: Option<String> },
}

impl Source {
    pub fn provenance(&self) -> Provenance {
        let name = |path: &PathBuf| path.display().to_string();
        match self {
            Self::Documents(documents) => Provenance::Documents(documents.len()),
            Self::Paths(paths) => Provenance::Path(paths.iter().map(name).collect()),
            Self::Kustomize(folder) => Provenance::Kustomize(name(folder)),
            Self::Url(url, _) => Provenance::Url(url.clone()),
            Self::Bundle(digest) => Provenance::Bundle(digest.clone()),
            Self::Revision(number) => Provenance::Revision(*number),
            Self::Chart(ChartSource { reference, version, .. }) => Provenance::Chart {
                name: reference.clone(),
                version: version.clone().unwrap_or_default(),
                from: reference.clone(),
                release: None,
            },
            Self::Oci(reference) => Provenance::Oci(reference.clone()),
            Self::Git(Git { url, reference }, within) => Provenance::Git {
                url: url.clone(),
                commit: reference.clone().unwrap_or_default(),
                within: Box::new(within.provenance()),
            },
        }
    }

    /// Whether the manifests are already in the stack's record, and so need no reading.
    pub fn is_stored(&self) -> bool {
        matches!(self, Self::Bundle(_) | Self::Revision(_))
    }

    pub fn remote(&self) -> Option<RemoteSource> {
        match self.clone() {
            Self::Git(git, _) => Some(RemoteSource::Git(git)),
            Self::Oci(reference) => Some(RemoteSource::Oci(reference)),
            Self::Chart(ChartSource { reference, version, .. }) => {
                Some(RemoteSource::Chart { reference, version })
            }
            _ => None,
        }
    }

    /// Replaces the source's [`remote`](Self::remote) with what it was resolved to.
    pub fn pin(&mut self, resolved: RemoteSource) {
        match (self, resolved) {
            (Self::Git(git, _), RemoteSource::Git(resolved)) => *git = resolved,
            (Self::Oci(reference), RemoteSource::Oci(resolved)) => *reference = resolved,
            (Self::Chart(chart), RemoteSource::Chart { reference, version }) => {
                chart.reference = reference;
                chart.version = version;
            }
            _ => {}
        }
    }
}

/// The source of a stack's manifests. Give exactly one field, except that `url` comes with
/// `sha256`, and `git` with `path`, `kustomize` or `chart`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with one of documents, path, kustomize, url, chart, oci, bundle or revision"
)]
#[schemars(rename = "Source")]
struct SourceFields {
    /// Inline manifests. They are stored in Temporal's history.
    #[serde(skip_serializing_if = "Option::is_none")]
    documents: Option<Vec<Value>>,
    /// Files or folders on the worker, under one of its `sources.roots`.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<Paths>,
    /// A kustomization on the worker, under one of its `sources.roots`.
    #[serde(skip_serializing_if = "Option::is_none")]
    kustomize: Option<PathBuf>,
    /// A URL that the worker's `sources.urls` allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    /// The SHA-256 digest of the contents of `url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<Digest>,
    /// A Helm chart, under one of the worker's `sources.roots` or `sources.urls`.
    #[serde(skip_serializing_if = "Option::is_none")]
    chart: Option<ChartSource>,
    /// An artifact that the worker's `sources.urls` allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    oci: Option<String>,
    /// A repository that the worker's `sources.urls` allows. Paths are then inside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    git: Option<Git>,
    /// The digest of a bundle in the stack's record.
    #[serde(skip_serializing_if = "Option::is_none")]
    bundle: Option<Digest>,
    /// One of the stack's revisions, to roll back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<u32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a path or a list of paths")]
enum Paths {
    One(PathBuf),
    Several(Vec<PathBuf>),
}

impl TryFrom<SourceFields> for Source {
    type Error = &'static str;

    fn try_from(fields: SourceFields) -> Result<Self, Self::Error> {
        if fields.url.is_some() != fields.sha256.is_some() {
            return Err("`url` and `sha256` go together");
        }
        let paths = fields.path.map(|paths| match paths {
            Paths::One(path) => vec![path],
            Paths::Several(paths) => paths,
        });
        let given = [
            fields.documents.map(Self::Documents),
            paths.map(Self::Paths),
            fields.kustomize.map(Self::Kustomize),
            fields.url.zip(fields.sha256).map(|(url, digest)| Self::Url(url, digest)),
            fields.chart.map(Self::Chart),
            fields.oci.map(Self::Oci),
            fields.bundle.map(Self::Bundle),
            fields.revision.map(Self::Revision),
        ];
        let mut given = given.into_iter().flatten();
        let only = given.next().filter(|_| given.next().is_none());
        match (fields.git, only) {
            (None, only) => only.ok_or(
                "give exactly one of documents, path, kustomize, url, chart, oci, bundle or revision",
            ),
            (Some(git), Some(within @ (Self::Paths(_) | Self::Kustomize(_) | Self::Chart(_)))) => {
                Ok(Self::Git(git, Box::new(within)))
            }
            (Some(_), _) => Err("`git` goes with exactly one of path, kustomize or chart"),
        }
    }
}

impl From<Source> for SourceFields {
    fn from(source: Source) -> Self {
        let mut fields = Self::default();
        match source {
            Source::Documents(documents) => fields.documents = Some(documents),
            Source::Paths(paths) => fields.path = Some(Paths::Several(paths)),
            Source::Kustomize(folder) => fields.kustomize = Some(folder),
            Source::Url(url, digest) => {
                fields.url = Some(url);
                fields.sha256 = Some(digest);
            }
            Source::Chart(chart) => fields.chart = Some(chart),
            Source::Oci(reference) => fields.oci = Some(reference),
            Source::Git(git, within) => fields = Self { git: Some(git), ..(*within).into() },
            Source::Bundle(digest) => fields.bundle = Some(digest),
            Source::Revision(number) => fields.revision = Some(number),
        }
        fields
    }
}
