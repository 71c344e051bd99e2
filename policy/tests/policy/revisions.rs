//! Which revisions a record keeps, and which are good.

use crate::support::{at, seeded};
use proptest::prelude::*;
use slipway_policy::identity::Digest;
use slipway_policy::record::*;

fn revision(operation: u32, bundle: u8) -> Revision {
    Revision {
        number: 1,
        bundle: Digest::of(&[bundle]),
        by: "someone".to_owned(),
        at: at(0),
        outcome: Outcome::Running,
        state: RevisionState::Applying,
        operation: operation.to_string(),
        workflow_id: None,
        depends_on: Vec::new(),
        passed_stage: None,
        rollback_to: None,
        message: None,
        source: None,
        occasion: None,
        has_delete_hooks: false,
        torn_down: None,
        options: RevisionOptions::default(),
    }
}

#[test]
fn a_failed_wait_makes_an_applied_revision_bad_until_one_succeeds() {
    let mut revisions = Revisions::default();
    let options = RevisionOptions { no_wait: true, ..RevisionOptions::default() };
    revisions.add(Revision { options, ..revision(1, 1) });
    assert!(!revisions.waited_for(1, false), "it is still being applied");
    revisions.settle(Outcome::Succeeded);
    assert!(revisions[0].is_good());
    assert!(revisions.waited_for(1, false) && !revisions[0].is_good());
    assert!(revisions.waited_for(1, true) && revisions[0].is_good());
    assert!(!revisions.waited_for(1, false) && revisions[0].is_good());
}

#[test]
fn a_revision_that_became_ready_is_good_although_its_prune_was_rejected() {
    let mut revisions = Revisions::default();
    revisions.add(revision(1, 1));
    revisions.rolled_out();
    revisions.settle(Outcome::Failed);
    assert_eq!((revisions[0].state, revisions[0].outcome), (RevisionState::Ready, Outcome::Failed));
}

#[test]
fn a_source_is_recorded_without_a_urls_credentials() {
    let url = Provenance::Url("https://me:pw@example.com/a.yaml?token=t#sha256=1".to_owned());
    assert_eq!(url.fit_to_record().to_string(), "https://example.com/a.yaml");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_last_ten_revisions_and_bundles_are_kept_and_the_last_good_one(
        deploys in prop::collection::vec((0..14_u8, 1..12_usize, prop::bool::weighted(0.2)), 1..30),
    ) {
        let (mut revisions, mut good, mut bundles) = (Revisions::default(), None, Vec::new());
        let deploys = deploys.into_iter().flat_map(|(bundle, times, ok)| vec![(bundle, ok); times]);
        for (number, (bundle, succeeds)) in (1_u32..).zip(deploys) {
            prop_assert_eq!(revisions.add(revision(number, bundle)), number);
            prop_assert_eq!(revisions.add(revision(number, bundle)), number, "a retry adds nothing");
            prop_assert_eq!(revisions.last_good().map(|revision| revision.number), good);
            bundles.retain(|other| *other != bundle);
            bundles.push(bundle);
            for bundle in bundles.iter().rev().take(10) {
                prop_assert!(revisions.iter().any(|it| it.bundle == Digest::of(&[*bundle])));
            }
            let latest = revisions.iter().filter(|it| it.number + 10 > number);
            prop_assert_eq!(latest.count(), number.min(10) as usize);
            prop_assert!(revisions.len() <= 30);
            revisions.settle(if succeeds { Outcome::Succeeded } else { Outcome::Failed });
            good = succeeds.then_some(number).or(good);
        }
    }
}

#[test]
fn the_record_tells_an_install_from_an_upgrade() {
    use slipway_policy::hook::Occasion::{Install, Redeploy, Rollback, Upgrade};
    let mut revisions = Revisions::default();
    let story = [
        (1, Install, Outcome::Failed),
        (2, Install, Outcome::Succeeded),
        (2, Redeploy, Outcome::Succeeded),
        (3, Upgrade, Outcome::Failed),
        (3, Upgrade, Outcome::Failed),
        (2, Redeploy, Outcome::Succeeded),
    ];
    for (operation, (bundle, occasion, outcome)) in (1..).zip(story) {
        assert_eq!(revisions.occasion_of_deploy(&Digest::of(&[bundle])), occasion, "{operation}");
        revisions.add(Revision { occasion: Some(occasion), ..revision(operation, bundle) });
        revisions.settle(outcome);
    }
    assert_eq!(
        [1, 2].map(|it| revisions.occasion_of_rollback(&Digest::of(&[it]))),
        [Rollback, Redeploy]
    );
    revisions.note_teardown(TornDown::Partly);
    assert_eq!(revisions.occasion_of_deploy(&Digest::of(&[2])), Install);
}
