//! Combines the stacks' plans into one plan for the batch, and binds the batch to it.

use super::BatchInput;
use crate::failure::{Code, Failure};
use crate::report::Report;
use serde_json::json;
use slipway_policy::identity::Digest;
use slipway_policy::record::{OperationOutcome, Verb};
use std::collections::BTreeSet;

/// Hashes the stacks' plans. `None` if one has no digest, since its stack could not be bound to it.
fn digest_of(plans: &[Report]) -> Option<Digest> {
    let line = |plan: &Report| {
        let has_digest = plan.plan.is_some() || plan.outcome == OperationOutcome::Absent;
        has_digest.then(|| json!([plan.context, plan.stack, plan.operation, plan.plan]).to_string())
    };
    let lines: BTreeSet<String> = plans.iter().map(line).collect::<Option<_>>()?;
    Some(Digest::of(json!(lines).to_string().as_bytes()))
}

impl BatchInput {
    /// Combines `plans` into one report. They are each stack's plan, in order, and then the preview
    /// of each stack to prune.
    pub fn review(&self, plans: Vec<Report>) -> Report {
        let mut report = Report {
            ok: plans.iter().all(|plan| plan.ok),
            preview: true,
            plan: digest_of(&plans),
            dropped_stacks: self.dropped_stacks(&[]),
            warnings: self.continued_warnings.clone(),
            ..Report::new(Verb::Batch, None)
        };
        report.outcome =
            if report.ok { OperationOutcome::Succeeded } else { OperationOutcome::Failed };
        for (action, count) in plans.iter().flat_map(|plan| &plan.counts) {
            *report.counts.entry(*action).or_default() += count;
        }
        let results = plans.into_iter().map(|plan| Report { carry: None, ..plan }).collect();
        Report { results, ..report }
    }

    /// Fails unless `review` has the expected digest. Then binds each stack to its own plan.
    pub fn bind_to_review(&mut self, review: &Report) -> Result<(), Failure> {
        let Some(expected) = self.expect.take() else { return Ok(()) };
        if review.plan.as_ref() != Some(&expected) {
            let failed =
                review.results.iter().filter_map(|it| it.stack.as_ref().zip(it.error.as_ref()));
            let causes = failed.map(|(stack, failure)| format!("{stack}: {}", failure.message));
            let verdict =
                format!("the batch is no longer that of plan {expected}; nothing was changed");
            return Err(Code::StalePlan.because(verdict).with_evidence(causes));
        }
        let (own, pruned) = review.results.split_at(self.stacks.len().min(review.results.len()));
        self.expect_each(own);
        if let Some(pruning) = &mut self.pruning {
            pruning.expect_each(pruned);
        }
        Ok(())
    }

    /// Binds each stack to its plan or preview. `plans` is in the order of the stacks.
    pub fn expect_each(&mut self, plans: &[Report]) {
        for (stack, plan) in self.stacks.iter_mut().zip(plans) {
            if !self.teardown {
                stack.state.expected_plan.clone_from(&plan.plan);
            } else if plan.outcome == OperationOutcome::Absent {
                self.resume.push(stack.absent());
            } else {
                stack.deploy.options.expect.clone_from(&plan.plan);
            }
        }
    }
}
