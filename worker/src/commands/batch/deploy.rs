//! Getting a batch ready to be deployed.

use super::Args;
use super::manifests::resolve_sources;
use super::stacks::Stacks;
use crate::app::{App, ci_checkout};
use crate::inline::inline;
use crate::manifests::read;
use crate::output::{Shown, say};
use crate::temporal::{Address, Launcher};
use serde_json::json;
use slipway_activities::batch::{Bundles, Read};
use slipway_contract::Input;
use slipway_contract::batch::{BatchInput, BatchStack};
use slipway_contract::failure::Failure;
use slipway_contract::input::DeployInput;
use slipway_contract::remedy::Remedy;
use std::path::Path;
use std::time::Instant;

/// Stores the bundle of each stack that is in reach, and pins the stack to it. A plan ends the command.
pub async fn prepare<'a>(
    app: &'a App,
    args: &Args,
    batch: &mut BatchInput,
    stacks: &Stacks,
) -> Result<Launcher<'a>, Shown> {
    let began = Instant::now();
    for stack in &mut batch.stacks {
        stack.default_checkout(ci_checkout());
    }
    resolve_sources(args.file.parent().unwrap_or(Path::new("")), batch, &stacks.here).await?;
    for at in &stacks.elsewhere {
        let stack = &mut batch.stacks[*at];
        *stack = inlined(stack).await.map_err(|failure| failure.about(&stack.name))?;
    }
    let inputs =
        stacks.here.iter().map(|at| batch.stacks[*at].deploy()).collect::<Result<Vec<_>, _>>()?;
    let mut reads = Vec::new();
    for (input, task) in inputs.iter().zip(&stacks.tasks) {
        let fresh =
            read(task, &input.manifests, &[]).await.map_err(|it| it.about(&task.stack.name))?;
        reads.push(Read::Fresh(fresh.into()));
    }
    let bundles = Bundles::build(reads, &inputs, &stacks.tasks).await?;
    if batch.plan {
        return Err(Shown::several(stacks.previews(app, batch, bundles.plan().await).await?));
    }
    let launcher = Launcher::new(app, args.detach.detach)?;
    batch.stages.iter().try_for_each(|stage| launcher.check(&json!(stage)))?;
    for stack in &mut batch.stacks {
        let input = stack.deploy()?;
        check_gate(app, &input)?;
        launcher.check(&input.to_json())?;
        let rules = [input.patience.rules, app.engine.settings.rules.clone()].concat();
        stack.fields.extend((!rules.is_empty()).then(|| ("rules".to_owned(), json!(rules))));
    }
    launcher.reach().await?;
    for (at, pin) in stacks.here.iter().zip(bundles.store(began, !batch.stages.is_empty()).await?) {
        let done = pin.and_then(|pin| batch.stacks[*at].pin(pin));
        batch.resume.extend(done.filter(|_| args.resume));
    }
    batch.skip_deployed |= args.resume && !stacks.elsewhere.is_empty();
    Ok(launcher)
}

async fn inlined(stack: &BatchStack) -> Result<BatchStack, Failure> {
    let mut manifests = stack.deploy()?.manifests;
    let origins = inline(&mut manifests, &[], "`allowInlineSecrets: true`").await?;
    let mut stack = stack.with_source(&manifests.source);
    stack.fields.extend(manifests.patch.map(|it| ("patch".to_owned(), json!(it))));
    stack.fields.extend(origins.provenance.map(|it| ("provenance".to_owned(), json!(it))));
    Ok(stack)
}

fn check_gate(app: &App, DeployInput { target, options, .. }: &DeployInput) -> Result<(), Failure> {
    if options.has_gate() {
        Address::required("a gate in a batch")?;
        let (what, approve) =
            (if options.gated { "change" } else { "prune" }, Remedy::Approve.command(target));
        say(format!(
            "if {} has anything to {what}, it waits for `{}`",
            target.stack,
            app.aimed(&approve)
        ));
    }
    Ok(())
}
