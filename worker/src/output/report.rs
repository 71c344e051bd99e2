//! Renders a report as text.

use super::changes::change_lines;
use super::table::{or_dash, table, time};
use super::text::{OutputStream, StyledText, Tone};
use super::{CommandOutput, ExitKind, exit_for};
use serde_json::json;
use slipway_contract::batch::StackResult;
use slipway_contract::failure::Failure;
use slipway_contract::item::{Action, Item};
use slipway_contract::report::Report;
use slipway_contract::stage::StageResult;
use slipway_policy::apply::steps::PlannedStep;
use slipway_policy::hook::HookItem;
use slipway_policy::record::{OperationOutcome, Verb};
use slipway_policy::report::left_behind;
use slipway_policy::text::counted;
use std::collections::BTreeMap;

const DIGEST_DIGITS: usize = 12;

/// Whether the text lists the objects that stay as they are. The JSON always does.
#[derive(Clone, Copy, PartialEq)]
pub enum Unchanged {
    Hidden,
    Listed,
}

impl From<Report> for CommandOutput {
    fn from(report: Report) -> Self {
        Self::report(report, Unchanged::Hidden)
    }
}

impl CommandOutput {
    pub fn report(mut report: Report, unchanged: Unchanged) -> Self {
        report.carry = None;
        report.align_remedies();
        let json = json!(report);
        report
            .objects
            .retain(|it| unchanged == Unchanged::Listed || it.action != Action::Unchanged);
        let exit = match &report.error {
            Some(failure) => exit_for(failure),
            None if report.outcome == OperationOutcome::Retained => ExitKind::NeedsAttention,
            None => ExitKind::Done,
        };
        Self {
            json,
            text: body(&report) + notes(&report) + summary(&report) + left_behind_summary(&report),
            warnings: warnings(&report),
            failure: failures(&report),
            exit,
        }
    }

    /// Combines the reports of several stacks, with the worst of their exit codes.
    pub fn several(reports: Vec<Report>) -> Self {
        let next: Vec<String> = reports.iter().flat_map(|report| report.next.clone()).collect();
        let mut all = Self::new(json!({"results": reports}), StyledText::default(), next);
        let spans_clusters = reports.iter().any(|report| report.context != reports[0].context);
        for report in reports {
            let context = report.context.clone().filter(|_| spans_clusters);
            all.text.extend(
                context.map(|name| Tone::Strong.paint(format!("in context {name}:")) + "\n"),
            );
            let one = Self::from(report);
            all.text += one.text;
            all.warnings += one.warnings;
            all.failure += one.failure;
            all.exit = match (all.exit, one.exit) {
                (ExitKind::Failed, _) | (_, ExitKind::Failed | ExitKind::BadInput) => {
                    ExitKind::Failed
                }
                (ExitKind::Done, exit) | (exit, _) => exit,
            };
        }
        let exit = all.exit;
        all.with_exit(exit)
    }
}

fn word(action: Action, is_preview: bool) -> String {
    if is_preview && action != Action::WouldPrune {
        action.to_string()
    } else {
        action.past_tense().to_owned()
    }
}

fn labelled(tone: Tone, word: &str) -> StyledText {
    tone.paint(word) + " ".repeat(12usize.saturating_sub(word.len()).max(1))
}

/// Renders a report's objects, stages and stacks. It omits a reason that the failure's evidence
/// gives.
pub fn body(report: &Report) -> StyledText {
    let evidence = report.error.as_ref().map_or(&[][..], |failure| &failure.evidence);
    let line = |item: &Item| {
        let is_obstacle = matches!(item.action, Action::Refused | Action::Blocked);
        let said = item.line();
        let is_told =
            is_obstacle && evidence.iter().take(EVIDENCE_SHOWN).any(|it| it.contains(&said));
        let reason = if is_told { "" } else { &item.reason };
        item_lines(item, &word(item.action, report.preview), reason, report.preview)
    };
    report.items().map(line).collect::<StyledText>()
        + extras(report)
        + stages(&report.stages)
        + stacks(&report.stacks)
        + super::review::dropped_table(&report.dropped_stacks)
}

