//! What the broker notices on the way, and can judge only when the run is over.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use sha2::{Digest, Sha256};
use toprope_policy::grant::{Rights, beneath, protected};
use toprope_secrets::FileKind;

use super::Broker;
use super::call::At;
use super::caller::Caller;
use super::judge::Leave;
use crate::channel::Message;
use crate::paths::{self, Inode};
use crate::refusal::{Objection, Refusal};
use crate::session::loopback;
use crate::view::{self, Cover, Node};

/// Bounds each kind of remark.
const MOST: usize = 256;
/// How long after opening a secret file a command is taken to be still writing it.
const WRITING_TIME: Duration = Duration::from_secs(2);
/// Linux gives a server that asks for any port one from here up.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// Git writes one of these, or its lock, on the way to a commit or a tag. Each has the setting that gets that signed.
const DRAFTS: [(&str, &str); 3] =
    [("COMMIT_EDITMSG", "commit.gpgsign"), ("MERGE_MSG", "commit.gpgsign"), ("TAG_EDITMSG", "tag.gpgsign")];

#[derive(Default)]
pub struct Remarks {
    /// Paths that the command tried to write, in directories that only the host has.
    strays: BTreeSet<PathBuf>,
    /// Files in the private home that the command seems to mean to keep.
    doomed: BTreeSet<PathBuf>,
    /// Files with a secret file's name that the command wrote.
    authored: HashMap<Inode, (OwnedFd, SystemTime)>,
    /// Whether git drafted a commit that the user would have had signed.
    unsigned: bool,
    dialled_ports: BTreeSet<u16>,
    pub bound_ports: HashSet<u16>,
    pub bound_paths: HashSet<PathBuf>,
}

impl Remarks {
    /// Keeps only what the processes that a command left behind still need.
    pub fn forget_told(&mut self) {
        let Self { bound_ports, bound_paths, .. } = std::mem::take(self);
        *self = Self { bound_ports, bound_paths, ..Self::default() };
    }
}

impl Broker<'_, '_> {
    /// A path that does not resolve in the jail may be one that the jail hides.
    pub(super) fn remark_unresolved(&mut self, caller: &Caller, at: &At, error: Errno) {
        if error == Errno::ACCESS
            && let Ok(path) = self.walk(caller).literal(at)
            && let Some((_, Node::Cover(Cover::Hidden))) = self.view.enclosing(&path)
        {
            let _ = self.judge(Rights::WRITE, &path);
        }
        if error != Errno::NOENT || self.remarks.strays.len() >= MOST {
            return;
        }
        let Some(trace) = self.walk(caller).literal(at).ok().and_then(|path| paths::trace(&path)) else { return };
        let is_shown = matches!(
            self.view.enclosing(&trace.end),
            Some((_, Node::Granted { .. } | Node::Blind | Node::Cache | Node::Proc))
        );
        // The broker's /proc/self is not the caller's.
        let is_direct = !trace.links.iter().any(|(link, _)| link.starts_with("/proc"));
        if !is_shown && is_direct && trace.end.parent().is_some_and(|dir| self.host_has(dir)) {
            self.remarks.strays.insert(trace.end);
        } else if let original = self.original(&trace.end)
            && original != trace.end
            && original.parent().is_some_and(|dir| self.host_has(dir))
        {
            self.remarks.strays.insert(trace.end);
        }
    }

    /// Tools keep their own files under names with a dot. Any other file in the home directory is the user's.
    pub(super) fn remark_private(&mut self, path: &Path) {
        let (dirs, path) = (&self.grant.dirs, &self.original(path));
        let is_in_home = path.parent() == Some(&dirs.home) && !self.is_tools(path);
        let is_special = || {
            dirs.seal(path).is_some()
                || protected::find(path, &self.grant.workspace, &dirs.home).is_some_and(|found| !found.nested)
        };
        let is_meant =
            (beneath(path, &dirs.home).is_some() && (is_in_home || is_special())) || self.is_beside_granted_file(path);
        if self.remarks.doomed.len() < MOST && is_meant {
            self.remarks.doomed.insert(path.to_owned());
        }
    }

    pub(super) fn is_tools(&self, path: &Path) -> bool {
        beneath(path, &self.grant.dirs.home)
            .is_some_and(|rest| paths::bytes(rest).starts_with(b".") || rest.starts_with("go"))
    }

    pub(super) fn remark_authored(&mut self, path: &Path) {
        self.remarks.unsigned |= self.view.lacks_signing_key
            && self.grant.access.signer.is_none()
            && DRAFTS.iter().any(|(name, key)| {
                path.file_stem() == Some(name.as_ref()) && !toprope_git::turns_off(path.parent().unwrap_or(path), key)
            });
        if path.file_name().and_then(FileKind::of).is_some()
            && self.remarks.authored.len() < MOST
            && let Ok(file) = paths::open_exact(rustix::fs::CWD, path)
            && let Ok(stat) = rustix::fs::fstat(&file)
        {
            self.remarks.authored.insert(Inode::of(&stat), (file, SystemTime::now()));
        }
    }

