//! Installs the pinned programs into `.tools/`, on first use.

use crate::process::Process;
use crate::repository;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::env;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

const CONDA_CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];
const CONDA_PACKAGES: [&str; 6] = [
    "etcd=3.4.16",
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "kubernetes-helm=4.2.0",
    "kustomize=5.8.1",
    "temporalio-cli=1.7.0",
];
const ETCD_MODULE: &str = "go.etcd.io/etcd/server/v3";
const NEW_ETCD: &str = "v3.6.17";
const KRO_MODULE: &str = "github.com/kubernetes-sigs/kro";

/// Returns the folder with etcd, the control plane, kubectl, helm, kustomize and temporal.
pub fn folder() -> Result<PathBuf> {
    from_conda("conda", &CONDA_PACKAGES)
}

/// Returns the folder with crane (which serves a registry), oras, Helm 3, SOPS and age.
pub fn chart_tools() -> Result<PathBuf> {
    from_conda(
        "charts",
        &["crane=0.21.6", "oras=1.2.3", "kubernetes-helm=3.19.0", "go-sops=3.13.1", "age=1.3.1"],
    )
}

pub fn prometheus() -> Result<PathBuf> {
    Ok(from_conda("prometheus", &["prometheus=2.34.0"])?.join("prometheus"))
}

/// Returns the path of a server's binary: the pinned one, unless a variable asks for another.
pub fn server(name: &str) -> Result<PathBuf> {
    let variable = if name == "etcd" { "SLIPWAY_TEST_ETCD" } else { "SLIPWAY_TEST_KUBERNETES" };
    let folder = match (name, env::var(variable).ok().as_deref()) {
        (_, None) | ("temporal", _) => folder()?,
        ("etcd", Some("3.6")) => install_once("etcd-3.6", NEW_ETCD, build_etcd)?,
        ("kube-apiserver" | "kube-controller-manager", Some("1.29")) => {
            from_conda("kubernetes-1.29", &["kubernetes-server=1.29.4"])?
        }
        (_, Some(other)) => bail!("{variable} cannot be {other}"),
    };
    Ok(folder.join(name))
}

/// Whether the chosen control plane has admission policies only in beta, as before Kubernetes 1.30.
pub fn admission_policies_are_beta() -> bool {
    env::var("SLIPWAY_TEST_KUBERNETES").is_ok_and(|version| version == "1.29")
}

fn from_conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = install_once(name, &packages.join(" "), |prefix| {
        let client = CONDA_CLIENTS.iter().find_map(|name| which::which(name).ok()).context(
            "install micromamba, mamba or conda: the sandbox gets its programs from conda-forge",
        )?;
        let mut create = Command::new(client);
        create.args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]);
        Process::run(create.arg("--prefix").arg(prefix).args(packages).stdout(io::stderr()))
    })?;
    Ok(prefix.join("bin"))
}

/// Builds etcd 3.6 from source. conda-forge has no etcd after 3.4, and `go install` refuses its
/// module.
fn build_etcd(prefix: &Path) -> Result<()> {
    let go = which::which("go").context("install Go: etcd 3.6 is built from source")?;
    fs::create_dir_all(prefix)?;
    let pinned = format!("{ETCD_MODULE}@{NEW_ETCD}");
    for arguments in [
        &["mod", "init", "tools"][..],
        &["get", "-tool", &pinned],
        &["build", "-o", "etcd", ETCD_MODULE],
    ] {
        Process::run(Command::new(&go).current_dir(prefix).args(arguments))?;
    }
    Ok(())
}

/// The releases of kro that Slipway supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KroVersion {
    /// Deletes an instance's children by the names that its graph gives.
    V0_9_3,
    /// Deletes an instance's children by their ApplySet label.
    V0_9_4,
}

impl KroVersion {
    pub const fn tag(self) -> &'static str {
        match self {
            Self::V0_9_3 => "v0.9.3",
            Self::V0_9_4 => "v0.9.4",
        }
    }
}

/// An installed release of the real kro.
pub struct KroRelease {
    pub controller: PathBuf,
    /// The release's CRDs, as YAML.
    pub crds: String,
}

pub fn kro(version: KroVersion) -> Result<KroRelease> {
    let tag = version.tag();
    let prefix = install_once(&format!("kro-{tag}"), tag, |prefix| {
        let go = which::which("go").context("install Go: the real kro is built from source")?;
        let package = format!("{KRO_MODULE}/cmd/controller@{tag}");
        Process::run(Command::new(&go).args(["install", &package]).env("GOBIN", prefix))?;
        Ok(fs::write(prefix.join("crds.yaml"), read_kro_crds(&go, tag)?)?)
    })?;
    let crds = fs::read_to_string(prefix.join("crds.yaml"))?;
    Ok(KroRelease { controller: prefix.join("controller"), crds })
}

