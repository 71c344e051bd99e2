//! The state that every command shares: the settings, the global flags and the telemetry.

use crate::cli::{Command, GlobalFlags};
use crate::output::{Tone, say, was_typed};
use crate::telemetry::{ProcessRole, Telemetry};
use slipway_activities::cluster::{Cluster, KubeconfigOwner};
use slipway_activities::journal::Journal;
use slipway_activities::{Engine, StackTask};
use slipway_contract::call::CallTarget;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::report::Report;
use slipway_contract::settings::Settings;
use slipway_policy::identity::Label;
use slipway_policy::record::{SourceCommit, Verb};
use slipway_policy::text::shell_quoted;
use std::collections::BTreeSet;

pub struct App {
    pub engine: Engine,
    pub global: GlobalFlags,
    pub telemetry: Telemetry,
}

impl App {
    pub fn new(global: GlobalFlags, command: &Command) -> Result<Self, Failure> {
        let mut settings = slipway_config::load(global.config.as_deref())
            .map_err(|error| Code::InvalidInput.because(error))?;
        settings.record_namespace =
            global.record_namespace.clone().unwrap_or(settings.record_namespace);
        settings.timeout = global.timeout.unwrap_or(settings.timeout);
        let (role, owner, own_queue) = match command {
            Command::Worker(args) => {
                args.override_settings(&mut settings);
                let own_queue = settings.task_queue_of(global.context.as_deref()).cloned();
                (
                    ProcessRole::Worker(settings.log_format),
                    KubeconfigOwner::Worker { context: global.context.clone() },
                    own_queue,
                )
            }
            _ => (ProcessRole::Command, KubeconfigOwner::Command, None),
        };
        settings.task_queue =
            global.task_queue.clone().or(own_queue).unwrap_or(settings.task_queue);
        Ok(Self {
            telemetry: Telemetry::start(role),
            engine: Engine::new(settings, global.kubeconfig.clone(), owner),
            global,
        })
    }

    /// Returns the cluster and record namespace that the flags name. The worker chooses the rest.
    pub fn place(&self) -> CallTarget {
        let settings = &self.engine.settings;
        let usual = Settings::default();
        let is_chosen = self.global.record_namespace.is_some()
            || settings.record_namespace != usual.record_namespace;
        CallTarget {
            context: self.global.context.clone(),
            record_namespace: Some(settings.record_namespace.clone())
                .filter(|_| is_chosen || !self.global.remote),
            by: Some(caller_name()),
            timeout: self
                .global
                .timeout
                .or(Some(settings.timeout).filter(|it| *it != usual.timeout)),
            endpoint: None,
        }
    }

    pub fn target(&self, stack: &Label) -> Target {
        self.place().target(stack.clone())
    }

    /// Returns the name of the context in use, if this process can know it.
    pub fn context_name(&self) -> Option<String> {
        let current = || if self.global.remote { None } else { self.engine.default_context() };
        self.global.context.clone().or_else(current)
    }

    /// Returns a context's task queue. Only a typed `--task-queue` overrides the context's own. The
    /// environment variable only replaces the setting `task-queue`.
    pub fn task_queue(&self, context: Option<&str>) -> &str {
        let settings = &self.engine.settings;
        settings
            .task_queue_of(context)
            .filter(|_| !was_typed("--task-queue"))
            .unwrap_or(&settings.task_queue)
    }

    pub async fn task(&self, verb: Verb, target: &Target) -> Result<StackTask, Failure> {
        let journal = Journal::new(Report::new(verb, Some(&target.stack)), Default::default());
        self.engine.task(target, journal).await
    }

    /// Adds this command's typed cluster and connection flags to a suggested command. Values from
    /// the environment or the settings still apply without a flag.
    pub fn with_global_flags(&self, command: &str) -> String {
        let GlobalFlags {
            kubeconfig, config, context, record_namespace, task_queue, remote, ..
        } = &self.global;
        let shown =
            |path: &Option<std::path::PathBuf>| path.as_ref().map(|it| shell_quoted(it.display()));
        let flags = [
            ("--context", context.as_ref().map(shell_quoted)),
            ("--record-namespace", record_namespace.as_ref().map(shell_quoted)),
            ("--task-queue", task_queue.as_ref().map(shell_quoted)),
            ("--kubeconfig", shown(kubeconfig)),
            ("--config", shown(config)),
            ("--remote", remote.then(String::new)),
        ];
        let lacks = |flag: &str| {
            was_typed(flag)
                && (command.starts_with("slipway ") || flag == "--kubeconfig")
                && !command.split([' ', '=']).any(|word| word == flag)
        };
        let more = flags.into_iter().filter(|(flag, _)| lacks(flag));
        let more = more
            .filter_map(|(flag, value)| Some(format!(" {flag} {}", value?).trim_end().to_owned()));
        std::iter::once(command.to_owned()).chain(more).collect()
    }

    /// Creates the task of a command that changes something, and prints which cluster it acts on.
    pub async fn announced_task(&self, verb: Verb, stack: &Label) -> Result<StackTask, Failure> {
        let task = self.task(verb, &self.target(stack)).await?;
        announce(&task.cluster);
        Ok(task)
    }

    /// Prints which cluster the command acts on. With `--remote` it prints nothing, since only the
    /// worker knows.
    pub async fn announce(&self) -> Result<(), Failure> {
        if !self.global.remote {
            announce(&self.engine.cluster(self.global.context.as_deref()).await?);
        }
        Ok(())
    }
}

pub fn announce(cluster: &Cluster) {
    print_cluster(cluster.context(), &cluster.server());
}

/// Prints which clusters a worker acted on, as only its reports can tell.
pub fn announce_reported<'a>(reports: impl IntoIterator<Item = &'a Report>) {
    let places = reports.into_iter().filter_map(|it| it.context.as_ref().zip(it.server.as_ref()));
    for (context, server) in BTreeSet::from_iter(places) {
        print_cluster(context, server);
    }
}

fn print_cluster(context: &str, server: &str) {
    say(Tone::Quiet.paint(format!("context {context}, server {server}")));
}

fn env_var(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

/// Returns the commit and the repository that the current CI job has checked out.
pub fn ci_checkout() -> SourceCommit {
    SourceCommit::of_ci(env_var)
}

/// Returns the caller's name: `SLIPWAY_BY`, or else `user@host`.
pub fn caller_name() -> String {
    env_var("SLIPWAY_BY").unwrap_or_else(|| {
        let user = env_var("USER")
            .or_else(|| env_var("LOGNAME"))
            .unwrap_or_else(|| format!("uid-{}", rustix::process::getuid().as_raw()));
        format!("{user}@{}", gethostname::gethostname().to_string_lossy())
    })
}