    pub(super) fn remark_dialled(&mut self, port: u16) {
        if self.remarks.dialled_ports.len() < MOST {
            self.remarks.dialled_ports.insert(port);
        }
    }

    /// Why the jail has not even a masked copy of `found`, if it is such a secret file.
    fn withheld_secret(&self, found: &Path) -> Option<Refusal> {
        found.file_name().and_then(FileKind::of)?;
        let real = paths::trace(found)?.end;
        let objection = match self.view.enclosing(&real) {
            Some((hidden, Node::Cover(Cover::Hidden))) if self.grant.permits(Rights::READ, &real).is_ok() => {
                if hidden != real {
                    let reason = format_args!("{} is where a credential store really lies", hidden.display());
                    return Some(Objection::new("jail.secret", reason).to("show", real.display()));
                }
                Objection::new("jail.secret", "it has a secret file's name, and is too large to mask or unreadable")
            }
            _ if real != found
                && !self.view.shows(&real)
                && self.host_has(&real)
                && self.grant.dirs.seal(&real).is_none() =>
            {
                let reason = format_args!("{} leads there, but it is outside the workspace", found.display());
                Objection::new("jail.outside", reason)
            }
            _ => return None,
        };
        Some(objection.unless_given("--read", &real).to("show", real.display()))
    }

    /// Reports what turned out to matter. Returns the digests of the authored files.
    pub(super) fn finish_remarks(&self, is_over: bool) -> Vec<[u8; 32]> {
        let Remarks { strays, doomed, authored, dialled_ports, bound_ports, .. } = &self.remarks;
        // If the directory is there by now, the command made it and went on.
        for path in strays.iter().filter(|path| path.parent().is_some_and(|dir| !dir.exists())) {
            let first_missing = path.ancestors().take_while(|dir| !dir.exists()).last().unwrap_or(path);
            let path = &self.original(path);
            let is_temporary = beneath(path, &self.grant.dirs.home).is_none()
                && matches!(self.consider(Rights::CREATE, first_missing), Ok(Leave::Private));
            if is_temporary || (self.is_tools(path) && self.grant.dirs.seal(path).is_none()) {
                self.reporter.send(&Message::Suspected(self.outside(path).to("write", path.display())));
            } else {
                self.refuse(self.outside(path), "write", path);
            }
        }
        let is_topmost = |path: &Path| !path.ancestors().skip(1).any(|dir| doomed.contains(dir));
        for path in doomed.iter().filter(|path| is_topmost(path) && paths::lstat(&self.private(path)).is_ok()) {
            self.refuse(self.outside(path), "keep", path);
        }
        for refusal in self.view.guarded.iter().filter_map(|found| self.withheld_secret(found)) {
            self.reporter.send(&Message::Suspected(refusal));
        }
        if self.remarks.unsigned {
            let objection = Objection::new(
                "git.signing",
                "this run was not granted the signer, so its commits are unsigned",
            )
            .unless("run `git commit --amend --no-edit` as a command of its own, or run again with --secret signing");
            self.reporter.send(&Message::Refused(objection.to("sign", "commits")));
        }
        let was_served = |port: u16| {
            [0, 53].contains(&port)
                || bound_ports.contains(&port)
                || (port >= FIRST_EPHEMERAL_PORT && bound_ports.contains(&0))
                || (self.shares_loopback && loopback::is_served(port))
        };
        for port in dialled_ports.iter().filter(|port| !was_served(**port)) {
            let objection = Objection::new("jail.network", "the jail has its own loopback, and nothing listens there");
            let objection = objection
                .unless(format_args!("start the server in the same command, or run again with --host-port {port}"));
            self.reporter.send(&Message::Suspected(objection.to("connect to", format_args!("localhost:{port}"))));
        }
        // Its own processes are gone, so whatever still listens is another run's.
        for port in bound_ports.iter().filter(|port| is_over && self.shares_loopback && loopback::is_served(**port)) {
            let objection =
                Objection::new("jail.session", "what another command of this session started listens there")
                    .unless("run `toprope session stop`, which ends what earlier commands left running");
            self.reporter.send(&Message::Suspected(objection.to("listen on", format_args!("port {port}"))));
        }
        let read = |file| toprope_git::file::read(&paths::by_descriptor(file), view::SECRET_SIZE_LIMIT).ok();
        // A later change may be the user's, who has filled in real values.
        let is_theirs = |(file, opened): &&(OwnedFd, SystemTime)| {
            let limit = (*opened + WRITING_TIME).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            rustix::fs::fstat(file).is_ok_and(|stat| stat.st_mtime <= limit.as_secs() as i64)
        };
        authored
            .values()
            .filter(is_theirs)
            .map(|(file, _)| file)
            .filter_map(read)
            .map(|content| Sha256::digest(content).into())
            .collect()
    }
}
