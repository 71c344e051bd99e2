//! What a chart is rendered as.

use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::*;
use crate::hooks::{hook, take_story};

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn the_revision_moves_only_with_a_change() {
    let t = in_namespace("revision");
    write_chart(&t, "c", "1.0.0");
    t.file("c/templates/job.yaml", &bundle(&[job("migrate-{{ .Release.Revision }}", "done")]));
    t.file("c/templates/NOTES.txt", "A bell\u{7} and a \u{7f} in {{ .Release.Name }}.");
    let up = |word: &str| {
        deploy(&t, &["--chart", "c", "--set", word, "--prune"]).run().succeeds();
        take_story(&t)
    };
    deploy(&t, &["--chart", "c", "--release-name", "db"]).run().succeeds().says("in db.");
    assert_eq!(take_story(&t), ["app", "migrate-1"]);
    assert_eq!(up("word=two"), ["app", "migrate-2"]);
    assert_eq!(up("word=two"), [""; 0]);
    assert_eq!(up("word=four"), ["app", "migrate-4"]);
}

#[test]
fn a_first_install_sees_its_own_kinds_and_keeps_every_hook() {
    let t = in_namespace("own-kinds");
    write_chart(&t, "c", "1.0.0");
    t.file("c/crds/widgets.yaml", &bundle(&[widget_crd(&["size"])]));
    let early = widget_crd(&["size"]).annotated("helm.sh/hook", "crd-install");
    t.file("c/templates/early.yaml", &bundle(&[early, hook("check", "post-install,test")]));
    let needed = r#"{{ if not (.Capabilities.APIVersions.Has "$GROUP/v1/Widget") }}{{ fail "no widgets" }}{{ end }}"#;
    let looked_up = r#"# {{ lookup "$GROUP/v1" "Widget" "$NS" "w" }} {{ (lookup "v1" "Namespace" "" "$NS").metadata.uid }}"#;
    t.file(
        "c/templates/w.yaml",
        &format!("{needed}\n{looked_up}\n{}", widget("w", json!({"size": 1}))),
    );

    deploy(&t, &["--chart", "c", "--skip-crds"]).run().exits(2).says("no widgets");
    deploy(&t, &["--chart", "c"]).run().succeeds();
    assert!(t.exists("Widget.$GROUP/w") && t.exists("Job/check"));
}

#[test]
fn a_git_lfs_pointer_is_never_deployed_as_the_file() {
    let t = in_namespace("lfs");
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
    write_chart(&t, "c", "1.0.0");
    t.file("c/model.bin", pointer);
    t.file("values.yaml", pointer);
    deploy(&t, &["--chart", "c", "--values", "values.yaml"]).run().exits(2).says("Git LFS pointer");
    for expression in [r#".Files.Get "model.bin""#, r#".Files.Get "model.bin" | b64enc"#] {
        t.file("c/templates/model.yaml", &printing("model", &[("model", expression)]));
        deploy(&t, &["--chart", "c"]).run().exits(2).says("model is a Git LFS pointer");
    }
}
