//! A teardown leaks nothing, or says what it leaves. The tests stand in for provisioners, ingress
//! controllers and policy engines.

use super::support::*;
use slipway_tests::harness::*;

const VOLUME: &str = "PersistentVolume/$STACK";
const WEBHOOK: &str = "ValidatingWebhookConfiguration/$STACK";

fn claim() -> String {
    CLAIM.replace("spec: {", "spec: {storageClassName: $STACK, ")
}

/// Stands in for the provisioner `$GROUP`, which makes a volume for the claim.
fn provision(t: &Case, claim: &str, policy: &str) {
    let reference = format!("PersistentVolumeClaim/{claim}");
    let uid = t.await_object(&reference, |_| true).uid().to_owned();
    t.apply(&format!(
        "{{apiVersion: v1, kind: PersistentVolume,
  metadata: {{name: $STACK, annotations: {{pv.kubernetes.io/provisioned-by: $GROUP}}}},
  spec: {{capacity: {{storage: 150Gi}}, accessModes: [ReadWriteOnce], storageClassName: $STACK,
    persistentVolumeReclaimPolicy: {policy}, csi: {{driver: $GROUP, volumeHandle: disk-7}},
    claimRef: {{namespace: $NS, name: {claim}, uid: {uid}}}}}}}"
    ));
    // A change makes Kubernetes look at the claim now, and not at its next round.
    t.patch(&reference, json!({"metadata": {"annotations": {"example.com/provisioned": "true"}}}));
    t.await_object(&reference, |claim| claim.at("/status/phase") == "Bound");
}

fn await_release(t: &Case) {
    t.await_object(VOLUME, |volume| volume.at("/status/phase") == "Released");
}

