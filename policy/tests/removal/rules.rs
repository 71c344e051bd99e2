//! One table for each of the rules.

use crate::case::*;
use crate::model::RENEWED;
use crate::objects::*;
use serde_json::json;
use slipway_policy::kro;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::removal::{Approved, RULES, UnknownFact};
use slipway_policy::stack::inventory::EntryOrigin;
use slipway_policy::stack::marks;

#[test]
fn every_rule_has_a_table() {
    for rule in &RULES {
        let test = format!("#[test]\nfn {}() {{", rule.name.replace('-', "_"));
        assert!(include_str!("rules.rs").contains(&test), "{} has no test", rule.name);
    }
}

#[test]
fn not_declared() {
    let (event, declared) = ("Event/n/e", "this stack still declares it");
    let old = || ours(event).with("apiVersion", "v1");
    case([old()]).declaring(ours(event)).keeps(event, declared);
    case([old()])
        .declaring(ours(event))
        .recording(event, |it| it.uid = None)
        .keeps(event, declared);
    case([old()]).declaring(ours(event).with("metadata.uid", "another")).deletes(&[event]);
    case([ours(WEB)]).declaring(ours(CONFIG).owned_by(WEB)).keeps(CONFIG, declared);
    let app = ours(APP).reconciled("ConfigMap", "");
    case([app]).declaring(ours(CONFIG).child_of(APP)).keeps(CONFIG, declared);
}

#[test]
fn owned() {
    case([ours(CONFIG), ours(HOME), crd()]).deletes(&[CONFIG, HOME, WIDGETS]);
    let recorded = |object| case([object]).recording(CONFIG, |_| {});
    recorded(strangers(CONFIG)).keeps(CONFIG, "no longer carries");
    recorded(strangers(CONFIG).of_stack("theirs")).keeps(CONFIG, "now belongs to stack theirs");
    recorded(ours(CONFIG).with("metadata.managedFields", json!([]))).keeps(CONFIG, "field manager");
    case([ours(CONFIG)])
        .recording(CONFIG, |it| it.uid = Some("old".into()))
        .keeps(CONFIG, "new UID");
    case([ours(CLAIM)])
        .recording(CLAIM, |it| it.origin = EntryOrigin::Adopted)
        .keeps(CLAIM, "adopted");
    let shared = ours(HOME).labelled(&marks::holder_label(&stack("theirs")), "held");
    case([shared]).keeps(HOME, "still held by stack theirs");
    case([ours(CONFIG)])
        .unreadable(CONFIG, UnknownFact::Failed)
        .keeps(CONFIG, "could not be checked");
    let theirs = strangers(CONFIG).of_stack("theirs").owned_by(WEB);
    case([ours(WEB), theirs]).keeps(CONFIG, "belongs to stack theirs").and_deleted(&[WEB]);
}

#[test]
fn no_keep_mark() {
    for (name, value, keeps) in [
        (marks::KEEP, "", true),
        ("helm.sh/resource-policy", " Keep ", true),
        ("helm.sh/resource-policy", "delete", false),
        ("kustomize.toolkit.fluxcd.io/prune", "Disabled", true),
        ("kustomize.toolkit.fluxcd.io/prune", "enabled", false),
        ("kustomize.toolkit.fluxcd.io/reconcile", "disabled", true),
        ("kustomize.toolkit.fluxcd.io/ssa", "Ignore", true),
        ("kustomize.toolkit.fluxcd.io/ssa", "Merge", false),
        ("argocd.argoproj.io/sync-options", "Replace=true, Prune=confirm", true),
        ("argocd.argoproj.io/sync-options", "Delete=confirm", true),
        ("argocd.argoproj.io/sync-options", "PruneLast=true", false),
    ] {
        for object in [ours(CONFIG).labelled(name, value), ours(CONFIG).annotated(name, value)] {
            if keeps {
                case([object]).keeps(CONFIG, name);
            } else {
                case([object]).deletes(&[CONFIG]);
            }
        }
    }
    // A ReplicaSet keeps the annotations that its Deployment once had.
    let revision = strangers("ReplicaSet/n/web").controlled_by(WEB).kept();
    case([ours(WEB), revision]).deletes(&["ReplicaSet/n/web"]);
}

