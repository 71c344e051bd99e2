//! When a delete hook is skipped.

use crate::ordering::bundle;
use crate::support::{bare, object};
use serde_json::json;
use slipway_policy::hook::{
    DeleteHookContext, HookOperation, HookPhase, HookPoint, HookSchedule, SkipReason, keys_to_read,
};
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::record::WrittenExtent;

const ACCOUNT: &str = "ServiceAccount/shop/backup";
const PASSWORD: &str = "Secret/shop/password";
const DATABASE: &str = "Deployment/shop/database";
const WHOLE: Option<WrittenExtent> = Some(WrittenExtent::Whole);

fn key(id: &str) -> ObjectKey {
    bare(id).key()
}

fn hooked(mut object: Object, event: &str) -> Object {
    object.set(&["metadata", "annotations", "helm.sh/hook"], event);
    object
}

fn backup(event: &str) -> Object {
    let volumes = json!([{"name": "password", "secret": {"secretName": "password"}}]);
    let spec = json!({"serviceAccountName": "backup", "volumes": volumes});
    hooked(object("Pod/shop/backup", json!({"spec": spec})), event)
}

fn stack(event: &str) -> [Object; 4] {
    [backup(event), bare(ACCOUNT), bare(PASSWORD), bare(DATABASE)]
}

/// Judges the backup among `objects`. Only what `keys_to_read` names is found to be absent.
fn reason(objects: &[Object], written: Option<WrittenExtent>, gone: &[&str]) -> Option<SkipReason> {
    let bundle = bundle(objects);
    let schedule = HookSchedule::new(&bundle.hooks, HookOperation::Delete);
    let mut all = schedule.until(HookPoint::end_of(HookPhase::After));
    let due = all.find(|due| due.hook.key == key("Pod/shop/backup")).unwrap();
    let mut absent = keys_to_read(&bundle, &[due]);
    absent.retain(|it| gone.iter().any(|id| key(id) == *it));
    let remains =
        DeleteHookContext { bundle: &bundle, written, is_mid_upgrade: false, absent: &absent };
    let of_upgrade = DeleteHookContext { is_mid_upgrade: true, ..remains }.reason_to_skip(due);
    assert!(!matches!(of_upgrade, Some(SkipReason::Missing(_))), "its data may all be there");
    remains.reason_to_skip(due)
}

#[test]
fn a_hook_is_skipped_if_nothing_was_installed_or_it_has_nowhere_to_run() {
    let stack = stack("pre-delete");
    assert_eq!(reason(&stack, WHOLE, &[]), None);
    assert_eq!(reason(&stack, None, &[]), Some(SkipReason::NothingWritten));
    assert_eq!(reason(&stack, WHOLE, &[ACCOUNT]), Some(SkipReason::Missing(key(ACCOUNT))));
    let namespace = "Namespace/shop";
    assert_eq!(reason(&stack, WHOLE, &[namespace]), Some(SkipReason::NoNamespace(key(namespace))));
}

#[test]
fn a_missing_secret_excuses_a_hook_only_if_the_install_never_came_to_it() {
    let stack = stack("pre-delete");
    assert_eq!(reason(&stack, WHOLE, &[PASSWORD]), None);
    let missing = Some(SkipReason::Missing(key(PASSWORD)));
    assert_eq!(reason(&stack, Some(WrittenExtent::Partly), &[PASSWORD]), missing);
}

#[test]
fn a_hook_runs_if_its_missing_account_is_a_strangers_or_another_delete_hook() {
    let mut objects = vec![backup("pre-delete"), bare(DATABASE)];
    assert_eq!(reason(&objects, WHOLE, &[ACCOUNT]), None);
    objects.push(hooked(bare(ACCOUNT), "pre-delete"));
    assert_eq!(reason(&objects, WHOLE, &[ACCOUNT]), None);
}

#[test]
fn only_a_pre_delete_hook_needs_something_to_act_on() {
    let all = [DATABASE, PASSWORD];
    assert_eq!(reason(&stack("pre-delete"), WHOLE, &all), Some(SkipReason::NothingLeft));
    assert_eq!(reason(&stack("pre-delete"), WHOLE, &[DATABASE]), None);
    assert_eq!(reason(&stack("post-delete"), WHOLE, &all), None);
}
