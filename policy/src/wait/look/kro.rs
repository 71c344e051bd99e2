//! Cross-checks the status that kro reports for RGDs and instances.

use super::{ReadinessPass, TimedState};
use crate::health::{self, HealthState};
use crate::identity::RGD;
use crate::kro::{self, graph};
use crate::kubernetes::catalog::ResourceScope;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::text::period::Period;
use crate::wait::answers::WaitLookup;
use crate::wait::copies::{CachedWatch, Watch, WatchSelector};
use crate::wait::status::{ObjectStatus, Readiness};

/// How long an instance and its children must stay unchanged if its RGD changed within `RECENT_RGD_CHANGE`.
/// After an RGD changes, nothing says which revision an instance has reached.
const INSTANCE_SETTLE_TIME: Period = Period::seconds(5);
const RECENT_RGD_CHANGE: Period = Period::seconds(60);

/// The generations that must stay the same while an instance settles.
#[derive(Default, PartialEq)]
pub(super) struct Generations {
    /// The UID and generation of the instance, its children and its RGD.
    objects: Vec<(String, Option<i64>)>,
    graph: Option<HealthState>,
}

impl Generations {
    fn add(&mut self, object: &Object) {
        self.objects.push((object.uid().to_owned(), object.number("/metadata/generation")));
    }
}

impl<'a> ReadinessPass<'a> {
    /// Keeps waiting on a rejected RGD if a kind that it uses has only just changed. Otherwise an
    /// unknown field is a typo.
    pub(super) fn wait_if_schema_changed(&mut self, rgd: &Object, status: &mut ObjectStatus) {
        let questions: Vec<WaitLookup> = graph::used_kinds(rgd)
            .into_iter()
            .filter(|kind| !kind.is_built_in())
            .map(WaitLookup::JustChanged)
            .collect();
        let answers: Option<Vec<bool>> =
            questions.iter().map(|question| self.answers.holds(question)).collect();
        self.seen.questions.extend(questions);
        match answers {
            None => status.set_unread(),
            Some(answers) if answers.contains(&true) => {
                let reason = format!(
                    "a kind that it uses has just changed, and kro's cache of it takes about 330 s to expire: {}",
                    status.reason
                );
                status.set(Readiness::Waiting, "WaitingForSchema", &reason);
            }
            Some(_) => {}
        }
    }

    pub(super) fn follow_children(&mut self, instance: &'a Object, status: &mut ObjectStatus) {
        let mut generations = Generations::default();
        generations.add(instance);
        for watch in self.child_watches(instance, status) {
            match self.read_descendants(watch) {
                CachedWatch::Unread => status.set_unread(),
                CachedWatch::Stale(why) if status.readiness == Readiness::Done => {
                    status.set_stale(why)
                }
                CachedWatch::Stale(_) => {}
                CachedWatch::Forbidden(why) => {
                    let key = &status.key;
                    let warning = format!("the children of {key} could not all be watched: {why}");
                    self.seen.warnings.insert(warning);
                }
                CachedWatch::Current(objects) => {
                    let is_its =
                        |one: &&Object| one.label(kro::INSTANCE_ID) == Some(instance.uid());
                    for child in objects.values().filter(is_its) {
                        generations.add(child);
                        self.examine(child, Some(&status.key));
                    }
                }
            }
        }
        if status.readiness == Readiness::Done {
            self.let_settle(generations, status);
        }
    }

    fn child_watches(&mut self, instance: &Object, status: &mut ObjectStatus) -> Vec<Watch> {
        let catalog = self.answers.catalog();
        let (kinds, namespaces) = kro::child_kinds_and_namespaces(&Live::of(instance));
        let mut watches = Vec::new();
        for kind in kinds {
            let watch = |namespace| Watch::new(kind.clone(), namespace, WatchSelector::KroChildren);
            match catalog.get(&kind) {
                None => {
                    self.seen.questions.insert(WaitLookup::Kinds);
                    if status.readiness == Readiness::Done
                        && catalog.stale_groups.contains(&kind.group)
                    {
                        let group = &kind.group;
                        status.set_stale(&format!(
                            "the server of API group {group} is not answering"
                        ));
                    }
                }
                Some(_) if !health::has_readiness(&kind, &self.memory.rules) => {}
                Some(resource) if resource.scope == ResourceScope::Namespaced => {
                    watches.extend(namespaces.iter().map(|name| watch(Some(name.as_str()))));
                }
                Some(_) => watches.push(watch(None)),
            }
        }
        watches
    }

    fn let_settle(&mut self, mut generations: Generations, status: &mut ObjectStatus) {
        if self.answers.catalog().get(&RGD.into()).is_none() {
            return;
        }
        let watch = Watch::new(RGD, None, WatchSelector::All);
        let rgds = match self.read(watch.clone()) {
            CachedWatch::Current(rgds) => rgds,
            CachedWatch::Forbidden(_) => return,
            CachedWatch::Unread => return status.set_unread(),
            CachedWatch::Stale(why) => return status.set_stale(why),
        };
        let defines_it =
            |rgd: &&Object| graph::generated_kind(rgd).as_ref() == Some(&status.key.kind);
        let Some(rgd) = rgds.values().find(defines_it) else { return };
        let writes = rgd.items("/metadata/managedFields").iter();
        let written = writes.filter_map(|entry| entry.time("/time")).max();
        if rgd.number("/metadata/generation") <= Some(1)
            || written.is_none_or(|written| {
                Period::between(written, self.memory.began) > RECENT_RGD_CHANGE
            })
        {
            return;
        }
        // Stillness proves something only on a copy that is current.
        self.seen.descendants.insert(watch);
        let graph = health::assess(rgd, &self.memory.rules, &health::HealthFacts::default()).state;
        generations.add(rgd);
        generations.graph = Some(graph);
        let is_still =
            self.has_lasted(&status.key, TimedState::Unchanged(generations), INSTANCE_SETTLE_TIME);
        if !is_still || graph == HealthState::Progressing {
            let reason =
                format!("{} has just changed, so its earlier Ready proves nothing", rgd.key());
            status.set(Readiness::Settling, "SETTLING", &reason);
        }
    }
}
