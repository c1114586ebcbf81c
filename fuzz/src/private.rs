//! Parsers that no crate exports, compiled from their own files. The crate's root has the names that they expect.

#![allow(dead_code, reason = "only the parsers are used")]

#[path = "../../crates/audit/src/chain.rs"]
pub mod chain;
#[path = "../../crates/sandbox/src/init/dns.rs"]
pub mod dns;
#[path = "../../crates/policy/src/access/graphql.rs"]
pub mod graphql;

#[path = "../../crates/provenance/src/dir.rs"]
pub mod dir;
#[path = "../../crates/provenance/src/history.rs"]
pub mod history;
#[path = "../../crates/provenance/src/id.rs"]
pub mod id;
#[path = "../../crates/provenance/src/objects/mod.rs"]
pub mod objects;
#[path = "../../crates/provenance/src/refs.rs"]
pub mod refs;
pub use toprope_provenance::Kind;

#[path = "../../crates/journal/src/format.rs"]
pub mod format;
#[path = "../../crates/journal/src/node.rs"]
pub mod node;
#[path = "../../crates/journal/src/run.rs"]
pub mod run;
#[path = "../../crates/journal/src/store.rs"]
pub mod store;
#[path = "../../crates/journal/src/tree.rs"]
pub mod tree;

#[path = "../../src/mcp"]
pub mod mcp {
    pub mod json;
    pub mod message;
    #[path = "remote/wire.rs"]
    pub mod wire;
}

#[path = "../../crates/egress/src/http"]
pub mod http {
    pub mod scrub;
    pub mod websocket;

    mod client {
        use tokio::io::{AsyncRead, AsyncWrite};

        pub trait Stream: AsyncRead + AsyncWrite {}
        impl<T: AsyncRead + AsyncWrite> Stream for T {}
    }
}

#[path = "../../crates/sandbox/src/microvm/wire.rs"]
pub mod microvm;
/// Stands for the sandbox's type of this name, which is only derived from.
pub type Ending = Result<u8, i32>;
pub mod environment {
    pub use toprope_egress::Variables;
}
