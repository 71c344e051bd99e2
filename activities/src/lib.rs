//! Everything in Slipway that touches a cluster: it observes, asks `policy` for a verdict, and
//! acts.

pub mod adopt;
pub mod apply;
pub mod batch;
pub mod calls;
mod claims;
pub mod cluster;
mod concurrently;
pub mod explain;
mod helm;
mod hold;
mod hook_runs;
pub mod inspect;
pub mod journal;
mod kro;
mod marking;
mod memory;
pub mod metrics;
pub mod notify;
mod observer;
mod recovery;
pub mod removal;
pub mod rounds;
mod session;
pub mod source;
mod spans;
pub mod store;
mod survey;
mod task;
pub mod teardown;
pub mod temporal;
mod wait;

pub use concurrently::concurrently;
pub use session::read_existing_record;
pub use task::{ClusterTask, Engine, StackTask};
