//! Finds the root cause of an object that is stuck terminating, and kubectl commands that fix it.

use crate::bundle::selects;
use crate::identity::ObjectKey;
use crate::kubernetes::catalog::ApiResource;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::removal::{Caller, provisioner_of, role_of};
use crate::text::shell_quoted;
use serde_json::{Value, json};
use std::fmt;

/// A kubectl command to suggest. The variants are ordered from the safest to the riskiest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KubectlFix {
    Describe(ObjectKey),
    Scale(ObjectKey, u32),
    Edit(ObjectKey),
    /// Applies a merge patch, under this field manager.
    Patch {
        key: ObjectKey,
        patch: String,
        manager: Option<&'static str>,
    },
    Delete(ObjectKey),
    /// Removes the finalizer that has this index and name.
    RemoveFinalizer(ObjectKey, usize, String),
}

impl KubectlFix {
    pub fn command(&self, context: &str) -> String {
        let (verb, key, rest) = match self {
            Self::Describe(key) => ("describe", key, String::new()),
            Self::Scale(key, count) => ("scale", key, format!(" --replicas={count}")),
            Self::Edit(key) => ("edit", key, String::new()),
            Self::Patch { key, patch, manager } => {
                let manager =
                    manager.map(|name| format!(" --field-manager={name}")).unwrap_or_default();
                ("patch", key, format!("{manager} --type=merge -p {}", shell_quoted(patch)))
            }
            Self::Delete(key) => ("delete", key, " --wait=false".to_owned()),
            Self::RemoveFinalizer(key, index, name) => {
                let path = format!("/metadata/finalizers/{index}");
                let patch = json!([{"op": "test", "path": path, "value": name}, {"op": "remove", "path": path}]);
                ("patch", key, format!(" --type=json -p {}", shell_quoted(patch)))
            }
        };
        let namespace =
            key.namespace().map(|name| format!(" -n {}", shell_quoted(name))).unwrap_or_default();
        let kind = shell_quoted(&key.kind);
        let name = shell_quoted(&key.name);
        format!("kubectl --context {}{namespace} {verb} {kind} {name}{rest}", shell_quoted(context))
    }
}

/// The reason that an object is stuck, as far as its metadata does not show it.
#[derive(Clone, Debug, Default)]
pub struct StuckCause {
    pub lines: Vec<String>,
    pub mends: Vec<KubectlFix>,
    /// Whether releasing the finalizer would only hide the fault.
    pub has_better_cure: bool,
    /// The entries that others have put into a Namespace's `spec.finalizers`.
    pub finalizers_in_spec: Vec<String>,
}

impl StuckCause {
    pub fn with_line(line: String, mend: Option<KubectlFix>) -> Self {
        Self { lines: vec![line], mends: mend.into_iter().collect(), ..Self::default() }
    }

    pub fn add(&mut self, more: Self) {
        self.lines.extend(
            more.lines.into_iter().filter(|it| !self.lines.contains(it)).collect::<Vec<_>>(),
        );
        self.mends.extend(more.mends);
        self.has_better_cure |= more.has_better_cure;
    }
}

/// Explains why a volume still exists although its claim is gone. `events` are those about the
/// volume.
pub fn why_volume_stays(volume: &Object, events: &[Object]) -> Option<StuckCause> {
    let phase = volume.text("/status/phase").filter(|it| ["Released", "Failed"].contains(it))?;
    if volume.text("/spec/persistentVolumeReclaimPolicy") != Some("Delete") {
        return None;
    }
    let provisioner = provisioner_of(volume).map(|name| format!(" {name}")).unwrap_or_default();
    let mut cause = StuckCause::with_line(
        format!("it is {phase}, and its provisioner{provisioner} has not deleted it"),
        Some(KubectlFix::Describe(volume.key())),
    );
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    cause.mends.push(KubectlFix::Patch {
        key: volume.key(),
        patch: retain.to_string(),
        manager: None,
    });
    let time = |event: &&Object| {
        let times = [
            "/series/lastObservedTime",
            "/lastTimestamp",
            "/eventTime",
            "/metadata/creationTimestamp",
        ];
        times.into_iter().find_map(|pointer| event.text(pointer)?.parse::<jiff::Timestamp>().ok())
    };
    cause.lines.push(match events.iter().max_by_key(time) {
        Some(event) => format!(
            "its last event: {}: {}",
            event.text_or_empty("/reason"),
            event.text_or_empty("/message")
        ),
        None => volume.text("/status/message").unwrap_or("it has no event").to_owned(),
    });
    Some(StuckCause { has_better_cure: !Live::of(volume).is_terminating(), ..cause })
}

