//! Renders manifests as YAML.

use slipway_policy::kubernetes::object::Object;
use slipway_policy::manifest::read_data;
use slipway_policy::text::printable;

pub fn documents(objects: &[Object]) -> String {
    objects.iter().map(|object| format!("---\n{}", document(object))).collect()
}

/// Renders an object in the plainest style that kubectl reads back unchanged. For example, kubectl
/// reads a bare `0644` as 420.
pub fn document(object: &Object) -> String {
    let styled = |quote_all| {
        let options =
            serde_saphyr::ser_options! { quote_all: quote_all, compact_list_indent: true };
        serde_saphyr::to_string_with_options(object, options).ok()
    };
    let reads_back = |yaml: &String| {
        read_data("", printable(yaml).as_bytes()).is_ok_and(|read| read == object.0)
    };
    let yaml = [false, true].into_iter().filter_map(styled).find(reads_back);
    yaml.unwrap_or_else(|| format!("{:#}\n", object.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn awkward_texts_read_back_the_same() {
        for text in
            ["on", "0644", "1_000", "1e3", "", "~", "a: b", "a\n\tb\n", " a\n---\n\n", "\x1b[0m"]
        {
            let object = Object(json!({"data": {"key": text, text: [text]}}));
            let shown = printable(&document(&object));
            assert_eq!(read_data("", shown.as_bytes()).ok(), Some(object.0), "{shown}");
        }
    }
}
