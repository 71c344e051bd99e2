//! Checks that the API server treats an apply at resource version 1 as a create only.

use slipway_tests::api::Conflicts;
use slipway_tests::harness::*;
use std::thread;

/// Undocumented, and yet the proof that a stack created a definition rests on it.
#[test]
fn an_apply_at_resource_version_one_only_creates() {
    let t = Case::new("create-only");
    let yaml = "{apiVersion: v1, kind: Namespace, metadata: {name: $NS, resourceVersion: '1'}}";
    let namespace = &t.objects(yaml)[0];
    let apply = || t.api().apply("racer", namespace, Conflicts::Fail).or_fail().status;

    let mut statuses = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(apply)).map(|racer| racer.join().unwrap())
    });

    statuses.sort_unstable();
    assert_eq!(statuses, [201, 409, 409, 409]);
    assert_eq!(apply(), 409);
}
