//! A stack's manifests at one moment: checked, normalised and pinned by SHA-256.

mod images;
mod late_kinds;
mod normalize;
mod order;
mod packed;
mod rollout;

pub use images::ImageRewrite;
pub use late_kinds::LateKinds;
pub use order::selects;
pub use order::{ApplyPosition, ApplyStage, defined_kind, is_admission_config};
pub(crate) use order::{selected_by, stage_of};
pub use packed::Manifest;

use crate::hook::{self, Hook};
use crate::identity::{CRD, GroupKind, KnownKind, Label, NAMESPACE, ObjectKey, RGD, SECRET};
use crate::kubernetes::catalog::{Catalog, ResourceScope};
use crate::kubernetes::object::{JsonFields, Object};
use crate::manifest::{Document, ManifestFault, SourceLocation};
use crate::masking::Redactor;
use crate::record::{FORMAT_WITH_HOOKS, RecordFormatError, each_line, encode_lines};
use crate::stack::inventory::{Entry, EntryRole, Inventory};
use serde_json::json;
use std::collections::BTreeMap;

pub const API_SERVICE: KnownKind = ("apiregistration.k8s.io", "APIService");

pub type ManifestMap = BTreeMap<ObjectKey, Manifest>;

/// Everything that one revision of a stack declares.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    pub objects: ManifestMap,
    /// The hooks, sorted by key.
    pub hooks: Vec<Hook>,
    /// Helm's tests. Not stored here, since their names are often random.
    pub tests: Vec<Hook>,
    /// Where each object was read. Not stored: a moved file is no new bundle.
    pub origins: BTreeMap<ObjectKey, SourceLocation>,
    /// Warnings about the manifests, for the report. Not stored.
    pub notices: Vec<String>,
    /// The objects whose kind the cluster did not serve yet, so that their scope is still unknown.
    pub late_kinds: LateKinds,
    /// The share of a worker's memory that the bundle holds for as long as it exists.
    pub reservation: Option<std::sync::Arc<dyn std::fmt::Debug + Send + Sync>>,
}

/// The options that change manifests while a bundle is built.
pub struct BundleOptions<'a> {
    /// The namespace for objects that name none.
    pub namespace: &'a str,
    /// A Namespace to add, unless the manifests declare it.
    pub create_namespace: Option<&'a Label>,
    pub images: &'a [ImageRewrite],
}

