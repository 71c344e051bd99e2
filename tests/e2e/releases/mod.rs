//! Approving a change itself, rolling it out in stages, and taking it back.

mod dependants;
mod lasting;
mod plans;
mod resumed;
pub mod stages;
