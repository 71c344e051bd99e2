//! What only a durable engine can offer: batches, gates, expiry, history, rollback and drift.

pub mod batch;
mod drift;
mod expiry;
mod gates;
mod history;
pub mod support;
pub mod terminal;