impl Bundle {
    /// Builds the bundle, or lists everything that is wrong with the documents.
    pub fn build(
        documents: Vec<Document>,
        options: &BundleOptions,
        catalog: &Catalog,
    ) -> Result<Self, Vec<ManifestFault>> {
        let defined = DefinedKinds(
            documents.iter().filter_map(|document| kind_defined_by(&document.object)).collect(),
        );
        let mut bundle = Self::default();
        let mut faults = Vec::new();
        let mut unused_rules = options.images.to_vec();
        let mut hook_origins = Vec::new();
        for Document { object, origin } in documents {
            let mut object = object.parse();
            let matched_rules = images::rewrite(&mut object, options.images);
            unused_rules.retain(|rule| !matched_rules.contains(&rule));
            let mut causes = normalize::normalize(&mut object);
            match defined.scope_of(&object, catalog) {
                Ok(ResourceScope::Cluster) => drop(object.remove("/metadata", "namespace")),
                Ok(ResourceScope::Namespaced) if object.namespace().is_none() => {
                    object.set(&["metadata", "namespace"], options.namespace);
                }
                Ok(ResourceScope::Namespaced) => {}
                Err(cause) => causes.push(cause),
            }
            causes.extend(order::wave_of(&object).err());
            let hook = Hook::of(&object);
            let key = hook.as_ref().map_or_else(|| object.key(), |hook| hook.key.clone());
            let annotations = object.0["metadata"]["annotations"].as_object().into_iter().flatten();
            let misspelt =
                annotations.filter_map(|(name, _)| crate::stack::marks::typo_warning(name));
            bundle.notices.extend(misspelt.map(|warning| format!("{key}: {warning}")));
            match hook {
                // Helm installs a chart whatever is wrong with its tests.
                Some(test) if hook::is_test(&object.0) => {
                    let faulty = |cause| format!("the test {key} may fail: {cause}");
                    bundle.tests.push(test);
                    bundle.notices.extend(causes.drain(..).map(faulty));
                }
                Some(hook) if hook.events.is_empty() => {
                    causes.clear();
                    bundle
                        .notices
                        .push(format!("skipped {key}: it is a hook of no event that runs"));
                    bundle.hooks.push(hook);
                }
                Some(hook) => {
                    causes.extend(bundle.add_hook(hook).err());
                    hook_origins.push((key.clone(), origin.clone()));
                }
                None => causes.extend(bundle.add(&object, &origin).err()),
            }
            let fault =
                |cause| ManifestFault { origin: origin.clone(), cause: format!("{key}: {cause}") };
            faults.extend(causes.into_iter().map(fault));
        }
        for (key, origin) in hook_origins {
            if hook::is_job_or_pod(&key) && bundle.objects.contains_key(&key) {
                let cause =
                    format!("{key}: it is declared both as a hook and as an ordinary object");
                faults.push(ManifestFault { origin, cause });
            }
        }
        bundle.hooks.sort_by(|a, b| (&a.key, a.manifest.json()).cmp(&(&b.key, b.manifest.json())));
        let unused = |rule| format!("--image {} matched no image", String::from(rule));
        bundle.notices.extend(unused_rules.into_iter().map(unused));
        if let Some(name) = options.create_namespace {
            let namespace = Object(
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            );
            bundle.objects.entry(namespace.key()).or_insert(Manifest::of(&namespace));
        }
        rollout::stamp_config_digests(&mut bundle.objects);
        bundle.find_late_kinds();
        bundle.settle_kinds(catalog);
        if faults.is_empty() { Ok(bundle) } else { Err(faults) }
    }

    /// Adds an ordinary object, or says why it clashes with an earlier one.
    fn add(&mut self, object: &Object, origin: &SourceLocation) -> Result<(), String> {
        let key = object.key();
        let manifest = Manifest::of(object);
        match self.origins.get(&key) {
            _ if key.name.is_empty() => return Err("a definition needs metadata.name".to_owned()),
            // Subcharts often bring the same CRD.
            Some(_) if key.is(CRD) && self.objects[&key] == manifest => {}
            // A chart that serves both Helm 2 and Helm 3 has it in `crds/`, and as a hook.
            Some(_)
                if key.is(CRD)
                    && hook::is_hook(&object.0) != hook::is_hook(&self.objects[&key].0) =>
            {
                if hook::is_hook(&object.0) {
                    return Ok(());
                }
            }
            Some(first) => return Err(format!("it is declared twice, first at {first}")),
            None => drop(self.origins.insert(key.clone(), origin.clone())),
        }
        self.objects.insert(key, manifest);
        Ok(())
    }

    fn add_hook(&mut self, hook: Hook) -> Result<(), String> {
        if self.hooks.iter().any(|other| other.clashes_with(&hook)) {
            return Err("it is declared twice as a hook of one event".to_owned());
        }
        self.hooks.push(hook);
        Ok(())
    }

    /// Marks a Namespace of the bundle as disposable, so that it may be deleted with all its
    /// contents.
    pub fn mark_disposable(&mut self, namespace: &Label) {
        let key = ObjectKey::of(NAMESPACE, None, namespace.as_str());
        if let Some(manifest) = self.objects.get_mut(&key) {
            let mut object = manifest.parse();
            object.set(&["metadata", "labels", crate::stack::marks::DISPOSABLE], "true");
            *manifest = Manifest::of(&object);
        }
    }

