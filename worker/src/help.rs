//! Builds the help text: commands grouped by job, examples, and hints for Helm and kubectl users.

use crate::cli::Cli;
use clap::CommandFactory;
use clap::error::{ContextKind, ContextValue, ErrorKind};

/// A command's name, and the arguments of each of its examples.
type Example = (&'static str, &'static [&'static str]);

const COMMAND_GROUPS: [(&str, &[Example]); 6] = [
    (
        "Deploy",
        &[
            ("plan", &["web -f manifests/ --prune", "web -f manifests/ -o markdown"]),
            (
                "deploy",
                &[
                    "web -f manifests/ --prune",
                    "db --chart ./charts/db -n shop --create-namespace",
                    "web -k overlays/prod --gated",
                ],
            ),
            ("test", &["db"]),
            ("rollback", &["web", "web 3 --prune"]),
            ("batch", &["release.yaml --plan", "release.yaml --resume"]),
        ],
    ),
    (
        "Look",
        &[
            ("list", &["--failed --all-contexts"]),
            ("status", &["web", "web --remote -o json", "batch-1f2e3d4c5b6a"]),
            ("wait", &["web --timeout 5m"]),
            ("logs", &["web --follow"]),
            ("history", &["web"]),
            ("show", &["web 3 --against 2", "db --values"]),
            ("drift", &["web"]),
        ],
    ),
    (
        "Take down",
        &[
            ("teardown", &["web --preview", "web --yes --keep-trying 2h"]),
            ("adopt", &["db --from helm:data/db", "old --from namespace:old --preview"]),
            ("restore", &["web"]),
            ("extend", &["pr-41 48h"]),
            ("protect", &["db", "db --off"]),
            ("disown", &["web"]),
        ],
    ),
    (
        "Step in",
        &[
            ("explain", &["Namespace/shop", "--stuck"]),
            ("retry", &["web", "--all --only teardown"]),
            ("cancel", &["web"]),
            ("dismiss", &["web"]),
            ("approve", &["web --reason reviewed", "batch-3f9c2a71b0de"]),
            ("reject", &["web --reason freeze"]),
        ],
    ),
    ("Run Slipway", &[("worker", &["--listen 127.0.0.1:9464"]), ("doctor", &["--context prod"])]),
    (
        "Integrate",
        &[
            ("health", &["-f objects.yaml"]),
            ("schema", &["slipway.Deploy"]),
            ("completions", &["bash"]),
        ],
    ),
];

const HELP_FOOTER: &str = "\
`slipway COMMAND --help` has each command's options and examples.

With TEMPORAL_ADDRESS set, `slipway worker` does the work. With none, each
command runs a Temporal server of its own, and needs the `temporal` program.

Exit codes: 0 done; 1 failed or blocked; 2 bad usage or input; 3 done, but look.";

/// Builds the clap command, with its help grouped by job and examples for each subcommand.
pub fn command() -> clap::Command {
    let mut command = Cli::command();
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut jobs = String::new();
    for (job, examples) in COMMAND_GROUPS {
        jobs += &format!("{heading}{job}:{heading:#}\n");
        for (name, arguments) in examples {
            let lines: String =
                arguments.iter().map(|it| format!("\n  slipway {name} {it}")).collect();
            command = command.mut_subcommand(name, |command| {
                let about = command.get_about().map(ToString::to_string).unwrap_or_default();
                jobs += &format!("  {literal}{name:12}{literal:#} {about}\n");
                command.after_help(format!("{heading}Examples:{heading:#}{lines}"))
            });
        }
        jobs += "\n";
    }
    let options = format!("{heading}Options:{heading:#}\n{{options}}");
    command
        .help_template(format!(
            "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{jobs}{options}{{after-help}}"
        ))
        .after_help(HELP_FOOTER)
}

/// Suggests Slipway's equivalent when the user has typed a command or flag of Helm or kubectl.
pub fn hint_for_other_tools(error: &clap::Error, words: &[String]) -> Option<String> {
    let kind = match error.kind() {
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        _ => return None,
    };
    let ContextValue::String(typed) = error.get(kind)? else { return None };
    let is_in = |command: &str| words.iter().any(|word| word == command);
    let typed = typed.split('=').next()?;
    let instead = match typed {
        "install" | "upgrade" => "`slipway deploy STACK --chart REF` both installs and upgrades",
        "apply" | "create" | "sync" => "use `slipway deploy STACK -f PATH`",
        "diff" | "template" => "use `slipway plan STACK -f PATH`, which writes nothing",
        "uninstall" | "delete" | "destroy" => {
            "use `slipway teardown STACK`, which first shows what would go"
        }
        "get" | "describe" => {
            "use `slipway status STACK`, or `slipway show STACK` for its manifests"
        }
        "ls" => "use `slipway list`",
        "--atomic" => "use --rollback-on-failure",
        "--dry-run" if is_in("teardown") => "use --preview",
        "--dry-run" if is_in("batch") => "use --plan",
        "--dry-run" if is_in("plan") => "a plan writes nothing as it is",
        "--dry-run" => "use `slipway plan`, which takes the same manifests and writes nothing",
        "--wait" => "Slipway waits unless it is given --no-wait or --detach",
        "--install" => "`slipway deploy` both installs and upgrades",
        "--kube-context" => "use --context",
        "--version" => "for a chart's version, use --chart-version",
        _ => return None,
    };
    Some(format!("Slipway has no `{typed}`; {instead}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_one_job_and_examples_that_parse() {
        let examples = || COMMAND_GROUPS.iter().flat_map(|(_, examples)| *examples);
        let mut listed: Vec<&str> = examples().map(|(name, _)| *name).collect();
        let cli = Cli::command();
        let shown = cli.get_subcommands().filter(|command| !command.is_hide_set());
        let mut all: Vec<&str> = shown.map(clap::Command::get_name).collect();
        listed.sort_unstable();
        all.sort_unstable();
        assert_eq!(listed, all);
        for (name, arguments) in examples() {
            assert!(!arguments.is_empty(), "{name}");
            for example in *arguments {
                let words = ["slipway", name].into_iter().chain(example.split(' '));
                assert!(command().try_get_matches_from(words).is_ok(), "{name} {example}");
            }
        }
    }
}
