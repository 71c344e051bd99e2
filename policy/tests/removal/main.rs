//! The delete rules and the planner, against a model of a cluster.

#![allow(clippy::unwrap_used, reason = "helpers may panic as the tests that call them do")]

mod case;
mod driver;
mod indirect;
mod kro_writes;
mod leaks;
mod model;
mod moves;
mod objects;
mod rules;
mod scenario;
mod simulation;