    /// Whether a prune would leave the stack nothing but namespaces.
    pub fn would_empty(&self, inventory: &Inventory) -> bool {
        self.objects.keys().all(|key| key.is(NAMESPACE))
            && inventory.values().any(|entry| entry.listing == EntryRole::Dropped)
    }

    /// Whether the bundle has only hooks, and a prune would delete more than their earlier runs.
    pub fn would_leave_only_hooks(&self, inventory: &Inventory) -> bool {
        let is_lost =
            |entry: &Entry| entry.listing == EntryRole::Dropped && !hook::is_job_or_pod(&entry.key);
        // A definition that is marked as a hook is deployed as an ordinary object.
        let is_marked = |manifest: &Manifest| hook::is_hook(&manifest.parse().0);
        self.objects.keys().all(|key| key.kind.is_definition())
            && (!self.hooks.is_empty() || self.objects.values().any(is_marked))
            && inventory.values().any(is_lost)
    }

    /// Whether the manifests gave a deploy nothing to write.
    pub fn is_empty(&self) -> bool {
        self.origins.is_empty() && !self.hooks.iter().any(Hook::runs_in_deploys)
    }

    /// Objects and hooks, in the order of their keys.
    pub fn manifests(&self) -> impl Iterator<Item = (&ObjectKey, &Manifest)> {
        self.with_hooks(self.objects.iter()).into_iter()
    }

    fn with_hooks<'a>(
        &'a self,
        objects: impl Iterator<Item = (&'a ObjectKey, &'a Manifest)>,
    ) -> Vec<(&'a ObjectKey, &'a Manifest)> {
        let hooks = self.hooks.iter().map(|hook| (&hook.key, &hook.manifest));
        let mut all: Vec<_> = objects.chain(hooks).collect();
        all.sort_by_key(|(key, _)| *key);
        all
    }

    /// Returns the bytes that the record stores, and that the bundle's digest is taken of. The header
    /// is part of that digest, so changing it would make an unchanged stack run its upgrade hooks.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = if self.hooks.iter().any(Hook::is_unknown_to_format_1) {
            format!("{}\n", json!({"format": FORMAT_WITH_HOOKS})).into_bytes()
        } else {
            encode_lines::<Object>([])
        };
        let stored = self.objects.iter().map(|it| self.late_kinds.stored_form(it.0).unwrap_or(it));
        let all = self.with_hooks(stored);
        bytes.reserve_exact(all.iter().map(|(_, it)| it.json().len() + 1).sum());
        for (_, manifest) in all {
            bytes.extend(manifest.json().as_bytes());
            bytes.push(b'\n');
        }
        bytes
    }

    /// Reads a stored bundle. Its [`LateKinds`] wait until [`settle_kinds`](Self::settle_kinds).
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordFormatError> {
        let mut bundle = Self::default();
        for object in each_line::<Object>(bytes)? {
            let object = object?;
            match Hook::of(&object) {
                Some(hook) => bundle.hooks.push(hook),
                None => drop(bundle.objects.insert(object.key(), Manifest::of(&object))),
            }
        }
        bundle.find_late_kinds();
        Ok(bundle)
    }

    /// Updates each entry's [`EntryRole`] from this bundle. A chart may render a hook only for its
    /// install, so what a hook has left is never dropped, unless it is a finished Job or Pod.
    pub fn relist(&self, inventory: &mut Inventory) {
        for Entry { key, listing, .. } in inventory.values_mut() {
            *listing = match *listing {
                _ if self.objects.contains_key(key) || self.late_kinds.may_become(key) => {
                    EntryRole::Declared
                }
                _ if self.hooks.iter().any(|hook| hook.makes(key)) => EntryRole::Hook,
                EntryRole::Test | EntryRole::HelmRecord => *listing,
                EntryRole::Hook if !hook::is_job_or_pod(key) => EntryRole::Hook,
                _ => EntryRole::Dropped,
            };
        }
    }

    /// Returns a redactor for the values of the bundle's Secrets.
    pub fn redactor(&self) -> Redactor {
        let tests = self.tests.iter().map(|test| (&test.key, &test.manifest));
        let secrets = self.manifests().chain(tests).filter(|(key, _)| key.is(SECRET));
        Redactor::of(secrets.map(|(_, secret)| &**secret))
    }

    /// The definitions of this bundle that must exist before `key` can.
    pub fn definitions_for<'a>(
        &'a self,
        key: &ObjectKey,
        definers: &Definers<'a>,
    ) -> Vec<&'a ObjectKey> {
        let namespace = key.namespace().map(|name| ObjectKey::of(NAMESPACE, None, name));
        let namespace =
            namespace.and_then(|key| self.objects.get_key_value(&key)).map(|(key, _)| key);
        let served_by = || definers.get(&GroupKind::new(&key.kind.group, ""));
        namespace.into_iter().chain(definers.get(&key.kind).or_else(served_by).copied()).collect()
    }

    /// Maps each kind that the bundle defines to its CRD, RGD or APIService.
    pub fn definers(&self) -> Definers<'_> {
        self.objects.iter().filter_map(|(key, it)| Some((it.defines()?.clone(), key))).collect()
    }
}

