//! Decides whether a timer that has fired is due, before it queues for the stack's lock.

use crate::session::read_pinned;
use crate::store::StoredHead;
use crate::task::StackTask;
use crate::temporal::pending::pending_request;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::StackHeadEvent;
use slipway_policy::record::TimerVerdict;
use slipway_policy::text::period::Period;
use temporalio_client::Client;

pub enum TimerWakeup {
    Due(Box<StoredHead>),
    PutOff(Period),
}

pub async fn wake(
    task: &StackTask,
    temporal: &Client,
    operation: &str,
    timer: &str,
) -> Result<TimerWakeup, Failure> {
    // Temporal is asked first. A request that ends in between is then in the record.
    let pending = pending_request(task, temporal).await?;
    let disarmed = || Code::Superseded.because("a later operation reset or cleared this timer");
    let stored = match read_pinned(task).await {
        // The record that the timer was set for has gone, and the timer's purpose with it.
        Err(failure) if failure.code == Code::WrongCluster => {
            return Err(Failure { code: Code::Superseded, ..failure });
        }
        stored => stored?.ok_or_else(disarmed)?,
    };
    if stored.head.is_open_for(operation) {
        return Ok(TimerWakeup::Due(Box::new(stored)));
    }
    let now = task.cluster.now();
    match stored.head.timer_verdict(timer, pending.as_deref(), now) {
        TimerVerdict::Act => Ok(TimerWakeup::Due(Box::new(stored))),
        TimerVerdict::Disarmed => Err(disarmed()),
        TimerVerdict::Sleep(pause) => Ok(TimerWakeup::PutOff(pause)),
        TimerVerdict::Defer(deferral) => {
            let pause = Period::between(now, deferral.until);
            task.store()
                .update_without_lock([StackHeadEvent::Deferred {
                    timer: timer.to_owned(),
                    deferral,
                }])
                .await?;
            Ok(TimerWakeup::PutOff(pause))
        }
    }
}
