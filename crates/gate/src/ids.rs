//! Names that cannot be guessed, and names that stand for some content.

use rustix::rand::{GetRandomFlags, getrandom};
use sha2::{Digest, Sha256};
use toprope_audit::Call;
use toprope_policy::request::{Ids, Request};

/// `BYTES` random bytes, in hex.
pub fn random_hex<const BYTES: usize>() -> String {
    const { assert!(BYTES <= 256, "the kernel may give only part of more") };
    let mut bytes = [0; BYTES];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty())).expect("the kernel has random bytes");
    hex::encode(bytes)
}

/// An identifier that is short enough to type.
pub(crate) fn fresh_id() -> String {
    random_hex::<5>()
}

/// The SHA-256 of `content`, in hex.
pub(crate) fn digest(content: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(content))
}

/// The first `bytes` of that.
pub(crate) fn short_digest(content: impl AsRef<[u8]>, bytes: usize) -> String {
    hex::encode(&Sha256::digest(content)[..bytes])
}

/// A call that is a session and a turn of its own.
pub(crate) fn lone_call(tool: &str) -> Call {
    let id = fresh_id();
    Call { session_id: id.clone(), turn_id: id.clone(), tool_call_id: id, tool_name: tool.to_owned() }
}

/// The ids of a request that belongs to this call.
pub(crate) fn ids_of(call: &Call) -> Ids {
    let Call { session_id, turn_id, tool_call_id, .. } = call.clone();
    Ids { session: Some(session_id), turn: Some(turn_id), call: Some(tool_call_id) }
}

/// Gives a request a call id if it has none. One with no other ids is a session and a turn of its own.
pub(crate) fn call_of(request: &mut Request) -> Call {
    let id = request.ids.call.get_or_insert_with(fresh_id).clone();
    let own = |given: &Option<String>| given.clone().unwrap_or_else(|| id.clone());
    let (session_id, turn_id) = (own(&request.ids.session), own(&request.ids.turn));
    Call { session_id, turn_id, tool_call_id: id, tool_name: request.tool_name().to_owned() }
}
