//! The parts of a stack: its inventory, the marks on its objects, its labels and its options.

pub mod inventory;
pub mod labels;
pub mod marks;
pub mod options;
