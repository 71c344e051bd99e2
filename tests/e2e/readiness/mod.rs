//! Readiness that never lies, and failures that explain themselves.

mod diagnosis;
mod health;
mod held;
mod job_logs;
mod job_reruns;
mod kubelet_real;
mod old_status;
mod outages;
mod parts;
mod status;
mod verdicts;
mod wait_command;
mod watches;