#[test]
fn approved() {
    let (unapproved, unlisted) = ("not among the objects that were approved", "not on the list");
    case([ours(CONFIG), ours(WEB)]).approving(&[WEB]).keeps(CONFIG, unapproved).and_deleted(&[WEB]);
    case([ours(CONFIG)]).approving(&[]).asking(|it| it.forget = true).keeps(CONFIG, unapproved);
    case([ours(SET), pod_of(SET, &[])]).approving(&[SET]).deletes(&["Pod/n/p"]);
    case([ours(SET), strangers(CLAIM).owned_by(SET)]).approving(&[SET]).keeps(CLAIM, unapproved);
    let family = [ours(APP).reconciled("ConfigMap", ""), strangers(CONFIG).child_of(APP)];
    case(family).approving(&[APP]).keeps(CONFIG, unapproved);
    let occupied = |listed: &[&str]| {
        let objects = [ours(HOME), strangers(SET), pod_of(SET, &[])];
        case(objects).asking(|request| {
            request.delete_occupants = set(&["n"]);
            request.approved = Approved::Occupants(set(listed));
        })
    };
    occupied(&[]).keeps(SET, unlisted);
    occupied(&[SET]).deletes(&[HOME, "Pod/n/p"]);
}

#[test]
fn not_moved() {
    let moved = || case([ours(CLAIM)]).recording(CLAIM, |it| it.moved_to = Some("staging".into()));
    moved().declaring(ours(CONFIG)).keeps(CLAIM, "--allow-move");
    moved().deletes(&[CLAIM]);
}

#[test]
fn not_controlled() {
    let issued = || ours(CONFIG).controlled_by(WIDGET);
    let after = case([issued()]).declaring(ours(WIDGET)).keeps(CONFIG, "controls it now");
    assert!(!after.record.contains_key(&key(CONFIG)));
    case([issued(), strangers(WIDGET)]).keeps(CONFIG, "controls it now");
    case([issued(), ours(WIDGET)]).deletes(&[CONFIG, WIDGET]);
    case([ours(CONFIG).owned_by(WIDGET)]).declaring(ours(WIDGET)).deletes(&[CONFIG]);
    let fields = json!({"f:metadata": {"f:ownerReferences": {}}});
    let by_manifest =
        json!([{"manager": "slipway:ours", "operation": "Apply", "fieldsV1": fields}]);
    case([issued().with("metadata.managedFields", by_manifest), strangers(WIDGET)])
        .deletes(&[CONFIG]);
    let app = ours(APP).reconciled("ConfigMap", "");
    case([ours(CONFIG).child_of(APP)]).declaring(app).keeps(CONFIG, "controls it now");
}

