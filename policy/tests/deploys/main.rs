//! Deploys and their hooks, as `policy` decides them, against a model of the cluster.

#![allow(clippy::unwrap_used, reason = "helpers may panic as the tests that call them do")]

mod cluster;
mod executor;
mod hooks;
mod release;
mod simulation;
mod world;
