//! The flags that name manifests, and the code that reads them.

use crate::inline::{DocumentOrigins, inline};
use slipway_activities::StackTask;
use slipway_activities::apply::LoadedBundle;
use slipway_activities::source::{self, SourceAccess, StackSource};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::ManifestOptions;
use slipway_contract::source::{ChartSource, Git, Patches, Source, ValuesSource};
use slipway_policy::bundle::ImageRewrite;
use slipway_policy::identity::{Digest, Label};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::manifest::read_data;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args)]
#[command(next_help_heading = "Manifests", group(clap::ArgGroup::new("source").required(true).args(["files", "kustomize", "chart"])))]
pub struct ManifestFlags {
    /// The manifests: a file, a folder, a URL, an oci:// artifact, or - for standard input; may be
    /// repeated
    #[arg(short = 'f', long = "filename", visible_alias = "file", value_name = "FILE")]
    files: Vec<String>,
    /// A folder with a kustomization
    #[arg(short, long, value_name = "DIR")]
    kustomize: Option<PathBuf>,
    /// A Helm chart: a folder, an archive, REPO/NAME, a repository's URL/NAME, or oci://…
    #[arg(long, value_name = "REF")]
    chart: Option<String>,
    /// The chart's version, or a range of versions [default: the highest release]
    #[arg(long, value_name = "VERSION", conflicts_with_all = ["files", "kustomize"])]
    chart_version: Option<String>,
    /// A file of chart values; may be repeated, and the last wins
    #[arg(long, value_name = "FILE", conflicts_with_all = ["files", "kustomize"])]
    values: Vec<PathBuf>,
    /// Set one chart value, as for helm; may be repeated
    #[arg(long, value_name = "KEY=VALUE", conflicts_with_all = ["files", "kustomize"])]
    set: Vec<String>,
    /// Set one chart value to a string; may be repeated
    #[arg(long, value_name = "KEY=VALUE", conflicts_with_all = ["files", "kustomize"])]
    set_string: Vec<String>,
    /// Set one chart value to a file's contents; may be repeated
    #[arg(long, value_name = "KEY=FILE", conflicts_with_all = ["files", "kustomize"])]
    set_file: Vec<String>,
    /// Set one chart value to JSON; may be repeated
    #[arg(long, value_name = "KEY=JSON", conflicts_with_all = ["files", "kustomize"])]
    set_json: Vec<String>,
    /// Start from the chart values of the last revision, or of the Helm release
    #[arg(long, conflicts_with_all = ["files", "kustomize", "reset_values"])]
    reuse_values: bool,
    /// Let a chart that had values return to its defaults
    #[arg(long, conflicts_with_all = ["files", "kustomize"])]
    reset_values: bool,
    /// The chart's .Release.Name [default: as before, or the stack's name]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["files", "kustomize"])]
    release_name: Option<Label>,
    /// Neither create nor upgrade the CRDs in the chart's crds/
    #[arg(long, conflicts_with_all = ["files", "kustomize"])]
    skip_crds: bool,
    /// A file of kustomize patches for the objects and hooks of any source; may be repeated
    #[arg(long, value_name = "FILE")]
    patch: Vec<PathBuf>,
    /// A git repository that contains the paths of -f, -k or --chart
    #[arg(long, value_name = "URL", conflicts_with = "sha256")]
    git: Option<String>,
    /// The branch, tag or commit of the --git repository [default: the default branch]
    #[arg(long = "ref", value_name = "REF", requires = "git")]
    git_ref: Option<String>,
    /// Read folders recursively
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The SHA-256 of each URL, in order; or end the URL with #sha256=HEX
    #[arg(long, value_name = "HEX")]
    sha256: Vec<Digest>,
    /// The namespace for objects that name none [default: the context's]
    #[arg(short, long, env = "SLIPWAY_NAMESPACE", hide_env = true, value_name = "NAME")]
    namespace: Option<Label>,
    /// Add the Namespace that --namespace names to the stack
    #[arg(long)]
    create_namespace: bool,
    /// Let the created namespace be deleted with everything in it, as for a preview environment
    #[arg(long, requires = "create_namespace")]
    disposable: bool,
    /// Rewrite an image, a repository, or a prefix of one; may be repeated
    #[arg(long, value_name = "FROM=TO")]
    image: Vec<ImageRewrite>,
    /// Accept manifests that hold no object
    #[arg(long)]
    pub allow_empty: bool,
    /// With --remote, accept that Secrets, values and decrypted files are stored in Temporal's
    /// history
    #[arg(long)]
    allow_inline_secrets: bool,
}

