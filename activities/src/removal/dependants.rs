//! A stack stays for as long as one that depends on it does.

use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Escapes;
use slipway_contract::remedy::{Escape, Remedy};
use slipway_policy::identity::Label;
use slipway_policy::text::some_of;

/// `going_first` are the stacks that a previewed batch will have taken down by then.
pub async fn check(task: &Task, escapes: &Escapes, going_first: &[Label]) -> Result<(), Failure> {
    let mut blockers = Vec::new();
    for dependant in task.store().dependants().await? {
        if escapes.ignore_dependant.contains(&dependant) {
            let effect = format!("stack {dependant} is left without it");
            task.journal.escaped(&Escape::IgnoreDependant(dependant), effect);
        } else if !going_first.contains(&dependant) {
            let theirs = slipway_contract::input::Target {
                record_uid: None,
                ..task.target.renamed(dependant.clone())
            };
            task.journal.report(|report| report.offer(&Remedy::PreviewTeardown, &theirs));
            blockers.push(dependant);
        }
    }
    let Some(first) = blockers.first() else { return Ok(()) };
    task.suggest(&Remedy::TeardownWith(Escape::IgnoreDependant(first.clone())));
    let who = match blockers.len() {
        1 => format!("stack {first} depends"),
        _ => format!("the stacks {} depend", some_of(&blockers)),
    };
    Err(Code::Blocked.because(format!("{who} on {}, and must go first", task.stack.name)))
}