#[test]
fn not_in_use() {
    let (account, needs) = ("ServiceAccount/n/web", "Deployment/n/web still needs it");
    for id in [CONFIG, CLAIM, account, "Secret/n/key"] {
        case([ours(id)]).declaring(ours(WEB).using(&[id])).keeps(id, needs);
        case([ours(id), pod_of(WEB, &[id])]).declaring(ours(WEB)).keeps(id, needs);
        case([ours(id), ours(WEB).using(&[id]).kept()]).keeps(id, needs);
        case([ours(id), ours(WEB).using(&[id]), pod_of(WEB, &[id])]).deletes(&[id]);
    }
    case([ours(CONFIG)])
        .declaring(ours("CronJob/n/c").using(&[CONFIG]))
        .keeps(CONFIG, "CronJob/n/c");
    let optional = json!([{"envFrom": [{"configMapRef": {"name": "config", "optional": true}}]}]);
    case([ours(CONFIG)])
        .declaring(ours(WEB).with("spec.template.spec.containers", optional))
        .deletes(&[CONFIG]);
    let old_pod = || pod_of(WEB, &[CONFIG]);
    for ended in [old_pod().with("status.phase", "Failed"), old_pod().terminating()] {
        case([ours(CONFIG), ended]).declaring(ours(WEB)).deletes(&[CONFIG]);
    }
    let rolling = case([ours(CONFIG), old_pod()]).declaring(ours(WEB));
    rolling.asking(|request| request.rolling = [key(WEB)].into()).deletes(&[CONFIG]);
    let guest = || strangers("Pod/n/guest").using(&[CLAIM, CONFIG]);
    case([ours(CLAIM), ours(CONFIG), guest()]).keeps(CLAIM, "Pod/n/guest").and_deleted(&[CONFIG]);
    case([ours(CLAIM)])
        .unreadable("Pod/n/p", UnknownFact::Forbidden)
        .keeps(CLAIM, "could not be checked");

    let hook = "Service/n/hook";
    let backend = || {
        [
            with_conversion(crd(), "n", "hook"),
            service(hook, WEB),
            ours(WEB).using(&[CONFIG]),
            ours(CONFIG),
        ]
    };
    case(backend()).deletes(&[hook, WEB, CONFIG, WIDGETS]);
    for id in [hook, WEB, CONFIG] {
        case(backend().into_iter().chain([strangers("Widget/away/w")])).keeps(id, "still needs it");
    }
    // The rights go in a later phase, when the record no longer knows of the Deployment.
    let operator = [
        crd(),
        ours("Deployment/ops/operator").using(&[]),
        ours(WEB).using(&[account]).kept(),
        ours(account),
    ];
    let everything = operator.into_iter().chain(operator_rights("ops", "default"));
    case(everything.chain([ours("ClusterRole/web"), bound("web")]))
        .asking(|it| it.forget = true)
        .keeps("ClusterRole/web", "ClusterRoleBinding/web");
}

fn bound(account: &str) -> Object {
    let [_, binding] = operator_rights("n", account);
    let id = format!("ClusterRoleBinding/{account}");
    binding.with("metadata.name", account).with("metadata.uid", id).with("roleRef.name", account)
}

#[test]
fn nothing_to_finalize() {
    let with = |widget: Object| {
        let operator = [crd(), ours(WEB).using(&[]), widget];
        case(operator.into_iter().chain(operator_rights("n", "default")))
    };
    with(ours(WIDGET).finalized()).deletes(&[WIDGET, WEB]);
    with(strangers(WIDGET)).deletes(&[WEB]);
    with(strangers(WIDGET).finalized()).keeps(WEB, "it is not this stack's");
    with(ours(WIDGET).finalized().kept()).keeps(WEB, "must finalize Widget");
    with(strangers(WIDGET).finalized())
        .asking(|it| it.forget = true)
        .keeps(WEB, "must finalize Widget");
    with(strangers(WIDGET))
        .unreadable(WIDGET, UnknownFact::Forbidden)
        .keeps(WEB, "could not be listed");
}

#[test]
fn in_order() {
    let first = "Namespace/n must go first";
    case([ours(HOME), strangers(CONFIG), crd()]).keeps(WIDGETS, first);
    case([ours(HOME), strangers(CONFIG), graph(json!([]))]).keeps(GRAPH, first);
    let as_deployer = |more: Object| {
        let mut case =
            case([bound("deployer"), ours("ServiceAccount/n/deployer"), ours(HOME), more]);
        case.cluster.caller.user = "system:serviceaccount:n:deployer".to_owned();
        case
    };
    as_deployer(ours(CONFIG)).deletes(&["ClusterRoleBinding/deployer", HOME, CONFIG]);
    as_deployer(ours("Secret/away/s").kept()).keeps("ClusterRoleBinding/deployer", "must go first");
    as_deployer(strangers(CONFIG)).keeps("ClusterRoleBinding/deployer", first);
    // A last step that was cut short has left the namespace with an owner.
    let chained = ours(HOME).owned_by("ClusterRole/r");
    case([ours("ClusterRole/r"), chained, strangers(CONFIG)]).keeps(HOME, "it holds ConfigMap");
}

