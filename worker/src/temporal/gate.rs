//! Shows the plan that waits at a gate to the person who follows the workflow.

use super::launch::WorkflowSubject;
use crate::output::report::{body, next_lines, warning_line};
use crate::output::{CommandOutput, StyledText};
use slipway_contract::item::Action;
use slipway_contract::progress::Progress;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_policy::identity::Digest;
use slipway_policy::text::counted;

/// The text, the question and the commands that present a gate.
pub struct GatePrompt {
    pub shown: StyledText,
    pub question: String,
    /// The commands that answer the gate.
    pub answers: Vec<String>,
}

impl GatePrompt {
    pub async fn of(
        subject: WorkflowSubject<'_>,
        workflow_id: &str,
        gate: &Digest,
        progress: &Progress,
    ) -> Self {
        let Some(target) = subject.target() else {
            let stage = progress.stage.as_ref().map(ToString::to_string).unwrap_or_default();
            let answers =
                ["approve", "reject"].map(|verb| format!("slipway {verb} {workflow_id}")).into();
            let plans = progress.plan.iter().flat_map(|all| all.results.clone()).collect();
            let plans = CommandOutput::several(plans);
            return Self {
                shown: plans.warnings + plans.text,
                question: format!("Begin stage {stage}?"),
                answers,
            };
        };
        let mut plan = progress.plan.as_deref().cloned().unwrap_or_default();
        plan.preview = true;
        // The query's answer may be cut short, and the record has it whole.
        if let WorkflowSubject::Here(task) = subject
            && let Ok(Some(whole)) = task.store().shown_at_gate(gate).await
        {
            plan.restore_truncated(whole);
        }
        plan.objects.retain(|item| item.action != Action::Unchanged);
        let question = if plan.is_plan_of_deploy() {
            "Carry out this plan?".to_owned()
        } else {
            format!("Delete {}?", counted(plan.count(Action::Delete), "object"))
        };
        let answers = [Remedy::Approve, Remedy::Reject].map(|it| it.command(target)).into();
        Self {
            shown: plan.warnings.iter().map(|it| warning_line(it)).collect::<StyledText>()
                + body(&Report { error: None, ..plan }),
            question,
            answers,
        }
    }

    pub fn how_to_answer(&self, aim: impl Fn(&str) -> String) -> StyledText {
        next_lines(&self.answers.iter().map(|command| aim(command)).collect::<Vec<_>>())
    }
}
