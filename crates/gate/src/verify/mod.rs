//! The last step of the path: keep what a run changed, or take it back.

mod undo;
