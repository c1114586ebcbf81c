//! The process that keeps a session's namespaces and its `/tmp`. No command ever runs in it, or can reach it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Shutdown, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::AtFlags;
use rustix::process::{Gid, Resource, Rlimit, Uid};
use serde::{Deserialize, Serialize};
use toprope_sys::signal;

use super::inquiry::Reply;
use super::lookout::{Lookout, Search};
use super::shelf::{Found, Shelf, Stock};
use super::standby::{Basis, Key, Spare, Start};
use crate::bare::Commons;
use crate::error::{Failure, Step};
use crate::init::{self, resolver};
use crate::paths::Inode;
use crate::view::mount;
use crate::{frames, session};

/// How often it checks that anyone can still find it.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// How long the end of a session waits for the records of its background processes.
const PATIENCE: Duration = Duration::from_secs(30);
/// The next jail is built this long after a run has left, so that it does not slow that run's last steps.
const RESPITE: Duration = Duration::from_millis(2);
const MOST_LAYOUTS: usize = 16;
/// In 127.53.0.0/16.
const FIRST_SPARE_RESOLVER: u32 = Ipv4Addr::new(127, 53, 0, 1).to_bits();

#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// Answered with a [`Welcome`]. The run is part of the session until it hangs up.
    Join {
        layout: Option<Vec<OsString>>,
        loopback: bool,
        idle: Duration,
        key: Option<Key>,
    },
    /// Answered with a [`Reply`]. A wish comes with the run's streams. If it gets a jail, the run is part of the session.
    Inquire {
        search: Search,
        wish: Option<Box<(Basis, Start)>>,
        idle: Duration,
    },
    /// As `Join`, for a jail without namespaces. The session's commons come with the answer.
    JoinBare {
        idle: Duration,
    },
    /// The command has ended. The holder hangs up when the rest must end too.
    Background,
    /// From a process that builds jails ahead. Each [`Welcome`] that it gets asks for one.
    Enlist {
        key: Key,
        layout: Option<Vec<OsString>>,
    },
    /// Comes with the sockets to that jail.
    Offer,
    /// Answered with the number of runs that have processes in the background, after ending them if `stop` says so.
    Count {
        stop: bool,
    },
    /// The holder hangs up when the session is over.
    End,
    EndIfUnused,
}

#[derive(Serialize, Deserialize)]
pub enum Welcome {
    /// Comes with the user and network namespaces and the resolver's socket, if it has a resolver; then with `/tmp`.
    Parts { resolver: Option<Ipv4Addr>, wants_standby: bool },
    /// Comes with the sockets to a waiting jail.
    Spare,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Unknown,
    Foreground,
    Background,
}

pub struct Holder<'a> {
    listener: UnixListener,
    dir: &'a File,
    name: &'a OsStr,
    guests: Vec<(UnixStream, Role)>,
    tmps: Tmps,
    shelf: Shelf,
    lookout: Option<Lookout>,
    /// When to order the jails that are out.
    restock_at: Option<Instant>,
    commons: Option<Commons>,
    idle: Duration,
    last_used: Instant,
}

impl<'a> Holder<'a> {
    pub fn new(listener: UnixListener, dir: &'a File, name: &'a OsStr, lookout: Option<Lookout>) -> Self {
        let (guests, tmps, shelf, restock_at, commons) = Default::default();
        Self {
            listener,
            dir,
            name,
            guests,
            tmps,
            shelf,
            lookout,
            restock_at,
            commons,
            idle: session::IDLE,
            last_used: Instant::now(),
        }
    }

    /// Call it with the caller's `ids` in new user, mount and network namespaces, or with none in the host's.
    pub fn run(mut self, ids: Option<(Uid, Gid)>) {
        let place = self.place();
        let namespaces = prepare(ids);
        let mut ender = None;
        while place.is_some() && self.place() == place {
            if self.guests.iter().any(|(_, role)| *role == Role::Foreground) {
                self.last_used = Instant::now();
            }
            let left = self.idle.saturating_sub(self.last_used.elapsed());
            let respite = self.restock_at.map_or(LOOK_INTERVAL, |at| at.saturating_duration_since(Instant::now()));
            ender = self.serve(left.min(respite), &namespaces);
            if self.restock_at.take_if(|at| *at <= Instant::now()).is_some() {
                namespaces.iter().for_each(|namespaces| self.order(namespaces));
                self.lookout.iter_mut().for_each(Lookout::tend);
            }
            self.lookout.iter_mut().for_each(Lookout::forget_unused);
            let is_wanted = self.guests.iter().any(|(_, role)| *role != Role::Background);
            if ender.is_some() || (!is_wanted && self.last_used.elapsed() >= self.idle) {
                let _ = rustix::fs::unlinkat(self.dir, self.name, AtFlags::empty());
                break;
            }
        }
        drop((self.listener, self.shelf));
        self.guests.retain(|(_, role)| *role == Role::Background);
        stop_background(&self.guests);
        self.commons.iter().for_each(Commons::clear);
        drop(ender);
    }

