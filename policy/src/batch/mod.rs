//! Decides about batches: their file's expressions, their order, and which stacks were dropped.

pub mod census;
pub mod expression;
mod graph;

pub use graph::{GraphMember, StackGraph, StackProgress};
