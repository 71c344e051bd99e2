//! Finds the gate that is waiting for approval, and sends it the answer.

use super::CallContext;
use super::batches::{RunningBatch, running_batches};
use super::status::full_last_report;
use crate::session::read_existing_record;
use crate::temporal::client::{query, send_answer};
use crate::temporal::pending::{RecordLocation, may_touch};
use slipway_contract::answer::{AnswerInput, GatedWork, SendInput, WaitingGate};
use slipway_contract::batch::StackResult;
use slipway_contract::call::CallTarget;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::progress::Progress;
use slipway_contract::remedy::Remedy;
use slipway_policy::identity::Label;
use slipway_policy::record::OperationOutcome;
use std::time::Duration;
use temporalio_client::Client;

async fn client(context: &CallContext) -> Result<Client, Failure> {
    let unreached =
        || Code::Unavailable.because("a gate is answered through Temporal, which is out of reach");
    (context.temporal)().await.ok_or_else(unreached)
}

pub async fn send(context: &CallContext, input: SendInput) -> Result<(), Failure> {
    send_answer(&client(context).await?, input.options).await
}

pub async fn find(context: &CallContext, input: AnswerInput) -> Result<WaitingGate, Failure> {
    let search = GateSearch { context, client: client(context).await?, place: &input.place };
    match (&input.options.stack, &input.options.workflow_id) {
        (Some(name), None) => search.by_name(name).await,
        (None, Some(id)) if search.may_answer(id).await? => {
            gate_in(id, query(&search.client.get_workflow_handle(id)).await.unwrap_or_default())
        }
        (None, Some(id)) => Err(outside_tenant_failure(id)),
        _ => Err(Code::InvalidInput.because("give exactly one of stack and workflowId")),
    }
}

fn outside_tenant_failure(id: &str) -> Failure {
    Code::NotAllowed.because(format!(
        "workflow {id} is not wholly within this endpoint's context and record namespace"
    ))
}

fn gate_in(id: &str, progress: Progress) -> Result<WaitingGate, Failure> {
    let Progress { gate, stage, mut stacks, plan, .. } = progress;
    let plan = plan.unwrap_or_default();
    let held = match (stage, plan.stack.clone()) {
        (Some(name), _) if gate.is_some() => {
            stacks.retain(|stack| stack.stage.as_ref() == Some(&name));
            GatedWork::Stage { name, stacks, plans: plan.results }
        }
        (None, Some(name)) if gate.is_some() => GatedWork::Stack { name, plan },
        _ => return Err(Code::Rejected.because(format!("workflow {id} is not waiting at a gate"))),
    };
    Ok(WaitingGate { workflow_id: id.to_owned(), gate, held })
}

/// Returns the stacks of that name in the stage that is waiting at its gate.
fn stacks_at_gate<'a>(
    progress: &'a Progress,
    name: &'a Label,
) -> impl Iterator<Item = &'a StackResult> {
    let is_held = move |stack: &&StackResult| stack.stage == progress.stage && stack.name == *name;
    progress.stacks.iter().filter(|_| progress.gate.is_some()).filter(is_held)
}

struct GateSearch<'a> {
    context: &'a CallContext,
    client: Client,
    place: &'a CallTarget,
}