    fn place(&self) -> Option<Inode> {
        rustix::fs::statat(self.dir, self.name, AtFlags::empty()).ok().map(|stat| Inode::of(&stat))
    }

    /// Waits for a while, and answers what arrives. Returns the guest that ended the session, if one did.
    fn serve(&mut self, wait: Duration, namespaces: &Result<[File; 2], Failure>) -> Option<UnixStream> {
        let sources = self.guests.iter().map(|(guest, _)| guest.as_fd()).chain([self.listener.as_fd()]);
        let sources = sources.chain(self.shelf.kinds.iter().map(|kind| kind.nursery.as_fd()));
        let mut ready: Vec<_> = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        let _ = rustix::event::poll(&mut ready, wait.try_into().ok().as_ref());
        let mut ready: Vec<_> = ready.iter().map(|fd| !fd.revents().is_empty()).collect();
        self.shelf.restock(&ready.split_off(self.guests.len() + 1));
        if ready.pop() == Some(true) {
            self.guests.extend(self.listener.accept().map(|(guest, _)| (guest, Role::Unknown)));
        }
        let mut ender = None;
        for at in (0..ready.len()).rev().filter(|&at| ready[at]) {
            let (guest, role) = self.guests.remove(at);
            if role == Role::Foreground {
                self.last_used = Instant::now();
                self.restock_at = Some(self.last_used + RESPITE);
            }
            let (ask, files) = frames::receive(&guest).ok().unzip();
            match ask {
                Some(Ask::Join { layout, loopback, idle, key }) => {
                    self.idle = idle;
                    match (namespaces, key.map_or(Found::Nothing, |key| self.shelf.take(key))) {
                        (Err(failure), _) => drop(frames::send(&guest, &Err::<Welcome, _>(failure), &[])),
                        (_, Found::Spare(spare)) => hand_over(&guest, &Ok::<_, Failure>(Welcome::Spare), &spare),
                        (Ok(namespaces), found) => {
                            let wants_standby = matches!(found, Found::Wanted);
                            welcome(&mut self.tmps, &guest, layout, loopback.then_some(namespaces), wants_standby);
                        }
                    }
                    self.guests.push((guest, Role::Foreground));
                }
                Some(Ask::Inquire { search, wish, idle }) => {
                    let found = self.lookout.as_mut().and_then(|lookout| lookout.answer(search));
                    if let Some((basis, start)) = wish.as_deref()
                        && let Some(key) = self.shelf.guess(*basis)
                        && let Found::Spare(spare) = self.shelf.take(key)
                    {
                        // Before the run has the socket, so that its cue comes after.
                        spare.prime(start, &files.iter().flatten().map(AsFd::as_fd).collect::<Vec<_>>());
                        hand_over(&guest, &Reply { found, key: Some(key) }, &spare);
                        self.idle = idle;
                        self.guests.push((guest, Role::Foreground));
                    } else {
                        let _ = frames::send(&guest, &Reply { found, key: None }, &[]);
                    }
                }
                Some(Ask::JoinBare { idle }) => {
                    self.idle = idle;
                    self.commons = self.commons.take().or_else(|| Commons::new(|_| true).ok());
                    let files: Vec<_> = self.commons.iter().map(AsFd::as_fd).collect();
                    let _ = frames::send(
                        &guest,
                        &Ok::<_, Failure>(Welcome::Parts { resolver: None, wants_standby: false }),
                        &files,
                    );
                    self.guests.push((guest, Role::Foreground));
                }
                Some(Ask::Background) => self.guests.push((guest, Role::Background)),
                Some(Ask::Enlist { key, layout }) => {
                    self.shelf.enlist(key, guest, layout);
                    self.restock_at = Some(Instant::now());
                }
                Some(Ask::Count { stop }) => {
                    let count = self.guests.iter().filter(|(_, role)| *role == Role::Background).count();
                    if stop {
                        stop_background(&self.guests);
                    }
                    let _ = frames::send(&guest, &count, &[]);
                }
                Some(Ask::End) => ender = Some(guest),
                Some(Ask::EndIfUnused) if self.guests.is_empty() => ender = Some(guest),
                Some(Ask::EndIfUnused | Ask::Offer) | None => {}
            }
        }
        ender
    }

