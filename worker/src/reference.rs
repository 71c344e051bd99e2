//! Generates `docs/reference.md` from the command line's help and the settings' schema.
//!
//! Its test fails when the page is stale, and rewrites it if `SLIPWAY_TEST_UPDATE` is set.

use clap::{Arg, Command};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

const INTRODUCTION: &str = "\
# Reference

<!-- Generated from the code. To rewrite it: SLIPWAY_TEST_UPDATE=1 cargo test --workspace --bins reference -->

This page lists every command, flag and setting. [The command line](cli.md) explains exit codes and output.
";

fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

/// The argument as it is typed, such as `-f, --filename PATH`.
fn spelling(argument: &Arg) -> String {
    let named = argument.get_value_names().and_then(|names| names.first()).map(ToString::to_string);
    let value = named.unwrap_or_else(|| argument.get_id().as_str().to_uppercase());
    let Some(long) = argument.get_long() else { return value };
    let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    if !argument.get_action().takes_values() {
        format!("{short}--{long}")
    } else if argument.is_require_equals_set() {
        format!("{short}--{long}[={value}]")
    } else {
        format!("{short}--{long} {value}")
    }
}

fn row(argument: &Arg) -> String {
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    assert!(!help.is_empty(), "{} has no help", argument.get_id());
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        let names: Vec<&str> = values.iter().map(|value| value.get_name()).collect();
        if !names.is_empty() {
            help += &format!(" [one of: {}]", names.join(", "));
        }
        if let [default] = argument.get_default_values() {
            help += &format!(" [default: {}]", default.display());
        }
    }
    if let Some(variable) = argument.get_env() {
        help += &format!(" [or `{}`]", variable.display());
    }
    format!("| `{}` | {} |\n", spelling(argument), cell(&help))
}

fn table(rows: &str) -> String {
    if rows.is_empty() {
        String::new()
    } else {
        format!("\n| Argument | Meaning |\n|---|---|\n{rows}")
    }
}

fn shown_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| !argument.is_hide_set())
}

/// A flag that several commands share is explained under the first of them.
fn commands(cli: &Command) -> String {
    let common: String = shown_arguments(cli).map(row).collect();
    let mut text = format!("\n## Common options\n{}\n## Commands\n", table(&common));
    let mut explained_under = BTreeMap::new();
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = command.get_name();
        let mut usage = format!("slipway {name}");
        let mut rows = String::new();
        let mut shared = BTreeMap::<&str, Vec<String>>::new();
        for argument in shown_arguments(command) {
            let first = *explained_under.entry(row(argument)).or_insert(name);
            match argument.get_long() {
                None if argument.is_required_set() => usage += &format!(" {}", spelling(argument)),
                None => usage += &format!(" [{}]", spelling(argument)),
                Some(long) if first != name => {
                    shared.entry(first).or_default().push(format!("`--{long}`"));
                }
                Some(_) => {}
            }
            if first == name {
                rows += &row(argument);
            }
        }
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        text += &format!("\n### {name}\n\n`{usage}`: {about}.\n");
        for (other, flags) in shared {
            text += &format!("It takes {} as [`{other}`](#{other}) does.\n", flags.join(", "));
        }
        text += &table(&rows);
    }
    text
}

/// Follows references, lists and maps to the schema that has properties. Also returns how the key
/// continues: a list adds `[]`, and a map `.NAME`.
fn table_of<'a>(root: &'a Value, schema: &'a Value) -> Option<(&'a Value, String)> {
    let within = |inner, suffix: &str| {
        table_of(root, inner).map(|(table, rest)| (table, format!("{suffix}{rest}")))
    };
    if let Some(reference) = schema["$ref"].as_str() {
        table_of(root, root.pointer(reference.trim_start_matches('#'))?)
    } else if schema["properties"].is_object() {
        Some((schema, String::new()))
    } else if schema["items"].is_object() {
        within(&schema["items"], "[]")
    } else {
        within(schema.get("additionalProperties")?, ".NAME")
    }
}

fn settings(root: &Value, table: &Value, defaults: &Value, prefix: &str) -> String {
    let mut rows = String::new();
    for (name, schema) in table["properties"].as_object().into_iter().flatten() {
        let default = defaults.get(name).unwrap_or(&schema["default"]);
        let description = schema["description"].as_str().unwrap_or_default();
        // A rule's own keys have a page of their own.
        let inner = table_of(root, schema).filter(|_| name != "rules");
        if inner.is_none() || !description.is_empty() {
            assert!(!description.is_empty(), "the setting {prefix}{name} has no description");
            let is_shown = inner.is_none() && !default.is_null();
            let default = if is_shown { format!("`{default}`") } else { String::new() };
            rows += &format!("| `{prefix}{name}` | {default} | {} |\n", cell(description));
        }
        if let Some((inner, suffix)) = inner {
            rows += &settings(root, inner, default, &format!("{prefix}{name}{suffix}."));
        }
    }
    rows
}

fn page() -> String {
    let schema = &serde_json::json!(slipway_contract::schema::all())["settings"];
    let defaults = serde_json::json!(slipway_contract::settings::Settings::default());
    format!(
        "{INTRODUCTION}{}\n## Settings\n\n\
         The [settings file](operating.md#settings) is TOML, and \
         [`config/slipway.example.toml`](../config/slipway.example.toml) is an example.\n\n\
         | Setting | Default | Meaning |\n|---|---|---|\n{}",
        commands(&crate::help::command()),
        settings(schema, schema, &defaults, ""),
    )
}

#[test]
fn the_reference_page_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/reference.md");
    if std::env::var_os("SLIPWAY_TEST_UPDATE").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).unwrap() == page();
    assert!(is_current, "docs/reference.md is stale; its first lines say how to rewrite it");
}
