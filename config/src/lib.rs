//! Loads and checks the settings file. The CLI overrides it with flags and `SLIPWAY_*` variables.

use slipway_contract::notification::Receiver;
use slipway_contract::settings::{NexusEndpoint, Settings, SourceSettings, check_task_queue};
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(Debug, thiserror::Error)]
#[error("settings file {}: {cause}", path.display())]
pub struct SettingsFileError {
    path: PathBuf,
    cause: String,
}

/// Reads the named settings file. With none named, reads the one in the user's config folder, if it
/// exists.
pub fn load(named: Option<&Path>) -> Result<Settings, SettingsFileError> {
    let usual = || Some(dirs::config_dir()?.join("slipway").join("config.toml"));
    let Some(path) = named.map(Path::to_owned).or_else(usual) else {
        return Ok(Settings::default());
    };
    let settings = match fs::read_to_string(&path) {
        Ok(text) => parse(&text, path.parent().unwrap_or(Path::new(""))),
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
            Ok(Settings::default())
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err("it is not UTF-8 text".to_owned())
        }
        Err(error) => Err(error.to_string()),
    };
    settings.map_err(|cause| SettingsFileError { path, cause })
}

/// Parses and checks the settings. Relative roots are resolved against `folder`.
fn parse(text: &str, folder: &Path) -> Result<Settings, String> {
    let mut settings: Settings =
        toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())?;
    settings
        .profiles
        .long_infra
        .check()
        .map_err(|fault| format!("profiles.long-infra: {fault}"))?;
    check_task_queue(&settings.task_queue).map_err(|fault| format!("task-queue {fault}"))?;
    for (name, context) in &settings.contexts {
        let Some(queue) = &context.task_queue else { continue };
        check_task_queue(queue).map_err(|fault| format!("contexts.{name}: task-queue {fault}"))?;
    }
    check_sources(&mut settings.sources, folder)?;
    let lacks_user = |(_, context): &(&String, &slipway_contract::settings::ContextSettings)| {
        context.impersonate.is_none() && !context.impersonate_groups.is_empty()
    };
    if let Some((name, _)) = settings.contexts.iter().find(lacks_user) {
        return Err(format!("contexts.{name}: impersonate-groups needs impersonate"));
    }
    for (index, receiver) in settings.notify.iter().enumerate() {
        check_receiver(receiver).map_err(|fault| format!("notify[{index}]: {fault}"))?;
    }
    for index in 0..settings.nexus.len() {
        check_endpoint(&settings, index)
            .and_then(|()| check_sources(&mut settings.nexus[index].sources, folder))
            .map_err(|fault| format!("nexus[{index}]: {fault}"))?;
    }
    Ok(settings)
}

/// Checks the URLs, and resolves each relative root against `folder`.
fn check_sources(sources: &mut SourceSettings, folder: &Path) -> Result<(), String> {
    let is_known = |text: &&String| {
        url::Url::parse(text)
            .is_ok_and(|url| ["http", "https", "oci", "ssh", "git", "file"].contains(&url.scheme()))
    };
    if let Some(bad) = sources.urls.iter().find(|text| !is_known(text)) {
        return Err(format!(
            "sources.urls: {bad:?} is not an http, https, oci, ssh, git or file URL"
        ));
    }
    for root in &mut sources.roots {
        *root = folder.join(&root);
    }
    Ok(())
}

fn check_endpoint(settings: &Settings, index: usize) -> Result<(), String> {
    let NexusEndpoint { task_queue, context, .. } = &settings.nexus[index];
    check_task_queue(task_queue).map_err(|fault| format!("task-queue {fault}"))?;
    if settings.nexus[..index].iter().any(|earlier| earlier.task_queue == *task_queue) {
        return Err(format!("another endpoint has the task-queue {task_queue}"));
    }
    if context.is_empty() || !settings.allows_context(context) {
        return Err(format!("context {context:?} is not among the listed `contexts`"));
    }
    Ok(())
}

/// Checks a notification receiver. The error never quotes the URL, which may be a secret.
fn check_receiver(receiver: &Receiver) -> Result<(), &'static str> {
    let is_web =
        |text| url::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
    match (&receiver.url, &receiver.url_env) {
        (Some(_), Some(_)) | (None, None) => Err("give exactly one of url and url-env"),
        (Some(url), None) if !is_web(url) => Err("url is not an http or https URL"),
        _ if receiver.events.is_empty() => Err("events is empty"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: &str = "[[nexus]]\ntask-queue = 'a'\ncontext = 'a'\nrecord-namespace = 'a'\n";

    #[test]
    fn the_example_holds_the_defaults_and_its_comments_are_valid() {
        let example = include_str!("../slipway.example.toml");
        assert_eq!(parse(example, Path::new("")), Ok(Settings::default()));
        let uncommented = parse(&example.replace("\n#: ", "\n"), Path::new("")).unwrap();
        assert_eq!(
            (uncommented.rules.len(), uncommented.injected.len(), uncommented.contexts.len()),
            (1, 1, 2)
        );
    }

    #[test]
    fn a_bad_file_names_its_key() {
        for (text, key) in [
            ("task-qeue = 'x'", "task-qeue"),
            ("[profiles.long-infra]\nattempts = 0", "attempts"),
            ("[profiles.long-infra]\nstart-to-close = 'soon'", "start-to-close"),
            ("[profiles.other]", "other"),
            ("[[notify]]", "notify[0]"),
            ("[[notify]]\nurl = 'hooks.example.com'", "notify[0]: url"),
            ("[[notify]]\nurl-env = 'HOOK'\nevents = ['failed']", "needs-a-person"),
            ("[sources]\nurls = ['example.com']", "sources.urls"),
            ("[[nexus]]\ntask-queue = 'a'\ncontext = 'a'", "record-namespace"),
            (&ENDPOINT.repeat(2), "nexus[1]: another endpoint"),
            (&format!("[contexts.b]\n{ENDPOINT}"), "nexus[0]: context"),
            (&format!("{ENDPOINT}sources.urls = ['example.com']"), "nexus[0]: sources.urls"),
        ] {
            let fault = parse(text, Path::new("")).unwrap_err();
            assert!(fault.contains(key), "{fault}");
        }
    }

    #[test]
    fn a_named_file_must_exist() {
        let folder = tempfile::tempdir().unwrap();
        assert!(load(Some(&folder.path().join("absent.toml"))).is_err());
    }
}
