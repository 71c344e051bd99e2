//! Detects external references in `values.schema.json`, which helm would fetch from any URL or
//! file.

use crate::source::files;
use crate::source::scratch::ScratchDir;
use serde_json::Value;
use std::path::Path;
use walkdir::WalkDir;

/// Whether the schema of the chart or of any subchart has an external reference. A file that cannot
/// be read counts as having one.
pub fn any_schema_has_external_ref(chart: &Path, scratch: &mut ScratchDir) -> bool {
    WalkDir::new(chart).into_iter().any(|entry| {
        let Ok(path) = entry.map(|entry| entry.into_path()) else { return true };
        if path.ends_with("values.schema.json") {
            let schema = files::read(&path).ok().and_then(|it| serde_json::from_slice(&it).ok());
            return schema.is_none_or(|schema| has_external_ref(&schema));
        }
        let is_subchart = path.parent().is_some_and(|it| it.ends_with("charts"))
            && path.extension().is_some_and(|it| it == "tgz");
        is_subchart && {
            let place = scratch.new_path();
            let is_unpacked =
                files::read(&path).is_ok_and(|it| scratch.unpack_gzipped(&it, &place).is_ok());
            !is_unpacked || any_schema_has_external_ref(&place, scratch)
        }
    })
}

fn has_external_ref(schema: &Value) -> bool {
    let is_built_in = |url: &str| {
        let rest = url.trim_start_matches("https://").trim_start_matches("http://");
        rest.starts_with("json-schema.org/")
    };
    let field = |(name, value): (&String, &Value)| match (name.as_str(), value.as_str()) {
        ("$ref" | "$dynamicRef" | "$recursiveRef", Some(to)) => !to.starts_with('#'),
        ("$schema", Some(url)) => !is_built_in(url),
        _ => has_external_ref(value),
    };
    match schema {
        Value::Object(map) => map.iter().any(field),
        Value::Array(items) => items.iter().any(has_external_ref),
        _ => false,
    }
}
