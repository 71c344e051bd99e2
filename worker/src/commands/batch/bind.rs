//! Pins each stack that this process reaches to its record, as the last step before a batch starts.

use super::places::split_local_and_remote;
use crate::app::App;
use crate::output::say;
use crate::temporal::{Launcher, TemporalAddress};
use serde_json::json;
use slipway_activities::batch::{SourceReader, bind_teardowns, prepare};
use slipway_contract::Input;
use slipway_contract::batch::BatchInput;
use slipway_contract::failure::Failure;
use slipway_contract::input::DeployInput;
use slipway_contract::preparation::Preparation;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;

/// Checks the batch, stores its bundles and pins its stacks. `confirmed` has the previews of its
/// teardowns, if a person has seen them.
pub async fn bind(
    app: &App,
    launcher: &Launcher<'_>,
    batch: &mut BatchInput,
    confirmed: &[Report],
) -> Result<(), Failure> {
    let teardown = batch.pruning.as_deref().or(batch.teardown.then_some(batch));
    for stack in teardown.iter().flat_map(|teardown| &teardown.stacks) {
        launcher.check(&json!({"gated": stack.deploy.options.gated}))?;
    }
    if batch.teardown {
        launcher.connect_early().await?;
        return bind_teardown(app, batch, confirmed).await;
    }
    for stage in &batch.stages {
        launcher.check(&json!(stage))?;
    }
    for stack in &mut batch.stacks {
        check_gate(app, &stack.deploy)?;
        launcher.check(&stack.deploy.to_json())?;
        stack.deploy.wait_options.rules.extend(app.engine.settings.rules.clone());
    }
    launcher.connect_early().await?;
    let (here, elsewhere) = split_local_and_remote(app, batch);
    let order = batch.deploy_order()?;
    let is_expected = here.iter().any(|at| batch.stacks[*at].state.expected_plan.is_some());
    let steps = [Preparation::ConfirmPlan, Preparation::Pin];
    let work =
        batch.work(&here, &steps[usize::from(!is_expected)..], |at| !order.needs(at).is_empty());
    let prepared = prepare(&app.engine, &work, SourceReader::Person).await?;
    batch.take_prepared(here.into_iter().zip(prepared).collect(), &order);
    batch.skip_deployed &= !elsewhere.is_empty();
    match &mut batch.pruning {
        Some(pruning) => bind_teardown(app, pruning, confirmed).await,
        None => Ok(()),
    }
}

async fn bind_teardown(
    app: &App,
    batch: &mut BatchInput,
    confirmed: &[Report],
) -> Result<(), Failure> {
    let (here, _) = split_local_and_remote(app, batch);
    let previews: Vec<Option<&Report>> = here.iter().map(|at| confirmed.get(*at)).collect();
    let bound = bind_teardowns(&app.engine, &batch.work(&here, &[], |_| false), &previews).await?;
    for (at, _) in here.iter().zip(&bound).filter(|(_, bound)| bound.record_uid.is_none()) {
        batch.resume.push(batch.stacks[*at].absent());
    }
    batch.take_prepared(here.into_iter().zip(bound).collect(), &batch.deploy_order()?);
    Ok(())
}

fn check_gate(app: &App, DeployInput { target, options, .. }: &DeployInput) -> Result<(), Failure> {
    if options.has_gate() {
        TemporalAddress::required("a gate in a batch")?;
        let what = if options.gated { "change" } else { "prune" };
        let approve = Remedy::Approve.command(target);
        say(format!(
            "if {} has anything to {what}, it waits for `{}`",
            target.stack,
            app.with_global_flags(&approve)
        ));
    }
    Ok(())
}
