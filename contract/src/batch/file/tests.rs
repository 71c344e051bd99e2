//! Tests of a batch file's variables, defaults, outputs and selector.

use super::*;

const AWKWARD: &str = "a,b=c\"\nkey: ${{ context }}";

fn read_with(file: &Value, selector: Option<&str>) -> Result<BatchInput, Failure> {
    let vars = vec![("tag".to_owned(), AWKWARD.to_owned())];
    let selector = selector.map(|text| text.parse().unwrap());
    let mut file = file.clone();
    file["vars"]["tag"] = json!("1");
    BatchInput::from_file(&file, &BatchArguments { vars, selector, context: None })
}

fn only(mut stack: Value) -> Result<Value, Failure> {
    stack["name"] = json!("web");
    stack["context"] = json!("prod");
    read_with(&json!({"stacks": [stack]}), None).map(|batch| json!(batch.stacks[0]))
}

#[test]
fn a_value_stays_text_wherever_it_stands() {
    let tag = "${{ vars.tag }}";
    let stack = only(json!({
        "chart": "web",
        "values": ["${{context}}.yaml", {"set": [tag]}],
        "set": [format!("tag={tag}")],
        "setJson": [format!(r#"image={{"tag": "{tag}"}}"#)],
        "patch": {"patch": format!("kind: ConfigMap\ndata:\n  tag: {tag}")},
    }));
    let stack = stack.unwrap();
    let chart = &stack["source"]["chart"];
    assert_eq!(chart["values"], json!(["prod.yaml", {"set": [AWKWARD]}]));
    assert_eq!(chart["set"][0], "tag=a\\,b\\=c\"\nkey: $\\{\\{ context \\}\\}");
    assert_eq!(chart["setJson"][0], format!("image={}", json!({"tag": AWKWARD})));
    assert_eq!(
        stack["patch"]["patch"],
        json!({"kind": "ConfigMap", "data": {"tag": AWKWARD}}).to_string()
    );
    let inline = json!({"documents": [{"data": {"tag": "${{ github.sha }}"}}]});
    assert_eq!(only(json!({"source": inline})).unwrap()["source"], inline);
}

#[test]
fn a_batch_that_was_expanded_once_is_not_expanded_again() {
    let file =
        json!({"stacks": [{"name": "web", "chart": "web", "values": {"tag": "${{ vars.tag }}"}}]});
    let once = json!(read_with(&file, None).unwrap());
    assert_eq!(json!(BatchInput::from_file(&once, &BatchArguments::default()).unwrap()), once);
}

#[test]
fn an_unknown_name_is_refused_by_name() {
    let db = json!({"name": "db", "files": ["a"], "outputs": {"host": {"object": "Service/db", "path": "a"}}});
    let user = |value: &str, more: Value| {
        let mut web =
            json!({"name": "web", "chart": "web", "dependsOn": ["db"], "values": {"a": value}});
        web.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        json!({"stacks": [db, web]})
    };
    let host = "${{ outputs.db.host }}";
    assert_eq!(
        read_with(&user(host, json!({})), None).unwrap().stacks[1].state.outputs[0].name,
        "db.host"
    );
    for (file, fault) in [
        (user("${{ vars.tga }}", json!({})), "did you mean"),
        (user("${{ env.HOME }}", json!({})), "is none of"),
        (user("${{ vars.tag", json!({})), "has no }}"),
        (user("${{ context }}", json!({})), "has no context"),
        (user("${{ outputs.db.port }}", json!({})), "no such output"),
        (user(host, json!({"dependsOn": []})), "its dependsOn must have db"),
        (user(host, json!({"context": "prod"})), "its own context has no stack db"),
        (user("", json!({"namespace": host})), "an output can stand only"),
        (user("", json!({"setJson": ["a=${{ vars.tag }}"]})), "inside a string"),
        (user("", json!({"values": {"${{ vars.tag }}": 1}})), "only a value can"),
        (json!({"vars": {"version": 1.10}, "stacks": [db]}), "put it in quotes"),
    ] {
        let message = read_with(&file, None).unwrap_err().message;
        assert!(message.contains(fault), "{message}");
    }
    let mistyped = BatchArguments {
        vars: vec![("tga".to_owned(), String::new())],
        ..BatchArguments::default()
    };
    assert!(BatchInput::from_file(&json!({"stacks": [db]}), &mistyped).is_err());
}

#[test]
fn a_stacks_own_field_wins_over_a_default() {
    let defaults = json!({
        "contexts": ["a", "b"], "prune": "owned-only", "labels": {"team": "x"}, "values": "all.yaml",
    });
    let stacks = json!([
        {"name": "db", "files": ["db"], "context": "a", "prune": "never"},
        {"name": "web", "chart": "web", "labels": {"tier": "app"}, "values": "web.yaml"},
    ]);
    let batch = json!(read_with(&json!({"defaults": defaults, "stacks": stacks}), None).unwrap());
    let [db, web, _] = &batch["stacks"].as_array().unwrap()[..] else { panic!("{batch}") };
    assert_eq!(json!([db["prune"], web["prune"]]), json!(["never", "owned-only"]));
    assert_eq!(web["labels"], json!({"team": "x", "tier": "app"}));
    assert_eq!(web["source"]["chart"]["values"], json!(["all.yaml", "web.yaml"]));
}

#[test]
fn a_selection_keeps_the_order_of_the_whole_file() {
    let stack = |name: &str, tier: &str, needs: &[&str]| json!({"name": name, "files": ["a"], "labels": {"tier": tier}, "dependsOn": needs});
    let stacks =
        [stack("web", "a", &["db"]), stack("db", "b", &["operator"]), stack("operator", "a", &[])];
    let file = json!({"stacks": stacks});
    let batch = read_with(&file, Some("tier=a")).unwrap();
    assert_eq!((batch.stacks.len(), batch.graph().unwrap().needs(0)), (2, &[1][..]));
    assert!(read_with(&file, Some("tier=c")).is_err());
}
