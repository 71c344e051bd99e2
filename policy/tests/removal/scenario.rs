//! A random stack among strangers, with what must stay noted as each object is made.
//! The notes come from how the scenario was built, and never from the rules under test.

use crate::model::{RENEWED, WORKLOAD};
use crate::objects::*;
use fastrand::Rng;
use serde_json::json;
use slipway_policy::bundle::{Manifest, ManifestMap};
use slipway_policy::kro;
use slipway_policy::kubernetes::lineage::JOB_UID_LABEL;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::stack::marks;
use std::collections::{BTreeMap, BTreeSet};

pub struct Scenario {
    pub rng: Rng,
    pub objects: Vec<Object>,
    pub is_prune: bool,
    /// Whether anything may stand in a teardown's way.
    pub has_obstacles: bool,
    pub keeps_crds: bool,
    pub deletes_leftovers: bool,
    /// Each claim with its volume, which must go with it or be reported.
    pub volumes: Vec<(String, String)>,
    pub declared: ManifestMap,
    /// The reason why each object must stay, by its id.
    pub must_stay: BTreeMap<String, &'static str>,
    /// Pairs of ids: while the first stays, so must the second.
    pub needs: Vec<(String, String)>,
    pub adopted: BTreeSet<String>,
    pub moved: BTreeSet<String>,
    is_disposable: bool,
}

