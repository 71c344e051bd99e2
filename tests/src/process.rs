//! Child processes that cannot outlive this one, however it ends.

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

/// A shell that runs a script once it is dropped or this process dies. Destructors run neither
/// for statics nor after a signal, but the kernel always closes the pipe that the shell reads.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn start(script: &str, arguments: &[&OsStr]) -> Result<Self> {
        // The kernel sends SIGHUP to an orphaned group that has a stopped member.
        let script = format!("trap '' HUP; read -r _; {script}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, "watchdog"]).args(arguments);
        // In a group of its own, it survives the terminal's Ctrl-C.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(shell.spawn().context("cannot start sh")?))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}

/// A running program. Dropping it kills the program and whatever that started.
pub struct Process {
    child: Child,
    _watchdog: Watchdog,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        // The watchdog comes first and the child joins its group, so no moment is unguarded.
        let watchdog = Watchdog::start("kill -s KILL 0", &[])?;
        let child = command.process_group(watchdog.0.id().cast_signed()).spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self { child, _watchdog: watchdog })
    }

    /// Runs the command to its end, which must be a success.
    pub fn run(command: &mut Command) -> Result<()> {
        let status = Self::spawn(command.stdin(Stdio::null()))?.wait()?;
        ensure!(status.success(), "{:?} failed ({status})", command.get_program());
        Ok(())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Signals the program alone, not its children.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once it has been reaped, its id may be someone else's.
        if self.exit_status()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads a memory figure of the process with this id, in kibibytes. `VmRSS` is what it has now, and
/// `VmHWM` the most that it has had. Linux only.
pub fn memory_kib(id: u32, field: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
    let figure = |line: &str| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok();
    status.lines().find_map(figure).context("no such figure")
}
