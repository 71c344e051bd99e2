//! Random removals, with lost records, failed reads, races and killed workers.
//! `SLIPWAY_TEST_SEED=N` runs one seed alone.

use crate::driver::{self, Report};
use crate::model::{Cluster, RENEWED};
use crate::objects::*;
use crate::scenario::Scenario;
use slipway_policy::removal::{Approved, RemovalPurpose, RemovalRequest, UnknownFact};
use slipway_policy::stack::inventory::{Entry, EntryOrigin, Inventory};
use slipway_policy::stack::marks;
use std::collections::{BTreeMap, BTreeSet};

const SEEDS: u64 = 10_000;
const THREADS: u64 = 4;

#[test]
#[expect(clippy::disallowed_methods, reason = "the seed is all that it reads")]
fn nothing_that_must_stay_is_ever_deleted() {
    if let Ok(seed) = std::env::var("SLIPWAY_TEST_SEED") {
        return drop(simulate(seed.parse().unwrap()));
    }
    let share = |first| (first..SEEDS).step_by(THREADS as usize).flat_map(simulate).collect();
    let seen: Vec<Vec<&str>> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|first| scope.spawn(move || share(first))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let mut counts = BTreeMap::<&str, usize>::new();
    for situation in seen.concat() {
        *counts.entry(situation).or_default() += 1;
    }
    // A generator that stopped reaching one of these would leave its assertion idle.
    let situations =
        ["approved", "failed reads", "foretold", "killed", "left nothing", "lost", "raced"];
    for situation in situations {
        assert!(counts.get(situation) > Some(&500), "{situation} is too rare: {counts:?}");
    }
}

/// Runs one seed, and returns the situations that it went through.
fn simulate(seed: u64) -> Vec<&'static str> {
    let (mut s, mut seen) = (Scenario::new(seed), Vec::new());
    let (mut cluster, us) = (Cluster::of(s.objects.clone()), stack("ours"));
    let mut record = recorded(&mut s, &cluster);
    if s.trouble(0.1) && s.moved.is_empty() {
        seen.push("lost");
        let marked = cluster.all().filter_map(|live| Entry::recovered(live, &us));
        record = marked.map(|entry| (entry.key.clone(), entry)).collect();
        // Nothing says any more that these were the stack's.
        s.needs.retain(|(user, _)| s.must_stay.get(user) != Some(&"taken over"));
    }
    let declared = s.declared.clone();
    let mut request = RemovalRequest {
        forget: !s.is_prune && s.trouble(0.1),
        delete_leftovers: s.deletes_leftovers,
        declared: &declared,
        keep_crds: s.keeps_crds && !s.is_prune,
        ..RemovalRequest::new(
            us.clone(),
            if s.is_prune { RemovalPurpose::Prune } else { RemovalPurpose::Teardown },
        )
    };
    let before = cluster.clone();
    let preview = driver::preview(&cluster, &request, &record);
    let is_approved = s.rng.bool();
    if is_approved {
        seen.push("approved");
        request.approved = Approved::Only(preview.deleted.clone());
    }
    let mut is_disturbed = is_approved && s.trouble(0.3);
    if is_disturbed {
        arrive_after_the_preview(&mut s, &mut cluster, &mut record);
    }
    if s.trouble(0.15) {
        seen.push("failed reads");
        is_disturbed = true;
        let kinds = [
            "ConfigMap/n/x",
            "Deployment/n/x",
            "PersistentVolumeClaim/n/x",
            "PersistentVolume/x",
            "Pod/n/x",
            "Secret/n/x",
            "Widget/n/x",
            "Lease/n/x",
            GRAPH,
        ];
        let kind = key(s.rng.choice(kinds).unwrap()).kind;
        cluster.unreadable.insert(kind, UnknownFact::Failed("the read failed".to_owned()));
    }
    cluster.is_operator_dead = s.trouble(0.05);
    let mut race = s.trouble(0.15).then(|| s.rng.usize(..12));
    let mut life = (s.rng.f32() < 0.3).then(|| s.rng.usize(..25));
    seen.extend(race.map(|_| "raced").into_iter().chain(life.map(|_| "killed")));
    is_disturbed |= cluster.is_operator_dead || race.is_some() || life.is_some();
    let mut report = driver::run(&mut cluster, &request, &mut record, |cluster| {
        if count_down(&mut race) {
            mark_at_the_last_moment(&mut s, cluster);
        }
        !count_down(&mut life)
    });
    let told = report.left_behind.clone();
    if is_disturbed {
        cluster.unreadable.clear();
        report = driver::run(&mut cluster, &request, &mut record, |_| true);
    }

    let context = format!("seed {seed}\n{report:#?}");
    assert_nothing_lost(&s, &cluster, &context);
    assert!(
        report.deleted.is_subset(&cluster.destroyed),
        "a delete is falsely reported; {context}"
    );
    for (claim, volume) in s.volumes.iter().filter(|(claim, _)| cluster.destroyed.contains(claim)) {
        let is_remembered =
            record.values().flat_map(|it| &it.volumes).any(|it| it.claim.uid == *claim);
        let is_told = told.contains(volume) || report.left_behind.contains(volume);
        assert!(
            cluster.destroyed.contains(volume) || is_remembered || is_told,
            "{volume} stays in silence; {context}"
        );
    }
    if is_approved {
        let is_shown = |id: &&String| {
            before.all().any(|it| {
                it.uid() == *id
                    && (marks::belongs_to(it, &us) || id.starts_with("PersistentVolumeClaim"))
            })
        };
        let unapproved =
            cluster.destroyed.iter().filter(is_shown).find(|id| !preview.deleted.contains(*id));
        assert_eq!(unapproved, None, "it was not approved; {context}");
    }
    // A preview cannot know whether a Lease is being renewed.
    if !is_disturbed
        && preview.blocked.is_empty()
        && before.all().all(|it| it.label(RENEWED).is_none())
    {
        seen.push("foretold");
        let lists = |report: &Report| {
            (
                report.deleted.clone(),
                report.retained.keys().cloned().collect::<BTreeSet<_>>(),
                report.blocked.len(),
                report.left_behind.clone(),
            )
        };
        assert_eq!(lists(&preview), lists(&report), "the preview differs; {context}\n{preview:#?}");
    }
    if !s.has_obstacles {
        seen.push("left nothing");
        let left: Vec<&str> =
            cluster.all().map(|it| it.uid()).filter(|id| !s.must_stay.contains_key(*id)).collect();
        assert!(left.is_empty() && record.is_empty(), "{left:?} is left; {context}");
    }
    seen
}

