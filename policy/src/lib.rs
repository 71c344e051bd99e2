//! Slipway's decisions, as pure functions. No I/O and no async; time is an argument.

pub mod diagnosis;
pub mod health;
pub mod identity;
pub mod manifest;
pub mod object;
pub mod period;
