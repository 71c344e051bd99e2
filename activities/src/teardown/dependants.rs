//! Blocks a stack's teardown while other stacks depend on it.

use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, Target};
use slipway_contract::remedy::{Escape, Remedy};
use slipway_policy::identity::StackId;
use slipway_policy::text::short_list;

/// Fails if another stack depends on this one. `going_first` are the stacks that a previewed batch
/// will have torn down by then.
pub async fn check(
    task: &StackTask,
    escapes: &Escapes,
    going_first: &[StackId],
) -> Result<(), Failure> {
    let mut blockers = Vec::new();
    let found = task.store().dependants().await?;
    if !found.is_complete {
        task.journal.warn(format!(
            "stacks that depend on this one were looked for only in record namespace {}, since Secrets \
             may not be listed in the others",
            task.stack.record_namespace
        ));
    }
    for dependant in found.stacks {
        let name = task.stack.reference_to(&dependant);
        let ignored =
            escapes.ignore_dependant.iter().find(|it| task.stack.resolve(it) == dependant);
        if let Some(ignored) = ignored {
            let effect = format!("stack {name} is left without it");
            task.journal.record_escape(&Escape::IgnoreDependant(ignored.clone()), effect);
        } else if !going_first.contains(&dependant) {
            let preview = if dependant.record_namespace == task.stack.record_namespace {
                Remedy::PreviewTeardown
            } else {
                Remedy::PreviewTeardownElsewhere
            };
            let theirs = Target {
                record_uid: None,
                record_namespace: Some(dependant.record_namespace),
                ..task.target.with_stack(dependant.name)
            };
            task.journal.report(|report| report.offer(&preview, &theirs));
            blockers.push(name);
        }
    }
    let Some(first) = blockers.first() else { return Ok(()) };
    task.suggest(&Remedy::TeardownWith(Escape::IgnoreDependant(first.clone())));
    let who = match blockers.len() {
        1 => format!("stack {first} depends"),
        _ => format!("the stacks {} depend", short_list(&blockers)),
    };
    Err(Code::Blocked.because(format!("{who} on {}, and must go first", task.stack.name)))
}
