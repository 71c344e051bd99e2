//! Checks out git repositories with the `git` program.

use super::access::redacted_url;
use super::{SourceAccess, files, invalid, program};
use crate::concurrently::off_thread;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::source::Git;
use slipway_policy::source::program::Program;
use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;
use url::Url;
use walkdir::WalkDir;

const MAX_SUBMODULE_DEPTH: usize = 8;
/// The size limit for a repository with its submodules, both during the fetch and after checkout.
const MAX_REPOSITORY_BYTES: u64 = 512 << 20;
const SIZE_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The protocols that git may use. For any other, it would run a helper program.
const PROTOCOLS: [&str; 5] = ["https", "http", "ssh", "git", "file"];
/// The variables to clear. A git hook that runs Slipway has them set to its own repository.
const REPOSITORY_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

/// Fills `folder` with the files of the commit and of its submodules. Returns the commit.
pub async fn check_out(
    git: &Git,
    folder: &Path,
    access: SourceAccess<'_>,
) -> Result<String, Failure> {
    let checkout = GitWorkTree { address: GitRemote::of(&git.url, access)?, folder, access };
    let too_large = || {
        let why = format!("it is past the limit of {} MiB", MAX_REPOSITORY_BYTES >> 20);
        invalid(redacted_url(checkout.address.url.as_str()), why)
    };
    // git has no size limit, so poll the folder. Dropping the future kills git.
    let outgrown = async {
        while size_of(folder).await <= MAX_REPOSITORY_BYTES {
            tokio::time::sleep(SIZE_POLL_INTERVAL).await;
        }
    };
    let commit = tokio::select! {
        commit = checkout.fetch_and_check_out(git.reference.as_deref().unwrap_or("HEAD"), 0) => commit?,
        () = outgrown => return Err(too_large()),
    };
    if size_of(folder).await > MAX_REPOSITORY_BYTES { Err(too_large()) } else { Ok(commit) }
}

/// Whether git needs this variable to reach a server at all.
fn is_network_variable(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_uppercase();
    name.ends_with("_PROXY")
        || ["PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO"].contains(&name.as_str())
}

async fn size_of(folder: &Path) -> u64 {
    let entries = WalkDir::new(folder).into_iter().flatten();
    off_thread(move || entries.filter_map(|it| it.metadata().ok()).map(|it| it.len()).sum()).await
}

/// A repository's URL that has passed the access checks.
struct GitRemote {
    /// The URL as it is passed to git.
    text: String,
    url: Url,
}

impl GitRemote {
    fn of(text: &str, access: SourceAccess<'_>) -> Result<Self, Failure> {
        let is_plain = !text.starts_with('-') && !text.contains(char::is_control);
        let remote = match text.split_once(':') {
            Some((_, rest)) if rest.starts_with("//") => Url::parse(text).ok(),
            // `git@host:team/app.git`
            Some((host, path)) if !host.contains('/') && !path.starts_with(':') => {
                Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()
            }
            Some((host, _)) if !host.contains('/') => None,
            _ => return Self::local(Path::new(text), access),
        };
        // git decodes an ssh or git URL before it looks for the host, and so may find another.
        let is_unambiguous = |url: &Url| {
            let is_plain_user =
                url.username().chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
            ["http", "https", "file"].contains(&url.scheme())
                || (is_plain_user
                    && url.password().is_none()
                    && !text.contains(['%', '?', '#', '[', '\\']))
        };
        let url = remote
            .filter(is_unambiguous)
            .filter(|url| is_plain && PROTOCOLS.contains(&url.scheme()))
            .ok_or_else(|| {
                invalid(
                    "git",
                    "its URL must be a path, or a plain https, http, ssh, git or file URL",
                )
            })?;
        if url.scheme() == "file" && access.check(&url).is_err() {
            return Self::local(&url.to_file_path().unwrap_or_default(), access);
        }
        access.check(&url)?;
        if url.scheme() == "ssh" && !access.has_logins {
            let why =
                "ssh would use the worker's keys, and this endpoint's `logins` does not allow that";
            return Err(Code::NotAllowed.because(why));
        }
        // The URL was checked with its dot segments resolved, so git must not be given any.
        let text = if text.contains("://") { url.to_string() } else { text.to_owned() };
        if text.split(['/', ':']).any(|segment| segment == "..") {
            return Err(invalid("git", "its URL may not contain `..`"));
        }
        Ok(Self { text, url })
    }

