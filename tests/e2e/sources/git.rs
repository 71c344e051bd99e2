//! Manifests in a git repository.

use super::*;
use crate::apply::steps::in_namespace;
use slipway_tests::sandbox::free_port;

fn git(t: &Case, folder: &str, arguments: &[&str]) -> String {
    let who = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    let command = t.program("git").args(&["-C", folder, "-c", "protocol.file.allow=always"]);
    command.args(&who).args(arguments).run().succeeds().stdout.trim().to_owned()
}

fn commit(t: &Case, folder: &str, word: &str) -> String {
    t.file(&format!("{folder}/deploy/app.yaml"), &manifest_saying(word));
    for arguments in [&["init", "-b", "main"][..], &["add", "."], &["commit", "-m", word]] {
        git(t, folder, arguments);
    }
    git(t, folder, &["rev-parse", "HEAD"])
}

fn url(t: &Case, folder: &str) -> String {
    format!("file://{}", t.folder().join(folder).display())
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_branch_a_tag_or_a_commit_is_deployed_and_the_revision_names_the_commit() {
    let t = in_namespace("git");
    let first = commit(&t, "repo", "one");
    git(&t, "repo", &["tag", "-a", "v1", "-m", "first"]);
    write_chart(&t, "repo/chart", "1.0.0");
    t.file("repo/prod.yaml", "word: prod");
    t.file("repo/overlay/kustomization.yaml", "resources: [../base]");
    t.file("repo/base/kustomization.yaml", "resources: [app.yaml]");
    t.file("repo/base/app.yaml", &manifest_saying("built"));
    let second = commit(&t, "repo", "two");
    for (flags, word, commit) in [
        (&["-f", "deploy"][..], "two", &second),
        (&["-f", "deploy/app.yaml", "--ref", "v1"], "one", &first),
        (&["-k", "overlay", "--ref", "main"], "built", &second),
        (&["-f", "deploy", "--ref", &first[..8]], "one", &first),
        (&["--chart", "chart", "--values", "prod.yaml", "--ref", &second], "prod", &second),
    ] {
        deploy(&t, &["--git", &url(&t, "repo")]).args(flags).run().succeeds();
        assert_eq!(
            (&*app_says(&t, "word"), &latest_source(&t)["git"]["commit"]),
            (word, &json!(commit))
        );
    }
}

#[test]
fn a_submodule_that_is_never_updated_is_skipped() {
    let t = in_namespace("git-none");
    let first = commit(&t, "repo", "one");
    t.file(
        "repo/.gitmodules",
        "[submodule \"private\"]\npath = private\nurl = ../absent\nupdate = none",
    );
    git(&t, "repo", &["add", ".gitmodules"]);
    git(&t, "repo", &["update-index", "--add", "--cacheinfo", &format!("160000,{first},private")]);
    git(&t, "repo", &["commit", "-m", "submodule"]);
    deploy(&t, &["--git", &url(&t, "repo"), "-f", "deploy"]).run().succeeds();
}

#[test]
fn what_git_cannot_give_is_a_failure_and_never_an_option() {
    let t = in_namespace("git-bad");
    t.file("private.yaml", &manifest_saying("private"));
    t.file("repo/README", "");
    std::os::unix::fs::symlink(t.folder().join("private.yaml"), t.folder().join("repo/link.yaml"))
        .or_fail();
    commit(&t, "repo", "one");
    let from = |url: &str, flags: &[&str]| {
        deploy(&t, &["--prune", "--allow-empty", &format!("--git={url}")]).args(flags).run()
    };
    let repo = &url(&t, "repo");
    from(repo, &["-f", "deploy", "--ref", "absent"])
        .exits(2)
        .says("no branch, tag or commit absent");
    from(repo, &["-f", "deploy", "--ref=--upload-pack=true"]).exits(2).says("is not a branch");
    from("ext::true", &["-f", "deploy"]).exits(2).says("its URL must");
    from(repo, &["-f", "absent"]).exits(2).says("absent");
    for outside in ["link.yaml", "../..", &t.folder().join("private.yaml").display().to_string()] {
        from(repo, &["-f", outside]).exits(2).says("is not inside what was fetched");
    }
    let closed = format!("http://user:hunter2@127.0.0.1:{}/app.git", free_port().or_fail());
    from(&closed, &["-f", "deploy"]).exits(1).says("could not fetch").never_says("hunter2");
    assert!(!t.exists("ConfigMap/app"));
}

#[test]
fn a_worker_holds_submodules_to_its_settings() {
    let t = in_namespace("submodule");
    commit(&t, "open/app", "outer");
    commit(&t, "open/near", "near");
    commit(&t, "closed/far", "far");
    let _worker = allowing(&t, "open", &[]);
    let source = |folder: &str, path: &str| json!({"git": {"url": url(&t, folder)}, "path": path});
    run_deploy(&t, source("closed/far", "deploy")).exits(1).says("NotAllowed");

    git(&t, "open/app", &["submodule", "add", "../near", "near"]);
    commit(&t, "open/app", "with-near");
    commit(&t, "open/near", "later");
    run_deploy(&t, source("open/app", "near/deploy")).succeeds();
    assert_eq!(app_says(&t, "word"), "near");
    git(&t, "open/app", &["submodule", "add", &url(&t, "closed/far"), "far"]);
    commit(&t, "open/app", "with-far");
    run_deploy(&t, source("open/app", "far/deploy")).exits(1).says("NotAllowed");
}

#[test]
fn a_batch_gives_every_stack_the_same_commit() {
    let t = in_namespace("git-batch");
    t.file("repo/deploy/gate.yaml", &format!("{}", crate::engine::support::held_pod("gate")));
    let first = commit(&t, "repo", "one");
    let _worker = allowing(&t, "repo", &[]);
    let stack = |name: &str, file: &str| json!({"name": name, "namespace": "$NS", "git": url(&t, "repo"), "ref": "main", "files": [file]});
    let mut stacks =
        [stack("$STACK-first", "deploy/gate.yaml"), stack("$STACK", "deploy/app.yaml")];
    stacks[1]["dependsOn"] = json!(["$STACK-first"]);
    let batch = json!({"stacks": stacks});
    std::thread::scope(|scope| {
        scope.spawn(|| t.execute_workflow("slipway.Batch", &batch).succeeds());
        t.await_object("Pod/gate", |_| true);
        commit(&t, "repo", "two");
        crate::engine::support::start_pod(&t, "gate");
    });
    assert_eq!(
        (&*app_says(&t, "word"), &latest_source(&t)["git"]["commit"]),
        ("one", &json!(first))
    );
    t.slipway(&["batch", &t.file("batch.json", &batch.to_string())]).succeeds();
    assert_eq!(app_says(&t, "word"), "two");
}

#[test]
fn a_repository_cannot_make_helm_or_kustomize_fetch_what_the_worker_may_not() {
    let t = in_namespace("indirect");
    let outside = t.file("outside.json", r#"{"properties": {"word": {"const": "private"}}}"#);
    write_chart(&t, "repo/chart", "1.0.0");
    t.file(
        "repo/chart/values.schema.json",
        &json!({"$ref": format!("file://{outside}")}).to_string(),
    );
    let file = format!("x=http://127.0.0.1:{}/private", free_port().or_fail());
    let plugin = json!({"apiVersion": "builtin", "kind": "ConfigMapGenerator", "metadata": {"name": "x"}, "files": [file]});
    t.file("repo/overlay/plugin.yaml", &plugin.to_string());
    t.file("repo/overlay/kustomization.yaml", "generators: [plugin.yaml]");
    commit(&t, "repo", "one");
    let (_worker, git) = (allowing(&t, "repo", &[]), json!({"url": url(&t, "repo")}));
    run_deploy(&t, json!({"git": git, "kustomize": "overlay"})).exits(1).says("NotAllowed");
    let rendered = run_deploy(&t, json!({"git": git, "chart": {"ref": "chart"}})).succeeds();
    rendered.says("the values were not checked").never_says("private");
}
