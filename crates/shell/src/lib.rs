//! Turns a shell line into its commands and their effects.
