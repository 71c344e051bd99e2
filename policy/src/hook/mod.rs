//! Hooks: objects that Helm's or Argo CD's annotations tie to an install, upgrade or other event.

mod event;
mod log;
mod needs;
mod passive;
mod running;
mod schedule;
mod skip;

pub use event::{HookEvent, HookOperation, HookPhase};
pub use log::{HookLog, HookRun, Next, RunState};
pub use needs::needed_by_delete_hooks;
pub use passive::passive_prefix;
pub use running::{OverlapAction, RunStatus, is_hook_run};
pub use schedule::{HookItem, HookPoint, HookSchedule, HookState, ScheduledHook};
pub use skip::{DeleteHookContext, SkipReason, keys_to_read, pre_delete_targets};

use crate::bundle::{Bundle, Manifest};
use crate::identity::{Digest, JOB, ObjectKey, PERSISTENT_VOLUME, POD, VOLUME_CLAIM};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::inventory::Inventory;
use serde_json::Value;

const HELM: &str = "helm.sh/hook";
const ARGO: &str = "argocd.argoproj.io/hook";
/// The length of a generated name's suffix, as in the names that the API server generates.
const SUFFIX: usize = 5;
const MAX_NAME_PREFIX: usize = 63 - SUFFIX;

#[derive(Clone, Copy, Debug, PartialEq)]
enum HookDialect {
    Helm,
    Argo,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeletePolicy {
    BeforeCreation,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Hook {
    /// The hook's key. For a hook with `generateName`, that prefix is the name.
    pub key: ObjectKey,
    pub manifest: Manifest,
    /// The events on which the hook runs. Empty if it never does.
    pub events: Vec<HookEvent>,
    weight: i32,
    dialect: HookDialect,
    policies: Vec<DeletePolicy>,
    has_generated_name: bool,
}

fn annotation<'a>(document: &'a Value, name: &str) -> Option<&'a str> {
    document["metadata"]["annotations"][name].as_str()
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|word| !word.is_empty())
}

pub fn is_hook(document: &Value) -> bool {
    [HELM, ARGO].iter().any(|name| annotation(document, name).is_some())
}

fn names_only_tests(events: &str) -> bool {
    words(events).next().is_some() && words(events).all(|it| it.to_lowercase().starts_with("test"))
}

/// Whether the document is only a Helm test. A test is not in the bundle, as its name is often
/// random.
pub fn is_test(document: &Value) -> bool {
    annotation(document, HELM).is_some_and(names_only_tests)
}

pub fn is_test_run(live: &Live) -> bool {
    live.annotation(HELM).is_some_and(names_only_tests)
}

/// Whether some deployer made the object as a hook, and so replaces it at its next run.
pub fn was_made_as_hook(live: &Live) -> bool {
    [HELM, ARGO].iter().any(|name| live.annotation(name).is_some())
}

/// Whether the object is a Job or a Pod, so that creating it runs something.
pub fn is_job_or_pod(key: &ObjectKey) -> bool {
    key.is(JOB) || key.is(POD)
}

pub fn has_completed(run: &Object) -> bool {
    run.condition("Complete").is_some_and(|it| it["status"] == "True")
        || run.at("/status/phase") == "Succeeded"
}

/// Whether an object that this bundle's upgrade hooks write, such as a ConfigMap, was last written
/// from another manifest.
pub fn has_stale_object(bundle: &Bundle, inventory: &Inventory) -> bool {
    let is_lasting = |hook: &&Hook| {
        hook.runs_on(HookOperation::Upgrade)
            && !is_job_or_pod(&hook.key)
            && !bundle.objects.contains_key(&hook.key)
    };
    bundle.hooks.iter().filter(is_lasting).any(|hook| {
        let mut namesakes = bundle.hooks.iter().filter(|other| other.key == hook.key);
        let applied = inventory.get(&hook.key).and_then(|entry| entry.applied.as_ref());
        applied.is_some_and(|applied| {
            !namesakes.any(|it| applied.matches_manifest(&it.manifest.digest()))
        })
    })
}