#[test]
fn kro_children() {
    let app = || ours(APP).reconciled("App.kro.run,ConfigMap,Namespace,StatefulSet.apps", "");
    let (child, tenant) = (|| strangers(CONFIG).child_of(APP), "Namespace/tenant");
    assert_eq!(case([app(), child()]).deletes(&[CONFIG]).deleted, set(&[APP, CONFIG]));
    case([app(), child().kept()]).keeps(CONFIG, "kro would delete its child ConfigMap/n/config");
    let older = || child().with("metadata.creationTimestamp", json!(at(-2000)));
    case([app(), older()]).keeps(CONFIG, "kro adopted it");
    case([app(), older().labelled(kro::INSTANCE_ID, "an earlier instance")])
        .keeps(CONFIG, "kro adopted it");
    let inner = strangers("App/n/inner").child_of(APP).reconciled("ConfigMap", "");
    case([app(), inner, strangers(CONFIG).child_of("App/n/inner").kept()])
        .keeps(CONFIG, "keep mark");
    let data = strangers(CLAIM).owned_by(SET).kept();
    case([app(), strangers(SET).child_of(APP), data]).keeps(CLAIM, "keep mark");
    case([app(), child()])
        .unreadable(CONFIG, UnknownFact::Forbidden)
        .keeps(APP, "could not be checked");
    let occupied = || [app(), strangers(tenant).child_of(APP), strangers("Secret/tenant/s")];
    case(occupied()).keeps("Secret/tenant/s", "it holds Secret/tenant/s");
    let waiver = Vec::leak(vec![tenant.parse().unwrap()]);
    case(occupied()).asking(|request| request.let_kro_delete = waiver).deletes(&[tenant]);

    let unmarked = || ours(APP).with("metadata.finalizers", json!([kro::FINALIZER]));
    let rgd = || graph(json!([{"template": {"apiVersion": "v1", "kind": "ConfigMap"}}]));
    let ready = json!([{"type": "Ready", "status": "True"}]);
    case([unmarked()]).keeps(APP, kro::SUPPORTED);
    case([unmarked(), rgd(), child()]).keeps(APP, kro::SUPPORTED);
    case([unmarked().with("status.conditions", ready), rgd()]).keeps(APP, kro::SUPPORTED);
    case([unmarked(), rgd()]).deletes(&[APP]);

    let message = "different ApplySet: n/config (/v1, Kind=ConfigMap) belongs to";
    let contesting = |version| {
        let app = app().with("status.conditions", json!([{"message": message}]));
        case([
            app.labelled("kro.run/kro-version", version),
            strangers(CONFIG).child_of("App/n/rival"),
        ])
    };
    contesting("v0.9.3").keeps(APP, "it contests ConfigMap/n/config");
    contesting("devel").keeps(APP, "it contests ConfigMap/n/config");
    contesting("v0.9.4").deletes(&[APP]);
}

