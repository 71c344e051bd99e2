//! The manifests in `config/`, and the binary's own conveniences.

use super::endpoints::{ANY_PORT, Endpoints};
use super::in_repository;
use slipway_tests::api::Access;
use slipway_tests::harness::*;

const APP: &str = "
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: app, namespace: $NS}
    spec:
      selector: {matchLabels: {app: app}}
      template:
        metadata: {labels: {app: app}}
        spec:
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: app
              image: $IMAGE
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
";

const OPERATOR: &str = "
    ---
    {apiVersion: v1, kind: Namespace, metadata: {name: $NS}}
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: $STACK}
    rules: [{nonResourceURLs: [/metrics], verbs: [get]}]
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: $STACK}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $STACK}
    subjects: [{kind: ServiceAccount, name: default, namespace: $NS}]
";

/// Deploys a folder of `config/`, whose pods a namespace that enforces `restricted` must admit.
fn install(t: &Case, folder: &str, flags: &[&str]) {
    let deploy = ["deploy", "$STACK", "--image", "slipway=$IMAGE", "-f", &in_repository(folder)];
    t.command(&deploy).args(flags).run().succeeds();
}

/// No pod really runs here, so this runs the pod's command, with its variables, its settings file
/// and its account. `image.rs` runs the pod itself.
fn run_pod(t: &Case, namespace: &str) -> (Running, Access) {
    let pod = t.list(&format!("Pod/{namespace}")).remove(0);
    let container = pod.at("/spec/containers/0");
    assert_eq!(container["image"], IMAGE);
    let account = pod.text_or_empty("/spec/serviceAccountName");
    let access = t.access_as(&format!("ServiceAccount/{namespace}/{account}"));
    assert_eq!(container["args"], json!(["worker"]));
    // OpenShift refuses a pod that picks its own user.
    for security in [pod.at("/spec/securityContext"), container.at("/securityContext")] {
        assert_eq!([&security["runAsUser"], &security["runAsGroup"]], [&Value::Null; 2]);
    }
    let settings = t.get(&format!("ConfigMap/{namespace}/slipway-settings"));
    let settings = settings.text("/data/config.toml").expect("a settings file");
    let worker = t.worker_with(|mut worker| {
        for variable in container.items("/env") {
            let field = variable.text("/valueFrom/fieldRef/fieldPath");
            let field = field.and_then(|path| pod.text(&format!("/{}", path.replace('.', "/"))));
            let value = field.unwrap_or(variable.text_or_empty("/value"));
            worker = worker.env(variable.text_or_empty("/name"), value);
        }
        worker.env("SLIPWAY_LISTEN", ANY_PORT).settings(settings).access(&access)
    });
    for probe in ["/livenessProbe/httpGet/path", "/readinessProbe/httpGet/path"] {
        Endpoints::of(&worker).await_status(container.text_or_empty(probe), 200);
    }
    (worker, access)
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn the_cluster_wide_install_deploys_and_tears_down_anywhere() {
    let installer = Case::new("cluster-wide");
    install(&installer, "config/cluster-wide", &[]);
    let t = installer.sibling("tenant");
    let (_worker, access) = run_pod(&t, "slipway");
    t.command(&["doctor"]).access(&access).run().succeeds().says("ok       rights");

    t.deploy(&format!("{APP}{OPERATOR}"), &[]).succeeds();
    assert!(t.exists("ClusterRoleBinding/$STACK"));
    t.teardown(&[]).succeeds();
    assert!(!t.exists("Namespace/$NS") && !t.exists("ClusterRoleBinding/$STACK"));
    let audit = t.take_audit();
    let deletion = audit.iter().find(|it| it.verb == "delete" && it.resource == "namespaces");
    let user = deletion.map(|deletion| deletion.user.as_str());
    assert_eq!(user, Some("system:serviceaccount:slipway:slipway"));

    installer.teardown(&[]).succeeds();
    assert!(!t.exists("Namespace/slipway") && !t.exists("ClusterRole/slipway"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn the_single_namespace_install_works_there_and_nowhere_else() {
    let installer = Case::new("one-namespace");
    installer.create_namespace();
    let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    installer.patch("Namespace/$NS", json!({"metadata": {"labels": restricted}}));
    install(&installer, "config/single-namespace", &["-n", "$NS"]);
    let (t, namespace) = (installer.sibling("tenant"), &installer.names.namespace);
    let (_worker, access) = run_pod(&t, namespace);
    let doctor = t.command(&["doctor", "--record-namespace", namespace]).access(&access);
    doctor.run().succeeds().says("ok       record").says("warning  rights");

    let deploy = |namespace: &str| {
        let documents = t.objects(&APP.replace("$NS", namespace)).remove(0).0;
        let input = json!({"stack": "$STACK", "source": {"documents": [documents]}});
        t.execute_workflow("slipway.Deploy", &input)
    };
    deploy(namespace).succeeds();
    assert!(installer.exists("Deployment/app"));
    t.slipway(&["list", "--record-namespace", namespace]).succeeds().says("$STACK");
    deploy("default").exits(1).says("Denied").says("forbidden");
    t.execute_workflow("slipway.Teardown", &json!({"stack": "$STACK"})).succeeds();
    assert!(!installer.exists("Deployment/app"));
}

#[test]
fn the_binary_describes_itself_without_any_server() {
    let t = Case::new("describe").embedded();
    let run = |arguments: &[&str]| t.command(arguments).without_env("KUBECONFIG").run();
    run(&["--version"]).succeeds().says(concat!("slipway ", env!("CARGO_PKG_VERSION")));
    for shell in ["zsh", "fish"] {
        run(&["completions", shell]).succeeds().says("release-finalizer");
    }
    let script = run(&["completions", "bash"]).succeeds().stdout;
    let press_tab = "COMP_WORDS=(slipway tear) COMP_CWORD=1; _slipway slipway tear slipway";
    let bash = t.program("bash").stdin(&format!("{script}\n{press_tab}; echo $COMPREPLY"));
    assert_eq!(bash.run().succeeds().stdout, "teardown\n");

    let all = run(&["schema"]).succeeds().json();
    let types = "Deploy Plan Teardown Batch Apply WaitForReady Prune TeardownNamespace";
    let types = types.split(' ').map(|name| format!("slipway.{name}"));
    for name in types.chain(["result", "progress", "answer", "batch", "settings"].map(From::from)) {
        assert!(all["schemas"][&name]["properties"].is_object(), "{name}");
    }
    assert_eq!(run(&["schema", "batch"]).succeeds().json(), all["schemas"]["batch"]);
    run(&["schema", "nonesuch"]).exits(2).says("slipway.Deploy");
}
