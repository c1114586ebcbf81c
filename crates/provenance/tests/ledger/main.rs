//! The ledger against real git. A "run" is whatever happens between `before_ref_change` and `finish`.

mod absence;
mod damaged;
mod runs;
mod scratch;
mod vouching;
