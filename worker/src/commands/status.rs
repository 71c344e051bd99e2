//! `slipway status`: shows a stack's last operation and its objects.

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::output::table::{table, time};
use crate::output::{CommandOutput, ExitKind, OutputStream, StyledText, Tone, report};
use slipway_contract::call::{self, StatusInput, StatusOptions};
use slipway_contract::failure::Code;
use slipway_contract::item::Action;
use slipway_contract::report::Report;
use slipway_contract::view::{ObjectStatusNode, Status};
use slipway_policy::health::HealthState;
use slipway_policy::identity::Label;
use slipway_policy::record::{OperationOutcome, Verb};
use slipway_policy::text::short_list;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// The stack's name, or a batch's workflow id
    stack: String,
    /// Exit with 3 unless the last requested release is live and ready
    #[arg(long)]
    exit_code: bool,
    /// Search every kind for the children of custom resources, not only the likeliest
    #[arg(long)]
    all_kinds: bool,
}

pub async fn run(
    app: &App,
    StatusArgs { stack, exit_code, all_kinds }: StatusArgs,
) -> CommandResult {
    let of_stack = match stack.parse() {
        Ok(name) => show_stack(app, &name, exit_code, all_kinds).await,
        Err(fault) => Err(Code::InvalidInput.because(fault).into()),
    };
    // A batch's id may also parse as a stack's name, and its caller may have no cluster.
    match of_stack {
        Err(refusal) => super::batch::status(app, &stack, exit_code).await.ok_or(refusal),
        shown => shown,
    }
}

async fn show_stack(app: &App, stack: &Label, exit_code: bool, all_kinds: bool) -> CommandResult {
    let input = StatusInput {
        target: app.target(stack),
        options: StatusOptions { all_kinds },
        page: Default::default(),
    };
    let reply = call::<call::Status>(app, input).await?;
    let status = &reply.body;
    let mut text = headline(status);
    if let Some(progress) = &status.progress {
        text += format!("now: {} {}/{}\n", progress.phase, progress.done, progress.total);
        text.extend(
            progress
                .waiting_for
                .iter()
                .map(|line| StyledText::from("  ").line(line, OutputStream::Out)),
        );
    }
    text.extend(
        status
            .last
            .iter()
            .filter(|last| last.outcome != OperationOutcome::Succeeded)
            .map(last_lines),
    );
    let told = status.last.as_ref().and_then(|last| last.error.as_ref());
    text.extend(status.cause.iter().filter(|it| Some(*it) != told).map(report::failure_lines));
    let mut rows = Vec::new();
    for node in &status.objects {
        add_rows(node, ("", ""), &mut rows);
    }
    if !rows.is_empty() {
        text += StyledText::from("\n") + table(&["OBJECT", "STATUS", "REASON"], rows);
    }
    text.extend(status.warnings.iter().map(|warning| report::warning_line(warning)));
    let exit = if exit_code && (!status.ready || status.not_live.is_some()) {
        ExitKind::NeedsAttention
    } else {
        ExitKind::Done
    };
    Ok(CommandOutput::reply(&reply, text).with_exit(exit))
}

/// Renders the plan that waits at a gate, or else the last operation's obstacles. The table shows
/// the current state of the rest.
fn last_lines(last: &Report) -> StyledText {
    let mut shown = Report { counts: Default::default(), ..last.clone() };
    shown.objects.retain(|item| last.preview && item.action != Action::Unchanged);
    shown.deleted.retain(|_| last.preview);
    report::body(&shown) + last.error.iter().map(report::failure_lines).collect::<StyledText>()
}

fn headline(Status { row, server, ready, not_live, .. }: &Status) -> StyledText {
    let revision = row.revision.map(|number| format!(", revision {number}")).unwrap_or_default();
    let context = row.context.as_deref().unwrap_or_default();
    let mut text = Tone::Strong
        .paint(format!("stack {}", row.stack))
        .line(&format!("{revision}, in context {context} ({server})"), OutputStream::Out);
    if let (Some(verb), Some(by), Some(started), Some(id)) =
        (row.operation, &row.by, row.started, &row.workflow_id)
    {
        let verdict = Tone::from(row.outcome).paint(format!("{verb} {}", row.outcome)) + ": ";
        text += verdict
            .line(&format!("started {} by {by}, workflow {id}", time(started)), OutputStream::Out);
    }
    let state = if *ready { "is ready" } else { "is not ready now" };
    // The last operation's report follows, and says why that failed.
    let report_has_reason =
        row.outcome.needs_a_person() && row.outcome != OperationOutcome::Interrupted;
    let notes = [
        Some(row.reason.clone())
            .filter(|it| !it.is_empty() && (!report_has_reason || row.batch.is_some())),
        (row.held && report_has_reason).then(|| "it is held: its workloads are stopped".to_owned()),
        not_live.clone().filter(|_| !row.held && row.operation == Some(Verb::Deploy)),
        row.expires.map(|at| format!("expires {}", time(at))),
        (!row.depends_on.is_empty()).then(|| format!("depends on {}", short_list(&row.depends_on))),
        row.rolled_back_to
            .map(|number| format!("the stack was rolled back to revision {number}, and {state}")),
    ];
    text.extend(
        super::list::notes(row)
            .into_iter()
            .chain(notes.into_iter().flatten())
            .map(|note| note + "\n"),
    );
    text
}

fn add_rows(
    node: &ObjectStatusNode,
    (branch, indent): (&str, &str),
    rows: &mut Vec<Vec<StyledText>>,
) {
    let reason = match node {
        ObjectStatusNode { dropped: true, .. } => "no longer declared",
        ObjectStatusNode { state: HealthState::Ready, .. } => "",
        _ => &node.reason,
    };
    rows.push(vec![
        format!("{branch}{}", node.key).into(),
        Tone::from(node.state).paint(&node.word),
        reason.into(),
    ]);
    for (index, child) in node.children.iter().enumerate() {
        let (fork, line) = if index + 1 == node.children.len() {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        add_rows(child, (&format!("{indent}{fork}"), &format!("{indent}{line}")), rows);
    }
}