/// The object that defines each kind. An APIService defines a whole group, filed under an empty
/// kind.
pub type Definers<'a> = BTreeMap<GroupKind, &'a ObjectKey>;

/// The kinds that the documents themselves define, with their scopes and versions.
struct DefinedKinds(BTreeMap<GroupKind, (ResourceScope, Vec<String>)>);

/// The kind that an object defines, with its scope and versions.
pub(crate) fn kind_defined_by(
    object: &Manifest,
) -> Option<(GroupKind, (ResourceScope, Vec<String>))> {
    let kind = object.defines()?.clone();
    let object = object.parse();
    let (scope, versions) = if object.is(CRD) {
        (
            "/spec/scope",
            object.items("/spec/versions").iter().filter_map(|v| v.text("/name")).collect(),
        )
    } else if object.is(RGD) {
        ("/spec/schema/scope", vec![object.text_or_empty("/spec/schema/apiVersion")])
    } else {
        ("/spec/scope", vec![object.text_or_empty("/spec/version")])
    };
    Some((
        kind,
        (
            ResourceScope::named(object.text_or_empty(scope)),
            versions.into_iter().map(str::to_owned).collect(),
        ),
    ))
}

impl DefinedKinds {
    fn scope_of(&self, object: &Object, catalog: &Catalog) -> Result<ResourceScope, String> {
        let kind = object.group_kind();
        let version = object.version();
        let is_defined =
            self.0.contains_key(&kind) || self.0.contains_key(&GroupKind::new(&kind.group, ""));
        // An object of a late kind is stored with a namespace, whatever its scope proves to be.
        if !is_defined && late_kinds::is_allowed_by(object) && Hook::of(object).is_none() {
            return Ok(ResourceScope::Namespaced);
        }
        let served = catalog.get(&kind).map(|resource| (resource.scope, &resource.versions));
        let known = self.0.get(&kind).map(|(scope, versions)| (*scope, versions)).or(served);
        match known {
            Some((scope, versions)) if versions.iter().any(|known| known == version) => Ok(scope),
            Some((_, versions)) => Err(format!(
                "version {version} of this kind is not served; use {}",
                versions.join(" or ")
            )),
            // An aggregated API tells its scopes only once it runs, so the manifest must.
            None if self.0.contains_key(&GroupKind::new(&kind.group, "")) => {
                Ok(object.namespace().map_or(ResourceScope::Cluster, |_| ResourceScope::Namespaced))
            }
            None if catalog.stale_groups.contains(&kind.group) => Err(format!(
                "the server of API group {} is not answering, so its kinds are unknown",
                kind.group
            )),
            None => Err(format!(
                "unknown kind: the cluster does not serve {} in {}, and no CRD or RGD here defines it",
                kind.kind,
                object.api_version()
            )),
        }
    }
}
