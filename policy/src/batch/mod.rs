//! The decisions about many stacks at once: their file, their order, and which ones it has dropped.

pub mod census;
pub mod expression;
mod graph;

pub use graph::{Graph, Member, Standing};
