//! A temporary folder, and commands that see nothing of the user's own set-up.

use crate::process::Watchdog;
use crate::tools;
use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// A temporary folder that is removed when it is dropped or this process dies.
pub struct Scratch {
    path: PathBuf,
    sweeper: Option<Watchdog>,
}

impl Scratch {
    pub fn new(name: &str) -> Result<Self> {
        let path = tempfile::Builder::new().prefix(&format!("slipway-{name}-")).tempdir()?.keep();
        if env::var_os("SLIPWAY_TEST_KEEP").is_some() {
            eprintln!("Keeping {}", path.display());
            return Ok(Self { path, sweeper: None });
        }
        // If the folder is still there, its programs are only now being killed and may yet write.
        let sweep = r#"[ ! -e "$1" ] || { rm -rf "$1"; sleep 1; rm -rf "$1"; }"#;
        Ok(Self { sweeper: Some(Watchdog::start(sweep, &[path.as_os_str()])?), path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file, making the folders on the way to it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let file = self.path.join(name);
        fs::create_dir_all(file.parent().unwrap_or(&self.path))?;
        fs::write(&file, contents).with_context(|| format!("cannot write {}", file.display()))?;
        Ok(file)
    }

    /// Prepares a command with this folder as its home and the pinned tools first on its PATH. It
    /// inherits no other variable, so it cannot find the user's cluster, Temporal server or
    /// collector.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let folders = [tools::folder()?].into_iter().chain(env::split_paths(&inherited));
        let mut command = Command::new(program);
        command.env_clear().env("PATH", env::join_paths(folders)?);
        command.envs(["HOME", "XDG_CONFIG_HOME", "TMPDIR"].map(|name| (name, &self.path)));
        command.env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        command.current_dir(&self.path).stdin(Stdio::null());
        Ok(command)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.sweeper.is_some() {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// Reads what a program has written to a file so far.
pub fn read_log(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

pub fn last_lines<'a>(lines: impl DoubleEndedIterator<Item = &'a str>, count: usize) -> String {
    let mut last: Vec<_> = lines.rev().take(count).collect();
    last.reverse();
    last.join("\n")
}
