//! Small stand-ins for the two programs that the sandbox lacks. They act on the real API server.

mod controller;
pub mod kro;
pub mod kubelet;

pub use controller::Controller;
