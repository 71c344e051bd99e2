//! `slipway batch`: reads and checks every stack, stores the bundles, and only then starts.

use super::{Ending, teardown};
use crate::app::{App, announce};
use crate::flags::Detach;
use crate::manifests::read_files;
use crate::output::{Shown, confirm, same_command};
use crate::temporal::{Launch, Launcher};
use serde_json::{Map, json};
use slipway_activities::apply::{Pinned, plan};
use slipway_activities::removal::record_for_teardown;
use slipway_activities::source::{self, Access, Reading};
use slipway_activities::{Task, concurrently};
use slipway_contract::Input;
use slipway_contract::batch::{BatchInput, BatchStack};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{DeployInput, Target};
use slipway_contract::source::Source;
use slipway_policy::batch::Standing;
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::ObjectKey;
use slipway_policy::manifest::{Document, Fault, read_data};
use slipway_policy::record::{Outcome, Verb};
use slipway_policy::text::counted;
use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The batch file; paths in it are relative to it
    file: PathBuf,
    /// Take the stacks down, dependants first
    #[arg(long)]
    teardown: bool,
    /// Preview every stack, and write nothing
    #[arg(long)]
    plan: bool,
    /// Skip the stacks whose records show these very manifests deployed
    #[arg(long)]
    resume: bool,
    /// Do not ask before a teardown
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    detach: Detach,
}

/// What one cluster serves, or will once the batch's definitions are there.
struct Outlook {
    catalog: Catalog,
    definitions: BTreeSet<ObjectKey>,
}

pub async fn run(app: &App, args: Args) -> Ending {
    let mut batch = read(&args.file)?;
    (batch.teardown, batch.plan) = (batch.teardown || args.teardown, batch.plan || args.plan);
    batch.graph().and(batch.inputs()).map_err(|failure| failure.about(args.file.display()))?;
    let (mut tasks, mut announced) = (Vec::new(), BTreeSet::new());
    for stack in &batch.stacks {
        let verb = if batch.teardown {
            Verb::Teardown
        } else if batch.plan {
            Verb::Plan
        } else {
            Verb::Deploy
        };
        let task = app.task(verb, &target(app, stack.teardown()?.target)).await?;
        if announced.insert(task.cluster.context().to_owned()) {
            announce(&task.cluster);
        }
        tasks.push(task);
    }
    let launcher = || Launcher::new(app, args.detach.detach);
    let launcher = match batch.teardown {
        true => prepare_teardown(app, &args, &mut batch, &tasks, launcher).await?,
        false => prepare_deploy(&args, &mut batch, &tasks, launcher).await?,
    };
    let mut report =
        launcher.run(Launch { verb: Verb::Batch, input: json!(batch), task: None }).await?;
    let troubled = report
        .stacks
        .iter()
        .zip(&tasks)
        .filter(|(stack, _)| stack.standing == Standing::Failed || stack.kept_something);
    report.next = troubled.take(10).map(|(_, task)| task.target.command("status", &[])).collect();
    if !report.ok {
        report.next.push(same_command(if batch.teardown { &[] } else { &["--resume"] }));
    }
    Ok(report.into())
}

fn read(file: &Path) -> Result<BatchInput, Failure> {
    let invalid =
        |cause: &dyn std::fmt::Display| Code::InvalidInput.because(cause).about(file.display());
    let bytes = source::bounded(std::fs::File::open(file).map_err(|error| invalid(&error))?)
        .map_err(|cause| invalid(&cause))?;
    let data = read_data(&file.display().to_string(), &bytes)
        .map_err(|fault| Code::InvalidInput.because(fault))?;
    BatchInput::parse(&data).map_err(|failure| failure.about(file.display()))
}

/// The flags stand in for what the file leaves out.
fn target(app: &App, written: Target) -> Target {
    let flags = app.target(&written.stack);
    Target {
        context: written.context.or(flags.context),
        record_namespace: written.record_namespace.or(flags.record_namespace),
        timeout: written.timeout.or(flags.timeout),
        ..flags
    }
}

/// Puts a workflow's whole input in place of what the file said.
fn replace(stack: &mut BatchStack, input: &impl Input) {
    let mut fields: Map<_, _> = serde_json::from_value(input.to_json()).unwrap_or_default();
    stack.context =
        fields.remove("context").and_then(|context| context.as_str().map(str::to_owned));
    fields.retain(|name, _| name != "stack" && name != "keepCrds");
    (stack.files, stack.kustomize, stack.fields) = (Vec::new(), None, fields);
}

async fn prepare_teardown<'a>(
    app: &App,
    args: &Args,
    batch: &mut BatchInput,
    tasks: &[Task],
    launcher: impl Fn() -> Result<Launcher<'a>, Failure>,
) -> Result<Launcher<'a>, Shown> {
    let mut inputs =
        batch.stacks.iter().map(BatchStack::teardown).collect::<Result<Vec<_>, _>>()?;
    inputs.iter_mut().zip(tasks).for_each(|(input, task)| input.target = task.target.clone());
    if batch.plan || !args.yes {
        let previews = concurrently(inputs.iter().map(|input| teardown::preview(app, input))).await;
        let preview = Shown::several(previews.into_iter().collect::<Result<_, _>>()?);
        if batch.plan {
            return Err(preview);
        }
        confirm(
            preview,
            &format!("Tear down {}?", counted(tasks.len(), "stack")),
            false,
            same_command(&["--yes"]),
        )
        .await?;
    }
    let launcher = launcher()?;
    launcher.reach().await?;
    let records = concurrently(tasks.iter().map(record_for_teardown)).await;
    for ((stack, mut input), record) in batch.stacks.iter_mut().zip(inputs).zip(records) {
        let record = record.map_err(|failure| failure.about(&stack.name))?;
        input.target.record_uid = record.as_ref().map(|stored| stored.uid().to_owned());
        replace(stack, &input);
        batch.resume.extend(record.is_none().then(|| stack.result(Standing::Succeeded)));
    }
    Ok(launcher)
}

