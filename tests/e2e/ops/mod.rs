//! What an ops engineer does when something is stuck, or was a mistake.

mod advice;
mod alerts;
mod explain;
mod keep_trying;
mod one_answer;
mod remedies;
mod retry_all;
pub mod support;
mod way_back;
