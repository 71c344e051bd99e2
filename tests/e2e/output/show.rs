//! Tests `slipway show`, which prints a revision or its difference from another.

use slipway_tests::harness::*;

fn release(password: &str, extra: &str) -> String {
    format!(
        "\
{{apiVersion: v1, kind: Secret, metadata: {{name: db, namespace: $NS}}, stringData: {{password: {password}, pin: '7x9'}}}}
---
{{apiVersion: v1, kind: ConfigMap, metadata: {{name: app, namespace: $NS}}, data: {{dsn: 'app:{password}@db', debug: 'on', first: 'old-hunter2'}}}}
---
{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {extra}, namespace: $NS}}, data: {{key: value}}}}
"
    )
}

#[test]
fn a_revision_and_its_difference_from_another_are_shown_with_secrets_masked() {
    let t = Case::new("show");
    t.create_namespace();
    t.deploy(&release("old-hunter2", "dropped"), &[]).succeeds();
    t.deploy(&release("new-hunter2", "added"), &[]).succeeds();
    let show = |arguments: &[&str]| {
        let run = t.command(&["show", "$STACK"]).args(arguments).run().succeeds();
        run.never_says("hunter2").never_says("1bnRlcjI").never_says("7x9").never_says("N3g5")
    };

    let latest =
        show(&[]).says("name: added").says("password: <redacted>").says("app:<redacted>@db");
    let json = show(&["-o", "json"]).json();
    assert_eq!(json["revision"], 2);
    assert_eq!(json!(t.objects(&latest.stdout)), json["manifests"]);
    show(&["1"]).says("name: dropped").never_says("name: added");

    let expected = r#"create      ConfigMap/$NS/added
    + .data.key: "value"
update      ConfigMap/$NS/app
    ~ .data.dsn: "app:<redacted>@db" -> "app:<redacted>@db"
delete      ConfigMap/$NS/dropped
    - .data.key: "value"
update      Secret/$NS/db
    ~ .data.password: <redacted> -> <redacted>
from revision 1 to revision 2: 1 created, 2 updated, 1 deleted
"#;
    assert_eq!(show(&["--against", "1"]).stdout, t.expand(expected));
    let reversed = show(&["1", "--against", "2", "-o", "json"]).json();
    assert_eq!(reversed.at("/objects/0/action"), "delete");
    show(&["2", "--against", "2"]).says("no difference");

    t.slipway(&["show", "$STACK", "7"]).exits(2).says("has no revision 7; it has: 2, 1");
    t.slipway(&["show", "$STACK-other"]).exits(1).says("there is no stack");
}
