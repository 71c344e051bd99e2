//! Slipway's decisions, as pure functions. There is no I/O and no async, and time is an argument.

// What everything else is built from.
pub mod identity;
pub mod kubernetes;
pub mod stack;
pub mod text;

// From a source to a bundle.
pub mod bundle;
pub mod helm;
pub mod manifest;
pub mod source;

// Deploying a bundle, and waiting until it is ready.
pub mod apply;
pub mod diagnosis;
pub mod health;
pub mod hook;
pub mod wait;

// Deleting, and taking over what other tools have deployed.
pub mod adoption;
pub mod kro;
pub mod removal;

// Remembering a stack, and ordering operations.
pub mod batch;
pub mod record;
pub mod temporal;

// Telling what has happened.
pub mod masking;
pub mod report;
