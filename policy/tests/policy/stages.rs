//! Which stages a resume may skip.

use jiff::Timestamp;
use serde_json::json;
use slipway_policy::batch::release::{ReleaseDigest, ReleaseStack, StageChecks, StagePass};
use slipway_policy::identity::Label;

fn contents(stacks: &[(&str, &str)]) -> ReleaseDigest {
    let stacks: Vec<(Label, _)> =
        stacks.iter().map(|(name, bundle)| (name.parse().unwrap(), json!(bundle))).collect();
    ReleaseDigest::of(stacks.iter().map(|(name, source)| ReleaseStack {
        name,
        place: None,
        stage: None,
        source: Some(source),
    }))
}

fn gate(stage: &Label) -> StageChecks<'_> {
    StageChecks { stage, is_gated: true, soaks: false, verified_by: None }
}

fn pass(release: &ReleaseDigest, stage: &Label, second: i64) -> Option<StagePass> {
    Some(release.pass(&gate(stage), Timestamp::from_second(second).unwrap()))
}

#[test]
fn a_pass_counts_only_for_the_same_stacks_manifests_and_checks() {
    let stage: Label = "prod".parse().unwrap();
    let release = contents(&[("db", "1"), ("web", "1")]);
    let passed = |now: &ReleaseDigest, checks| {
        now.stages_passed(&[(checks, vec![pass(&release, &stage, 1)])]) == 1
    };
    assert!(passed(&contents(&[("web", "1"), ("db", "1")]), gate(&stage)));
    assert!(!passed(&contents(&[("db", "1"), ("web", "2")]), gate(&stage)));
    assert!(!passed(&contents(&[("db", "1")]), gate(&stage)));
    assert!(!passed(&release, StageChecks { verified_by: Some("SmokeTest"), ..gate(&stage) }));
    assert!(!passed(&release, StageChecks { soaks: true, ..gate(&stage) }));
}

#[test]
fn a_stage_counts_only_if_all_its_stacks_passed_after_the_stage_before() {
    let (one, two): (Label, Label) = ("one".parse().unwrap(), "two".parse().unwrap());
    let release = contents(&[("web", "1")]);
    let count = |first, second| release.stages_passed(&[(gate(&one), first), (gate(&two), second)]);
    let (first, second) = (pass(&release, &one, 1), pass(&release, &two, 2));
    assert_eq!(count(vec![first.clone()], vec![second.clone()]), 2);
    assert_eq!(count(vec![first.clone()], vec![second.clone(), None]), 1);
    assert_eq!(count(vec![first.clone()], vec![first]), 1);
    assert_eq!(count(vec![pass(&release, &one, 3)], vec![second.clone()]), 1);
    assert_eq!(count(vec![None], vec![second]), 0);
}
