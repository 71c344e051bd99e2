//! Migrates a head that an earlier release stored, keeping the meaning that it had.

use super::{HEAD_FORMAT, Lifecycle, Mandate, MandateScope, MandateTerms, TeardownProgress, Timer};
use crate::kubernetes::object::JsonFields;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Upgrades a head from `format` to the current format. None if it is malformed.
pub(super) fn migrate(head: &mut Value, format: u64) -> Option<()> {
    if format <= 1 {
        from_format_1(head)?;
    }
    if format <= 2 {
        from_format_2(head)?;
    }
    head["format"] = json!(HEAD_FORMAT);
    Some(())
}

/// Upgrades format 1 to 2. Format 1 had only the last operation's input, so only that operation's
/// revision gets options.
fn from_format_1(head: &mut Value) -> Option<()> {
    let id = head.at("/last/id").clone();
    let input = head.at("/last/input").clone();
    for revision in head["revisions"].as_array_mut()? {
        let revision = revision.as_object_mut()?;
        let is_last = revision.get("operation") == Some(&id) && input.is_object();
        // The id of an Apply that was an operation of its own has a slash.
        let is_unwaited = (is_last && input.is_true("/noWait"))
            || revision.get("operation")?.as_str()?.contains('/');
        let state = match revision.get("outcome")?.as_str()? {
            "succeeded" if is_unwaited => "applied",
            "succeeded" => "ready",
            "running" | "awaiting-approval" => "applying",
            _ => "failed",
        };
        revision.insert("state".to_owned(), json!(state));
        revision.insert("options".to_owned(), if is_last { input.clone() } else { json!({}) });
    }
    if let Some(last) = head["last"].as_object_mut() {
        let verb = last.get("verb")?.as_str()?.to_owned();
        last.insert("bundle".to_owned(), input.at("/source/bundle").clone());
        last.insert("request".to_owned(), json!({verb: input}));
    }
    Some(())
}

/// Upgrades format 2 to 3. Format 2 had one slot for all timers, no state, no mandate, and did not
/// say what was written.
fn from_format_2(head: &mut Value) -> Option<()> {
    let old = head.clone();
    let life = life_of(&old)?;
    if is_among(&old, "/expiry/kind", &["hold", "next-try"]) {
        head["expiry"] = Value::Null;
    }
    if old["last"].is_object() {
        migrate_operation(&old, &life, &mut head["last"]);
    }
    head["life"] = json!(life);
    let revisions = head["revisions"].as_array_mut()?;
    let count = revisions.len();
    for (index, revision) in revisions.iter_mut().enumerate() {
        let is_latest = index + 1 == count;
        if was_rolled_out(revision) || (is_latest && !is_held_up_by_pre_hook(&old, revision)) {
            revision.as_object_mut()?.insert("written".to_owned(), json!("whole"));
        }
    }
    if let Some(latest) = old.items("/revisions").last() {
        head["askedFor"] = latest["bundle"].clone();
        if latest["tornDown"].is_null() {
            head["release"] = release_of(latest);
        }
        if was_rolled_out(latest) && old.at("/hooks/of/1") != "delete" {
            head.as_object_mut()?.remove("hooks");
        }
    }
    Some(())
}

fn parsed<T: DeserializeOwned>(old: &Value, pointer: &str) -> Option<T> {
    serde_json::from_value(old.at(pointer).clone()).ok()
}

fn is_among(old: &Value, pointer: &str, words: &[&str]) -> bool {
    old.text(pointer).is_some_and(|word| words.contains(&word))
}

fn life_of(old: &Value) -> Option<Lifecycle> {
    if let Some(kept_until) = parsed(old, "/keptUntil") {
        return Some(Lifecycle::TornDown { kept_until });
    }
    let timer = |kind| parsed::<Timer>(old, "/expiry").filter(|_| old.at("/expiry/kind") == kind);
    let is_teardown = old.at("/last/verb") == "teardown";
    if timer("hold").is_some() || old.at("/last/outcome") == "held" {
        return Some(Lifecycle::Held { mandate: mandate_of(old)?, timer: timer("hold") });
    }
    let has_lost_objects =
        old.items("/revisions").last().is_some_and(|it| !it["tornDown"].is_null());
    let has_run_hooks = is_teardown && old.at("/hooks/of/1") == "delete";
    let is_blocked = is_teardown && is_among(old, "/last/outcome", &["blocked", "retained"]);
    if !(has_lost_objects || has_run_hooks || is_blocked || timer("next-try").is_some()) {
        return Some(Lifecycle::Running);
    }
    let is_first_try = old.at("/last/outcome") == "running" && timer("next-try").is_none();
    let teardown = TeardownProgress {
        mandate: mandate_of(old)?,
        next_try: timer("next-try"),
        stuck_since: parsed(old, "/last/started").filter(|_| !is_first_try),
    };
    if is_teardown && old.at("/last/outcome") == "retained" {
        return Some(Lifecycle::Retaining(teardown));
    }
    Some(Lifecycle::TearingDown(teardown))
}

