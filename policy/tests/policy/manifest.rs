//! The expected values are what kubectl 1.34 gives for the same input.

use serde_json::{Value, json};
use slipway_policy::manifest::{Document, Reader, limits, read_data};

const HEAD: &str = "apiVersion: example.com/v1\nkind: Thing\n";

fn finish(reader: Reader) -> (Vec<Document>, Vec<String>) {
    let (documents, faults) = reader.finish();
    (documents, faults.iter().map(ToString::to_string).collect())
}

fn read(bytes: impl AsRef<[u8]>) -> (Vec<Document>, Vec<String>) {
    let mut reader = Reader::default();
    reader.read("f", bytes.as_ref());
    finish(reader)
}

fn data(text: &str) -> Result<Value, String> {
    read_data("f", text.as_bytes()).map_err(|fault| fault.to_string())
}

fn places(documents: &[Document]) -> Vec<String> {
    documents
        .iter()
        .map(|document| format!("{} {}", document.object.name(), document.origin))
        .collect()
}

macro_rules! fixture {
    ($file:literal) => {{
        let (documents, faults) = read(include_bytes!(concat!("../fixtures/yaml/", $file)));
        assert_eq!(faults, [""; 0], $file);
        documents
    }};
}

#[test]
fn bare_cr_line_ends_are_refused_by_name() {
    let (documents, faults) = read(format!("{HEAD}metadata: {{name: a}}\n").replace('\n', "\r"));
    assert!(documents.is_empty() && faults[0].contains("bare CR"), "{faults:?}");
}

#[test]
fn a_no_break_space_that_breaks_the_syntax_is_named_at_its_own_line() {
    let line = format!(":{}:", HEAD.lines().count() + 2);
    for pasted in ["  name:\u{a0}a\n  namespace: b", "\u{a0}\u{a0}name: a\n  namespace: b"] {
        let (_, faults) = read(format!("{HEAD}metadata:\n{pasted}\n"));
        assert!(faults[0].contains("no-break space") && faults[0].contains(&line), "{faults:?}");
    }
    let (_, faults) =
        read(format!("{HEAD}metadata: {{name: a}}\ndata: {{note: \"Prix:\u{a0}3\"}}\n"));
    assert_eq!(faults, [""; 0]);
}

#[test]
fn what_sops_has_encrypted_is_refused_as_a_list_too() {
    let item = "{apiVersion: v1, kind: Secret, metadata: {name: s}}";
    for text in [
        format!("kind: List\nitems: [{item}]\nsops: {{mac: x}}"),
        "kind: ENC\nsops: {mac: x}".into(),
    ] {
        let (documents, faults) = read(&text);
        assert!(documents.is_empty() && faults[0].contains("SOPS"), "{faults:?}");
    }
}

