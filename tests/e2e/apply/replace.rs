//! Changes to immutable fields.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;

fn replaceable(object: Value) -> Value {
    object.annotated("slipway.dev/replace", "on-immutable")
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_immutable_change_is_refused_by_name_or_replaced_where_annotated() {
    let t = in_namespace("immutable");
    let version = |word: &str| {
        let web = deployment("web").with("spec.replicas", 0);
        [
            job("migrate", word),
            config("frozen", json!({"a": word})).with("immutable", true),
            web.with("spec.selector.matchLabels.track", word)
                .with("spec.template.metadata.labels.track", word),
            binding("readers", "ClusterRole", word, "someone"),
        ]
    };
    let references = ["Job/migrate", "ConfigMap/frozen", "Deployment/web", "RoleBinding/readers"];
    let uids = || references.map(|reference| t.get(reference).uid().to_owned());
    t.on("deploy", &version("one"), &[]).succeeds();
    let before = uids();
    let refused = t.on("deploy", &version("two"), &["-o", "json", "--force-conflicts"]).exits(1);
    let refused = refused.says("spec.template is immutable").says("spec.selector is immutable");
    let refused = refused.says("roleRef is immutable").says("slipway.dev/replace").json();
    assert_eq!(refused.at("/error/code"), "Immutable");
    assert_eq!(uids(), before);

    let plan = t.deploy_as_planned(&version("two").map(replaceable), &[]);
    assert_eq!(plan["counts"], json!({"replace": 4}));
    let after = uids();
    assert!(after.iter().zip(&before).all(|(new, old)| new != old));
    assert_eq!(t.get("ConfigMap/frozen").at("/data/a"), "two");

    // A change that can be made in place is, and a bad replacement never costs the old object.
    let relabelled = version("two").map(|object| replaceable(object).labelled("version", "2"));
    assert_eq!(t.deploy_as_planned(&relabelled, &[])["counts"], json!({"update": 4}));
    let invalid = job("migrate", "three").with("spec.template.spec.restartPolicy", "Always");
    t.on("deploy", &[replaceable(invalid)], &[]).exits(2).says("restartPolicy");
    assert_eq!(uids(), after);
}

#[test]
fn a_definition_a_claim_or_a_kept_object_is_never_replaced() {
    let t = in_namespace("irreplaceable");
    let kept = |word| {
        config("kept", json!({"a": word}))
            .with("immutable", true)
            .labelled("slipway.dev/keep", "yes")
    };
    t.on(
        "deploy",
        &[widget_crd(&["size"]), claim("data"), kept("one")].map(replaceable),
        &["--no-wait"],
    )
    .succeeds();
    t.await_object("CRD/widgets.$GROUP", |crd| {
        crd.condition("Established").is_some_and(|it| it["status"] == "True")
    });
    t.take_writes();
    let changed = [
        widget_crd(&["size"]).with("spec.scope", "Cluster"),
        claim("data").with("spec.accessModes", json!(["ReadWriteMany"])),
        kept("two"),
    ];
    let report = t.on("deploy", &changed.map(replaceable), &["-o", "json"]).exits(1).json();
    for (name, why) in
        [("widgets.$GROUP", "never replaced"), ("data", "never replaced"), ("kept", "keep mark")]
    {
        assert!(
            item(&report, &t.expand(name)).text_or_empty("/reason").contains(why),
            "{report:#}"
        );
    }
    assert_eq!(t.take_writes(), [""; 0]);
}