impl ManifestFlags {
    fn source(&self) -> Source {
        let source = match (&self.chart, &self.kustomize) {
            (Some(reference), _) => Source::Chart(ChartSource {
                reference: reference.clone(),
                version: self.chart_version.clone(),
                values: Some(ValuesSource::Several(
                    self.values.iter().cloned().map(ValuesSource::File).collect(),
                )),
                set: self.set.clone(),
                set_string: self.set_string.clone(),
                set_file: self.set_file.clone(),
                set_json: self.set_json.clone(),
            }),
            (None, Some(folder)) => Source::Kustomize(folder.clone()),
            (None, None) => Source::Paths(self.files.iter().map(PathBuf::from).collect()),
        };
        match self.git.clone() {
            Some(url) => {
                Source::Git(Git { url, reference: self.git_ref.clone() }, Box::new(source))
            }
            None => source,
        }
    }

    fn manifests(&self) -> ManifestOptions {
        ManifestOptions {
            namespace: self.namespace.clone(),
            create_namespace: self.create_namespace,
            disposable: self.disposable,
            image: self.image.clone(),
            recursive: self.recursive,
            allow_empty: self.allow_empty,
            allow_inline_secrets: self.allow_inline_secrets,
            patch: (!self.patch.is_empty())
                .then(|| Patches::Several(self.patch.iter().cloned().map(Patches::File).collect())),
            release_name: self.release_name.clone(),
            reuse_values: self.reuse_values,
            reset_values: self.reset_values,
            skip_crds: self.skip_crds,
            source: self.source(),
        }
    }

    pub fn is_git(&self) -> bool {
        self.git.is_some()
    }

    pub fn is_chart(&self) -> bool {
        self.chart.is_some()
    }

    /// Whether the source is a chart that can be rendered twice. Standard input can be read only
    /// once.
    pub fn can_render_again(&self) -> bool {
        self.is_chart() && self.values.iter().chain(&self.patch).all(|path| path.as_os_str() != "-")
    }

    /// Returns the manifests with their local files inlined, for `--remote`.
    pub async fn inlined(&self) -> Result<(ManifestOptions, DocumentOrigins), Failure> {
        let mut manifests = self.manifests();
        manifests.source = as_artifact(manifests.source);
        let origins = inline(&mut manifests, &self.sha256, "--allow-inline-secrets").await?;
        Ok((manifests, origins))
    }

    /// Reads the manifests into a bundle.
    pub async fn pin(&self, task: &StackTask) -> Result<LoadedBundle, Failure> {
        let manifests = self.manifests();
        let (reading, found) = StackSource::new(task, &manifests, SourceAccess::UNRESTRICTED)?
            .with_digests(&self.sha256)
            .read()
            .await?;
        let read = reading.finish();
        let mut catalog = Arc::new(Catalog::stable());
        if !read.0.iter().all(|document| document.object.is_served_by(&catalog)) {
            catalog = match task.cluster.catalog().await {
                // Faults in the files are worth reporting even without a cluster.
                Err(_) if !read.1.is_empty() => return Err(source::faults_failure(read.1)),
                catalog => catalog?,
            };
        }
        let bundle = source::bundle(read, &manifests, task.cluster.default_namespace(), &catalog)?;
        Ok(LoadedBundle::new(bundle, found).await)
    }
}

/// Turns a lone `oci://` path into an OCI source, which a worker can fetch and a batch can pin.
pub fn as_artifact(source: Source) -> Source {
    if let Source::Paths(paths) = &source
        && let [only] = paths.as_slice()
        && let Some(reference) = only.to_str().filter(|it| it.starts_with("oci://"))
    {
        return Source::Oci(reference.to_owned());
    }
    source
}

/// Reads a YAML or JSON file that is not a manifest. `-` is the standard input.
pub fn read_data_file(path: &Path) -> Result<serde_json::Value, Failure> {
    let bytes = source::read_data_file(path);
    let bytes = bytes.map_err(|cause| Code::InvalidInput.because(cause).about(path.display()))?;
    read_data(&path.display().to_string(), &bytes)
        .map_err(|fault| Code::InvalidInput.because(fault))
}