impl Hook {
    /// Reads an object as a hook, or returns `None` for an ordinary one. A definition that a deploy
    /// would run as a hook is ordinary too: others' objects may come to live in it, so it must
    /// never be replaced.
    pub fn of(object: &Object) -> Option<Self> {
        let listed = |name| annotation(&object.0, name).map(words);
        let argo_says = |word| listed(ARGO).is_some_and(|mut events| events.any(|it| it == word));
        let (dialect, events): (_, Vec<HookEvent>) = match (listed(HELM), listed(ARGO)) {
            _ if argo_says("Skip") => (HookDialect::Argo, Vec::new()),
            // A chart adds `Sync` to a hook that its pods wait for, which could never run after
            // them.
            (Some(helms), Some(argos)) if argo_says("Sync") => {
                let deletes = helms
                    .filter_map(HookEvent::of_helm)
                    .filter(|it| it.moment(HookOperation::Delete).is_some());
                (HookDialect::Argo, argos.filter_map(HookEvent::of_argo).chain(deletes).collect())
            }
            (Some(names), _) => (HookDialect::Helm, names.filter_map(HookEvent::of_helm).collect()),
            (None, names) => (HookDialect::Argo, names?.filter_map(HookEvent::of_argo).collect()),
        };
        let (weight, policy) = match dialect {
            HookDialect::Helm => ("helm.sh/hook-weight", "helm.sh/hook-delete-policy"),
            HookDialect::Argo => {
                ("argocd.argoproj.io/sync-wave", "argocd.argoproj.io/hook-delete-policy")
            }
        };
        let policy_named = |name: &str| match name.to_lowercase().replace('-', "").as_str() {
            "beforehookcreation" => Some(DeletePolicy::BeforeCreation),
            "hooksucceeded" => Some(DeletePolicy::Succeeded),
            "hookfailed" => Some(DeletePolicy::Failed),
            _ => None,
        };
        let policies = listed(policy).map(|names| names.filter_map(policy_named).collect());
        let mut key = object.key();
        let has_generated_name = object.name().is_empty();
        if has_generated_name {
            let stem = object.text_or_empty("/metadata/generateName");
            key.name = stem.chars().take(MAX_NAME_PREFIX).collect();
        }
        let hook = Self {
            key,
            manifest: Manifest::of(object),
            events,
            // Both tools read a weight that is no number as 0.
            weight: object.annotation(weight).and_then(|it| it.trim().parse().ok()).unwrap_or(0),
            dialect,
            policies: policies.unwrap_or(vec![DeletePolicy::BeforeCreation]),
            has_generated_name,
        };
        // Helm 2 installed such a CRD first. One that is still served is meant to be there.
        let is_early_crd = object.api_version() == "apiextensions.k8s.io/v1"
            && listed(HELM).is_some_and(|mut events| events.any(|it| it == "crd-install"));
        let is_ordinary = hook.key.kind.is_definition() && (hook.runs_in_deploys() || is_early_crd);
        (!is_ordinary).then_some(hook)
    }

    pub fn runs_on(&self, occasion: HookOperation) -> bool {
        self.events.iter().any(|event| event.moment(occasion).is_some())
    }

    pub fn runs_in_deploys(&self) -> bool {
        self.runs_on(HookOperation::Install) || self.runs_on(HookOperation::Upgrade)
    }

    /// Whether a bundle with this hook is stored in format 2, since format 1 could not hold it.
    pub(crate) fn is_unknown_to_format_1(&self) -> bool {
        let was_left_out =
            self.dialect == HookDialect::Helm && !self.events.is_empty() && !self.runs_in_deploys();
        was_left_out || self.has_generated_name
    }

    /// Whether two hooks would create the same object on the same event.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.key == other.key && self.events.iter().any(|event| other.events.contains(event))
    }

    /// Whether this hook creates the object with this key.
    pub fn makes(&self, key: &ObjectKey) -> bool {
        let suffix = if self.has_generated_name { SUFFIX } else { 0 };
        (&key.kind, &key.namespace) == (&self.key.kind, &self.key.namespace)
            && key.name.strip_prefix(&self.key.name).is_some_and(|rest| rest.len() == suffix)
    }

    /// The object for one run. A generated name is chosen here, so that the record has it first.
    pub fn instance(&self, operation: &str, moment: HookPhase) -> Object {
        let mut object = self.manifest.parse();
        if self.has_generated_name {
            let seed = Digest::of(format!("{operation} {moment:?}").as_bytes());
            object.set(&["metadata", "name"], format!("{}{}", self.key.name, seed.short(SUFFIX)));
        }
        object
    }

    pub fn is_deleted(&self, policy: DeletePolicy) -> bool {
        self.policies.contains(&policy) && !self.holds_data()
    }

    /// Whether deleting the hook's object could lose data. No delete policy applies to such a hook.
    /// Only a teardown deletes it, by its usual rules.
    fn holds_data(&self) -> bool {
        self.key.is(VOLUME_CLAIM) || self.key.is(PERSISTENT_VOLUME) || self.key.kind.is_definition()
    }

    /// Whether to wait for the hook. Helm waits only for Jobs and Pods, and Argo CD for anything.
    pub fn is_awaited(&self) -> bool {
        is_job_or_pod(&self.key) || self.dialect == HookDialect::Argo
    }
}
