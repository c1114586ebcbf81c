//! Puts a container's files and variables in the place of the host's.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::process::{Gid, Uid};
use toprope_policy::grant::Grant;

use super::engine::Running;
use crate::environment::{MARK, Variables};
use crate::error::{Failure, Step};
use crate::init::resolver;
use crate::view::{Node, View};
use crate::{Error, Job, helpers, paths};

const LIST_LIMIT: usize = 1 << 20;

pub struct Image<'a> {
    grant: &'a Grant,
    root: OwnedFd,
    stage: &'a Path,
    /// The image's own.
    variables: Variables,
    /// The caller's granted directories, and then the image's.
    search: Vec<PathBuf>,
}

impl<'a> Image<'a> {
    pub fn of(running: &Running, grant: &'a Grant, env: &Variables, stage: &'a Path) -> Result<Self, Failure> {
        let mut text = Vec::new();
        File::from(running.open("environ", OFlags::RDONLY)?)
            .read_to_end(&mut text)
            .step("read the image's variables")?;
        let pairs = text.split(|&byte| byte == 0).filter_map(|pair| pair.split_once_str("="));
        let variables: Variables =
            pairs.map(|(name, value)| (OsStr::from_bytes(name).into(), OsStr::from_bytes(value).into())).collect();
        let callers = env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
        let own = variables.get(OsStr::new("PATH")).map_or(OsStr::new(helpers::SYSTEM_PATH), OsString::as_os_str);
        let search = callers.filter(|dir| !grant.rights(dir).is_empty()).chain(std::env::split_paths(own)).collect();
        Ok(Self { grant, root: running.open("root", OFlags::PATH)?, stage, variables, search })
    }

    /// The program and arguments that `job` means here.
    pub fn launch(&self, job: &Job) -> Result<(PathBuf, Vec<OsString>), Error> {
        let (mut argv, name) = (job.argv.to_vec(), job.argv.first().map_or(job.program, Path::new));
        if paths::bytes(name).contains(&b'/') || !self.grant.rights(job.program).is_empty() {
            return Ok((job.program.to_owned(), argv));
        }
        // As on the host, a shell line is sh's where there is no bash.
        let is_line = name == Path::new("bash") && argv.get(1).is_some_and(|word| word == "-c");
        for name in [name].into_iter().chain(is_line.then_some(Path::new("sh"))) {
            let own = self.search.iter().filter(|dir| self.grant.rights(dir).is_empty());
            if let Some(program) = own.map(|dir| dir.join(name)).find(|path| self.has_program(path)) {
                argv.splice(..argv.len().min(1), [name.into()]);
                return Ok((program, argv));
            }
        }
        Err(Error::NotInImage(name.to_owned()))
    }

    fn find(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        rustix::fs::openat2(&self.root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT)
    }

    /// A list of users or groups, with the command's own first. Many programs fail without one.
    fn with_entry(&self, list: &str, entry: String) -> Vec<u8> {
        let read = |file: OwnedFd| toprope_git::file::read(&paths::by_descriptor(&file), LIST_LIMIT).ok();
        [entry.into_bytes(), self.find(Path::new(list)).ok().and_then(read).unwrap_or_default()].concat()
    }

    fn has_program(&self, path: &Path) -> bool {
        let stat = self.find(path).and_then(rustix::fs::fstat);
        stat.is_ok_and(|stat| paths::kind(&stat) == FileType::RegularFile && stat.st_mode & 0o111 != 0)
    }

    /// Leaves of the host only what is granted, and the settings files that carry no credentials.
    pub fn replace_host(
        &self,
        view: &mut View,
        variables: &mut Variables,
        (user, group): (Uid, Gid),
    ) -> Result<(), Failure> {
        // Git reads the user's hooks and single files, and would prune a work tree whose `.git` it could not see.
        let is_gits = |shown: &Path| {
            shown.is_file() || view.hook_paths.iter().any(|hooks| hooks.canonicalize().is_ok_and(|real| real == shown))
        };
        let is_hosts =
            |path: &Path| matches!(view.enclosing(path), Some((top, Node::Shown | Node::Cache)) if !is_gits(top));
        variables.retain(|_, value| !(paths::of(value.as_bytes()).is_absolute() && is_hosts(Path::new(value))));
        let goes = |(path, node): &(&Path, &Node)| match node {
            Node::Shown | Node::Cache => is_hosts(path),
            Node::Granted { .. } | Node::Blind | Node::Awaited | Node::Socket => false,
            Node::Link(_) if is_hosts(&paths::trace(path).map_or(path.into(), |trace| trace.end)) => true,
            _ => path.parent().is_some_and(is_hosts),
        };
        let gone: BTreeSet<PathBuf> = view.nodes().filter(goes).map(|(path, _)| path.to_owned()).collect();
        gone.iter().for_each(|path| view.remove(path));
        view.kept = Default::default();
        let (user, group, home) = (user.as_raw(), group.as_raw(), self.grant.dirs.home.display());
        let name = user_name(user).filter(|_| !rustix::process::geteuid().is_root()).unwrap_or("toprope".into());
        let files = [
            ("/etc/resolv.conf", resolver::settings(std::net::Ipv4Addr::LOCALHOST)),
            ("/etc/passwd", self.with_entry("/etc/passwd", format!("{name}:x:{user}:{group}::{home}:/bin/sh\n"))),
            ("/etc/group", self.with_entry("/etc/group", format!("{name}:x:{group}:\n"))),
        ];
        for (path, content) in files {
            if !view.shows(Path::new(path)) {
                view.set(Path::new(path), Node::File(content));
            }
        }
        self.graft(view, Path::new("/"))?;

        for (name, value) in &self.variables {
            variables.entry(name.clone()).or_insert_with(|| value.clone());
        }
        variables.insert("PATH".into(), std::env::join_paths(&self.search).step("make the search path")?);
        variables.insert(MARK.into(), "container".into());
        Ok(())
    }

    /// Shows each entry of `dir`. Nothing can be mounted in a read-only directory that lacks the place, so one with
    /// other nodes beneath it is shown entry by entry.
    fn graft(&self, view: &mut View, dir: &Path) -> Result<(), Failure> {
        let step = || format!("list {} in the container", dir.display());
        let handle = paths::open_exact(&self.root, paths::from_root(dir)).step(step())?;
        // What the command could not list either is left out.
        for entry in fs::read_dir(paths::by_descriptor(&handle)).into_iter().flatten() {
            let entry = entry.step(step())?;
            let (path, kind) = (dir.join(entry.file_name()), entry.file_type().step(step())?);
            if path == Path::new("/dev") || view.enclosing(&path).is_some() {
                continue;
            }
            let holds_others = view.beneath(&path).next().is_some();
            match holds_others {
                true if kind.is_dir() => self.graft(view, &path)?,
                true => {}
                false if kind.is_symlink() => view.set(&path, Node::Link(entry.path().read_link().step(step())?)),
                false => view.set(&path, Node::Alias(self.stage.join(paths::from_root(&path)))),
            }
        }
        Ok(())
    }
}

/// What the host calls a user.
fn user_name(user: u32) -> Option<String> {
    let (users, user) = (fs::read_to_string("/etc/passwd").ok()?, user.to_string());
    users.lines().find(|line| line.split(':').nth(2) == Some(&user))?.split(':').next().map(Into::into)
}