#[test]
fn scalars_follow_go_yaml() {
    for (text, expected) in [
        ("[0644, 0o17, -0x10, 0b101, 1_000, 089]", json!([420, 15, -16, 5, 1000, 89])),
        ("[1e3, 1.0, 1., -0.0, .5, 1234e56]", json!([1000, 1, 1, 0, 0.5, 1.234e59])),
        ("[9223372036854775807, 9223372036854775808]", json!([i64::MAX, 9.223372036854776e18])),
        (
            "[12e4567, 1:30, 0x, 1.2.3, +inf, ._1]",
            json!(["12e4567", "1:30", "0x", "1.2.3", "+inf", "._1"]),
        ),
        (
            "[y, Off, yEs, ~, 'on', 2001-12-14]",
            json!([true, false, "yEs", null, "on", "2001-12-14"]),
        ),
        ("[!!str 0644, !!int '0644', !!binary aGk=, !own 1]", json!(["0644", 420, "hi", "1"])),
        ("[cut, -d:, -, it's:, {a: -}, -]", json!(["cut", "-d:", "-", "it's:", {"a": "-"}, "-"])),
        ("on: 1\n0644: 2\n1e6: 3\na: 4\na: 5", json!({"true": 1, "420": 2, "1e+06": 3, "a": 5})),
        ("a: \"it\\'s\"#comment\nb: |\n  end", json!({"a": "it's", "b": "end\n"})),
        (r#"{"a": [1.0, 1e3, 0.5], "b": 1, "b": 2}"#, json!({"a": [1, 1000, 0.5], "b": 2})),
    ] {
        assert_eq!(data(text), Ok(expected), "{text}");
    }
}

#[test]
fn a_merge_overrides_only_what_comes_before_it() {
    let documents = fixture!("anchors.yaml");
    let spec = &documents[0].object.0["spec"];
    assert_eq!(spec["keyAfterMerge"], json!({"a": 9, "b": 1}));
    assert_eq!(spec["keyBeforeMerge"], json!({"a": 1, "b": 1}));
    assert_eq!(spec["several"], json!({"a": 1, "b": 1, "c": 2}));
    assert_eq!(spec["latest"], json!([1]));
    assert_eq!(spec["420"], "as a key");
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    for documents in [fixture!("crlf.yaml"), fixture!("utf16le.yaml"), fixture!("utf16be.yaml")] {
        assert_eq!(places(&documents), ["first f:1", "second f:12"]);
        assert_eq!(documents[0].object.0["spec"], json!({"text": "é😀\ntwo\n", "folded": "a b"}));
    }
    assert_eq!(places(&fixture!("bom.yaml")), ["first f:1", "second f:8", "third f:16"]);
    assert_eq!(fixture!("latin1.yaml")[0].object.0["spec"]["text"], "caf\u{FFFD} au lait");
}

#[test]
fn each_object_knows_its_line() {
    assert_eq!(places(&fixture!("documents.yaml")), ["first f:5", "second f:17", "third f:24"]);
    assert_eq!(places(&fixture!("concatenated.json")), ["first f:1", "second f:1", "third f:3"]);
    assert_eq!(places(&fixture!("json-then-yaml.yaml")), ["first f:1", "second f:3"]);
    assert_eq!(places(&fixture!("flow.yaml")), ["flow f:1", "second f:3"]);
    let listed = fixture!("list.yaml");
    assert_eq!(places(&listed), ["first f:4", "second f:5", "untyped f:10"]);
    assert_eq!(
        (listed[2].object.api_version(), listed[2].object.kind()),
        ("example.com/v1", "Thing")
    );
    let json_list =
        "\n{\"kind\": \"List\", \"items\": [\n1,\n\n{\"apiVersion\": \"v1\", \"kind\": \"Pod\"}]}";
    assert_eq!(
        read(json_list).1,
        [
            "f:3: expected a mapping with apiVersion, kind and metadata, but found a number",
            "f:5: metadata.name is missing"
        ]
    );
}

#[test]
fn a_kind_named_list_without_items_is_an_object() {
    assert_eq!(
        places(&read("apiVersion: example.com/v1\nkind: AllowList\nmetadata: {name: a}").0),
        ["a f:1"]
    );
}

#[test]
fn every_fault_is_reported() {
    let (documents, faults) = read(
        [
            "a: 'unclosed\n".to_owned(),
            "spec: {}\n".to_owned(),
            format!("{HEAD}metadata: {{generateName: a-}}\n"),
            format!(
                "{HEAD}metadata: {{name: 12, namespace: .., labels: {{v: 1.0}}, annotations: []}}\n"
            ),
            format!("{HEAD}metadata: {{name: a/b}}\n"),
            format!("{HEAD}metadata: {{name: fine, labels: null, annotations: {{a: null}}}}\n"),
            "a: {{ .Values.a }}\n".to_owned(),
            "a: 1\n...\nb: 2\n".to_owned(),
        ]
        .join("---\n"),
    );
    assert_eq!(places(&documents), ["fine f:17"]);
    assert_eq!(
        faults,
        [
            "f:1: invalid YAML: a quote is never closed",
            "f:3: apiVersion is missing",
            "f:3: kind is missing",
            "f:3: metadata.name is missing",
            "f:5: metadata.name is missing; generateName will not do, as a deploy must find its objects again",
            "f:9: metadata.name must be a string, but is a number; quote it",
            "f:9: metadata.namespace may not be '.' or '..'",
            "f:9: metadata.labels[\"v\"] must be a string, but is a number; quote it",
            "f:9: metadata.annotations must be a mapping of strings, but is a sequence",
            "f:13: metadata.name may not contain '/' or '%'",
            "f:21: a key is a mapping or a sequence; is this an unrendered {{ template }}?",
            "f:25: a second document begins without a '---' line before it",
        ]
    );
}

#[test]
fn broken_json_hides_no_later_fault() {
    let faults = read("{\"a\":\n  1 \"b\"}\n{\"apiVersion\": \"v1\", \"kind\": \"Pod\"}\n").1;
    assert_eq!(faults, ["f:2: invalid JSON: expected `,` or `}`", "f:3: metadata.name is missing"]);
}

#[test]
fn a_fault_quotes_no_value() {
    for text in [
        "canary",
        "a: *canary",
        "a: @canary",
        "a: !!int canary",
        "a: !!binary canary!",
        "a: !canary!x b",
        "a: \"\\qcanary\"",
        "a: canary: b",
        "a: canary\0",
        "--- canary",
        "[canary]: b",
        "<<: canary",
        "{\"a\": \"canary\" \"b\"}",
        "metadata: {name: canary/, annotations: {a: [canary]}}",
    ] {
        let faults = read(text).1;
        assert!(!faults.is_empty() && !faults.concat().contains("canary"), "{text}: {faults:?}");
    }
}

#[test]
fn parsed_values_and_outside_faults_join_the_rest() {
    let mut reader = Reader::default();
    reader.read_value(
        "inline",
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": 1.0}),
    );
    reader.read_value("inline", json!({"apiVersion": "v1", "kind": "Pod"}));
    reader.fault("gone.yaml", "no such file");
    let (documents, faults) = finish(reader);
    assert_eq!(documents[0].object.0["spec"], json!(1));
    assert_eq!(faults, ["inline: metadata.name is missing", "gone.yaml: no such file"]);
}

#[test]
fn data_is_one_document() {
    assert_eq!(data("# nothing"), Ok(Value::Null));
    assert_eq!(data("---\n- a\n---\n"), Ok(json!(["a"])));
    assert_eq!(
        data("a: 1\n---\nb: 2"),
        Err("f:3: expected one document, but a second begins here".into())
    );
}

#[test]
fn nesting_is_limited() {
    let nested = |levels: usize| format!("{}{}", "[".repeat(levels), "]".repeat(levels));
    let too_deep =
        Err("f:1: the document is nested deeper than the limit of 120 levels".to_owned());
    for key in ["a: ", "{\"a\": "] {
        let end = if key.starts_with('{') { "}" } else { "" };
        assert!(data(&format!("{key}{}{end}", nested(119))).is_ok());
        assert_eq!(data(&format!("{key}{}{end}", nested(120))), too_deep);
        assert_eq!(data(&format!("{key}{}{end}", nested(100_000))), too_deep);
    }
    assert_eq!(data(&format!("[&a {}, [*a]]", nested(119))), too_deep);
    assert_eq!(data("&a [*a]"), Err("f:1: an alias lies inside its own anchor".into()));
}

#[test]
fn aliases_are_limited() {
    let level = |n: usize| format!("- &a{} [{}]\n", n + 1, format!("*a{n},").repeat(10));
    let laughs = format!("- &a0 1\n{}", (0..12).map(level).collect::<String>());
    assert_eq!(
        data(&laughs),
        Err(
            "f:7: anchors and aliases expand to more than the limit of 750000 values in one object"
                .into()
        )
    );
    let copies = format!(
        "---\n{HEAD}metadata: {{name: a}}\nx: [&a [{}], {}]\n",
        "1,".repeat(999),
        "*a,".repeat(699)
    );
    assert_eq!(
        read(copies.repeat(3)).1,
        ["f:15: anchors and aliases expand to more than the limit of 2000000 values"]
    );
    let long = format!("[&a {}, {}]", "x".repeat(1 << 20), "*a,".repeat(1000));
    assert_eq!(
        data(&long),
        Err("f:1: anchors and aliases expand to more than the limit of 64 MiB".into())
    );
}

#[test]
fn one_object_is_limited_and_a_list_of_them_is_not() {
    let thing = |values: usize| json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "x": vec![1; values]});
    let half = limits::OBJECT_NODES / 2;
    let of_halves = |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, "items": [thing(half), thing(half)]});
    // A comment makes it YAML.
    for start in ["", "#\n"] {
        assert_eq!(read(format!("{start}{}", of_halves("List"))).0.len(), 2);
        for large in [thing(2 * half), of_halves("Basket")] {
            let (documents, faults) = read(format!("{start}{large}\n---\n{}", thing(1)));
            assert!(faults[0].ends_with("an object has more than the limit of 750000 values"));
            assert_eq!((documents.len(), faults.len()), (1, 1));
        }
    }
}