    fn local(path: &Path, access: SourceAccess<'_>) -> Result<Self, Failure> {
        let real = files::resolve(path, access)?.map_err(|cause| invalid(path.display(), cause))?;
        let url =
            Url::from_file_path(real).map_err(|()| invalid(path.display(), "it is no folder"))?;
        Ok(Self { text: url.to_string(), url })
    }

    fn of_submodule(&self, written: &str, access: SourceAccess<'_>) -> Result<Self, Failure> {
        let is_relative = written.starts_with("./") || written.starts_with("../");
        let base = Url::parse(&format!("{}/", self.url.as_str().trim_end_matches('/')));
        let joined = base.and_then(|base| base.join(written)).ok().filter(|_| is_relative);
        let address = Self::of(joined.as_ref().map_or(written, Url::as_str), access)?;
        if address.url.scheme() == "file" && self.url.scheme() != "file" {
            return Err(Code::NotAllowed
                .because("a remote repository may not have a submodule on this machine"));
        }
        Ok(address)
    }
}

struct GitWorkTree<'a> {
    address: GitRemote,
    folder: &'a Path,
    access: SourceAccess<'a>,
}

impl GitWorkTree<'_> {
    /// Runs git. The inner error is git's own message, with credentials masked.
    async fn git(&self, arguments: &[&str]) -> Result<Result<String, String>, Failure> {
        let mut command = program::find(Program::Git)?;
        if !self.access.has_logins {
            // With no home and no system settings, git finds no helper, header or `.netrc`.
            let kept = std::env::vars_os().filter(|(name, _)| is_network_variable(name));
            command.env_clear().envs(kept).env("HOME", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        }
        command.current_dir(self.folder).env("GIT_TERMINAL_PROMPT", "0");
        command.env("GIT_ALLOW_PROTOCOL", PROTOCOLS.join(":"));
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        // The bundle must not depend on this machine's line-ending settings.
        command.args(["-c", "core.autocrlf=false", "-c", "core.hooksPath=/dev/null"]);
        if self.access.allowed.is_some() {
            command.args(["-c", "http.followRedirects=false"]);
        }
        let GitRemote { text, url } = &self.address;
        let masked = |complaint: String| {
            let credentials =
                [url.password(), Some(url.username()).filter(|_| url.scheme() != "ssh")];
            let known = credentials.into_iter().flatten().filter(|it| !it.is_empty());
            known.fold(complaint.replace(text, &redacted_url(url.as_str())), |all, it| {
                all.replace(it, "***")
            })
        };
        Ok(program::text(command.args(arguments)).await.map_err(masked))
    }

    /// Runs git, and fails as `Unavailable` if git does.
    async fn git_or_fail(&self, arguments: &[&str]) -> Result<String, Failure> {
        let verdict = format!("could not fetch {}", redacted_url(self.address.url.as_str()));
        let failed =
            |complaint: String| Code::Unavailable.because(verdict).with_evidence(complaint.lines());
        self.git(arguments).await?.map_err(failed)
    }

    /// Fetches and checks out `reference` with its submodules, and returns the commit.
    async fn fetch_and_check_out(&self, reference: &str, depth: usize) -> Result<String, Failure> {
        let name = redacted_url(self.address.url.as_str());
        let is_odd = |c: char| c.is_whitespace() || c.is_control() || ":*?[\\^~".contains(c);
        if reference.is_empty() || reference.starts_with(['-', '+']) || reference.contains(is_odd) {
            return Err(invalid(name, format!("{reference:?} is not a branch, a tag or a commit")));
        }
        if depth > MAX_SUBMODULE_DEPTH {
            return Err(invalid(name, "its submodules are nested too deeply"));
        }
        std::fs::create_dir_all(self.folder).map_err(|error| invalid(&name, error))?;
        self.git_or_fail(&["init", "--quiet"]).await?;
        let fetch = ["fetch", "--quiet", "--no-tags"];
        let url = self.address.text.as_str();
        let wanted =
            match self.git(&[&fetch[..], &["--depth=1", "--", url, reference]].concat()).await? {
                Ok(_) => "FETCH_HEAD",
                // An abbreviated commit cannot be fetched by name, and a dumb HTTP server has no
                // shallow fetch.
                Err(_) => {
                    let all = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"];
                    self.git_or_fail(&[&fetch[..], &["--", url], &all].concat()).await?;
                    let named = self.git(&[&fetch[..], &["--", url, reference]].concat()).await?;
                    if named.is_ok() { "FETCH_HEAD" } else { reference }
                }
            };
        let commit = self.git(&["rev-parse", "--verify", &format!("{wanted}^{{commit}}")]).await?;
        let commit = commit
            .map_err(|_| invalid(&name, format!("it has no branch, tag or commit {reference}")))?;
        self.git_or_fail(&["checkout", "--quiet", "--detach", &commit]).await?;
        for (path, written, commit) in self.submodules().await? {
            let address = self.address.of_submodule(&written, self.access)?;
            let folder = &self.folder.join(path);
            Box::pin(
                GitWorkTree { address, folder, access: self.access }
                    .fetch_and_check_out(&commit, depth + 1),
            )
            .await?;
        }
        Ok(commit)
    }

    /// Returns each submodule's path, URL and commit, except for those that git itself would skip.
    async fn submodules(&self) -> Result<Vec<(String, String, String)>, Failure> {
        let settings = self.git(&["config", "--null", "--blob=HEAD:.gitmodules", "--list"]).await?;
        let Ok(settings) = settings else { return Ok(Vec::new()) };
        let settings: Vec<_> = settings.split('\0').filter_map(|it| it.split_once('\n')).collect();
        let setting = |path: &str, name: &str| {
            let mut named = settings.iter().filter(|(_, value)| *value == path);
            let key = format!("{}.{name}", named.find_map(|(key, _)| key.strip_suffix(".path"))?);
            settings.iter().find(|(other, _)| *other == key).map(|(_, value)| (*value).to_owned())
        };
        let index = self.git_or_fail(&["ls-files", "--stage", "-z"]).await?;
        let links =
            index.split('\0').filter_map(|line| line.strip_prefix("160000 ")?.split_once(" 0\t"));
        let submodule = |(commit, path): (&str, &str)| {
            let url = setting(path, "url")
                .ok_or_else(|| invalid(path, ".gitmodules gives no URL for it"))?;
            Ok((path.to_owned(), url, commit.to_owned()))
        };
        let is_wanted =
            |(_, path): &(&str, &str)| setting(path, "update").as_deref() != Some("none");
        links.filter(is_wanted).map(submodule).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use slipway_contract::settings::SourceSettings;

    #[test]
    fn git_is_given_only_the_host_that_was_checked() {
        let sources = SourceSettings {
            urls: vec!["ssh://good.test/team".to_owned()],
            ..SourceSettings::default()
        };
        for (url, expected) in [
            ("ssh://git@good.test/team/app.git", true),
            ("git@good.test:team/app.git", true),
            ("git@good.test:other/app.git", false),
            ("git@good.test:team/../team/app.git", false),
            ("ssh://other.test%2F@good.test/team/app", false),
            ("good.test?@other.test:team/app", false),
            ("-oProxyCommand=true@good.test:team/app", false),
        ] {
            assert_eq!(
                GitRemote::of(url, SourceAccess::confined(&sources)).is_ok(),
                expected,
                "{url}"
            );
        }
    }
}
