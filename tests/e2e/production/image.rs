//! The manifests in `config/`, with pods that really run the image of `config/image/build.sh`.

use super::{BALANCER, CONFIG_MAP, in_repository};
use slipway_tests::api::kubeconfig;
use slipway_tests::harness::*;
use slipway_tests::sandbox::free_port;

/// The node must have the image under both names.
const FIRST: &str = "127.0.0.1:5000/slipway:1";
const SECOND: &str = "127.0.0.1:5000/slipway:2";
/// With these, only a handover can keep an operation going when its worker stops.
const NO_RETRIES: &str = "[profiles.long-infra]\nattempts = 1\nheartbeat-timeout = '15m'";
/// For the commands a context of their kubeconfig, and for a pod a name for its own cluster.
const CONTEXT: &str = "--context=sandbox";
const OPENSHIFT_USER: u32 = 1_000_680_000;

struct Install {
    /// Its stack is the install, and its task queue the one that the pods poll.
    t: Case,
    folder: &'static str,
    namespace: String,
    record_namespace: String,
    /// As OpenShift would set it.
    user: Option<u32>,
    git_url: String,
    _git: Running,
}

impl Install {
    fn new(t: Case, folder: &'static str, [namespace, record_namespace]: [&str; 2]) -> Self {
        t.create_namespace();
        let (git, git_url) = serve_repository(&t);
        let (namespace, record_namespace) = (t.expand(namespace), t.expand(record_namespace));
        let t = t.own_queue();
        Self { t, folder, namespace, record_namespace, user: None, git_url, _git: git }
    }

    /// The folder's objects, as its user would edit them, and moved to the node's network.
    fn manifest(&self) -> String {
        let t = &self.t;
        let read = |file: &str| {
            let path = in_repository(&format!("{}/{file}", self.folder));
            t.objects(&std::fs::read_to_string(path).or_fail())
        };
        let mut manifest = String::new();
        for mut object in ["access.yaml", "worker.yaml"].into_iter().flat_map(read) {
            match (object.kind(), object.name()) {
                ("ConfigMap", "slipway") => {
                    object.set(&["data", "TEMPORAL_ADDRESS"], &*t.sandbox().temporal.address);
                }
                ("ConfigMap", "slipway-settings") => {
                    let settings = object
                        .text_or_empty("/data/config.toml")
                        .replace(r#"task-queue = "slipway""#, r#"task-queue = "$STACK""#)
                        .replace("urls = []", &format!("urls = [{:?}]", self.git_url));
                    object.set(&["data", "config.toml"], settings + NO_RETRIES);
                }
                // `restricted` forbids the node's network. `install.rs` checks the pods against it.
                ("Namespace", _) => object.set(&["metadata", "labels"], json!({})),
                ("Deployment", _) => {
                    let arguments = object.0.pointer_mut("/spec/template/spec/containers/0/args");
                    let arguments = arguments.and_then(Value::as_array_mut).expect("arguments");
                    arguments.push(CONTEXT.into());
                    move_to_loopback(&mut object.0, &t.cluster().access.server);
                    if let Some(user) = self.user {
                        let path = ["spec", "template", "spec", "securityContext", "runAsUser"];
                        object.set(&path, user);
                    }
                }
                _ => {}
            }
            manifest += &format!("{}\n---\n", object.0);
        }
        manifest
    }

    fn command(&self, arguments: &[&str]) -> Invocation<'_> {
        self.t.command(arguments).args(&[CONTEXT, "--record-namespace", &self.record_namespace])
    }

