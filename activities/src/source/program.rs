//! Running helm, git or kustomize.

use slipway_contract::failure::{Code, Failure};
use slipway_policy::manifest::limits::RAW_BYTES;
use slipway_policy::text::shortened;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

const PATIENCE: Duration = Duration::from_secs(300);

pub fn find(name: &str, purpose: &str) -> Result<Command, Failure> {
    let missing = || format!("{purpose} needs the {name} program on PATH");
    which::which(name).map(Command::new).map_err(|_| Code::InvalidInput.because(missing()))
}

/// What it prints, up to one byte past the limit on input; or else the start of its complaint.
/// That is masked before it is cut, since half a value could not be found.
pub async fn run(command: &mut Command, mask: impl Fn(&str) -> String) -> Result<Vec<u8>, String> {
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
        tokio::time::timeout(PATIENCE, both).await.map_err(|_| "it did not finish within 5m")?;
    let (bytes, output) = ended.map_err(|error| error.to_string())?;
    if output.status.success() || bytes.len() > RAW_BYTES {
        return Ok(bytes);
    }
    Err(String::from_utf8_lossy(&output.stderr).trim().to_owned())
}

/// For a program that reads no manifests or values, and so can quote none.
pub async fn text(command: &mut Command) -> Result<String, String> {
    Ok(String::from_utf8_lossy(&run(command, str::to_owned).await?).trim().to_owned())
}