#[test]
fn dependents() {
    let (data, pod) = (|| strangers(CLAIM).controlled_by(SET), "Pod/n/p");
    let database = |claim| case([ours(SET), pod_of(SET, &[CLAIM]), claim]);
    assert_eq!(database(data()).deletes(&[pod]).deleted, set(&[SET, CLAIM]));
    database(data().kept()).keeps(CLAIM, "keep mark").and_deleted(&[SET, pod]);
    database(data()).replacing(SET).keeps(CLAIM, "replacement").and_deleted(&[SET, pod]);
    database(data()).unreadable(CLAIM, UnknownFact::Failed).keeps(SET, "could not be checked");
    let deleting =
        ours(SET).with("spec.persistentVolumeClaimRetentionPolicy.whenDeleted", "Delete");
    case([deleting, data()])
        .unreadable(CLAIM, UnknownFact::Forbidden)
        .keeps(SET, "could not be checked");
    case([ours(SET)]).unreadable(CLAIM, UnknownFact::Forbidden).deletes(&[SET]);
    case([ours(SET)]).unreadable(WIDGET, UnknownFact::Failed).deletes(&[SET]);
    case([ours(SET), data(), strangers("Pod/n/guest").using(&[CLAIM])]).keeps(CLAIM, "Pod/n/guest");
    let nested = |claim| case([ours(WIDGET), strangers(SET).controlled_by(WIDGET), claim]);
    assert_eq!(nested(data()).deletes(&[SET]).deleted, set(&[WIDGET, CLAIM]));
    nested(data().kept()).keeps(WIDGET, "the garbage collector would delete");
    let shared = case([ours(SET), strangers(WEB), data().owned_by(WEB)]).deletes(&[SET]);
    assert_eq!(shared.deleted, set(&[SET]));
    let tenant = [ours("Tenant/t"), strangers(HOME).controlled_by("Tenant/t"), strangers(CONFIG)];
    case(tenant).keeps(CONFIG, "it holds ConfigMap/n/config");
    case([ours(CONFIG).owned_by(WEB), ours(WEB).owned_by(CONFIG)]).deletes(&[CONFIG, WEB]);
}

#[test]
fn empty() {
    case([ours(HOME), ours(WEB), pod_of(WEB, &[]), strangers("ServiceAccount/n/default")])
        .deletes(&[HOME]);
    case([ours(HOME), strangers(CONFIG)]).keeps(HOME, "it holds ConfigMap/n/config");
    case([ours(HOME)])
        .unreadable(WIDGET, UnknownFact::Forbidden)
        .keeps(HOME, "could not be checked");
    let disposable = || ours(HOME).labelled(marks::DISPOSABLE, "true");
    assert_eq!(case([disposable(), strangers(CONFIG)]).deletes(&[]).deleted, set(&[HOME, CONFIG]));
    case([disposable(), strangers(CONFIG).kept()]).keeps(CONFIG, "keep mark");

    let lease = |holder: &str| {
        let spec =
            json!({"holderIdentity": holder, "renewTime": at(0), "leaseDurationSeconds": 15});
        strangers("Lease/n/leader").with("spec", spec)
    };
    let app = "App/away/one";
    let own = || vec![ours(HOME)];
    let kros = || vec![ours(app).reconciled("Namespace,Pod", "n"), strangers(HOME).child_of(app)];
    let collected = || vec![ours("Tenant/t"), strangers(HOME).controlled_by("Tenant/t")];
    for objects in [own(), kros(), collected()] {
        let with = |lease| case(objects.iter().cloned().chain([lease]));
        with(lease("stranger").labelled(RENEWED, "true")).keeps(HOME, "Lease/n/leader");
        with(lease("stranger")).deletes(&[HOME]);
    }
    let leader = [strangers("Pod/n/p").child_of(app), lease("p_1234").labelled(RENEWED, "true")];
    case(kros().into_iter().chain(leader)).deletes(&[HOME]);
}

#[test]
fn crd_unclaimed() {
    case([crd()]).asking(|request| request.keep_crds = true).keeps(WIDGETS, "--keep-crds");
    let schema = json!({"group": "example.com", "kind": "Widget"});
    let claimant = strangers("ResourceGraphDefinition/heir").with("spec.schema", schema);
    case([crd(), claimant]).keeps(WIDGETS, "heir claims it");
    case([crd()]).unreadable(GRAPH, UnknownFact::Forbidden).keeps(WIDGETS, "could not be checked");
    let generated = strangers(APPS).labelled(kro::RGD_NAME, "app");
    case([graph(json!([])), generated]).deletes(&[GRAPH, APPS]);
}