/// A workload `controller` whose ClusterRole has this one rule.
fn controller(group: &str, resource: &str, verbs: &str) -> String {
    let rights = account_with_rights("controller", "$NS", group).replace(
        "resources: ['*'], verbs: ['*']",
        &format!("resources: [{resource}], verbs: [{verbs}]"),
    );
    bundle(&[&rights, &workload("Deployment", "controller", "$NS", "controller")])
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_volume_is_part_of_its_claims_delete() {
    let t = Case::new("volume");
    t.create_namespace();
    t.deploy(&claim(), &["--no-wait"]).succeeds();
    provision(&t, "data", "Delete");
    preview(&t, &[]).explains("deleted", VOLUME, "goes with PersistentVolumeClaim");
    t.apply(&format!(
        "{{apiVersion: v1, kind: Event, metadata: {{name: $STACK, namespace: default}},
  involvedObject: {{kind: PersistentVolume, name: $STACK, uid: {}}},
  reason: VolumeFailedDelete, message: the disk is attached}}",
        t.get(VOLUME).uid()
    ));

    teardown(&t, &["--timeout", "4s"], 1)
        .lists("blocked", &[VOLUME])
        .explains("blocked", VOLUME, "its provisioner $GROUP has not deleted it")
        .explains("blocked", VOLUME, "the disk is attached");
    let retry = t.command(&["retry", "$STACK"]).spawn();
    retry.await_line("PersistentVolume/$STACK to go");
    t.delete(VOLUME);
    retry.wait().succeeds().says(VOLUME);
    assert_gone(&t, &[RECORD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_provisioner_outlives_the_volume() {
    let t = Case::new("provisioner");
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $STACK}, provisioner: $GROUP}";
    let provisioner = controller("", "persistentvolumes", "list, create, delete");
    t.deploy(&bundle(&[NAMESPACE, class, &provisioner, &claim()]), &["--no-wait"]).succeeds();
    provision(&t, "data", "Delete");

    let teardown = t.command(&["teardown", "$STACK", "--yes"]).spawn();
    await_release(&t);
    teardown.await_line("PersistentVolume/$STACK to go");
    assert_standing(&t, &["Deployment/controller", "StorageClass/$STACK", "ClusterRole/$STACK"]);
    t.delete(VOLUME);
    teardown.wait().succeeds();
    assert_gone(&t, &["StorageClass/$STACK", "Namespace/$NS", RECORD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_retained_volume_is_listed_with_its_handle_and_size() {
    let t = Case::new("retained");
    t.deploy(&bundle(&[NAMESPACE, &claim()]), &["--no-wait"]).succeeds();
    provision(&t, "data", "Retain");
    let shown = t.slipway(&["teardown", "$STACK", "--preview"]).succeeds().stdout;
    assert!(shown.ends_with("\n1 volume (150Gi) stays\n"), "{shown}");

    let report = foretold_teardown(&t, &[], 0);
    let left = report.item("leftBehind", VOLUME);
    assert_eq!([&left["handle"], &left["size"]], ["disk-7", "150Gi"]);
    t.delete(VOLUME);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_ingress_controller_outlives_a_strangers_ingress() {
    let t = Case::private("ingress");
    let class = "{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: edge},
  spec: {controller: example.com/edge}}";
    let controller = controller("networking.k8s.io", "ingresses", "list, watch, update");
    t.deploy(&bundle(&[NAMESPACE, class, &controller]), &[]).succeeds();
    let theirs = "Ingress/default/theirs";
    t.apply(
        "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: theirs, namespace: default},
  spec: {ingressClassName: edge, defaultBackend: {service: {name: web, port: {number: 80}}}}}",
    );
    hold(&t, theirs);
    t.patch_status(
        theirs,
        json!({"loadBalancer": {"ingress": [{"hostname": "edge.example.com"}]}}),
    );

    teardown(&t, &[], 1).lists("deleted", &[]).explains(
        "blocked",
        "Ingress/theirs",
        "must finalize it",
    );
    assert_standing(&t, &["Deployment/controller", "IngressClass/edge"]);
    let release = format!("{theirs}={FINALIZER}");
    let report = foretold_teardown(&t, &["--release-finalizer", &release], 0);
    assert_eq!(report.item("leftBehind", "Ingress/theirs")["address"], "edge.example.com");
}

/// It fails closed, for the pods of the test's namespace.
const REGISTERED: &str = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
  metadata: {name: $STACK},
  webhooks: [{name: hook.$GROUP, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Fail,
    clientConfig: {service: {name: engine, namespace: $NS}},
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}},
    rules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}]}";

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_webhook_that_the_pods_registered_keeps_its_backend_or_goes_with_it() {
    let t = Case::new("registered");
    let engine = workload("Deployment", "engine", "$NS", "default");
    t.deploy(&bundle(&[NAMESPACE, &engine, &service("engine"), CONFIG]), &[]).succeeds();
    t.apply(REGISTERED);

    foretold_teardown(&t, &[], 3)
        .lists("deleted", &["ConfigMap/config"])
        .lists("leftBehind", &[WEBHOOK])
        .explains("retained", "Deployment/engine", "ValidatingWebhookConfiguration")
        .has_line("next", "--delete-leftovers");
    assert_standing(&t, &["Deployment/engine", "Service/engine"]);

    hold(&t, "Deployment/engine");
    let teardown =
        t.command(&["teardown", "$STACK", "--yes", "--delete-leftovers", "--remote"]).spawn();
    t.await_object("Deployment/engine", is_terminating);
    assert_gone(&t, &[WEBHOOK]);
    t.apply(REGISTERED);
    finalize(&t, "Deployment/engine");
    teardown.wait().succeeds().says("--delete-leftovers:");
    assert_gone(&t, &[WEBHOOK, "Namespace/$NS", RECORD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stateful_sets_claims_are_listed_and_go_with_delete_leftovers() {
    let t = Case::new("leftovers");
    let templates =
        "volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: $STACK,
    accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}], selector:";
    let set = workload("StatefulSet", "db", "$NS", "default").replace("selector:", templates);
    t.deploy(&bundle(&[NAMESPACE, &set]), &["--no-wait"]).succeeds();
    provision(&t, "data-db-0", "Retain");
    let made = "PersistentVolumeClaim/data-db-0";
    t.slipway(&["teardown", "$STACK", "--yes", "--hold", "1h", "--delete-leftovers"]).exits(2);

    let report = foretold_teardown(&t, &[], 3);
    assert_eq!(report.item("leftBehind", made)["handle"], "disk-7");
    t.patch(made, json!({"metadata": {"labels": {"slipway.dev/keep": "true"}}}));
    foretold_teardown(&t, &["--delete-leftovers"], 3).explains("retained", made, "keep mark");
    t.patch(made, json!({"metadata": {"labels": {"slipway.dev/keep": null}}}));
    foretold_teardown(&t, &["--delete-leftovers"], 0)
        .lists("deleted", &[made, "Namespace/$NS"])
        .lists("leftBehind", &[VOLUME]);
    t.delete(VOLUME);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_strangers_finalizer_in_a_namespaces_spec_is_named_and_can_be_released() {
    let t = Case::new("spec-finalizer");
    t.deploy(NAMESPACE, &[]).succeeds();
    let mut namespace = t.get("Namespace/$NS");
    namespace.set(&["spec", "finalizers"], json!(["kubernetes", FINALIZER]));
    let file = t.file("namespace.json", &namespace.0.to_string());
    t.kubectl(&["replace", "--raw", "/api/v1/namespaces/$NS/finalize", "-f", &file]).succeeds();

    let release = format!("Namespace/$NS={FINALIZER}");
    teardown(&t, &["--timeout", "2s"], 1).has_line("next", &release);
    t.await_object("Namespace/$NS", |it| it.items("/spec/finalizers").len() == 1);
    t.slipway(&["explain", "Namespace/$NS"]).says(FINALIZER).never_says("what is in it");
    teardown(&t, &["--release-finalizer", &release], 0);
    assert_gone(&t, &["Namespace/$NS"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_namespaces_admin_loses_no_dependent_that_it_cannot_see() {
    let t = Case::new("unlisted").own_queue();
    t.create_namespace();
    t.apply(&crd("$GROUP", "Widget"));
    t.apply(
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: admin, namespace: $NS}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: admin, namespace: $NS},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin},
  subjects: [{kind: ServiceAccount, name: admin, namespace: $NS}]}",
    );
    let access = t.access_as("ServiceAccount/admin");
    let _worker = t.worker_with(|worker| worker.access(&access));
    let web = workload("Deployment", "web", "$NS", "default");
    let records = ["--record-namespace", "$NS"];
    t.deploy(&bundle(&[CONFIG, &web]), &records).succeeds();
    let uid = t.get("ConfigMap/config").uid().to_owned();
    let owned =
        format!("ownerReferences: [{{apiVersion: v1, kind: ConfigMap, name: config, uid: {uid}}}]");
    t.apply(&bare("$GROUP/v1", "Widget", "w", &owned));
    // The garbage collector learns of a new kind at its next round, and orphans only what it knows.
    t.apply(&bare(
        "$GROUP/v1",
        "Widget",
        "probe",
        &owned.replace("config", "gone").replace(&uid, "none"),
    ));
    t.await_gone("Widget/probe");

    teardown(&t, &records, 0)
        .lists("deleted", &["ConfigMap/config", "Deployment/web"])
        .has_line("warnings", "are orphaned, and stay")
        .has_line("warnings", "only in record namespace $NS");
    assert!(t.get("Widget/w").items("/metadata/ownerReferences").is_empty());
    assert!(t.list("Pod").is_empty() && t.list("ReplicaSet").is_empty());
}

#[test]
#[ignore = "needs a cluster with a real kubelet on this machine, and its host-path provisioner"]
fn kubelet_real_loses_a_volumes_folder_before_the_teardown_returns() {
    let t = Case::with_real_kubelet("host-path");
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $STACK},
  provisioner: kubernetes.io/host-path}";
    let writer = "{apiVersion: batch/v1, kind: Job, metadata: {name: writer, namespace: $NS},
  spec: {template: {spec: {restartPolicy: Never,
    volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
    containers: [{name: main, image: '$IMAGE', command: [sh, -c, 'echo written > /data/file'],
      volumeMounts: [{name: data, mountPath: /data}]}]}}}}";
    t.deploy(&bundle(&[NAMESPACE, class, &claim(), writer]), &[]).succeeds();
    let name = t.get("PersistentVolumeClaim/data").text_or_empty("/spec/volumeName").to_owned();
    let volume = format!("PersistentVolume/{name}");
    let folder = std::path::PathBuf::from(t.get(&volume).text_or_empty("/spec/hostPath/path"));
    assert_eq!(std::fs::read_to_string(folder.join("file")).or_fail(), "written\n");

    teardown(&t, &[], 0).explains("deleted", &volume, "goes with PersistentVolumeClaim");
    assert!(!folder.exists());
}
