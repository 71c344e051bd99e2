//! A stage's gate: showing its stacks' plans, and holding the stage to those that were approved.
//!
//! The plans are made again together, just before the stage's first write. Each deploy cannot check
//! its own when its turn comes, since by then its neighbours may have made what they share.

use super::BatchRun;
use crate::gate::{GateResult, await_answer};
use crate::notify::announce;
use serde_json::json;
use slipway_contract::failure::Failure;
use slipway_contract::notification::Notification;
use slipway_contract::preparation::Preparation;
use slipway_contract::report::Report;
use slipway_contract::stage::BatchStage;
use slipway_policy::batch::StackProgress;
use slipway_policy::identity::Digest;
use slipway_policy::record::Verb;
use std::collections::BTreeMap;

/// The digest of each plan that was shown, by its stack's position.
pub(super) type ShownPlans = BTreeMap<usize, Option<Digest>>;

impl BatchRun<'_> {
    /// Waits for an answer, and returns what was approved.
    pub(super) async fn ask_approval(
        &mut self,
        index: usize,
        stage: &BatchStage,
    ) -> Result<ShownPlans, Failure> {
        let run = self.ctx.state(|workflow| workflow.as_ref().original_run_id.clone());
        let mut subject = vec![json!(run), json!(stage.name)];
        let mut shown = ShownPlans::new();
        if !self.is_legacy {
            shown = self.show_plans(stage).await?;
            subject.push(json!(shown));
        }
        let gate = Digest::of(json!(subject).to_string().as_bytes());
        if self.worker.notifies {
            let stacks =
                self.batch.members(Some(&stage.name)).into_iter().map(|at| self.result(at));
            let id = self.ctx.workflow_id();
            let time = crate::run::now(self.ctx);
            announce(self.ctx, &Notification::of_stage(id, &stage.name, &gate, stacks, time)).await;
        }
        self.enter_phase(format!("stage {} waits for approval", stage.name));
        let GateResult { approval, said, refusal } =
            await_answer(self.ctx, &gate, stage.gate_timeout).await;
        self.board_mut(|board| board.stages[index].approval = approval);
        if let Some(code) = refusal {
            return Err(code.because(said));
        }
        self.note(format!("stage {} was {said}", stage.name));
        Ok(shown)
    }

    /// Plans the stacks that the stage will deploy, for the `progress` query.
    async fn show_plans(&mut self, stage: &BatchStage) -> Result<ShownPlans, Failure> {
        self.board_mut(|board| board.phase = Some(format!("planning stage {}", stage.name)));
        let mut due = self.batch.members(Some(&stage.name));
        due.retain(|at| self.result(*at).standing == StackProgress::Pending);
        // The earlier stages have deployed what these may have been waiting for.
        let renders_again = due.iter().any(|at| !self.batch.stacks[*at].state.rendering.is_final());
        let steps = [Preparation::Pin, Preparation::ShowPlan];
        let groups = self.groups_of(due);
        let (mut prepared, verdict) =
            self.run_steps(&groups, &steps[usize::from(!renders_again)..]).await;
        verdict?;
        for (at, prepared) in &mut prepared {
            if let Some(pin) = prepared.pin.take() {
                self.batch.stacks[*at].pin(pin);
            }
        }
        prepared.sort_by_key(|(at, _)| *at);
        let mut shown = ShownPlans::new();
        let mut all = Report { ok: true, preview: true, ..Report::new(Verb::Batch, None) };
        for (at, plan) in prepared.into_iter().filter_map(|(at, it)| Some((at, it.preview?))) {
            self.board_mut(|board| board.stacks[at].counts = plan.counts.clone());
            shown.insert(at, plan.plan.clone());
            all.results.push(plan);
        }
        self.ctx.state_mut(|workflow| workflow.as_mut().progress.plan = Some(Box::new(all)));
        Ok(shown)
    }

    /// Fails unless every plan is still the one that was shown. From then on, each deploy replaces
    /// and prunes only the objects that its plan listed.
    pub(super) async fn confirm_plans(&mut self, shown: ShownPlans) -> Result<(), Failure> {
        for (at, plan) in &shown {
            self.batch.stacks[*at].state.expected_plan.clone_from(plan);
        }
        let groups = self.groups_of(shown.into_keys());
        let (prepared, verdict) = self.run_steps(&groups, &[Preparation::ConfirmPlan]).await;
        verdict?;
        self.take_prepared(prepared);
        Ok(())
    }
}
