//! Parsers that no crate exports, compiled from their own files. The crate's root has the names that they expect.

#![allow(dead_code, reason = "only the parsers are used")]

#[path = "../../crates/audit/src/chain.rs"]
pub mod chain;
#[path = "../../crates/sandbox/src/init/dns.rs"]
pub mod dns;
#[path = "../../crates/sandbox/src/view/git_credentials.rs"]
pub mod git_credentials;
#[path = "../../crates/policy/src/access/graphql.rs"]
pub mod graphql;
#[path = "../../crates/gate/src/network/indexes/probe.rs"]
pub mod probe;
#[path = "../../crates/sandbox/src/broker/rebase/script.rs"]
pub mod script;
#[path = "../../crates/gate/src/network/ssh/call.rs"]
pub mod ssh;

#[path = "../../crates/provenance/src/dir.rs"]
pub mod dir;
#[path = "../../crates/provenance/src/history.rs"]
pub mod history;
#[path = "../../crates/provenance/src/id.rs"]
pub mod id;
#[path = "../../crates/provenance/src/objects/mod.rs"]
pub mod objects;
#[path = "../../crates/provenance/src/record.rs"]
pub mod record;
#[path = "../../crates/provenance/src/refs.rs"]
pub mod refs;
#[path = "../../crates/provenance/src/taint.rs"]
pub mod taint;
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

#[path = "../../src/hosts"]
pub mod hosts {
    pub mod event;
    pub mod tools;

    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Host {
        Claude,
        Codex,
        Gemini,
        Opencode,
    }
}
pub mod output {
    pub enum Failure {
        Invalid(String),
    }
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
