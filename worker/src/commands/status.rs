//! `slipway status`: shows a stack's last operation and its objects.

use super::Ending;
use crate::app::App;
use crate::calls::call;
use crate::output::table::{table, time};
use crate::output::{Exit, Shown, Stream, Text, Tone, report};
use slipway_contract::call::{self, StatusInput, StatusOptions};
use slipway_contract::failure::Code;
use slipway_contract::item::Action;
use slipway_contract::report::Report;
use slipway_contract::view::{Node, Status};
use slipway_policy::health::State;
use slipway_policy::identity::Label;
use slipway_policy::record::{Outcome, Verb};
use slipway_policy::text::some_of;

#[derive(clap::Args)]
pub struct Args {
    /// The stack's name, or a batch's workflow id
    stack: String,
    /// Exit with 3 unless the last requested release is live and ready
    #[arg(long)]
    exit_code: bool,
    /// Search every kind for the children of custom resources, not only the likeliest
    #[arg(long)]
    all_kinds: bool,
}

pub async fn run(app: &App, Args { stack, exit_code, all_kinds }: Args) -> Ending {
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

async fn show_stack(app: &App, stack: &Label, exit_code: bool, all_kinds: bool) -> Ending {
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
            progress.waiting_for.iter().map(|line| Text::from("  ").line(line, Stream::Out)),
        );
    }
    text.extend(
        status.last.iter().filter(|last| last.outcome != Outcome::Succeeded).map(last_lines),
    );
    let told = status.last.as_ref().and_then(|last| last.error.as_ref());
    text.extend(status.cause.iter().filter(|it| Some(*it) != told).map(report::failure_lines));
    let mut rows = Vec::new();
    for node in &status.objects {
        add_rows(node, ("", ""), &mut rows);
    }
    if !rows.is_empty() {
        text += Text::from("\n") + table(&["OBJECT", "STATUS", "REASON"], rows);
    }
    text.extend(status.warnings.iter().map(|warning| report::warning_line(warning)));
    let exit = if exit_code && (!status.ready || status.not_live.is_some()) {
        Exit::Look
    } else {
        Exit::Done
    };
    Ok(Shown::reply(&reply, text).exiting(exit))
}

/// Renders the plan that waits at a gate, or else the last operation's obstacles. The table shows
/// the current state of the rest.
fn last_lines(last: &Report) -> Text {
    let mut shown = Report { counts: Default::default(), ..last.clone() };
    shown.objects.retain(|item| last.preview && item.action != Action::Unchanged);
    shown.deleted.retain(|_| last.preview);
    report::body(&shown) + last.error.iter().map(report::failure_lines).collect::<Text>()
}

fn headline(Status { row, server, ready, not_live, .. }: &Status) -> Text {
    let revision = row.revision.map(|number| format!(", revision {number}")).unwrap_or_default();
    let context = row.context.as_deref().unwrap_or_default();
    let mut text = Tone::Strong
        .paint(format!("stack {}", row.stack))
        .line(&format!("{revision}, in context {context} ({server})"), Stream::Out);
    if let (Some(verb), Some(by), Some(started), Some(id)) =
        (row.operation, &row.by, row.started, &row.workflow_id)
    {
        let verdict = Tone::from(row.outcome).paint(format!("{verb} {}", row.outcome)) + ": ";
        text +=
            verdict.line(&format!("started {} by {by}, workflow {id}", time(started)), Stream::Out);
    }
    let state = if *ready { "is ready" } else { "is not ready now" };
    // The last operation's report follows, and says why that failed.
    let report_has_reason = row.outcome.needs_a_person() && row.outcome != Outcome::Interrupted;
    let notes = [
        Some(row.reason.clone())
            .filter(|it| !it.is_empty() && (!report_has_reason || row.batch.is_some())),
        (row.held && report_has_reason).then(|| "it is held: its workloads are stopped".to_owned()),
        not_live.clone().filter(|_| !row.held && row.operation == Some(Verb::Deploy)),
        row.expires.map(|at| format!("expires {}", time(at))),
        (!row.depends_on.is_empty()).then(|| format!("depends on {}", some_of(&row.depends_on))),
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

fn add_rows(node: &Node, (branch, indent): (&str, &str), rows: &mut Vec<Vec<Text>>) {
    let reason = match node {
        Node { dropped: true, .. } => "no longer declared",
        Node { state: State::Ready, .. } => "",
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
