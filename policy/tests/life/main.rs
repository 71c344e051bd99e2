//! A stack's life, as its record's head decides it, against a model of the world around it.

#![allow(clippy::unwrap_used, reason = "helpers may panic as the tests that call them do")]

mod cluster;
mod commands;
mod deploy;
mod flow;
mod release;
mod rules;
mod simulation;
mod teardown;
mod truth;
mod world;
