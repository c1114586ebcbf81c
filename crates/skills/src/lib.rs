//! Fetches, inspects, installs and verifies skills. Nothing here runs a package's code.
//!
//! A [`Source`] opens as a [`Collection`], whose skills are read whole into memory as checked [`Package`]s. The
//! [`Review`] and the [`Site`] work from those same bytes, so what is installed is what was shown.

mod entry_point;
mod error;
mod lock;
mod manifest;
mod package;
pub mod review;
mod script;
pub mod signature;
mod site;
mod source;
mod tree;

pub use entry_point::{ENTRY_POINT, is_valid_name};
pub use error::Error;
pub use lock::{Locked, Provenance};
pub use manifest::{Change, Drift, Manifest};
pub use package::Package;
pub use review::Review;
pub use script::{Language, interpreter};
pub use site::{Editor, LOCATIONS, Site};
pub use source::{Collection, Source};
pub use tree::{File, Tree};
