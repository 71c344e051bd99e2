//! Decides about batches: their file's expressions, order and stages, and dropped stacks.

pub mod census;
pub mod expression;
mod graph;
pub mod release;
pub mod soak;

pub use graph::{GraphMember, StackGraph, StackProgress};