/// Renders the lines after the objects: counts of truncated objects, hooks, steps, what is left
/// behind, and escapes.
pub fn extras(report: &Report) -> StyledText {
    let mut text = StyledText::default();
    for (action, count) in report.counts.iter().filter(|(action, _)| **action != Action::Unchanged)
    {
        let omitted =
            count.saturating_sub(report.items().filter(|it| it.action == *action).count());
        if omitted > 0 {
            text += labelled((*action).into(), &word(*action, report.preview))
                + format!("and {omitted} more\n");
        }
    }
    for HookItem { key, event, state, changes, omitted_changes } in &report.hooks {
        let state = state.to_string().replace('-', " ");
        text += labelled(Tone::Notable, "hook") + format!("{key}: {event}, {state}\n");
        text += change_lines(
            &Item {
                changes: changes.clone(),
                omitted_changes: omitted_changes.unwrap_or(0),
                ..Action::Create.on(key)
            },
            "    ",
        );
    }
    text += left_out(report.omitted.hooks, "more hook");
    text += steps(&report.steps);
    let word = if report.preview { "leave" } else { "left" };
    text.extend(
        report
            .left_behind
            .iter()
            .map(|it| labelled(Tone::Notable, word).line(&it.line(), OutputStream::Out)),
    );
    text += left_out(report.omitted.left_behind, "more object");
    text.extend(
        report
            .escapes
            .iter()
            .map(|escape| labelled(Tone::Bad, "escape").line(escape, OutputStream::Out)),
    );
    text + left_out(report.omitted.escapes, "more escape")
}

/// Renders the steps of a deploy that has hooks or several waves. Any other's order is obvious.
fn steps(steps: &[PlannedStep]) -> StyledText {
    let is_plain = |(index, step): (usize, &PlannedStep)| match step {
        PlannedStep::Hooks { .. } => false,
        PlannedStep::Write { first_wave, last_wave } => index == 0 && first_wave == last_wave,
        PlannedStep::Wait { .. } | PlannedStep::Prune => true,
    };
    if steps.iter().enumerate().all(is_plain) {
        return StyledText::default();
    }
    let line =
        |(number, step)| labelled(Tone::Quiet, &format!("step {number}")) + format!("{step}\n");
    (1..).zip(steps).map(line).collect()
}

fn left_behind_summary(report: &Report) -> StyledText {
    let sum = left_behind::summary(&report.left_behind, report.omitted.left_behind);
    sum.map(|sum| Tone::Notable.paint(sum) + "\n").unwrap_or_default()
}

fn notes(report: &Report) -> String {
    if report.notes.is_empty() || !report.ok {
        String::new()
    } else {
        format!("\n{}\n\n", report.notes)
    }
}

pub fn item_lines(item: &Item, word: &str, reason: &str, with_changes: bool) -> StyledText {
    let notes = item.unverified.then_some("unverified").into_iter();
    let notes = notes.chain(Some(reason).filter(|reason| !reason.is_empty()));
    let notes: String = notes.map(|note| format!(": {}", note.replace('\n', " "))).collect();
    let line =
        labelled(item.action.into(), word).line(&format!("{}{notes}", item.key), OutputStream::Out);
    if with_changes { line + change_lines(item, "    ") } else { line }
}

fn left_out(count: usize, noun: &str) -> String {
    if count == 0 { String::new() } else { format!("… {} left out\n", counted(count, noun)) }
}

pub fn counts(counts: &BTreeMap<Action, usize>, is_preview: bool) -> String {
    let one = |(action, count): (&Action, &usize)| {
        if action.changes_something() && is_preview {
            format!("{count} to {action}")
        } else {
            format!("{count} {}", action.past_tense())
        }
    };
    counts.iter().map(one).collect::<Vec<_>>().join(", ")
}

fn stages(stages: &[StageResult]) -> StyledText {
    let row = |stage: &StageResult| {
        let approval = stage
            .approval
            .iter()
            .filter(|it| it.approved)
            .map(|it| format!("approved by {}", it.by));
        let detail: Vec<String> =
            approval.chain(Some(stage.reason.clone()).filter(|it| !it.is_empty())).collect();
        vec![stage.name.as_str().into(), StyledText::of(stage.standing), detail.join("; ").into()]
    };
    if stages.is_empty() {
        StyledText::default()
    } else {
        table(&["STAGE", "RESULT", "DETAIL"], stages.iter().map(row)) + "\n"
    }
}

pub fn stacks(stacks: &[StackResult]) -> StyledText {
    let row = |stack: &StackResult| {
        let mut detail = if stack.reason.is_empty() {
            counts(&stack.counts, false)
        } else {
            stack.reason.clone()
        };
        if let Some(undo) = stack.rollback {
            let colon = if stack.rollback_reason.is_empty() { "" } else { ": " };
            detail += &format!("; rollback: {undo}{colon}{}", stack.rollback_reason);
        }
        let place = stack.context.as_ref().or(stack.task_queue.as_ref());
        vec![
            stack.name.as_str().into(),
            or_dash(place),
            StyledText::of(stack.standing),
            detail.into(),
        ]
    };
    if stacks.is_empty() {
        return StyledText::default();
    }
    table(&["STACK", "CONTEXT", "RESULT", "DETAIL"], stacks.iter().map(row))
}

