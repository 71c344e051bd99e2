//! A batch file that a team lives in, and commands for many stacks.

mod dropped;
mod expressions;
mod platform;
mod review;
mod selectors;
mod turns;

use crate::engine::support::{config_map, manifest};
use slipway_tests::harness::*;

/// The stack `$STACK-NAME`, which is one ConfigMap of that name.
fn small(name: &str, value: &str) -> Value {
    json!({"name": format!("$STACK-{name}"), "source": {"documents": [config_map(name, value)]}})
}

/// The stack `$STACK-NAME`, whose chart is one ConfigMap of that name. `value` is a template.
fn charted(t: &Case, name: &str, value: &str) -> Value {
    let chart = format!("fleet/{name}");
    t.file(&format!("{chart}/Chart.yaml"), "apiVersion: v2\nname: it\nversion: 1.0.0");
    let template = manifest(&[config_map(name, "VALUE")]);
    let template = template.replace("\"VALUE\"", &format!("{{{{ {value} | quote }}}}"));
    t.file(&format!("{chart}/templates/it.yaml"), &template);
    json!({"name": format!("$STACK-{name}"), "chart": name, "namespace": "$NS"})
}

/// The names in a list of stacks, without the test's own prefix.
fn short_names(t: &Case, stacks: &Value, field: &str) -> Vec<String> {
    let names = stacks.items("").iter().filter_map(|stack| stack[field].as_str());
    names.map(|name| name.replace(&t.expand("$STACK-"), "")).collect()
}
