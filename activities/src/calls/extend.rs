//! The two steps of `slipway.Extend` that read and write the record.

use super::CallContext;
use crate::session::read_existing_record;
use slipway_contract::call::{CallReply, StackInput};
use slipway_contract::extension::{CommitInput, CommittedExtension, Extension, TimerTask};
use slipway_contract::failure::Failure;
use slipway_contract::input::{EXPIRY_CALLER, Target};
use slipway_contract::record::StackHeadEvent;
use slipway_policy::record::{Lifecycle, LogEvent, TimerKind};

pub async fn prepare(context: &CallContext, input: StackInput) -> Result<TimerTask, Failure> {
    let task = context.task(&input.target).await?;
    let stored = read_existing_record(&task).await?;
    let about_stack = |failure: Failure| failure.about(format!("stack {}", task.stack.name));
    let kind = stored.head.timer_to_extend().map_err(about_stack)?.kind;
    let hold = stored.head.life().mandate().filter(|_| kind == TimerKind::Hold);
    Ok(TimerTask {
        target: Target {
            record_uid: Some(stored.uid().to_owned()),
            by: Some(hold.map_or(EXPIRY_CALLER, |mandate| &mandate.by).to_owned()),
            ..task.target.clone()
        },
        keep_trying: hold.and_then(|mandate| mandate.terms.keep_trying),
    })
}

pub async fn commit(
    context: &CallContext,
    input: CommitInput,
) -> Result<CommittedExtension, Failure> {
    let task = context.task(&input.target).await?;
    let timer = input.options.timer;
    let expires = timer.at;
    let news = format!("extended until {expires:.0}, by {}", task.target.caller());
    let logged = StackHeadEvent::Logged(vec![LogEvent::new(task.cluster.now(), news)]);
    let effects = task.store().update_without_lock([StackHeadEvent::Extended(timer), logged]).await;
    let effects = effects.map_err(|failure| failure.about(format!("stack {}", task.stack.name)))?;
    // A teardown may have ended in between.
    let held = matches!(read_existing_record(&task).await?.head.life(), Lifecycle::Held { .. });
    let reply = CallReply::new(Extension { stack: input.target.stack, expires, held });
    Ok(CommittedExtension { reply, spent_timers: effects.spent_timers })
}
