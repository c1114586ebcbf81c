//! A body on its way through: counted, bounded, and if it may hold a secret, unpacked and scrubbed.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::body::{Frame, SizeHint};

use super::scrub::Scrubber;

pub type Failure = io::Error;
pub type Body = UnsyncBoxBody<Bytes, Failure>;

pub fn whole(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(|never| match never {}).boxed_unsync()
}

/// At least `length` bytes from the start of `body`, or all of it, and a body that still begins with them.
pub async fn peek(mut body: Body, length: usize) -> Result<(Bytes, Body), Failure> {
    let mut start = Vec::new();
    while start.len() < length {
        let Some(frame) = body.frame().await else { return Ok((start.clone().into(), whole(start))) };
        start.extend(frame?.into_data().unwrap_or_default());
    }
    let start = Bytes::from(start);
    Ok((start.clone(), Resumed { start, rest: body }.boxed_unsync()))
}

struct Resumed {
    start: Bytes,
    rest: Body,
}

impl hyper::body::Body for Resumed {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        match std::mem::take(&mut self.start) {
            start if start.is_empty() => Pin::new(&mut self.rest).poll_frame(cx),
            start => Poll::Ready(Some(Ok(Frame::data(start)))),
        }
    }
}

pub enum Unpacker {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

impl Unpacker {
    pub fn of(coding: &str) -> Option<Self> {
        match coding {
            "gzip" | "x-gzip" => Some(Self::Gzip(MultiGzDecoder::new(Vec::new()).into())),
            "deflate" => Some(Self::Deflate(ZlibDecoder::new(Vec::new()).into())),
            _ => None,
        }
    }

    /// Takes only as much of `packed` as fills the decoder's buffer once, however well it was compressed.
    fn step(&mut self, packed: &mut Bytes) -> io::Result<Bytes> {
        let decoder: &mut dyn Write = match self {
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
        };
        match decoder.write(packed)? {
            0 => return Err(io::Error::other("a compressed body goes on after its end")),
            taken => packed.advance(taken),
        }
        decoder.flush()?;
        let unpacked = match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
        };
        Ok(std::mem::take(unpacked).into())
    }
}

/// `account` is given each piece and each trailer, and may end the body with an error.
pub struct Filtered<F> {
    source: Body,
    account: F,
    unpacker: Option<Unpacker>,
    packed: Bytes,
    scrubber: Option<Scrubber>,
    /// Set once the source has no more data.
    trailers: Option<Option<HeaderMap>>,
}

impl<F: FnMut(&[u8]) -> Result<(), Failure> + Send + Unpin + 'static> Filtered<F> {
    pub fn body(source: Body, account: F, unpacker: Option<Unpacker>, scrubber: Option<Scrubber>) -> Body {
        Self { source, account, unpacker, packed: Bytes::new(), scrubber, trailers: None }.boxed_unsync()
    }

    fn pass(&mut self, data: Bytes) -> Result<Bytes, Failure> {
        (self.account)(&data)?;
        Ok(match &mut self.scrubber {
            Some(scrubber) => scrubber.push(data),
            None => data,
        })
    }

    fn end(&mut self, mut trailers: Option<HeaderMap>) -> Bytes {
        if let Some((scrubber, trailers)) = self.scrubber.as_ref().zip(trailers.as_mut()) {
            scrubber.headers(trailers);
        }
        self.trailers = Some(trailers);
        self.scrubber.as_mut().map(Scrubber::finish).unwrap_or_default()
    }
}

impl<F: FnMut(&[u8]) -> Result<(), Failure> + Send + Unpin + 'static> hyper::body::Body for Filtered<F> {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let this = self.get_mut();
        loop {
            if let Some(trailers) = &mut this.trailers {
                return Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            }
            let data = if let Some(unpacker) = this.unpacker.as_mut().filter(|_| !this.packed.is_empty()) {
                let data = unpacker.step(&mut this.packed)?;
                this.pass(data)?
            } else {
                match ready!(Pin::new(&mut this.source).poll_frame(cx)).transpose()?.map(Frame::into_data) {
                    Some(Ok(data)) if this.unpacker.is_some() => std::mem::replace(&mut this.packed, data),
                    Some(Ok(data)) => this.pass(data)?,
                    Some(Err(frame)) => {
                        for (name, value) in frame.trailers_ref().into_iter().flatten() {
                            (this.account)(name.as_ref())?;
                            (this.account)(value.as_bytes())?;
                        }
                        this.end(frame.into_trailers().ok())
                    }
                    None => this.end(None),
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let is_holding = self.scrubber.as_ref().is_some_and(Scrubber::is_holding) || !self.packed.is_empty();
        self.source.is_end_stream() && !is_holding && !matches!(self.trailers, Some(Some(_)))
    }

    fn size_hint(&self) -> SizeHint {
        if self.unpacker.is_some() { SizeHint::default() } else { self.source.size_hint() }
    }
}
