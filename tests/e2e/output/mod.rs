//! What commands print.

mod diffs;
mod schemas;
mod show;
mod stdout;
mod terminal;
mod tutorial;
