//! Apply, plan and prune, with manifests as people have them.

mod adoption;
mod conflicts;
mod filled_in;
mod hand_edits;
mod ignored;
mod input;
mod late_kinds;
pub mod manifests;
mod order;
mod others;
mod plan;
mod preflight;
mod property;
mod prune;
mod replace;
mod secrets;
pub mod steps;
mod traps;
mod versions;
mod waves;
mod way_back;
mod webhook;