fn summary(report: &Report) -> StyledText {
    let subject = report.stack.as_ref().map(|stack| format!(" of {stack}")).unwrap_or_default();
    let verdict = match report.outcome {
        OperationOutcome::Absent => {
            let why = report.warnings.last().map_or("there is no such stack", String::as_str);
            return StyledText::from("nothing to tear down: ").line(why, OutputStream::Out);
        }
        _ if report.preview && report.operation == Verb::Plan => String::new(),
        _ if report.preview => ", previewed".to_owned(),
        OperationOutcome::Running => " started".to_owned(),
        OperationOutcome::Retained if report.operation == Verb::Deploy => {
            " is done, but some objects could not go back".to_owned()
        }
        OperationOutcome::Retained => {
            " is done, but kept something that the stack created".to_owned()
        }
        OperationOutcome::Held => " is held, and nothing has been deleted".to_owned(),
        OperationOutcome::Succeeded | OperationOutcome::Failed => format!(" {}", report.outcome),
        outcome => format!(" was {outcome}"),
    };
    let approval = report.approval.as_ref().filter(|approval| approval.approved);
    let running =
        report.workflow_id.as_ref().filter(|_| report.outcome == OperationOutcome::Running);
    let facts = [
        report.provisional.then(|| "provisional, until its dependencies are deployed".to_owned()),
        Some(counts(&report.counts, report.preview)).filter(|counts| !counts.is_empty()),
        report.revision.map(|number| format!("revision {number}")),
        report
            .bundle
            .as_ref()
            .filter(|_| report.ok)
            .map(|it| format!("bundle {}", it.short(DIGEST_DIGITS))),
        report.expires.map(|at| format!("expires {}", time(at))),
        report.next_try.map(|at| format!("next try {}", time(at))),
        approval.map(|approval| format!("approved by {}", approval.by)),
        running.map(|id| format!("workflow {id}")),
    ];
    let facts: Vec<String> = facts.into_iter().flatten().collect();
    let tone = if report.preview && report.ok { Tone::Strong } else { report.outcome.into() };
    let colon = if facts.is_empty() { "" } else { ": " };
    (tone.paint(format!("{}{subject}{verdict}", report.operation)) + colon)
        .line(&facts.join("; "), OutputStream::Out)
}

pub fn warning_line(warning: &str) -> StyledText {
    (Tone::Notable.paint("warning:") + " ").line(warning, OutputStream::Err)
}

fn warnings(report: &Report) -> StyledText {
    let told_already = usize::from(report.outcome == OperationOutcome::Absent);
    let warnings = report.warnings.iter().take(report.warnings.len().saturating_sub(told_already));
    warnings.map(|warning| warning_line(warning)).collect::<StyledText>()
        + left_out(report.omitted.warnings, "more warning")
        + left_out(report.omitted.logs, "container log")
        + left_out(report.omitted.next, "more suggested command")
}

fn failures(report: &Report) -> StyledText {
    let own: StyledText = report.error.iter().map(failure_lines).collect();
    let Some(rollback) = &report.rollback else { return own };
    match &rollback.error {
        None => {
            own + format!(
                "rolled back to the last good revision, as revision {}: {}\n",
                rollback.revision.unwrap_or_default(),
                counts(&rollback.counts, false)
            )
        }
        Some(failure) => own + "the rollback failed too:\n" + failure_lines(failure),
    }
}

const EVIDENCE_SHOWN: usize = 500;

/// Renders a failure: first the cause in the cluster's own words, and then the verdict.
pub fn failure_lines(failure: &Failure) -> StyledText {
    let lines = failure.evidence.iter().take(EVIDENCE_SHOWN);
    let mut text: StyledText =
        lines.map(|line| StyledText::default().line(line, OutputStream::Err)).collect();
    if let more @ 1.. = failure.evidence.len().saturating_sub(EVIDENCE_SHOWN) {
        text += format!("and {more} more lines, which -o json has\n");
    }
    text + (Tone::Bad.paint("error:") + " ").line(&failure.message, OutputStream::Err)
}

/// Renders the suggested commands. They are never wrapped, so that they can be pasted.
pub fn next_lines(next: &[String]) -> StyledText {
    let line = |(index, command)| match index {
        0 => Tone::Strong.paint("next:") + format!(" {command}\n"),
        _ => format!("      {command}\n").into(),
    };
    next.iter().enumerate().map(line).collect()
}