async fn prepare_deploy<'a>(
    args: &Args,
    batch: &mut BatchInput,
    tasks: &[Task],
    launcher: impl Fn() -> Result<Launcher<'a>, Failure>,
) -> Result<Launcher<'a>, Shown> {
    let mut inputs = batch.stacks.iter().map(BatchStack::deploy).collect::<Result<Vec<_>, _>>()?;
    let (bundles, outlooks) =
        pin_all(args.file.parent().unwrap_or(Path::new("")), &inputs, tasks).await?;
    if batch.plan {
        let plans = tasks.iter().zip(&bundles).zip(&inputs).map(|((task, pinned), input)| {
            let expected = &outlooks[task.cluster.context()].definitions;
            async move {
                task.journal.conclude(
                    plan(task, pinned, &input.applying, input.options.prune, expected).await,
                )
            }
        });
        return Err(Shown::several(concurrently(plans).await));
    }
    let launcher = launcher()?;
    for input in &inputs {
        launcher.check(&input.to_json())?;
        if launcher.is_embedded()
            && input.options.prune == slipway_contract::input::PruneMode::Gated
        {
            crate::temporal::Address::required("a gate in a batch")?;
        }
    }
    launcher.reach().await?;
    let staged =
        concurrently(tasks.iter().zip(&bundles).map(|(task, pinned)| async move {
            pinned.stage(task, task.store().read().await?).await
        }))
        .await;
    for (index, stored) in staged.into_iter().enumerate() {
        let (stack, input, pinned) =
            (&mut batch.stacks[index], &mut inputs[index], &bundles[index]);
        let stored = stored.map_err(|failure| failure.about(&stack.name))?;
        input.target =
            Target { record_uid: Some(stored.uid().to_owned()), ..tasks[index].target.clone() };
        input.manifests = Source::Bundle(pinned.digest.clone()).into();
        replace(stack, input);
        let is_deployed = stored.head.last.as_ref().is_some_and(|last| {
            last.outcome == Outcome::Succeeded
                && last.input["source"]["bundle"] == pinned.digest.as_str()
        });
        batch
            .resume
            .extend((args.resume && is_deployed).then(|| stack.result(Standing::Succeeded)));
    }
    Ok(launcher)
}

async fn read_stack(
    folder: &Path,
    input: &DeployInput,
) -> Result<(Vec<Document>, Vec<Fault>), Failure> {
    let (mut reading, recursive) = (Reading::default(), input.manifests.recursive);
    match &input.manifests.source {
        Source::Paths(paths) => {
            let name = |path: &PathBuf| {
                if path.to_string_lossy().contains("://") {
                    path.clone()
                } else {
                    folder.join(".").join(path).components().collect()
                }
            };
            reading = read_files(
                &paths
                    .iter()
                    .map(|path| name(path).to_string_lossy().into_owned())
                    .collect::<Vec<_>>(),
                &[],
                recursive,
            )
            .await?;
        }
        Source::Kustomize(path) => {
            reading.add(&Source::Kustomize(folder.join(path)), recursive, Access::Own).await?
        }
        Source::Bundle(_) | Source::Revision(_) => {
            return Err(Code::InvalidInput
                .because("a batch file names manifests, not a stored bundle or revision"));
        }
        other => reading.add(other, recursive, Access::Own).await?,
    }
    Ok(reading.finish())
}

/// Builds every bundle, or fails with the faults of all. One stack may use a kind that another brings.
async fn pin_all(
    folder: &Path,
    inputs: &[DeployInput],
    tasks: &[Task],
) -> Result<(Vec<Pinned>, BTreeMap<String, Outlook>), Failure> {
    let (mut read, mut outlooks) = (Vec::new(), BTreeMap::new());
    for (input, task) in inputs.iter().zip(tasks) {
        let documents =
            read_stack(folder, input).await.map_err(|failure| failure.about(&task.stack.name))?;
        let outlook = match outlooks.entry(task.cluster.context().to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Outlook {
                catalog: (*task.cluster.catalog().await?).clone(),
                definitions: BTreeSet::new(),
            }),
        };
        documents.0.iter().for_each(|document| outlook.catalog.expect(&document.object));
        read.push(documents);
    }
    let (mut bundles, mut faults) = (Vec::new(), Vec::new());
    for ((documents, input), task) in read.into_iter().zip(inputs).zip(tasks) {
        let Some(outlook) = outlooks.get_mut(task.cluster.context()) else { continue };
        match source::bundle(
            documents,
            &input.manifests,
            task.cluster.default_namespace(),
            &outlook.catalog,
        ) {
            Ok(bundle) => {
                outlook
                    .definitions
                    .extend(bundle.objects.keys().filter(|key| key.kind.is_definition()).cloned());
                bundles.push(Pinned::new(bundle).await);
            }
            Err(failure) if failure.evidence.is_empty() => {
                faults.push(failure.about(&task.stack.name).message)
            }
            Err(failure) => faults.extend(failure.evidence),
        }
    }
    if !faults.is_empty() {
        return Err(Code::InvalidInput
            .because(format!(
                "{} in the batch's manifests; nothing was changed",
                counted(faults.len(), "fault")
            ))
            .showing(faults));
    }
    Ok((bundles, outlooks))
}
