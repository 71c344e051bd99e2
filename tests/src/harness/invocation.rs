//! A command before it starts, and while it runs.

use super::{Names, Run, schemas};
use crate::api::Access;
use crate::process::{Process, Signal};
use crate::scratch::{Scratch, read_log};
use crate::wait::{OrFail, until};
use crate::{lock, product};
use anyhow::{Context, Result, ensure};
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

#[must_use = "nothing starts until `run` or `spawn`"]
pub struct Invocation<'a> {
    command: Command,
    scratch: &'a Scratch,
    names: &'a Names,
    /// A number that tells this command's files from those of the others in the folder.
    number: usize,
}

impl<'a> Invocation<'a> {
    pub(super) fn new(command: Command, scratch: &'a Scratch, names: &'a Names) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        Self { command, scratch, names, number: STARTED.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.command.args(arguments.iter().map(|argument| self.names.expand(argument)));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn stdin(mut self, text: &str) -> Self {
        let file = self.write("stdin", text);
        self.command.stdin(File::open(file).or_fail());
        self
    }

    /// Connects stdin to `source`, for input that the test writes while the command runs.
    pub fn stdin_from(mut self, source: impl Into<Stdio>) -> Self {
        self.command.stdin(source);
        self
    }

    /// Gives `slipway` a settings file with this TOML.
    pub fn settings(self, toml: &str) -> Self {
        let file = self.write("settings.toml", toml);
        self.env("SLIPWAY_CONFIG", file)
    }

    /// Reaches the cluster as another user, or by way of a proxy.
    pub fn access(self, access: &Access) -> Self {
        self.kubeconfig(&access.kubeconfig())
    }

    /// Uses a kubeconfig with these contents.
    pub fn kubeconfig(self, contents: &str) -> Self {
        let file = self.write("kubeconfig", contents);
        self.env("KUBECONFIG", file)
    }

    #[track_caller]
    pub fn run(self) -> Run {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let (stdout, stderr) = (self.write("stdout", ""), self.write("stderr", ""));
        self.command
            .stdout(File::create(&stdout).or_fail())
            .stderr(File::create(&stderr).or_fail());
        let program = Path::new(self.command.get_program()).file_name().unwrap_or_default();
        let words = [program].into_iter().chain(self.command.get_args());
        let words: Vec<String> = words.map(|word| word.to_string_lossy().into_owned()).collect();
        let is_this_build = product::binary().is_ok_and(|it| it == self.command.get_program());
        Running {
            command_line: words.join(" "),
            checked: (is_this_build || words[0] == "temporal")
                .then(|| (words, self.scratch.path().to_owned())),
            process: Arc::new(Mutex::new(Process::spawn(&mut self.command).or_fail())),
            names: self.names.clone(),
            stdout,
            stderr,
        }
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let name = format!(".commands/{}.{name}", self.number);
        self.scratch.write(&name, self.names.expand_block(text)).or_fail()
    }
}

/// A command in the background. It is killed when its last clone is dropped.
#[derive(Clone)]
#[must_use = "dropping it kills the command"]
pub struct Running {
    process: Arc<Mutex<Process>>,
    command_line: String,
    /// The command's words and folder, if its input and result are checked against the schemas.
    checked: Option<(Vec<String>, PathBuf)>,
    names: Names,
    stdout: PathBuf,
    pub(super) stderr: PathBuf,
}

impl Running {
    pub fn id(&self) -> u32 {
        lock(&self.process).id()
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        lock(&self.process).signal(signal).or_fail();
    }

    /// Sends SIGKILL, and returns once the program is dead.
    #[track_caller]
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    pub fn is_running(&self) -> bool {
        matches!(self.exit_status(), Ok(None))
    }

    /// Returns the output so far: stdout and then stderr.
    pub fn output(&self) -> String {
        read_log(&self.stdout) + &read_log(&self.stderr)
    }

    /// Waits until a line on stdout or stderr holds the text, and returns that line.
    #[track_caller]
    pub fn await_line(&self, text: &str) -> String {
        let text = self.names.expand(text);
        let line = || self.output().lines().find(|line| line.contains(&text)).map(str::to_owned);
        self.await_while_running(&format!("it says {text:?}"), line)
    }

    #[track_caller]
    pub fn wait(&self) -> Run {
        let run = Run {
            status: self.await_while_running("it ends", || self.exit_status().ok().flatten()),
            stdout: read_log(&self.stdout),
            stderr: read_log(&self.stderr),
            command_line: self.command_line.clone(),
            names: self.names.clone(),
        };
        if let Some((words, folder)) = &self.checked {
            schemas::check(words, folder, &run);
        }
        run
    }

    /// Polls `look` until it finds something, and fails as soon as the program has ended without
    /// that.
    #[track_caller]
    pub(super) fn await_while_running<T>(&self, what: &str, look: impl Fn() -> Option<T>) -> T {
        let found = until(what, || {
            let (was_running, found) = (self.is_running(), look());
            ensure!(was_running || found.is_some(), "it ended before {what}");
            Ok(found)
        });
        found.with_context(|| format!("$ {}\n{}\n", self.command_line, self.output())).or_fail()
    }

    fn exit_status(&self) -> Result<Option<ExitStatus>> {
        Ok(lock(&self.process).exit_status()?)
    }
}
