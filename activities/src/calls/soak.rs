//! Watching one stack of a stage.

use super::Context;
use crate::inspect::{Search, recorded_patience, tree};
use crate::session::existing;
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::Head;
use slipway_contract::stage::{PassInput, SoakInput, SoakOptions};
use slipway_policy::period::Period;
use slipway_policy::record::Verb;
use slipway_policy::soak::{Soak, Verdict};
use std::time::Duration;

/// The clock never runs out by itself, since a lapse may prolong the soak.
const FOR_EVER: Period = Period(Duration::MAX);

pub async fn soak(context: &Context, input: SoakInput) -> Result<(), Failure> {
    let (task, options) = (context.task(&input.target).await?, &input.options);
    // A deploy that did not wait has not been ready yet, so it has not stopped being so.
    let mut head = existing(&task).await.ok().map(|stored| stored.head);
    if head.as_ref().and_then(|head| head.revisions.last()).is_some_and(|it| it.options.no_wait)
        && !task.journal.progress().waited.contains_key("soak")
    {
        crate::inspect::wait_until_ready(&task).await?;
    }
    let grace = options.grace.or(recorded_patience(head.take().as_ref()).grace);
    let grace = grace.unwrap_or(task.settings.grace);
    let (mut soak, clock) = (Soak::new(options.length, grace), task.journal.wait("soak", FOR_EVER));
    task.journal.begin("soaking", 0);
    loop {
        let faults = match faults(&task, options).await {
            // What cannot be seen has not been seen to be ready.
            Err(failure) if failure.code == Code::Unavailable => vec![failure.message],
            faults => faults?,
        };
        task.journal.waiting_for(&faults);
        match soak.observe(clock.spent_of(FOR_EVER), faults.is_empty()) {
            Verdict::Watching => tokio::time::sleep(soak.pause()).await,
            Verdict::Passed => return Ok(()),
            Verdict::Failed => {
                let verdict =
                    format!("it was not ready for longer than the grace period of {grace}");
                return Err(Code::NotReady.because(verdict).showing(faults));
            }
        }
    }
}

async fn faults(task: &Task, options: &SoakOptions) -> Result<Vec<String>, Failure> {
    let head = existing(task).await?.head;
    check_release(&head, options)?;
    let objects = tree(task, Some(&head), Search::LikelyKinds).await?;
    let unready = objects.iter().filter(|node| !node.is_done());
    Ok(unready.map(|node| format!("{}: {}: {}", node.key, node.word, node.reason)).collect())
}

/// The health of another release says nothing of this one.
fn check_release(head: &Head, options: &SoakOptions) -> Result<(), Failure> {
    let replaced = |what: String| {
        Err(Code::Superseded.because(format!("it no longer has this release: {what}")))
    };
    match (head.revisions.last(), &head.last) {
        (_, Some(last)) if last.verb == Verb::Teardown => {
            replaced(format!("{} has begun its teardown", last.by))
        }
        (Some(latest), _) if options.bundle.as_ref().is_some_and(|it| *it != latest.bundle) => {
            replaced(format!("{} has deployed revision {}", latest.by, latest.number))
        }
        (None, _) => replaced("it has no revision".to_owned()),
        _ => Ok(()),
    }
}

pub async fn pass(
    context: &Context,
    PassInput { target, options }: PassInput,
) -> Result<(), Failure> {
    let store = context.task(&target).await?.store();
    store.amend(|head| head.revisions.note_passed(&options.bundle, &options.stage)).await
}