/// How many of a workload's pods are ready.
pub struct WorkloadState {
    key: ObjectKey,
    ready: i64,
    wanted: i64,
}

impl WorkloadState {
    pub fn of(workload: &Object) -> Self {
        let first = |pointers: [&str; 2]| pointers.into_iter().find_map(|it| workload.number(it));
        Self {
            key: workload.key(),
            ready: first(["/status/readyReplicas", "/status/numberReady"]).unwrap_or(0),
            wanted: first(["/spec/replicas", "/status/desiredNumberScheduled"]).unwrap_or(1),
        }
    }

    pub fn suggested_fix(&self) -> KubectlFix {
        if self.wanted == 0 && self.key.kind.kind != "DaemonSet" {
            KubectlFix::Scale(self.key.clone(), 1)
        } else {
            KubectlFix::Describe(self.key.clone())
        }
    }
}

impl fmt::Display for WorkloadState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { key, wanted: 0, .. } => write!(f, "{key}, which is scaled to 0"),
            Self { key, ready, wanted } => {
                write!(f, "{key}, which has {ready} of {wanted} pods ready")
            }
        }
    }
}

/// Explains why the API server cannot reach a Service. `service` is `None` if it does not exist.
pub fn why_unreachable(
    key: &ObjectKey,
    service: Option<&Object>,
    slices: &[Object],
    workloads: &[Object],
) -> Option<StuckCause> {
    let Some(service) = service else {
        return Some(StuckCause::with_line(format!("{key} does not exist"), None));
    };
    let mut endpoints = slices.iter().flat_map(|slice| slice.items("/endpoints"));
    if service.at("/spec/type") == "ExternalName"
        || endpoints.any(|it| it.at("/conditions/ready") != false)
    {
        return None;
    }
    let backend =
        workloads.iter().find(|workload| selects(service, workload)).map(WorkloadState::of);
    let why = backend.as_ref().map_or("no workload".to_owned(), ToString::to_string);
    let mend = backend.map_or(KubectlFix::Describe(key.clone()), |it| it.suggested_fix());
    Some(StuckCause::with_line(format!("{key} has no endpoints: it selects {why}"), Some(mend)))
}

/// The workloads that may be the controller behind a finalizer. A field manager is named after its
/// program, and an operator's role names its kinds.
pub fn operators<'w>(
    managers: &[String],
    resource: Option<&ApiResource>,
    workloads: &'w [Object],
    rbac: &[Object],
) -> Vec<&'w Object> {
    let is_named = |workload: &&Object| {
        let containers = workload.pod_spec().unwrap_or(&Value::Null).items("/containers");
        let programs =
            containers.iter().flat_map(|it| [it.text("/image"), it.text("/command/0")]).flatten();
        let programs = programs.filter_map(|it| it.rsplit('/').next()?.split([':', '@']).next());
        let mut names =
            programs.chain([workload.name()]).chain(workload.label("app.kubernetes.io/name"));
        // kubebuilder calls every operator "manager", so that name identifies none.
        names.any(|name| name != "manager" && managers.iter().any(|it| it == name))
    };
    let has_role = |workload: &&Object| {
        let (Some(account), Some(resource)) = (Caller::of_workload(workload), resource) else {
            return false;
        };
        let lists = |rule: &Value, field: &str, wanted: &[&str]| {
            rule.items(field).iter().filter_map(Value::as_str).any(|it| wanted.contains(&it))
        };
        let finalizers = format!("{}/finalizers", resource.plural);
        let grants = |rule: &Value| {
            lists(rule, "/apiGroups", &[&resource.kind.group])
                && lists(rule, "/resources", &[&resource.plural, &finalizers, "*"])
                && lists(rule, "/verbs", &["update", "patch", "*"])
        };
        let mut roles = rbac.iter().filter(|binding| account.is_bound_by(binding)).map(role_of);
        !resource.kind.is_built_in()
            && roles.any(|role| {
                rbac.iter().any(|it| it.key() == role && it.items("/rules").iter().any(grants))
            })
    };
    let named: Vec<&Object> = workloads.iter().filter(is_named).collect();
    if named.is_empty() { workloads.iter().filter(has_role).collect() } else { named }
}
