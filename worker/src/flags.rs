//! Groups of flags that several commands share.

use clap::{Args, ValueEnum};
use slipway_contract::input::{ApplyFlags, PruneMode, WaitOptions};
use slipway_policy::identity::{Digest, ObjectName};
use slipway_policy::text::period::Period;

#[derive(Clone, Copy, ValueEnum)]
enum PruneFlag {
    Never,
    OwnedOnly,
    Gated,
}

/// The flags that say what a deploy may do. A plan takes them too.
#[derive(Args)]
pub struct PermissionFlags {
    /// Delete what the stack owns and no longer declares; if gated, only after an approval
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "owned-only")]
    prune: Option<PruneFlag>,
    /// Take fields from other managers, and upgrade a definition that other stacks share
    #[arg(long)]
    force_conflicts: bool,
    /// Move other stacks' objects to this one, and inherit the fields of Argo CD and Flux
    #[arg(long)]
    take_over: bool,
    /// Undo manual edits, and remove the fields that were added by hand
    #[arg(long)]
    revert_edits: bool,
    /// Delete each Job of the stack that has failed, and create it again
    #[arg(long)]
    rerun_failed_jobs: bool,
    /// Run no hook
    #[arg(long)]
    no_hooks: bool,
    /// Let the stack move to another namespace, and a prune delete what it has in the old one
    #[arg(long)]
    allow_move: bool,
    /// Let kro delete this protected child; this is an escape
    #[arg(long, value_name = "OBJECT")]
    let_kro_delete: Vec<ObjectName>,
}

impl PermissionFlags {
    pub fn prune(&self) -> Option<PruneMode> {
        self.prune.map(|mode| match mode {
            PruneFlag::Never => PruneMode::Never,
            PruneFlag::OwnedOnly => PruneMode::OwnedOnly,
            PruneFlag::Gated => PruneMode::Gated,
        })
    }

    pub fn applying(&self, app: &crate::app::App) -> ApplyFlags {
        ApplyFlags {
            force_conflicts: self.force_conflicts,
            take_over: self.take_over,
            ignore_fields: app.engine.settings.ignore_fields.clone(),
            revert_edits: self.revert_edits,
            rerun_failed_jobs: self.rerun_failed_jobs,
            no_hooks: self.no_hooks,
            allow_move: self.allow_move,
            field_manager: None,
            let_kro_delete: self.let_kro_delete.clone(),
        }
    }
}

#[derive(Args)]
pub struct WaitFlags {
    /// Do not wait for readiness, not even between waves
    #[arg(long)]
    pub no_wait: bool,
    /// How long a failure that will not fix itself may last before the wait fails [default: 20s]
    #[arg(long, env = "SLIPWAY_GRACE", hide_env = true, value_name = "DURATION")]
    grace: Option<Period>,
    /// How long a Job or one-shot Pod may take to start
    #[arg(long, value_name = "DURATION")]
    start_timeout: Option<Period>,
    /// How long a Job or one-shot Pod may run once it has started
    #[arg(long, value_name = "DURATION")]
    run_timeout: Option<Period>,
    /// How long a gate waits for an answer [default: 48h]
    #[arg(long, value_name = "DURATION")]
    pub gate_timeout: Option<Period>,
}

impl WaitFlags {
    /// Builds the wait options. They include the caller's settings, so that those apply on any
    /// worker.
    pub fn wait_options(&self, app: &crate::app::App) -> WaitOptions {
        let settings = &app.engine.settings;
        let grace = Some(settings.grace)
            .filter(|grace| *grace != slipway_contract::settings::Settings::default().grace);
        WaitOptions {
            rules: settings.rules.clone(),
            grace: self.grace.or(grace),
            start_timeout: self.start_timeout,
            run_timeout: self.run_timeout,
        }
    }
}

/// The flags that bind a deploy to a plan.
#[derive(Args)]
pub struct PlanFlags {
    /// Show the plan, and wait for `slipway approve` before the first write
    #[arg(long)]
    pub gated: bool,
    /// Do exactly what the plan with this digest showed, or nothing
    #[arg(long, value_name = "PLAN")]
    pub expect: Option<Digest>,
}

#[derive(Args, Clone, Copy)]
pub struct DetachFlag {
    /// Start the workflow, and return at once
    #[arg(long)]
    pub detach: bool,
}