    fn deploy(&self, stack: &str, manifest: &str) -> Invocation<'_> {
        let file = self.t.file(&format!("{}.yaml", self.t.expand(stack)), manifest);
        self.command(&["deploy", stack, "-f", &file, "-n", &self.namespace])
    }

    /// There is no worker yet, so this runs embedded.
    fn start(&self) {
        let install = self.deploy("$STACK", &self.manifest()).without_env("TEMPORAL_ADDRESS");
        install.args(&["--image", &format!("slipway={FIRST}")]).run().succeeds();
    }

    fn remove(&self) {
        let teardown = self.command(&["teardown", "$STACK", "--yes"]);
        teardown.without_env("TEMPORAL_ADDRESS").run().succeeds();
        assert!(self.pods().is_empty());
    }

    fn pods(&self) -> Vec<Object> {
        self.t.list(&format!("Pod/{}", self.namespace))
    }

    fn pod(&self) -> Object {
        let [pod] = <[Object; 1]>::try_from(self.pods()).expect("one pod");
        pod
    }

    fn in_pod(&self, script: &str) -> Run {
        let pod = self.pod();
        self.t.kubectl(&["exec", "-n", &self.namespace, pod.name(), "--", "sh", "-ec", script])
    }

    fn runs_as(&self, user: u32) {
        let script = r#"touch "$HOME/written" /tmp/written; ssh -V; id -u"#;
        assert_eq!(self.in_pod(script).succeeds().stdout.trim(), user.to_string());
        self.in_pod("slipway doctor").succeeds();
    }

    /// A command reads its sources itself. A workflow's are read by the worker, with its programs.
    fn deploy_in_worker(&self, source: &Value, context: Option<&str>) -> Run {
        let mut input = json!({"stack": "$STACK-app", "namespace": "$NS", "source": source});
        if let Some(context) = context {
            input["context"] = context.into();
        }
        self.t.execute_workflow("slipway.Deploy", &input)
    }

    fn deploys_from_git(&self) {
        let (t, git) = (&self.t, json!({"url": self.git_url}));
        self.deploy_in_worker(&json!({"git": git, "chart": {"ref": "chart"}}), None).succeeds();
        // Only a helm that reached the cluster knows this.
        let account = t.get("ServiceAccount/default");
        assert_eq!(t.get("ConfigMap/app").at("/data/word"), account.uid());
        self.deploy_in_worker(&json!({"git": git, "kustomize": "overlay"}), None).succeeds();
        assert_eq!(t.get("ConfigMap/app").at("/data/word"), "patched");

        let unlisted = json!({"git": {"url": format!("{}-other", self.git_url)}, "path": "."});
        self.deploy_in_worker(&unlisted, None).exits(1).says("NotAllowed");
        self.command(&["teardown", "$STACK-app", "--yes"]).run().succeeds();
        assert!(!t.exists("ConfigMap/app"));
    }

    /// The old pod begins both waits, and is gone before either can end.
    fn upgrades_itself_during_a_wait(&self) {
        let (t, old) = (&self.t, self.pod());
        let held = |name: &str| BALANCER.replace("$STACK, namespace: default", name);
        let waiting = self.deploy("$STACK-held", &held("tenant")).spawn();
        waiting.await_line("/tenant: ");
        let upgrade = self.deploy("$STACK", &(self.manifest() + &held("own")));
        let upgrade = upgrade.args(&["--image", &format!("slipway={SECOND}")]).spawn();
        upgrade.await_line("/own: ");
        t.await_gone(&format!("Pod/{}/{}", self.namespace, old.name()));
        assert!(waiting.is_running(), "{}", waiting.output());
        assert!(upgrade.is_running(), "{}", upgrade.output());

        let status = json!({"loadBalancer": {"ingress": [{"hostname": "held.test"}]}});
        for name in ["tenant", "own"] {
            t.patch_status(&format!("Service/{}/{name}", self.namespace), status.clone());
        }
        waiting.wait().succeeds();
        upgrade.wait().succeeds();
        let new = self.pod();
        assert_eq!(new.at("/spec/containers/0/image"), SECOND);
        assert_eq!(new.at("/status/containerStatuses/0/restartCount"), 0);
        self.command(&["teardown", "$STACK-held", "--yes"]).run().succeeds();
    }
}

/// The servers listen on the node's loopback, and nothing routes a Service's address. Pods there
/// share their ports, so each revision has one pod and a port of its own.
fn move_to_loopback(deployment: &mut Value, api_server: &str) {
    let port = free_port().or_fail();
    deployment["spec"]["replicas"] = 1.into();
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["hostNetwork"] = true.into();
    let container = &mut pod["containers"][0];
    container["ports"][0]["containerPort"] = port.into();
    for probe in ["livenessProbe", "readinessProbe"] {
        container[probe]["httpGet"]["host"] = "127.0.0.1".into();
    }
    let address = api_server.trim_start_matches("https://");
    let (api_host, api_port) = address.rsplit_once(':').expect("the server has a port");
    let variables = container["env"].as_array_mut().expect("variables");
    variables.retain(|variable| variable["name"] != "SLIPWAY_LISTEN");
    variables.extend([
        json!({"name": "SLIPWAY_LISTEN", "value": format!("127.0.0.1:{port}")}),
        json!({"name": "KUBERNETES_SERVICE_HOST", "value": api_host}),
        json!({"name": "KUBERNETES_SERVICE_PORT", "value": api_port}),
    ]);
}

