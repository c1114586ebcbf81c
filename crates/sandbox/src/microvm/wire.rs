//! What the supervisor and the guest's init say to each other, over a virtual serial port.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toprope_policy::grant::Limits;

use crate::Ending;
use crate::environment::Variables;

/// Changes with anything here, since a guest keeps the binary that prepared it.
pub const VERSION: u32 = 1;
/// The most bytes of a stream in one frame.
pub const CHUNK: usize = 32 << 10;

/// The guest's own network, beyond the addresses that the jail makes up. The gateway is the jail's loopback.
pub const GUEST: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 15);
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 2);
/// Published ports arrive at the guest on this one and those after it.
pub const FIRST_ENTRANCE: u16 = 61000;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(Box<Start>),
    /// Empty at the end. The next is sent only after [`News::Taken`], so that a signal never waits behind input.
    Input(Vec<u8>),
    Signal {
        number: i32,
        to_group: bool,
    },
    Resize(Size),
    /// Nobody reads this stream any more.
    Closed(Stream),
}

/// A guest is not trusted: this decides no more than a command in the jail can.
#[derive(Serialize, Deserialize)]
pub enum News {
    Booted,
    Started,
    Taken,
    Output(Stream, Vec<u8>),
    Over(Result<Ending, Mishap>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Mishap {
    Setup(String),
    Exec(i32),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

/// Rows and columns.
pub type Size = (u16, u16);

#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub program: OsString,
    pub argv: Vec<OsString>,
    pub cwd: OsString,
    pub variables: Variables,
    pub ids: (u32, u32),
    pub umask: u32,
    pub hostname: Vec<u8>,
    /// Since 1970.
    pub now: Duration,
    #[serde(with = "AllLimits")]
    pub limits: Limits,
    /// Standard input and output are a terminal of this size.
    pub terminal: Option<Size>,
    /// Standard output and error are one file.
    pub merged: bool,
    /// In the order to mount them.
    pub mounts: Vec<(OsString, Mount)>,
    /// Ports of the guest's loopback that lead to the jail's.
    pub exits: Vec<u16>,
    pub published: Vec<u16>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Mount {
    /// The jail's files, which do not change and so may be cached.
    Cached,
    /// The jail's files, asked for at every use.
    Live,
    /// The guest's own directory, with the entries that the jail's has at the start.
    Private,
}

/// [`Limits`] leaves out what is not set, which this format cannot.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Limits")]
struct AllLimits {
    timeout: Option<Duration>,
    idle: Option<Duration>,
    memory: Option<u64>,
    processes: Option<std::num::NonZeroU32>,
    cpus: Option<std::num::NonZeroU32>,
    cpu_time: Option<Duration>,
    file_size: Option<u64>,
    output: Option<u64>,
}

pub fn send(mut to: impl Write, value: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_vec(value).map_err(io::Error::other)?;
    to.write_all(&[&(body.len() as u32).to_le_bytes()[..], &body].concat())
}

pub fn receive<T: DeserializeOwned>(mut from: impl Read, limit: usize) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = Some(u32::from_le_bytes(length) as usize).filter(|length| *length <= limit);
    let mut body = vec![0; length.ok_or(io::ErrorKind::FileTooLarge)?];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
