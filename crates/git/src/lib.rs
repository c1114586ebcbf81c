//! Reads git's files without running git.