/// A repository with a chart and a kustomization, each of a ConfigMap `app`. Returns its URL too.
fn serve_repository(t: &Case) -> (Running, String) {
    let app = |word: &str| {
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: app}}\ndata:\n  word: {word}")
    };
    let looked_up =
        r#"{{ (lookup "v1" "ServiceAccount" .Release.Namespace "default").metadata.uid }}"#;
    t.file("repo/chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    t.file("repo/chart/templates/app.yaml", &app(looked_up));
    t.file("repo/overlay/app.yaml", &app("plain"));
    t.file("repo/overlay/patch.yaml", &app("patched"));
    t.file("repo/overlay/kustomization.yaml", "resources: [app.yaml]\npatches: [path: patch.yaml]");
    let git = ["-C", "repo", "-c", "user.name=test", "-c", "user.email=test@example.com"];
    for arguments in [&["init"][..], &["add", "."], &["commit", "-m", "first"]] {
        t.program("git").args(&git).args(arguments).run().succeeds();
    }
    let port = free_port().or_fail();
    let serve = ["daemon", "--verbose", "--export-all", "--base-path=.", "--listen=127.0.0.1"];
    let daemon = t.program("git").args(&serve).args(&[&format!("--port={port}")]).spawn();
    daemon.await_line("Ready to rumble");
    (daemon, format!("git://127.0.0.1:{port}/repo"))
}

#[test]
#[ignore = "needs a cluster with a real kubelet on this machine, and the image"]
fn kubelet_real_runs_the_cluster_wide_install() {
    let t = Case::with_real_kubelet("image-wide");
    let install = Install::new(t, "config/cluster-wide", ["slipway", "slipway-system"]);
    let t = &install.t;
    install.start();
    install.runs_as(65532);
    install.deploys_from_git();
    install.upgrades_itself_during_a_wait();

    // A kubeconfig that comes later needs no restart.
    let source = json!({"documents": [t.objects(CONFIG_MAP).remove(0).0]});
    install.deploy_in_worker(&source, Some("east")).exits(1).says("has no context");
    let access = &t.cluster().access;
    let data = json!({"config": kubeconfig(&[("sandbox", access), ("east", access)])});
    let metadata = json!({"name": "slipway-kubeconfig", "namespace": "slipway"});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
    t.apply(&secret.to_string());
    // A change to the pod spares the wait for the kubelet's next round.
    let touch = json!({"metadata": {"annotations": {"touched": "yes"}}});
    t.patch(&format!("Pod/slipway/{}", install.pod().name()), touch);
    eventually("the kubelet has mounted it", || {
        install.in_pod("test -e ~/.kube/config").status.success()
    });
    install.deploy_in_worker(&source, Some("east")).succeeds();
    assert!(t.exists("ConfigMap/default/$STACK"));
    install.command(&["teardown", "$STACK-app", "--yes"]).run().succeeds();
    t.delete("Secret/slipway/slipway-kubeconfig");

    install.remove();
    assert!(!t.exists("Namespace/slipway"));
}

#[test]
#[ignore = "needs a cluster with a real kubelet on this machine, and the image"]
fn kubelet_real_runs_the_single_namespace_install_as_any_user() {
    let t = Case::with_real_kubelet("image-single");
    let mut install = Install::new(t, "config/single-namespace", ["$NS", "$NS"]);
    install.user = Some(OPENSHIFT_USER);
    install.start();
    install.runs_as(OPENSHIFT_USER);
    install.deploys_from_git();
    install.upgrades_itself_during_a_wait();
    // The command is an administrator's, so the refusal is of the pod's own account.
    install.deploy("$STACK-away", CONFIG_MAP).run().exits(1).says("serviceaccount:$NS:slipway");
    install.remove();
}
