//! Where manifests come from, and how they are read.

use super::manifests::*;
use super::steps::*;
use slipway_policy::identity::Digest;
use slipway_tests::harness::*;
use slipway_tests::proxy::LoopbackServer;
use slipway_tests::repository;
use std::fs;
use std::slice::from_ref;

fn plan_of(t: &Case, source: &[&str]) -> Run {
    t.command(&["plan", "$STACK", "-n", "$NS", "-o", "json"]).args(source).run()
}

#[test]
#[ignore = "takes over a minute"]
fn the_corpus_reaches_the_cluster_as_it_does_through_kubectl() {
    let t = Case::new("corpus");
    t.apply(
        "
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: things.example.com}
        spec:
          group: example.com
          scope: Namespaced
          names: {kind: Thing, plural: things}
          versions:
          - name: v1
            served: true
            storage: true
            schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}",
    );
    let specs = |objects: &[Object]| -> Value {
        objects.iter().map(|object| (object.name(), object.at("/spec").clone())).collect()
    };
    t.create_namespace();
    let corpus = fs::read_dir(repository().join("policy/tests/fixtures/yaml")).unwrap();
    let files: Vec<_> = corpus
        .map(|entry| entry.unwrap().path())
        .filter(|file| file.extension().is_some())
        .collect();
    assert!(!files.is_empty());
    for file in files {
        let file = file.display().to_string();
        let create =
            ["create", "--dry-run=server", "--validate=false", "-n", "default", "-o", "json"];
        let printed = t.program("kubectl").args(&create).args(&["-f", &file]).run().succeeds();
        let theirs = serde_json::Deserializer::from_str(&printed.stdout).into_iter::<Object>();
        let theirs: Vec<Object> = theirs.map(Result::unwrap).collect();
        t.slipway(&["deploy", "$STACK", "-n", "$NS", "--no-wait", "-f", &file]).succeeds();
        assert!(!theirs.is_empty(), "{file}");
        assert_eq!(specs(&t.list("Thing.example.com")), specs(&theirs), "{file}");
        for thing in &theirs {
            t.delete(&format!("Thing.example.com/{}", thing.name()));
        }
    }
}

#[test]
fn an_octal_mode_is_octal_and_big_streams_are_read() {
    let t = in_namespace("octal");
    let aliases: String = (0..200).map(|n| format!("  k{n}: *value\n")).collect();
    let yaml = "\
apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  containers: [{name: app, image: $IMAGE, command: [sleep, '3600']}]
  volumes: [{name: v, configMap: {name: c, defaultMode: 0644}}]
"
    .to_owned()
        + &"---\n# nothing\n".repeat(1100)
        + "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata:\n  first: &value x\n"
        + &aliases;
    t.deploy(&yaml, &["-n", "$NS", "--no-wait"]).succeeds();
    assert_eq!(t.get("Pod/p").at("/spec/volumes/0/configMap/defaultMode"), 420);
    assert_eq!(t.get("ConfigMap/c").at("/data/k199"), "x");
}

#[test]
fn files_folders_and_stdin_give_the_same_bundle() {
    let t = in_namespace("sources");
    let [a, b, c] = ["a", "b", "c"].map(plain);
    t.file("app/a.yaml", &bundle(from_ref(&a)));
    t.file("app/b.json", &b.to_string());
    t.file("app/inner/c.yml", &bundle(from_ref(&c)));
    t.file("app/README.md", "# Not a manifest");
    t.file("app/.a.yaml", "an editor's copy");
    let flat = plan_of(&t, &["-f", "app"]).succeeds().json();
    assert_eq!(actions(&flat), ["create ConfigMap/a", "create ConfigMap/b"]);
    let deep = plan_of(&t, &["-f", "app", "-R"]).succeeds().json();
    assert_eq!(actions(&deep).len(), 3);
    let named = plan_of(&t, &["-f", "app/inner/c.yml", "-f", "app"]).succeeds().json();
    assert_eq!(named["bundle"], deep["bundle"]);

    let list = json!({"apiVersion": "v1", "kind": "List", "items": [c, b, a]});
    let piped = t.command(&["deploy", "$STACK", "-n", "$NS", "-o", "json", "-f", "-"]);
    assert_eq!(piped.stdin(&list.to_string()).run().succeeds().json()["bundle"], deep["bundle"]);
    assert!(t.exists("ConfigMap/c"));

    t.file("app/0.yaml", &bundle(&[plain("a")]));
    plan_of(&t, &["-f", "app"]).exits(2).says("app/a.yaml:2").says("first at app/0.yaml:2");
}

