//! Apply, plan and prune, with manifests as people have them.

mod adoption;
mod conflicts;
mod input;
mod manifests;
mod plan;
mod preflight;
mod property;
mod prune;
mod replace;
mod secrets;
mod steps;
mod traps;
mod waves;
mod webhook;
