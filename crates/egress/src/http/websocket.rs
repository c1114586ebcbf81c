//! Relays a WebSocket. What the server sends is framed anew, so that a secret is found even across fragments.

use std::io;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::client::Stream;
use super::scrub::Scrubber;

const FINAL: u8 = 0x80;
const EXTENSIONS: u8 = 0x70;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;
const MASKED: u8 = 0x80;
const LONGEST_CONTROL: u64 = 125;
const PIECE: u64 = 16 << 10;

/// Each `account` is given the length of what goes its way, and may end the relay.
pub async fn relay(
    client: impl Stream,
    server: impl Stream,
    scrubber: Option<Scrubber>,
    sent: impl FnMut(usize) -> io::Result<()>,
    received: impl FnMut(usize) -> io::Result<()>,
) {
    let ((from_client, mut to_client), (from_server, mut to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    let receive = async {
        match scrubber {
            Some(scrubber) => reframe(BufReader::new(from_server), &mut to_client, scrubber, received).await,
            None => copy(from_server, &mut to_client, received).await,
        }
    };
    // WebSockets say goodbye in a frame, so the end of either direction is the end of both.
    let _ = tokio::select! {
        ended = copy(from_client, &mut to_server, sent) => ended,
        ended = receive => ended,
    };
    let _ = tokio::join!(to_client.shutdown(), to_server.shutdown());
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    mut account: impl FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(PIECE as usize);
    while from.read_buf(&mut buffer).await? > 0 {
        account(buffer.len())?;
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    Ok(())
}

async fn reframe(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    mut scrubber: Scrubber,
    mut account: impl FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    loop {
        let [first, second] = from.read_u16().await?.to_be_bytes();
        let mut left = match second & !MASKED {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            short => short.into(),
        };
        let is_control = first & CONTROL != 0;
        if first & EXTENSIONS != 0 || second & MASKED != 0 || (is_control && left > LONGEST_CONTROL) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut opcode = first & !FINAL;
        loop {
            let mut piece = BytesMut::zeroed(left.min(PIECE) as usize);
            left -= from.read_exact(&mut piece).await? as u64;
            account(piece.len())?;
            let is_last = left == 0 && first & FINAL != 0;
            let payload = match (is_control, is_last) {
                (true, _) => scrubber.whole(&piece),
                (false, true) => [scrubber.push(piece.freeze()), scrubber.finish()].concat().into(),
                (false, false) => scrubber.push(piece.freeze()),
            };
            to.write_all(&frame(if is_last { opcode | FINAL } else { opcode }, &payload)).await?;
            opcode = CONTINUATION;
            if left == 0 {
                break to.flush().await?;
            }
        }
    }
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    match u16::try_from(payload.len()) {
        Ok(short @ ..126) => [&[first, short as u8], payload].concat(),
        Ok(length) => [&[first, 126], &length.to_be_bytes(), payload].concat(),
        Err(_) => [&[first, 127][..], &(payload.len() as u64).to_be_bytes(), payload].concat(),
    }
}
