//! The programs that Slipway runs: what needs each, and how to install it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Temporal,
    Helm,
    Git,
    Kustomize,
    Sops,
}

impl Program {
    /// The programs that read manifests. A machine needs only those of the sources that it uses.
    pub const FOR_SOURCES: [Self; 4] = [Self::Helm, Self::Git, Self::Kustomize, Self::Sops];

    /// The name of the executable.
    pub fn name(self) -> &'static str {
        match self {
            Self::Temporal => "temporal",
            Self::Helm => "helm",
            Self::Git => "git",
            Self::Kustomize => "kustomize",
            Self::Sops => "sops",
        }
    }

    /// The feature that needs the program, as the subject of a sentence.
    pub fn needed_by(self) -> &'static str {
        match self {
            Self::Temporal => "a command that has no TEMPORAL_ADDRESS",
            Self::Helm => "a chart",
            Self::Git => "a git source",
            Self::Kustomize => "a kustomization or a patch",
            Self::Sops => "a file that SOPS has encrypted",
        }
    }

    /// Says that the program is missing, and what needs it.
    pub fn absence(self) -> String {
        format!("{} needs the `{self}` program, which is not on the PATH", self.needed_by())
    }

    /// The commands that install the program.
    pub fn how_to_install(self) -> String {
        let conda_package = match self {
            Self::Temporal => "temporalio-cli",
            Self::Helm => "kubernetes-helm",
            Self::Sops => "go-sops",
            Self::Git | Self::Kustomize => self.name(),
        };
        let apt = if self == Self::Git { "`apt install git`, " } else { "" };
        format!(
            "install the `{self}` program with {apt}`brew install {self}` or \
             `conda install -c conda-forge {conda_package}`"
        )
    }

    /// The whole error for a program that is missing.
    pub fn missing(self) -> String {
        format!("{}; {}", self.absence(), self.how_to_install())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
