//! Which revisions a record keeps, and which are good.

use crate::support::{at, seeded};
use proptest::prelude::*;
use slipway_policy::identity::Digest;
use slipway_policy::record::*;

pub fn revision(operation: u32, bundle: u8) -> Revision {
    Revision {
        number: 1,
        bundle: Digest::of(&[bundle]),
        by: "someone".to_owned(),
        at: at(0),
        outcome: OperationOutcome::Running,
        state: RevisionState::Applying,
        written: None,
        operation: operation.to_string(),
        workflow_id: None,
        depends_on: Vec::new(),
        namespaces: Vec::new(),
        passed_stage: None,
        pass: None,
        batch_release: None,
        checkout: Default::default(),
        rollback_to: None,
        message: None,
        source: None,
        chart_release: None,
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
    revisions.waited_for(1, false);
    assert_eq!(revisions[0].state, RevisionState::Applying);
    revisions.settle(OperationOutcome::Succeeded);
    assert!(revisions[0].is_good());
    for (is_ready, is_good) in [(false, false), (true, true), (false, true)] {
        revisions.waited_for(1, is_ready);
        assert_eq!(revisions[0].is_good(), is_good);
    }
}

#[test]
fn a_revision_that_became_ready_is_good_although_its_prune_was_rejected() {
    let mut revisions = Revisions::default();
    revisions.add(revision(1, 1));
    revisions.rolled_out();
    revisions.settle(OperationOutcome::Failed);
    assert_eq!(
        (revisions[0].state, revisions[0].outcome),
        (RevisionState::Ready, OperationOutcome::Failed)
    );
}

#[test]
fn a_source_is_recorded_without_a_urls_credentials() {
    let url = Provenance::Url("https://me:pw@example.com/a.yaml?token=t#sha256=1".to_owned());
    assert_eq!(url.sanitized().to_string(), "https://example.com/a.yaml");
}

#[test]
fn an_unescaped_password_is_not_recorded_and_a_version_is() {
    let recorded = |url: &str| Provenance::Url(url.to_owned()).sanitized().to_string();
    for password in ["top/secret", "top?secret", "top#secret", "/secret", "top@se/cret"] {
        assert_eq!(recorded(&format!("https://me:{password}@example.com/a.yaml")), "https://…/");
    }
    for url in [
        "https://example.com/app@v1/a.yaml",
        "oci://localhost:5000/app:1@sha256:abc",
        "oci://[::1]:5000/app@sha256:abc",
        "https://…/",
    ] {
        assert_eq!(recorded(url), url);
    }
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
            revisions.settle(if succeeds { OperationOutcome::Succeeded } else { OperationOutcome::Failed });
            good = succeeds.then_some(number).or(good);
        }
    }
}

#[test]
fn the_record_tells_an_install_from_an_upgrade() {
    use crate::record::{Head, operation, release, take};
    use slipway_policy::hook::HookOperation::{Install, Redeploy, Rollback, Upgrade};
    let mut head = Head::new(InventoryState::Empty);
    let story = [
        (1, Install, None, OperationOutcome::Failed),
        (2, Install, Some(WrittenExtent::Whole), OperationOutcome::Failed),
        // The same release carries its install on, and another finds the stack installed.
        (2, Install, Some(WrittenExtent::Whole), OperationOutcome::Failed),
        (3, Upgrade, Some(WrittenExtent::Whole), OperationOutcome::Succeeded),
        (3, Redeploy, Some(WrittenExtent::Whole), OperationOutcome::Succeeded),
        (4, Upgrade, None, OperationOutcome::Failed),
        (4, Upgrade, None, OperationOutcome::Failed),
        // The hooks of 4 were the last to be written.
        (3, Upgrade, Some(WrittenExtent::Whole), OperationOutcome::Succeeded),
    ];
    for (number, (bundle, occasion, written, outcome)) in (1..).zip(story) {
        assert_eq!(
            head.occasion_of(&Digest::of(&[bundle]), DeployDirection::Forward),
            occasion,
            "{number}"
        );
        take(&mut head, operation(&number.to_string(), 0), 0);
        let revision = Revision { occasion: Some(occasion), ..revision(number, bundle) };
        let new = NewRevision { revision, expiry: ExpiryChange::Clear, post_hooks: Vec::new() };
        let begun = StackEvent::RevisionBegun(Box::new(new));
        for event in [begun].into_iter().chain(written.map(StackEvent::Written)) {
            head.transition(event, at(0)).unwrap();
        }
        release(&mut head, outcome);
    }
    let back = [2, 3, 4].map(|it| head.occasion_of(&Digest::of(&[it]), DeployDirection::Back));
    assert_eq!(back, [Rollback, Redeploy, Upgrade], "4 has never passed its pre-hooks");
    head.transition(StackEvent::ObjectsDeleted, at(0)).unwrap();
    assert_eq!(head.occasion_of(&Digest::of(&[3]), DeployDirection::Forward), Install);
}
