//! Parses the arguments, runs the command, and returns its exit code.

use crate::app::{App, caller_name};
use crate::cli::{Cli, Command, OutputFormat};
use crate::help;
use crate::output::{CommandOutput, ExitKind, StyledText, check_written, exit_after};
use clap::{ArgMatches, FromArgMatches};
use opentelemetry::KeyValue;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::span_attribute;
use slipway_policy::identity::Label;

pub fn main() -> ExitKind {
    let parsed = help::command().try_get_matches();
    let (cli, matches) = match parsed.and_then(|it| Ok((Cli::from_arg_matches(&it)?, it))) {
        Ok(parsed) => parsed,
        Err(error) => return usage_error(&error),
    };
    // Both kube and Temporal use the process's default TLS provider. Only ring is built in.
    #[expect(deprecated, reason = "only for its lack of post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let format = cli.global.output;
    let (name, arguments) = matches.subcommand().unwrap_or(("", &matches));
    if let Err(failure) = check(&cli, arguments) {
        return CommandOutput::from(failure).print(if format == OutputFormat::Json {
            format
        } else {
            OutputFormat::Text
        });
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(8 << 20).build();
    let runtime = match runtime {
        Ok(runtime) => runtime,
        Err(error) => return CommandOutput::from(Code::Unavailable.because(error)).print(format),
    };
    let exit = runtime.block_on(async {
        let attributes = attributes(&cli, arguments);
        let app = match App::new(cli.global, &cli.command) {
            Ok(app) => app,
            Err(failure) => return CommandOutput::from(failure).print(format),
        };
        let context =
            || app.context_name().map(|name| KeyValue::new(span_attribute::CONTEXT, name));
        let attributes = || attributes.into_iter().chain(context()).collect();
        let shown =
            app.telemetry.traced(name, attributes, crate::commands::run(&app, cli.command)).await;
        let exit = shown.map_suggestions(|command| app.with_global_flags(command)).print(format);
        app.telemetry.flush().await;
        exit
    });
    // A read of the terminal, or an export to a dead collector, must not hold up the exit.
    runtime.shutdown_background();
    exit
}

fn is_preview(cli: &Cli, arguments: &ArgMatches) -> bool {
    let has = |flag| matches!(arguments.try_get_one(flag), Ok(Some(true)));
    matches!(cli.command, Command::Plan(_)) || has("preview") || has("plan")
}

fn check(cli: &Cli, arguments: &ArgMatches) -> Result<(), Failure> {
    if cli.global.output == OutputFormat::Markdown && !is_preview(cli, arguments) {
        Err(Code::InvalidInput
            .because("-o markdown is for `plan`, `teardown --preview` and `batch --plan`"))
    } else {
        Ok(())
    }
}

/// Returns the attributes of the command's own span.
fn attributes(cli: &Cli, arguments: &ArgMatches) -> Vec<KeyValue> {
    let typed = arguments.try_get_raw("stack").ok().flatten().and_then(|mut words| words.next());
    let stack = typed.and_then(|word| word.to_str()?.parse::<Label>().ok());
    let all = [
        Some(KeyValue::new(span_attribute::CALLER, caller_name())),
        stack.map(|stack| KeyValue::new(span_attribute::STACK, stack.to_string())),
        is_preview(cli, arguments).then(|| KeyValue::new(span_attribute::PREVIEW, true)),
    ];
    all.into_iter().flatten().collect()
}

/// Prints a usage error, or the help. With `-o json`, even a usage error is one JSON document.
fn usage_error(error: &clap::Error) -> ExitKind {
    let words: Vec<String> =
        std::env::args_os().map(|it| it.to_string_lossy().into_owned()).collect();
    let is_flag = |pair: &[String]| ["-o", "--output"].contains(&&*pair[0]) && pair[1] == "json";
    let is_joined = |word: &String| ["-ojson", "-o=json", "--output=json"].contains(&word.as_str());
    let wants_json = words.windows(2).any(is_flag)
        || words.iter().any(is_joined)
        || std::env::var_os("SLIPWAY_OUTPUT").is_some_and(|form| form == "json");
    let format = if wants_json { OutputFormat::Json } else { OutputFormat::Text };
    if let Some(pointer) = help::hint_for_other_tools(error, &words) {
        return CommandOutput::from(Code::InvalidInput.because(pointer)).print(format);
    }
    let printed = error.print();
    if !error.use_stderr() {
        return exit_after(check_written(printed), ExitKind::Done);
    }
    let text = error.to_string();
    let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    CommandOutput {
        failure: StyledText::default(),
        ..CommandOutput::from(Code::InvalidInput.because(cause))
    }
    .print(format)
}
