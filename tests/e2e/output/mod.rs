//! What commands print.

mod diffs;
mod manual;
mod schemas;
mod show;
mod stdout;
mod terminal;
mod tutorial;