#[test]
fn a_url_is_read_only_with_its_sha256() {
    let t = in_namespace("url");
    let text = bundle(&[plain("fetched")]);
    let digest = Digest::of(text.as_bytes()).short(64).to_owned();
    let site = axum::Router::new().route("/app.yaml", axum::routing::get(async move || text));
    let server =
        LoopbackServer::start(async |listener| axum::serve(listener, site).await).or_fail();
    let url = format!("http://{}/app.yaml", server.address);
    plan_of(&t, &["-f", &url]).exits(2).says("--sha256");
    plan_of(&t, &["-f", &url, "--sha256", &"0".repeat(64)]).exits(2).says(&digest);
    plan_of(&t, &["-f", &format!("{url}.gone#sha256={digest}")]).exits(2).says("404");
    t.slipway(&["deploy", "$STACK", "-n", "$NS", "-f", &url, "--sha256", &digest]).succeeds();
    assert!(t.exists("ConfigMap/fetched"));
}

#[test]
fn ten_redirects_are_followed_and_no_more() {
    let t = in_namespace("redirects");
    let text = bundle(&[plain("fetched")]);
    let digest = Digest::of(text.as_bytes()).short(64).to_owned();
    let mut site = axum::Router::new().route("/0", axum::routing::get(async move || text));
    for hops in 1..=11 {
        let next = axum::response::Redirect::to(&format!("/{}", hops - 1));
        site = site.route(
            &format!("/{hops}"),
            axum::routing::get(move || std::future::ready(next.clone())),
        );
    }
    let server =
        LoopbackServer::start(|listener| axum::serve(listener, site).into_future()).or_fail();
    let url = |hops: u32| format!("http://{}/{hops}#sha256={digest}", server.address);
    plan_of(&t, &["-f", &url(10)]).succeeds();
    plan_of(&t, &["-f", &url(11)]).exits(2).says("redirects too often");
}

#[test]
fn a_kustomization_is_built_by_kustomize_or_by_kubectl() {
    let t = in_namespace("kustomize");
    t.file("base/c.yaml", &bundle(&[plain("c")]));
    t.file("base/kustomization.yaml", "resources: [c.yaml]");
    t.file("prod/kustomization.yaml", "{resources: [../base], namePrefix: prod-}");
    t.slipway(&["deploy", "$STACK", "-n", "$NS", "-k", "prod"]).succeeds();
    assert!(t.exists("ConfigMap/prod-c"));

    let programs = t.folder().join("programs");
    fs::create_dir(&programs).unwrap();
    let plan = || {
        t.command(&["plan", "$STACK", "-n", "$NS", "-k", "prod", "--exit-code"])
            .env("PATH", &programs)
            .run()
    };
    plan().exits(2).says("needs the `kustomize` program");
    let kubectl = slipway_tests::tools::folder().or_fail().join("kubectl");
    std::os::unix::fs::symlink(kubectl, programs.join("kubectl")).unwrap();
    plan().succeeds().says("1 unchanged");

    plan_of(&t, &["-f", "base"]).exits(2).says("base/kustomization.yaml").says("with -k");
    t.file("prod/kustomization.yaml", "resources: [missing.yaml]");
    plan_of(&t, &["-k", "prod"]).exits(2).says("missing.yaml");
}

#[test]
fn helm_template_output_deploys_with_only_its_install_hooks() {
    let t = in_namespace("chart");
    let hook = |name, when| plain(name).annotated("helm.sh/hook", when);
    t.file("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
    t.file(
        "chart/templates/off.yaml",
        "{{- if false }}\nkind: Never\n{{- end }}\n# only a comment\n",
    );
    let unnamed =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "probe-"}});
    let objects = [
        plain("app"),
        hook("setup", "pre-install,pre-upgrade"),
        hook("check", "test"),
        hook("cleanup", "pre-delete, post-delete"),
        unnamed.annotated("helm.sh/hook", "test-success"),
    ];
    t.file("chart/templates/all.yaml", &bundle(&objects));
    let rendered = t.helm(&["template", "release", "chart"]).succeeds().stdout;
    let deploy = t.command(&["deploy", "$STACK", "-n", "$NS", "-o", "json", "-f", "-"]);
    let done = deploy.stdin(&rendered).run().succeeds().json();
    assert_eq!(actions(&done), ["create ConfigMap/app"]);
    let exists = ["setup", "check", "cleanup"].map(|name| t.exists(&format!("ConfigMap/{name}")));
    assert_eq!(exists, [true, false, false]);
    assert!(done["warnings"].to_string().contains("check: it is a Helm test hook"), "{done:#}");
}

