//! The CLI's commands, one module for each.

pub mod adopt;
pub mod answer;
pub mod batch;
pub mod cancel;
mod chosen;
pub mod deploy;
mod dismiss;
pub mod disown;
mod doctor;
pub mod drift;
pub mod explain;
pub mod extend;
pub mod health;
mod history;
pub mod list;
pub mod logs;
mod packaging;
pub mod plan;
pub mod protect;
pub mod restore;
pub mod retry;
pub mod rollback;
pub mod schema;
pub mod show;
pub mod status;
pub mod teardown;
mod test;
mod wait;
pub mod worker;

use crate::app::App;
use crate::cli::Command;
use crate::output::CommandOutput;
use futures::future::{FutureExt, LocalBoxFuture};
use slipway_contract::workflow::{APPROVE, REJECT};

/// A command's result. `Err` is an early exit, with everything that it has to print.
type CommandResult = Result<CommandOutput, CommandOutput>;

pub fn run(app: &App, command: Command) -> impl Future<Output = CommandOutput> {
    let work: LocalBoxFuture<CommandResult> = match command {
        Command::Deploy(args) => deploy::run(app, args).boxed_local(),
        Command::Plan(args) => plan::run(app, args).boxed_local(),
        Command::Teardown(args) => teardown::run(app, args).boxed_local(),
        Command::Retry(args) => retry::run(app, args).boxed_local(),
        Command::Explain(args) => explain::run(app, args).boxed_local(),
        Command::Restore(args) => restore::run(app, args).boxed_local(),
        Command::Extend(args) => extend::run(app, args).boxed_local(),
        Command::Protect(args) => protect::run(app, args).boxed_local(),
        Command::Disown(args) => disown::run(app, args).boxed_local(),
        Command::Status(args) => status::run(app, args).boxed_local(),
        Command::List(args) => list::run(app, args).boxed_local(),
        Command::Logs(args) => logs::run(app, args).boxed_local(),
        Command::Cancel(args) => cancel::run(app, args).boxed_local(),
        Command::Show(args) => show::run(app, args).boxed_local(),
        Command::Rollback(args) => rollback::run(app, args).boxed_local(),
        Command::Batch(args) => batch::run(app, args).boxed_local(),
        Command::Health(args) => health::run(app, args).boxed_local(),
        Command::Dismiss(named) => dismiss::run(app, named.stack).boxed_local(),
        Command::Adopt(args) => adopt::run(app, args).boxed_local(),
        Command::Test(named) => test::run(app, named.stack).boxed_local(),
        Command::Wait(named) => wait::run(app, named.stack).boxed_local(),
        Command::Drift(args) => drift::run(app, args).boxed_local(),
        Command::History(named) => history::run(app, named.stack).boxed_local(),
        Command::Approve(args) => answer::run(app, args, APPROVE).boxed_local(),
        Command::Reject(args) => answer::run(app, args, REJECT).boxed_local(),
        Command::Worker(_) => worker::run(app).boxed_local(),
        Command::Schema(args) => async move { schema::run(&args) }.boxed_local(),
        Command::Doctor => doctor::run(app).boxed_local(),
        Command::Completions { shell } => {
            async move { Ok(packaging::completions(shell)) }.boxed_local()
        }
        Command::ManPages { folder } => async move { packaging::man_pages(&folder) }.boxed_local(),
    };
    work.map(|ending| ending.unwrap_or_else(|shown| shown))
}
