//! The two steps of `slipway.Extend` that read and write the record.

use super::Context;
use crate::session::existing;
use slipway_contract::call::{Reply, StackInput};
use slipway_contract::extension::{CommitInput, Committed, Extension, TimerTask};
use slipway_contract::failure::Failure;
use slipway_contract::input::{EXPIRY, Target};
use slipway_contract::record::StackEvent;
use slipway_policy::record::{Event, Life, TimerKind};

pub async fn prepare(context: &Context, input: StackInput) -> Result<TimerTask, Failure> {
    let task = context.task(&input.target).await?;
    let stored = existing(&task).await?;
    let about_stack = |failure: Failure| failure.about(format!("stack {}", task.stack.name));
    let kind = stored.head.timer_to_extend().map_err(about_stack)?.kind;
    let hold = stored.head.life().mandate().filter(|_| kind == TimerKind::Hold);
    Ok(TimerTask {
        target: Target {
            record_uid: Some(stored.uid().to_owned()),
            by: Some(hold.map_or(EXPIRY, |mandate| &mandate.by).to_owned()),
            ..task.target.clone()
        },
        keep_trying: hold.and_then(|mandate| mandate.terms.keep_trying),
    })
}

pub async fn commit(context: &Context, input: CommitInput) -> Result<Committed, Failure> {
    let task = context.task(&input.target).await?;
    let timer = input.options.timer;
    let expires = timer.at;
    let news = format!("extended until {expires:.0}, by {}", task.target.caller());
    let logged = StackEvent::Logged(vec![Event::new(task.cluster.now(), news)]);
    let effects = task.store().amend([StackEvent::Extended(timer), logged]).await;
    let effects = effects.map_err(|failure| failure.about(format!("stack {}", task.stack.name)))?;
    // A teardown may have ended in between.
    let held = matches!(existing(&task).await?.head.life(), Life::Held { .. });
    let reply = Reply::new(Extension { stack: input.target.stack, expires, held });
    Ok(Committed { reply, spent_timers: effects.spent_timers })
}
