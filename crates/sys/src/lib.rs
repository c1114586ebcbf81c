//! Thin, safe wrappers over the system calls that rustix leaves unsafe.