#[test]
fn items_that_are_no_lists_stay_where_they_are() {
    assert_eq!(
        data("{\"items\": [1], \"items\": [2, {\"items\": [3]}]}"),
        Ok(json!({"items": [2, {"items": [3]}]}))
    );
    assert_eq!(data("items: &a [1]\nb: *a"), Ok(json!({"items": [1], "b": [1]})));
    assert_eq!(data("items: [1]\n<<: {items: [2]}"), Ok(json!({"items": [2]})));
}

#[test]
fn files_share_the_totals_and_pass_one_only_once() {
    let mut reader = Reader::default();
    reader.read("a", b"#");
    reader.read("b", &vec![0; limits::RAW_BYTES]);
    reader.read("c", b"unread");
    assert_eq!(finish(reader).1, ["b: the input is larger than the limit of 128 MiB"]);

    let half = json!({"apiVersion": "v1", "kind": "PodList", "items": vec![json!({"metadata": {"name": "a"}}); 50_000]});
    let mut reader = Reader::default();
    for file in ["a", "b", "c"] {
        reader.read_value(file, half.clone());
    }
    let (documents, faults) = finish(reader);
    assert_eq!(documents.len(), 100_000);
    assert_eq!(faults, ["c: the input has more than the limit of 100000 objects"]);
}

proptest::proptest! {
    #[test]
    fn no_input_panics(text in r#"(---|\.\.\.|<<|&a|\*a|!!int|\\'|[-:,#'"\[\]{}|>?% \t\r\n0.é\x{FEFF}])*"#) {
        read(text);
    }
}
