//! Running helm, git, kustomize or sops.

use slipway_contract::failure::{Code, Failure};
use slipway_policy::manifest::limits::RAW_BYTES;
use slipway_policy::source::program::Program;
use slipway_policy::text::shortened;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

const RUN_TIMEOUT: Duration = Duration::from_secs(300);

/// helm takes 50 to 150 MB for a chart, so only a few fit in the worker's memory at once.
static RENDERERS: Semaphore = Semaphore::const_new(3);
/// git is small, and mostly waits for its server. A slow one must not hold up the renders.
static FETCHERS: Semaphore = Semaphore::const_new(16);

/// Where the program is installed. kubectl stands in for kustomize, which it has built in.
pub fn locate(program: Program) -> Option<PathBuf> {
    let own = which::which(program.name()).ok();
    match program {
        Program::Kustomize => own.or_else(|| which::which("kubectl").ok()),
        _ => own,
    }
}

/// A command that runs the program, or else a failure that says how to install it.
pub fn find(program: Program) -> Result<Command, Failure> {
    locate(program).map(Command::new).ok_or_else(|| Code::InvalidInput.because(program.missing()))
}

/// Whether the command's executable has this name.
pub fn is_named(command: &Command, name: &str) -> bool {
    std::path::Path::new(command.as_std().get_program()).ends_with(name)
}

/// Returns what the program prints, up to one byte past the limit on input. If it fails, returns
/// the start of its complaint, which is masked before it is cut: half a value could not be found.
pub async fn run(command: &mut Command, mask: impl Fn(&str) -> String) -> Result<Vec<u8>, String> {
    let slots = if is_named(command, Program::Git.name()) { &FETCHERS } else { &RENDERERS };
    let _slot = slots.acquire().await;
    output(command).await.map_err(|complaint| shortened(&mask(&complaint), 2000))
}

async fn output(command: &mut Command) -> Result<Vec<u8>, String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| error.to_string())?;
    let stdout = child.stdout.take().ok_or("the program has no output")?;
    let read = async move {
        let mut bytes = Vec::new();
        stdout.take(RAW_BYTES as u64 + 1).read_to_end(&mut bytes).await.map(|_| bytes)
    };
    let both = async { tokio::try_join!(read, child.wait_with_output()) };
    let ended =
        tokio::time::timeout(RUN_TIMEOUT, both).await.map_err(|_| "it did not finish within 5m")?;
    let (bytes, output) = ended.map_err(|error| error.to_string())?;
    if output.status.success() || bytes.len() > RAW_BYTES {
        return Ok(bytes);
    }
    Err(String::from_utf8_lossy(&output.stderr).trim().to_owned())
}

/// Runs a program that reads no manifests or values, and so needs no masking.
pub async fn text(command: &mut Command) -> Result<String, String> {
    Ok(String::from_utf8_lossy(&run(command, str::to_owned).await?).trim().to_owned())
}
