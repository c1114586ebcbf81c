//! What arrives from a server, a guest or a command.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use bstr::ByteSlice;
use serde_json::Value;

use crate::http::{scrub::Scrubber, websocket};
use crate::mcp::message::{Lines, Message};
use crate::mcp::{json, wire};
use crate::{Target, dns, microvm, parts, pieces, secrets, seeds, text};

pub const ALL: &[Target] = &[
    Target { name: "mcp", run: mcp, seeds: || seeds(MESSAGES) },
    Target { name: "mcp-events", run: events, seeds: || seeds([RESPONSE]) },
    Target { name: "scrub", run: scrub, seeds: || seeds(["abab-1/a\x02axyz\x02abab abab-1/axyz abab-1%2Fa"]) },
    Target { name: "websocket", run: frames, seeds: || seeds([b"\x01\x03a s\x89\x01b\x80\x7e\0\x05ecret"]) },
    Target { name: "dns", run: query, seeds: || seeds([b"\0\0\0\0\0\x01\0\0\0\0\0\0\x01a\x04test\0\0\x01\0\x01"]) },
    Target {
        name: "microvm",
        run: guest,
        seeds: || seeds([b"\x05\0\0\0\x03\x01\x02ab", b"\x05\0\0\0\x04\x01\0\x01a"]),
    },
];

const MESSAGES: [&str; 2] = [
    "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"a\\\\\",\"arguments\":{\"b\":[1.5,\"\\ud83d\"]}}}\r\n[]",
    "{\"jsonrpc\":\"2.0\",\"id\":\"a\",\"result\":{\"nextCursor\":\"b\",\"content\":[{\"text\":\"\\\" \x01\"}]}}\n",
];

const RESPONSE: &str =
    "HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: a\nid: 1\nretry: 5\ndata: {\ndata:}\r\n\r\ndata: \n\n";

/// The text that is passed on is one line, and reads as the value that was judged, however the stream is cut.
fn mcp(data: &[u8]) {
    let stream = secrets::planted(data).map_or(data.to_vec(), String::into_bytes);
    let read = |pieces: Vec<&[u8]>| {
        let (mut lines, mut all) = (Lines::default(), Vec::new());
        pieces.into_iter().chain([&[][..]]).for_each(|piece| lines.feed(piece, |message| all.extend(message.ok())));
        all
    };
    let (whole, cut) = (read(vec![&stream]), read(pieces(&stream).collect()));
    assert!(whole.iter().map(|message| &message.text).eq(cut.iter().map(|message| &message.text)));
    for mut message in whole {
        assert!(!message.text.contains(['\r', '\n']));
        assert_eq!(serde_json::from_str::<Value>(&message.text).unwrap(), message.value);
        let clean: Value = serde_json::from_str(&json::redacted(&message.text)).unwrap();
        assert!(
            !clean["result"]["content"][0]["text"]
                .as_str()
                .unwrap_or_default()
                .contains(&format!(" {}", secrets::token()))
        );
        wire::routing(&message, Some(&message.value));
        json::items(&message.text, &["result", "content"]);
        message.set(&["params", "name"], Some("7"));
        assert_eq!(Message::parse(message.text).ok().unwrap().params()["name"], 7);
    }
}

fn events(data: &[u8]) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    // No more than the socket holds.
    theirs.write_all(&data[..data.len().min(128 << 10)]).and_then(|()| theirs.shutdown(Shutdown::Write)).unwrap();
    let Ok(mut response) = wire::exchange(&ours, "GET /", &Vec::new(), "") else { return };
    while let Ok(Some(event)) = response.event(&mut wire::Position::default()) {
        assert!(!event.trim().is_empty());
    }
}

/// The output holds no secret, and is the same however the stream is cut.
fn scrub(data: &[u8]) {
    let [first, second, body] = parts(data);
    let values = [first, second].map(|value| text(&value[..value.len().min(256)]));
    let Some(mut scrubber) = Scrubber::new(values.iter().map(|value| &**value)) else { return };
    let mut cut: Vec<u8> = pieces(body).flat_map(|piece| scrubber.push(piece.to_vec().into())).collect();
    cut.extend(scrubber.finish());
    assert_eq!(cut.as_bstr(), scrubber.whole(body).as_bstr());
    assert!(values.iter().all(|value| value.is_empty() || value.contains('*') || !cut.contains_str(&**value)));
}

fn frames(data: &[u8]) {
    let (idle, _open) = tokio::io::duplex(1);
    let mut shown = Vec::new();
    let (client, server) = (tokio::io::join(idle, &mut shown), tokio::io::join(data, tokio::io::sink()));
    let relay = websocket::relay(client, server, Scrubber::new(["secret"].into_iter()), |_| Ok(()), |_| Ok(()));
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(relay);
    // A length may be the code of `s`.
    assert!(shown.find_iter("secret").all(|at| shown[at - 1] < 16 || shown[at - 1] >= 0x80));
}

fn query(data: &[u8]) {
    assert!(dns::question(data).is_none_or(|(_, end)| (dns::HEADER..=data.len()).contains(&end)));
}

fn guest(mut data: &[u8]) {
    let _ = microvm::receive::<microvm::Order>(data, 2 * microvm::CHUNK);
    while microvm::receive::<microvm::News>(&mut data, 2 * microvm::CHUNK).is_ok() {}
}