#[test]
fn kind_unused() {
    let remain = "objects of its kind remain";
    case([crd(), ours(WIDGET)]).deletes(&[WIDGETS]);
    case([crd(), strangers(WIDGET)]).keeps(WIDGET, remain);
    case([graph(json!([])), strangers(APP)]).keeps(GRAPH, remain);
    case([crd(), strangers(WIDGET).owned_by(WEB), ours(WEB)]).deletes(&[WIDGETS]);
    case([crd()]).unreadable(WIDGET, UnknownFact::Failed).keeps(WIDGETS, "could not be checked");
    let installed = strangers(WIDGETS).with("spec", crd().0["spec"].clone()).owned_by("Tenant/t");
    case([ours("Tenant/t"), installed, strangers(WIDGET)]).keeps(WIDGET, remain);
}

const VOLUME: &str = "PersistentVolume/data";
const ENGINE: &str = "Service/n/engine";

#[test]
fn volume() {
    let with = |policy, change: fn(Object) -> Object| {
        let [claim, volume] = with_volume(ours(CLAIM), policy);
        case([claim, change(volume)])
    };
    assert!(with("Delete", |it| it).deletes(&[CLAIM, VOLUME]).deleted.contains(VOLUME));
    with("Delete", Build::kept).keeps(CLAIM, "keep mark");
    with("Recycle", Build::kept).keeps(CLAIM, "keep mark");
    with("Delete", |it| it.of_stack("theirs")).keeps(CLAIM, "belongs to stack theirs");
    with("Delete", |it| it)
        .unreadable(VOLUME, UnknownFact::Failed)
        .keeps(CLAIM, "could not be checked");
    assert_eq!(with("Retain", Build::kept).deletes(&[CLAIM]).left_behind, set(&[VOLUME]));
    let unreadable = with("Delete", |it| it).unreadable(VOLUME, UnknownFact::Forbidden);
    assert_eq!(unreadable.deletes(&[CLAIM]).left_behind, set(&[VOLUME]));
    let [claim, volume] = with_volume(strangers(CLAIM).controlled_by(SET), "Delete");
    case([ours(SET), claim, volume.kept()]).keeps(CLAIM, "keep mark").and_deleted(&[SET]);
}

#[test]
fn backends_go() {
    let engine = |caller: Object| case([ours(WEB).using(&[]), service(ENGINE, WEB), caller]);
    let taking = |caller| engine(caller).asking(|it| it.delete_leftovers = true);
    let registered = || webhook(&[ENGINE]).annotated(crate::model::WORKLOAD, WEB);
    let needed = "policy still needs it";
    engine(registered()).keeps(WEB, needed).keeps(ENGINE, needed);
    engine(with_conversion(strangers(WIDGETS), "n", "engine")).keeps(WEB, "still needs it");
    let mut taken = taking(registered()).approving(&[WEBHOOK, WEB, ENGINE]);
    taken.run();
    assert_eq!(taken.cluster.all().count(), 0);
    taking(registered()).approving(&[WEB, ENGINE]).keeps(WEB, needed);
    taking(registered().kept()).keeps(WEB, needed);
    taking(registered().of_stack("theirs")).keeps(WEB, needed);
    taking(webhook(&[ENGINE, "Service/away/engine"])).keeps(WEB, needed);
    taking(with_conversion(strangers(WIDGETS), "n", "engine")).keeps(WEB, "still needs it");
    let mut shared = taking(registered());
    shared.cluster.put(with_conversion(strangers(WIDGETS), "n", "engine"));
    assert_eq!(shared.run().left_behind, set(&[WEBHOOK, WIDGETS]));
    assert!(shared.cluster.destroyed.is_empty());
    engine(webhook(&[ENGINE]).owned_by(ENGINE)).deletes(&[WEBHOOK, WEB, ENGINE]);
}