const HOME: &str = "Namespace/shop";

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let has_obstacles = rng.f32() < 0.85;
        let mut scenario = Self {
            is_prune: has_obstacles && rng.bool(),
            keeps_crds: has_obstacles && rng.f32() < 0.1,
            deletes_leftovers: rng.bool(),
            volumes: Vec::new(),
            is_disposable: rng.f32() < 0.2,
            has_obstacles,
            rng,
            objects: Vec::new(),
            declared: BTreeMap::new(),
            must_stay: BTreeMap::new(),
            needs: Vec::new(),
            adopted: BTreeSet::new(),
            moved: BTreeSet::new(),
        };
        scenario.deletes_leftovers &= !scenario.is_prune;
        scenario.namespace();
        let parts = [
            Self::app,
            Self::database,
            Self::operator,
            Self::kro,
            Self::storage,
            Self::policy_engine,
            Self::neighbours,
        ];
        for part in parts {
            if scenario.rng.f32() < 0.45 {
                part(&mut scenario);
            }
        }
        scenario
    }

    /// Decides at random whether an obstacle occurs. None does unless the scenario allows
    /// obstacles.
    pub fn trouble(&mut self, chance: f32) -> bool {
        self.has_obstacles && self.rng.f32() < chance
    }

    fn stays(&mut self, id: &str, why: &'static str) {
        self.must_stay.insert(id.to_owned(), why);
    }

    fn needs(&mut self, user: &str, ids: &[&str]) {
        self.needs.extend(ids.iter().map(|id| (user.to_owned(), (*id).to_owned())));
    }

    fn maybe_kept(&mut self, object: Object) -> Object {
        if !self.trouble(0.08) {
            return object;
        }
        self.stays(object.uid(), "kept");
        let spellings = [
            (marks::KEEP, "true"),
            ("helm.sh/resource-policy", "Keep"),
            ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
            ("argocd.argoproj.io/sync-options", "Prune=confirm"),
        ];
        let (name, value) = self.rng.choice(spellings).unwrap();
        object.annotated(name, value)
    }

    /// Adds an object that the stack has applied. Any of several things may have happened to it
    /// since.
    fn add_ours(&mut self, object: Object) {
        let (mut object, id) = (self.maybe_kept(object.clone()), object.uid().to_owned());
        let is_definition = object.group_kind().is_definition();
        if self.is_prune && self.rng.f32() < 0.35 {
            self.stays(&id, "declared");
            self.declared.insert(object.key(), Manifest::of(&object));
        } else if is_definition && self.trouble(0.1) {
            self.stays(&id, "shared");
            object = object.labelled(&marks::holder_label(&stack("theirs")), "held");
        } else if is_definition && self.trouble(0.1) {
            self.stays(&id, "adopted");
            object.remove("/metadata/annotations", marks::CREATED_BY);
        } else if !is_definition && self.trouble(0.04) {
            self.stays(&id, "taken over");
            object = object.of_stack("theirs");
        } else if object.kind() == "PersistentVolumeClaim" && self.trouble(0.1) {
            self.stays(&id, "adopted");
            self.adopted.insert(id);
        } else if self.is_prune && self.trouble(0.02) {
            self.stays(&id, "moved");
            self.moved.insert(id);
        }
        self.objects.push(object);
    }

    /// Adds a stranger's object, which must stay unless it is in the disposable namespace. That may
    /// take it along, unless it has a mark.
    fn add_strangers(&mut self, object: Object) {
        if !(self.is_disposable && object.namespace() == Some("shop")) {
            self.stays(object.uid(), "foreign");
        }
        self.objects.push(object);
    }

    /// Adds an object that a controller has made.
    fn add_made(&mut self, object: Object) {
        let object = self.maybe_kept(object);
        self.objects.push(object);
    }

    fn namespace(&mut self) {
        let disposable = if self.is_disposable { "true" } else { "false" };
        self.add_ours(ours(HOME).labelled(marks::DISPOSABLE, disposable));
    }

    fn app(&mut self) {
        let web = "Deployment/shop/web";
        let [new, old, secret, account, claim] = [
            "ConfigMap/shop/new",
            "ConfigMap/shop/old",
            "Secret/shop/key",
            "ServiceAccount/shop/web",
            "PersistentVolumeClaim/shop/files",
        ];
        for id in [new, old, secret, account, claim] {
            self.add_ours(ours(id));
        }
        self.add_ours(ours(web).using(&[new, secret, account, claim]));
        self.needs(web, &[new, secret, account, claim]);
        self.objects.push(strangers("ReplicaSet/shop/web").controlled_by(web));
        let pod = strangers("Pod/shop/web").controlled_by("ReplicaSet/shop/web").using(&[old]);
        if self.rng.bool() {
            self.needs(web, &[old]);
            self.objects.push(pod);
        } else {
            self.objects.push(pod.with("status.phase", "Succeeded"));
        }
        if self.trouble(0.15) {
            self.add_strangers(strangers("Pod/shop/backup").using(&[claim]));
            self.needs("Pod/shop/backup", &[claim]);
        }
        if self.rng.f32() < 0.3 {
            self.add_made(strangers("Secret/shop/token").owned_by(secret));
        }
    }

    fn database(&mut self) {
        let (set, claim) = ("StatefulSet/shop/db", "PersistentVolumeClaim/shop/data-db-0");
        self.add_ours(ours(set).using(&[]));
        self.objects.push(strangers("Pod/shop/db-0").controlled_by(set).using(&[claim]));
        if self.trouble(0.3) {
            self.add_strangers(strangers(claim));
        } else {
            self.add_made(strangers(claim).controlled_by(set));
        }
        self.needs(set, &[claim]);
        if self.trouble(0.1) {
            self.add_strangers(strangers("Pod/shop/dump").using(&[claim]));
            self.needs("Pod/shop/dump", &[claim]);
        }
    }

    fn operator(&mut self) {
        let [operator, account, hook] =
            ["Deployment/shop/operator", "ServiceAccount/shop/operator", "Service/shop/hook"];
        let converts = self.rng.bool();
        self.add_ours(if converts { with_conversion(crd(), "shop", "hook") } else { crd() });
        if self.keeps_crds && !self.is_prune {
            self.stays(WIDGETS, "asked to be kept");
        }
        self.add_ours(ours(operator).using(&[account]));
        self.add_ours(ours(account));
        self.add_ours(service(hook, operator));
        self.objects.extend(operator_rights("shop", "operator"));
        let mut widgets = vec!["Widget/shop/ours"];
        self.add_ours(ours(widgets[0]).finalized());
        self.needs(widgets[0], &[operator]);
        if self.trouble(0.25) {
            let (id, is_finalized) = ("Widget/away/theirs", self.rng.bool());
            self.add_strangers(if is_finalized {
                strangers(id).finalized()
            } else {
                strangers(id)
            });
            self.needs(id, &[operator][..usize::from(is_finalized)]);
            widgets.push(id);
        }
        for widget in widgets {
            self.needs(widget, &[WIDGETS]);
            self.needs(widget, &[hook, operator][..2 * usize::from(converts)]);
        }
        if self.rng.f32() < 0.4 {
            self.add_ours(ours("Secret/shop/issued").controlled_by("Widget/shop/ours"));
            // A disposable namespace cannot go while the Widget stays in it.
            self.needs("Widget/shop/ours", &["Secret/shop/issued"]);
        }
    }

    fn kro(&mut self) {
        let (instance, tenant) = ("App/shop/one", "Namespace/tenant");
        self.add_ours(graph(json!([])));
        let names = json!({"group": "kro.run", "names": {"kind": "App"}});
        self.objects.push(strangers(APPS).with("spec", names).labelled(kro::RGD_NAME, "app"));
        self.add_ours(ours(instance).reconciled("ConfigMap,Job.batch,Namespace", "tenant"));
        self.needs(instance, &[GRAPH, APPS]);
        self.needs(GRAPH, &[APPS]);
        self.add_made(strangers(tenant).child_of(instance));
        self.add_made(strangers("ConfigMap/tenant/made").child_of(instance));
        self.objects.push(strangers("Job/shop/seed").child_of(instance));
        let pod = strangers("Pod/shop/seed").controlled_by("Job/shop/seed");
        self.objects.push(pod.labelled(JOB_UID_LABEL, "Job/shop/seed"));
        if self.trouble(0.1) {
            let older = json!(at(-2000));
            let adopted = strangers("ConfigMap/tenant/older").child_of(instance);
            self.add_strangers(adopted.with("metadata.creationTimestamp", older));
        }
        if self.trouble(0.1) {
            self.add_strangers(strangers("Secret/tenant/theirs"));
        }
        if self.rng.f32() < 0.2 {
            let spec =
                json!({"holderIdentity": "x", "renewTime": at(0), "leaseDurationSeconds": 5});
            let lease = strangers("Lease/tenant/leader").with("spec", spec);
            if self.trouble(0.5) {
                self.add_strangers(lease.labelled(RENEWED, "true"));
            } else {
                self.objects.push(lease);
            }
        }
    }

    fn storage(&mut self) {
        let [provisioner, account] = ["Deployment/shop/disks", "ServiceAccount/shop/disks"];
        let has_provisioner = self.rng.bool();
        if has_provisioner {
            let containers = json!([{"args": ["--name=example.com/disks"]}]);
            let workload = ours(provisioner).using(&[account]);
            self.add_ours(workload.with("spec.template.spec.containers", containers));
            self.add_ours(ours(account));
            self.add_ours(ours("StorageClass/disks").with("provisioner", "example.com/disks"));
            self.objects.extend(rights("shop", "disks", ("", "persistentvolumes"), &["delete"]));
        }
        let [set, ours_id, made, theirs] = [
            "StatefulSet/shop/queue",
            "PersistentVolumeClaim/shop/uploads",
            "PersistentVolumeClaim/shop/data-queue-0",
            "PersistentVolumeClaim/away/theirs",
        ];
        self.add_ours(stateful_set(set));
        self.needs(set, &[made]);
        let mut claims = vec![ours(ours_id)];
        claims.extend((self.deletes_leftovers || self.has_obstacles).then(|| strangers(made)));
        claims.extend(self.trouble(0.15).then(|| strangers(theirs)));
        for claim in claims {
            let (id, retains) = (claim.uid().to_owned(), self.rng.f32() < 0.3);
            let [claim, mut volume] = with_volume(claim, if retains { "Retain" } else { "Delete" });
            if has_provisioner {
                volume = volume
                    .annotated(WORKLOAD, provisioner)
                    .with("spec.csi.driver", "example.com/disks");
                self.needs(&id, &[provisioner][..usize::from(!retains)]);
            }
            match id.as_str() {
                id if id == ours_id => self.add_ours(claim),
                id if id == made && self.deletes_leftovers => self.add_made(claim),
                _ => self.add_strangers(claim),
            }
            self.needs(&id, &[volume.uid()]);
            self.volumes.push((id, volume.uid().to_owned()));
            if retains {
                self.stays(volume.uid(), "retained by its policy");
            }
            self.add_made(volume);
        }
    }

    fn policy_engine(&mut self) {
        let [engine, hook] = ["Deployment/shop/engine", "Service/shop/engine"];
        self.add_ours(ours(engine).using(&[]));
        self.add_ours(service(hook, engine));
        let registered = |services: &[&str]| webhook(services).annotated(WORKLOAD, engine);
        if self.trouble(0.15) {
            self.add_strangers(registered(&[hook, "Service/away/engine"]));
        } else if self.deletes_leftovers {
            self.add_made(registered(&[hook]));
        } else if self.has_obstacles {
            self.add_strangers(registered(&[hook]));
        }
        self.needs(WEBHOOK, &[hook, engine]);
    }

    fn neighbours(&mut self) {
        self.add_strangers(strangers("Namespace/away"));
        if self.trouble(0.4) {
            self.add_strangers(strangers("Secret/shop/theirs"));
        }
        if self.trouble(0.2) {
            self.stays("ConfigMap/shop/theirs", "another stack's");
            self.objects.push(strangers("ConfigMap/shop/theirs").of_stack("theirs"));
        }
        // Controllers copy labels.
        let copy = ours("ConfigMap/away/copy").with("metadata.managedFields", json!([]));
        self.add_strangers(copy);
    }
}
