//! The facts that an operation reports. Each becomes a sentence only in its own `Display`.

pub mod container_log;
pub mod failure;
pub mod item;
pub mod left_behind;
pub mod progress;
pub mod stuck;
