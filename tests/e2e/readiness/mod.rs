//! Readiness that never lies, and failures that explain themselves.

mod diagnosis;
mod health;
mod kubelet_real;
mod parts;
mod status;
mod verdicts;
mod watches;