fn read_kro_crds(go: &Path, tag: &str) -> Result<String> {
    let files = fs::read_dir(go_source(go, &format!("{KRO_MODULE}@{tag}"))?.join("helm/crds"))?;
    let crds = files.map(|file| fs::read_to_string(file?.path()));
    Ok(crds.collect::<io::Result<Vec<_>>>()?.join("\n---\n"))
}

fn go_source(go: &Path, module: &str) -> Result<PathBuf> {
    let download = Command::new(go).args(["mod", "download", "-json", module]).output()?;
    ensure!(download.status.success(), "{}", String::from_utf8_lossy(&download.stdout));
    let download: Value = serde_json::from_slice(&download.stdout)?;
    Ok(download["Dir"]
        .as_str()
        .with_context(|| format!("Go did not say where {module} is"))?
        .into())
}

/// Returns a folder with the real CRDs of Argo CD's Application and of Flux's Kustomization.
pub fn gitops_crds() -> Result<PathBuf> {
    const SOURCES: [(&str, &str, &str); 2] = [
        (
            "argo.yaml",
            "github.com/argoproj/argo-cd/v3@v3.2.0",
            "manifests/crds/application-crd.yaml",
        ),
        (
            "flux.yaml",
            "github.com/fluxcd/kustomize-controller@v1.7.3",
            "config/crd/bases/kustomize.toolkit.fluxcd.io_kustomizations.yaml",
        ),
    ];
    let prefix = install_once("gitops-crds", &format!("{SOURCES:?}"), |prefix| {
        let go =
            which::which("go").context("install Go: it fetches Argo CD's and Flux's source")?;
        fs::create_dir_all(prefix.join("crds"))?;
        for (name, module, path) in SOURCES {
            fs::write(
                prefix.join("crds").join(name),
                fs::read(go_source(&go, module)?.join(path))?,
            )?;
        }
        Ok(())
    })?;
    Ok(prefix.join("crds"))
}

/// An earlier release of Slipway, named by the format in which it writes a record's head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Release 0.1.0.
    Format1,
    Format2,
}

impl Release {
    const fn commit(self) -> &'static str {
        match self {
            Self::Format1 => "3c7a009",
            Self::Format2 => "62f213a",
        }
    }

    /// The variable that names a ready binary.
    const fn variable(self) -> &'static str {
        match self {
            Self::Format1 => "SLIPWAY_TEST_RELEASED_BIN",
            Self::Format2 => "SLIPWAY_TEST_FORMAT_2_BIN",
        }
    }
}

/// Returns a release's `slipway`: the one that its variable names, or else a build of its commit.
pub fn released_slipway(release: Release) -> Result<PathBuf> {
    if let Some(given) = env::var_os(release.variable()) {
        return Ok(std::path::absolute(given)?);
    }
    let commit = release.commit();
    let prefix = install_once(&format!("slipway-{commit}"), commit, |prefix| {
        let source = prefix.join("source");
        fs::create_dir_all(&source)?;
        let mut archive = Command::new("git");
        archive.current_dir(repository()).args(["archive", "--output"]);
        Process::run(archive.arg(source.join("source.tar")).arg(commit))
            .context("fetch the whole history: a shallow clone lacks the release's commit")?;
        Process::run(Command::new("tar").current_dir(&source).args(["-xf", "source.tar"]))?;
        let mut build = Command::new(env!("CARGO"));
        build.current_dir(&source).args(["build", "--quiet", "--locked", "--bin", "slipway"]);
        // Its own folder, or it would replace the binary under test.
        Process::run(build.args(["--target-dir", "target"]))?;
        fs::rename(source.join("target/debug/slipway"), prefix.join("slipway"))?;
        Ok(fs::remove_dir_all(source)?)
    })?;
    Ok(prefix.join("slipway"))
}

/// Installs into `.tools/NAME`, unless a receipt there names the same pins. The receipt is written
/// last, so an interrupted install is redone.
fn install_once(
    name: &str,
    pins: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let tools = repository().join(".tools");
    let prefix = tools.join(name);
    let receipt = prefix.join("receipt");
    let is_installed = || fs::read_to_string(&receipt).is_ok_and(|installed| installed == pins);
    if is_installed() {
        return Ok(prefix);
    }
    fs::create_dir_all(&tools)?;
    let turn = File::create(tools.join(format!("{name}.lock")))?;
    turn.lock()?;
    if !is_installed() {
        eprintln!("Installing {pins} into {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        install(&prefix)?;
        fs::write(&receipt, pins)?;
    }
    Ok(prefix)
}