    fn order(&mut self, namespaces: &[File; 2]) {
        for kind in self.shelf.kinds.iter_mut().filter(|kind| matches!(kind.stock, Stock::Out)) {
            welcome(&mut self.tmps, &kind.nursery, kind.layout.clone(), Some(namespaces), false);
            kind.stock = Stock::Ordered;
        }
    }
}

fn hand_over(guest: &UnixStream, answer: &impl Serialize, spare: &Spare) {
    let _ = frames::send(guest, answer, &spare.0.iter().map(AsFd::as_fd).collect::<Vec<_>>());
}

/// Has the background processes ended, and waits until their records are complete.
fn stop_background(guests: &[(UnixStream, Role)]) {
    let background = guests.iter().filter(|(_, role)| *role == Role::Background).map(|(guest, _)| guest);
    background.clone().for_each(|guest| drop(guest.shutdown(Shutdown::Write)));
    for guest in background {
        let _ = guest.set_read_timeout(Some(PATIENCE)).and_then(|()| frames::receive::<Ask>(guest));
    }
}

/// Each `/tmp`, by the names at its top that lead to the host's files.
type Tmps = HashMap<Vec<OsString>, OwnedFd>;

/// Sends the parts that a jail in this session is built from.
fn welcome(
    tmps: &mut Tmps,
    guest: &UnixStream,
    layout: Option<Vec<OsString>>,
    namespaces: Option<&[File; 2]>,
    wants_standby: bool,
) {
    let send = || {
        let tmp = layout.map(|layout| tmp(tmps, layout)).transpose().step("make the session's /tmp");
        let tmp = tmp.map_err(Failure::blame_namespaces)?.flatten();
        let (socket, resolver) = namespaces.map(|_| resolver()).transpose().step("start a resolver")?.unzip();
        let files = namespaces.into_iter().flatten().map(AsFd::as_fd).chain(socket.iter().map(AsFd::as_fd));
        let files: Vec<_> = files.chain(tmp.iter().map(AsFd::as_fd)).collect();
        frames::send(guest, &Ok::<_, Failure>(Welcome::Parts { resolver, wants_standby }), &files).step("reach the run")
    };
    if let Err(failure) = send() {
        let _ = frames::send(guest, &Err::<Welcome, _>(failure), &[]);
    }
}

fn tmp(tmps: &mut Tmps, layout: Vec<OsString>) -> rustix::io::Result<Option<OwnedFd>> {
    if !tmps.contains_key(&layout) && tmps.len() < MOST_LAYOUTS {
        tmps.insert(layout.clone(), mount::new_shared_tmp(&layout)?);
    }
    tmps.get(&layout).map(mount::copy_shared_tmp).transpose()
}

/// Returns the user and network namespaces.
fn prepare(ids: Option<(Uid, Gid)>) -> Result<[File; 2], Failure> {
    toprope_sys::process::leave_callers().step("leave the caller")?;
    signal::Set::of(&[]).restore();
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let _ = rustix::thread::set_name(c"toprope-session");
    ids.ok_or("they are refused")
        .step("create namespaces")
        .and_then(init::map_ids)
        .map_err(Failure::blame_namespaces)?;
    let any = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).step("make a socket")?;
    resolver::raise_loopback(&any, true).map_err(Failure::blame_namespaces)?;
    let open = |kind| File::open(format!("/proc/self/ns/{kind}")).step("open a namespace");
    Ok([open("user")?, open("net")?])
}

/// Each run makes up its own addresses, so it needs a name server of its own.
fn resolver() -> io::Result<(UdpSocket, Ipv4Addr)> {
    let spare = (0..u32::from(u16::MAX)).map(|number| Ipv4Addr::from(FIRST_SPARE_RESOLVER + number));
    let mut bound = [Ipv4Addr::LOCALHOST].into_iter().chain(spare).map(|ip| Ok((UdpSocket::bind((ip, 53))?, ip)));
    let is_taken = |bound: &io::Result<_>| bound.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
    bound.find(|bound| !is_taken(bound)).unwrap_or(Err(io::ErrorKind::AddrInUse.into()))
}