#[test]
fn what_kubectl_get_prints_can_be_deployed_again() {
    let t = in_namespace("export");
    t.apply(&bundle(&[deployment("web"), service("web"), secret("s", json!({"k": "v"}))]));
    t.await_object("Deployment/web", |web| web.at("/status/replicas") == 1);
    let get = ["get", "-n", "$NS", "deployment/web", "service/web", "secret/s", "-o", "yaml"];
    let exported = t
        .kubectl(&[&get[..], &["--show-managed-fields"]].concat())
        .succeeds()
        .says("status:")
        .stdout;
    t.delete("Deployment/web");
    t.deploy(&exported, &[]).succeeds().says("1 created, 2 adopted");
    t.plan(&exported, &["--exit-code"]).succeeds();
    let marked = t.kubectl(&get).succeeds().says("slipway.dev/stack").stdout;
    t.deploy(&marked, &[]).succeeds();
    t.plan(&marked, &["--exit-code"]).succeeds();
}

#[test]
fn images_are_rewritten_for_a_mirror() {
    let t = in_namespace("image");
    let public = |name: &str| json!([{"name": name, "image": "public.test/busybox:1"}]);
    let web = deployment("web")
        .with("spec.replicas", 0)
        .with(CONTAINERS, public("app"))
        .with("spec.template.spec.initContainers", public("init"));
    let mirror = format!("public.test={}", IMAGE.split_once('/').unwrap().0);
    let note = config("note", json!({"image": "public.test/busybox:1"}));
    t.on("deploy", &[web.clone(), note], &["--image", &mirror]).succeeds();
    let live = t.get("Deployment/web");
    assert_eq!(live.at("/spec/template/spec/containers/0/image"), IMAGE);
    assert_eq!(live.at("/spec/template/spec/initContainers/0/image"), IMAGE);
    assert_eq!(t.get("ConfigMap/note").at("/data/image"), "public.test/busybox:1");
    t.on("plan", from_ref(&web), &["--image", "typo.test=x"])
        .succeeds()
        .says("--image typo.test=x matched no image");
    t.on("plan", &[web], &["--image", "nonsense"]).exits(2).says("FROM=TO");
}

#[test]
fn every_fault_is_told_at_once_and_nothing_changes() {
    let t = in_namespace("faults");
    let nameless = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}});
    let waved = plain("waved").annotated("slipway.dev/wave", "first");
    let old = deployment("old").with("apiVersion", "apps/v1beta1");
    t.file(
        "a.yaml",
        &bundle(&[plain("good"), nameless, object("$GROUP/v1", "Gadget", "g"), waved, old]),
    );
    t.file("b.yaml", &bundle(&[plain("good").with("metadata.namespace", "$NS")]));
    t.file("c.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n\tname: tabbed\n");
    t.take_audit();
    let files = ["-f", "a.yaml", "-f", "b.yaml", "-f", "c.yaml", "-f", "d.yaml", "-o", "json"];
    let report = t.command(&["deploy", "$STACK", "-n", "$NS"]).args(&files).run().exits(2).json();
    assert_eq!((&report["ok"], report.at("/error/code")), (&json!(false), &json!("InvalidInput")));
    let expected = [
        ("a.yaml:4: ", "metadata.name is missing"),
        ("a.yaml:6: ", "unknown kind"),
        ("a.yaml:8: ", "must be an integer"),
        ("a.yaml:10: ", "use v1"),
        ("b.yaml:2: ", "declared twice, first at a.yaml:2"),
        ("c.yaml:4: ", "tab"),
        ("d.yaml: ", "No such file"),
    ];
    let evidence = report.items("/error/evidence");
    assert_eq!(evidence.len(), expected.len(), "{report:#}");
    for (line, (place, cause)) in evidence.iter().filter_map(Value::as_str).zip(expected) {
        assert!(line.starts_with(place) && line.contains(cause), "{line}");
    }
    assert!(!t.take_audit().iter().any(|entry| entry.user == "admin" && entry.is_write()));
}