fn recorded(s: &mut Scenario, cluster: &Cluster) -> Inventory {
    let mut record = cluster.inventory(&stack("ours"));
    for (id, _) in s.must_stay.iter().filter(|(_, why)| **why == "taken over") {
        record.insert(
            key(id),
            Entry { uid: Some(id.clone()), ..Entry::new(key(id), EntryOrigin::Created) },
        );
    }
    for entry in record.values_mut() {
        let id = entry.uid.clone().unwrap();
        entry.wave = s.rng.i32(0..2);
        entry.moved_to = s.moved.contains(&id).then(|| "staging".to_owned());
        if s.adopted.contains(&id) {
            entry.origin = EntryOrigin::Adopted;
        }
    }
    record
}

fn count_down(steps: &mut Option<usize>) -> bool {
    let is_now = *steps == Some(0);
    *steps = steps.and_then(|left| left.checked_sub(1));
    is_now
}

fn arrive_after_the_preview(s: &mut Scenario, cluster: &mut Cluster, record: &mut Inventory) {
    let newcomers = [ours("ConfigMap/shop/late"), strangers("Secret/shop/late")];
    let newcomer = s.rng.choice(newcomers).unwrap();
    s.must_stay.insert(newcomer.uid().to_owned(), "unapproved");
    record.extend(Cluster::of([newcomer.clone()]).inventory(&stack("ours")));
    cluster.put(newcomer);
}

/// Puts a keep mark on an object between a plan and its delete. Only the delete's own preconditions
/// can notice that.
fn mark_at_the_last_moment(s: &mut Scenario, cluster: &mut Cluster) {
    let id = "ConfigMap/shop/new";
    if cluster.all().any(|live| live.uid() == id) {
        s.must_stay.insert(id.to_owned(), "kept at the last moment");
        cluster.edit(&key(id), Build::kept);
    }
}

fn assert_nothing_lost(s: &Scenario, cluster: &Cluster, context: &str) {
    for (id, why) in &s.must_stay {
        assert!(!cluster.destroyed.contains(id), "{id} is {why}, and was deleted; {context}");
    }
    for (user, needed) in s.needs.iter().filter(|(user, _)| s.must_stay.contains_key(user)) {
        assert!(!cluster.destroyed.contains(needed), "{user} needs {needed}; {context}");
    }
}
