//! Restricts an embedded worker to the workflow of the command that started it.

use super::Activities;
use slipway_contract::failure::{Code, Failure};
use temporalio_client::UntypedWorkflow;
use temporalio_sdk::activities::ActivityContext;

/// The one workflow that an embedded worker serves, with all that it starts.
#[derive(Clone, PartialEq)]
pub struct PermittedWorkflow {
    pub workflow_id: String,
    pub run_id: String,
}

impl Activities {
    /// Refuses an activity of any other workflow. Anyone on this machine can reach an embedded
    /// server, and must not borrow its user's rights.
    pub(super) async fn check_permit(&self, ctx: &ActivityContext) -> Result<(), Failure> {
        let Some(mut permit) = self.permit.clone() else { return Ok(()) };
        let refused =
            || Code::NotAllowed.because("this worker serves only the command that started it");
        let permit = permit
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|permit| permit.clone())
            .ok_or_else(refused)?;
        if ctx.info().workflow_run_id.as_ref() == Some(&permit.run_id) {
            return Ok(());
        }
        let handle = ctx.workflow_handle::<UntypedWorkflow>().ok_or_else(refused)?;
        let described = handle
            .describe(Default::default())
            .await
            .map_err(|error| Code::Unavailable.because(error))?;
        let info = described.raw().workflow_execution_info.as_ref();
        let is_continued = info.is_some_and(|info| info.first_run_id == permit.run_id);
        let is_child = info.and_then(|info| info.root_execution.as_ref()).is_some_and(|root| {
            root.workflow_id == permit.workflow_id
                && Some(&root.workflow_id) != ctx.info().workflow_id.as_ref()
        });
        (is_continued || is_child).then_some(()).ok_or_else(refused)
    }
}
