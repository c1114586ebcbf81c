//! Turns a grant into a confined process.