/// Rebuilds a teardown's mandate from its request. A later operation may have displaced that, and
/// then whatever is unknown is kept.
fn mandate_of(old: &Value) -> Option<Mandate> {
    let request = old.at("/last/request/teardown");
    let has_timer = is_among(old, "/expiry/kind", &["hold", "next-try"]);
    let is_own_request = request.is_object()
        && (old.at("/expiry/kind") != "hold"
            || !request["hold"].is_null()
            || old.at("/last/workflowId") == old.at("/expiry/timer"));
    let scope = match parsed(old, "/expiry/approved") {
        Some(list) => MandateScope::Listed(list),
        None if is_own_request || has_timer => MandateScope::Everything,
        None => MandateScope::Nothing,
    };
    let terms = MandateTerms {
        scope,
        keep_crds: !is_own_request || request.is_true("/keepCrds"),
        no_hooks: false,
        keep_trying: parsed(request, "/keepTrying"),
    };
    let has_ended =
        old.at("/last/outcome") == "cancelled" || old.text("/last/dismissedBy").is_some();
    Some(Mandate {
        id: parsed(old, "/last/id")?,
        workflow_id: parsed(old, "/last/workflowId")?,
        by: parsed(old, "/last/by")?,
        at: parsed(old, "/last/started")?,
        terms,
        is_withdrawn: !has_timer && (has_ended || !is_own_request),
    })
}

fn migrate_operation(old: &Value, life: &Lifecycle, last: &mut Value) {
    let is_open = is_among(old, "/last/outcome", &["running", "awaiting-approval"]);
    // An activity that was an operation of its own had a slash in its id, and a plus for each
    // repeat.
    if let Some(id) = old.text("/last/id").filter(|id| id.contains('/')) {
        last["activity"] = json!(id.trim_end_matches('+'));
    }
    if !old["gate"].is_null() {
        last["gate"] = json!({"list": old["gate"], "deadline": old["gateDeadline"]});
    }
    if old.at("/last/workflowId") == old.at("/expiry/timer") {
        last["timer"] = old.at("/expiry/timer").clone();
    }
    if let Some(list) = old.text("/last/approved") {
        last["warrant"] = json!({"own": {
            "id": last["id"], "workflowId": last["workflowId"], "by": last["by"],
            "at": last["started"], "terms": {"scope": {"listed": list}},
        }});
    }
    // An open teardown gets its mandate from the input of its next step, which has its list.
    let is_standing = life.mandate().is_some_and(|it| it.terms.scope != MandateScope::Nothing);
    let was_gated = old.is_true("/last/request/teardown/gated");
    if old.at("/last/verb") == "teardown" && !is_open && !was_gated && is_standing {
        last["warrant"] = json!("standing");
    }
}

fn was_rolled_out(revision: &Value) -> bool {
    is_among(revision, "/state", &["applied", "ready", "not-ready"])
}

/// Whether the revision was stuck at a pre-hook. An unfinished hook counts as one unless the report
/// says otherwise, so no revision is taken for live whose migration may not have run.
fn is_held_up_by_pre_hook(old: &Value, revision: &Value) -> bool {
    let runs = old.items("/hooks/runs");
    let is_unfinished = *old.at("/hooks/of/0") == revision["bundle"]
        && old.at("/hooks/of/1") != "delete"
        && runs.iter().any(|run| run["state"] != "succeeded");
    let later = ["post-install", "post-upgrade", "post-rollback", "Sync", "PostSync"];
    let has_reached_later_hook =
        old.items("/last/report/hooks").iter().any(|hook| is_among(hook, "/event", &later));
    let has_failed_in_hook =
        old.at("/last/report/error/code") == "HookFailed" && old.at("/last/verb") == "deploy";
    (is_unfinished || has_failed_in_hook) && !has_reached_later_hook
}

fn release_of(latest: &Value) -> Value {
    let is_finished = was_rolled_out(latest) || latest["occasion"] == "redeploy";
    let has_hooks = is_among(latest, "/occasion", &["install", "upgrade", "rollback"]);
    let occasion = if has_hooks { latest["occasion"].clone() } else { json!("upgrade") };
    json!({"bundle": latest["bundle"], "occasion": occasion, "isFinished": is_finished})
}