impl GateSearch<'_> {
    /// Returns the scope of the search. A tenant searches only its own context, and anyone else
    /// searches all.
    fn search_scope(&self) -> RecordLocation<'_> {
        let place = self.place;
        let settings = &*self.context.engine.settings;
        RecordLocation {
            settings,
            context: place.endpoint.as_ref().and(place.context.as_deref()),
            record_namespace: place.record_namespace.as_ref().unwrap_or(&settings.record_namespace),
            record_uid: None,
        }
    }

    async fn may_answer(&self, id: &str) -> Result<bool, Failure> {
        Ok(self.place.endpoint.is_none()
            || self.search_scope().is_only_target_of(&self.client, id).await?)
    }

    /// Finds the gate by a batch's workflow id or, failing that, by a stack's name.
    async fn by_name(&self, name: &str) -> Result<WaitingGate, Failure> {
        if self.may_answer(name).await?
            && let Some(progress) = query(&self.client.get_workflow_handle(name)).await
            && progress.stage.is_some()
        {
            return gate_in(name, progress);
        }
        let stack: Label = name.parse().map_err(|_| {
            Code::InvalidInput.because(format!(
                "{name:?} is neither a stack's name nor a batch that has a stage to come"
            ))
        })?;
        match self.in_record(&stack).await {
            // A stack of a later stage may be in another cluster, or may not exist yet.
            Err(refusal)
                if matches!(
                    refusal.code,
                    Code::Rejected | Code::NoSuchStack | Code::InvalidInput
                ) =>
            {
                self.in_batch(&stack).await?.ok_or(refusal)
            }
            found => found,
        }
    }

    async fn in_record(&self, stack: &Label) -> Result<WaitingGate, Failure> {
        let task = self.context.task(&self.place.target(stack.clone())).await?;
        let stored = read_existing_record(&task).await?;
        let is_waiting =
            stored.head.outcome(task.cluster.now()) == OperationOutcome::AwaitingApproval;
        let waiting = stored.head.last().zip(full_last_report(&task, &stored.head).await);
        let (last, mut plan) = waiting.filter(|_| is_waiting).ok_or_else(|| {
            Code::Rejected.because(format!("stack {stack} is not waiting at a gate"))
        })?;
        let id = &last.workflow_id;
        if !may_touch(&task, stored.uid(), &self.client, id).await? {
            return Err(outside_tenant_failure(id));
        }
        // The record shows the gate a moment before the workflow opens it.
        for _ in 0..10 {
            let progress = query(&self.client.get_workflow_handle(id)).await;
            if progress.is_none_or(|progress| progress.gate.is_some()) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        if self.context.engine.is_worker() {
            plan.cap();
        }
        let gate = plan.gate.clone();
        let held = GatedWork::Stack { name: stack.clone(), plan: Box::new(plan) };
        Ok(WaitingGate { workflow_id: id.clone(), gate, held })
    }

    /// Finds the one stage that is waiting to deploy the stack to the named cluster. If the match
    /// is not exact, suggests naming the batch instead.
    async fn in_batch(&self, stack: &Label) -> Result<Option<WaitingGate>, Failure> {
        let running = running_batches(self.context, self.search_scope(), Some(stack)).await;
        let mut batches = Vec::new();
        for RunningBatch { id, task_queue, progress } in running {
            let progress = progress.unwrap_or_default();
            // On another task queue, the same context name may mean another cluster.
            let own_queue = &self.context.engine.settings.task_queue;
            let is_near = |it: &StackResult| {
                task_queue == *own_queue || it.task_queue.as_ref() == Some(own_queue)
            };
            if stacks_at_gate(&progress, stack).any(is_near) && self.may_answer(&id).await? {
                batches.push((id, progress));
            }
        }
        let named = &self.place.context;
        let effective = named.clone().or_else(|| self.context.engine.default_context());
        let is_aimed_at = |it: &StackResult| match &it.context {
            None => named.is_none() && it.task_queue.is_none(),
            context => *context == effective,
        };
        if let [(id, progress)] = batches.as_slice()
            && stacks_at_gate(progress, stack).any(is_aimed_at)
        {
            return gate_in(id, progress.clone()).map(Some);
        }
        let journal = &self.context.journal;
        let target = self.place.target(stack.clone());
        for (id, _) in batches {
            journal.warn(format!(
                "a stage of a batch waits to deploy {stack}; to answer that, name the batch"
            ));
            for remedy in [Remedy::ApproveStage(id.clone()), Remedy::RejectStage(id)] {
                journal.report(|report| report.offer(&remedy, &target));
            }
        }
        Ok(None)
    }
}
