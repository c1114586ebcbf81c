//! What the jail's file system holds. Planning it needs no privileges; `mount` then builds it.

mod covers;
mod fixtures;
pub mod git_credentials;
pub mod kept;
mod locations;
pub mod mount;
mod on_disk;
pub mod scan;
mod settings;
mod shared;
mod toolchains;
mod worktrees;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::io::Errno;
use toprope_policy::grant::{Grant, Rights, beneath};
use toprope_secrets::FileKind;

pub use covers::{Cover, SECRET_SIZE_LIMIT, is_masked, remember_authored};
pub use fixtures::Fixture;
use kept::Kept;
use locations::Locations;

use crate::environment::Variables;
use crate::session::Inquiry;
use crate::{Error, Job, paths};

pub const DATA: &str = include_str!("../../data/view.txt");

pub const BLIND: &str = "/.unreadable";

/// What stands at one path of the jail.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Node {
    /// A private directory.
    Scratch,
    /// The host's file or directory at the same path, read-only.
    Shown,
    /// The same, because the grant holds it. The broker decides each write.
    Granted {
        writable: bool,
    },
    /// The same, without the right to read. Landlock cannot take that from part of a tree, so it is
    /// mounted beneath [`BLIND`], and a link leads there.
    Blind,
    /// A granted path that does not exist yet, in a directory that the jail does not show.
    Awaited,
    /// The host's directory and what earlier runs kept, under a private layer.
    Cache,
    /// The host's directory, under a private layer that the broker serves.
    Borrowed,
    /// An agent's own directory on the host, with the usual name for it.
    State(&'static str),
    /// A file that cannot be changed, where the host may have none.
    Pinned(Vec<u8>),
    /// A link in the place of the host's file.
    Detour(PathBuf),
    Link(PathBuf),
    /// A private file.
    File(Vec<u8>),
    /// Something else in the place of the host's file.
    Cover(Cover),
    /// The host's device at this path.
    Device(PathBuf),
    /// The host's socket at the same path, which the command may connect to.
    Socket,
    /// What the host has at this other path, read-only.
    Alias(PathBuf),
    Terminals,
    Proc,
}

impl Node {
    /// Whether the host's files are seen at and beneath it.
    fn shows_host(&self) -> bool {
        matches!(self, Self::Shown | Self::Granted { .. } | Self::Cache | Self::Borrowed | Self::State(_))
    }
}

/// Nodes by path. A parent sorts before its children, which is the order to mount in.
#[derive(Debug, Default, Hash)]
pub struct View {
    nodes: BTreeMap<OsString, Node>,
    workspace: PathBuf,
    /// Entries of the workspace that are, or hold, protected names.
    pub guarded: Vec<PathBuf>,
    /// Links by which a secret file was found. Without them the next run would not know it.
    pub secret_links: Vec<PathBuf>,
    /// Directories that are hidden whole because nobody can say what they hold.
    pub unsearched: Vec<PathBuf>,
    /// Granted files that the home directory's start-up files are links to.
    pub login_targets: Vec<PathBuf>,
    /// Where the user's git configuration looks for hooks.
    pub hook_paths: Vec<PathBuf>,
    pub kept: Kept,
    /// Where the jail's resolv.conf is, if it has one.
    pub resolver: Option<PathBuf>,
    /// The user's git configuration asks for signed commits, which the jail has no key for.
    pub lacks_signing_key: bool,
    /// The repository's other work trees, of which the jail shows only the `.git` file.
    pub other_worktrees: Vec<PathBuf>,
}

impl View {
    pub fn plan(
        job: &Job,
        grant: &Grant,
        variables: &Variables,
        previewed: bool,
        inquiry: Option<&Inquiry>,
    ) -> Result<Self, Error> {
        let mut plan = Plan::new(grant, variables);
        plan.view.kept = Kept::open(grant, previewed);
        plan.may_prepare = !previewed;
        plan.grants()?;
        plan.surroundings();
        // The caller's spelling of the home directory is in PATH and in settings.
        if let Some(home) = job.env.get(OsStr::new("HOME")) {
            plan.reach(Path::new(home), false);
        }
        plan.devices(job);
        plan.covers(job.cwd, inquiry)?;
        plan.check_blind()?;
        Ok(plan.view)
    }

    /// What every jail shows, whatever its grant.
    pub fn surroundings(grant: &Grant, variables: &Variables) -> Self {
        let mut plan = Plan::new(grant, variables);
        plan.surroundings();
        plan.view
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.nodes.iter().map(|(path, node)| (Path::new(path), node))
    }

    /// The nearest node at or above `path`.
    pub fn enclosing(&self, path: &Path) -> Option<(&Path, &Node)> {
        let path = paths::bytes(path);
        let mut ends = (1..=path.len()).rev().filter(|&end| path.get(end).is_none_or(|&byte| byte == b'/'));
        let (at, node) = ends.find_map(|end| self.nodes.get_key_value(paths::of(&path[..end]).as_os_str()))?;
        Some((Path::new(at), node))
    }

    /// The nodes strictly beneath `dir`.
    pub fn beneath(&self, dir: &Path) -> impl Iterator<Item = (&Path, &Node)> {
        // "0" is the byte after "/".
        let [first, end] = ["/", "0"].map(|next| OsString::from_iter([dir.as_os_str(), OsStr::new(next)]));
        let range = (Bound::Included(first), Bound::Excluded(end));
        self.nodes.range(range).map(|(path, node)| (Path::new(path), node))
    }

    /// The private directories that the kernel may let a command write by itself. Landlock's rights
    /// reach across mounts, so these are the ones with nothing of the host's beneath them.
    pub fn unbrokered(&self) -> impl Iterator<Item = &Path> {
        let private = |node: &Node| matches!(node, Node::Scratch | Node::Cache | Node::File(_) | Node::Link(_));
        self.nodes().filter_map(move |(path, node)| {
            (matches!(node, Node::Scratch | Node::Cache) && self.beneath(path).all(|(_, node)| private(node)))
                .then_some(path)
        })
    }

    /// Whether `path` is a granted one, other than the workspace, that stands in a directory of the jail's own.
    /// The keeper makes and deletes it, since only it can mount.
    pub fn is_removable(&self, path: &Path) -> bool {
        matches!(self.nodes.get(path.as_os_str()), Some(Node::Awaited | Node::Blind | Node::Granted { writable: true }))
            && beneath(&self.workspace, path).is_none()
            && path.parent().is_some_and(|dir| !self.shows(dir))
    }

    /// Whether a file that was granted alone has its place in the same directory as `path`.
    pub fn has_granted_file_beside(&self, path: &Path) -> bool {
        let is_file = |other: &Path| other.parent() == path.parent() && self.is_removable(other) && !other.is_dir();
        path.parent().is_some_and(|dir| self.beneath(dir).any(|(other, _)| is_file(other)))
    }

    /// Each masked file, with the keys whose values are hidden.
    pub fn masked(&self) -> impl Iterator<Item = (&Path, &[String])> {
        self.nodes().filter_map(|(path, node)| match node {
            // An env file of plain settings is covered too, but hides nothing.
            Node::Cover(Cover::Masked { kind, keys, .. }) if *kind != FileKind::Env || !keys.is_empty() => {
                Some((path, keys.as_slice()))
            }
            _ => None,
        })
    }

    /// Whether the host's `path` is what the jail has there.
    pub fn shows(&self, path: &Path) -> bool {
        self.enclosing(path).is_some_and(|(_, node)| node.shows_host())
    }

    pub fn remove(&mut self, path: &Path) {
        self.nodes.remove(path.as_os_str());
    }

    pub fn set(&mut self, path: &Path, node: Node) {
        self.nodes.insert(path.into(), node);
    }
}

/// A view in the making.
struct Plan<'a> {
    view: View,
    grant: &'a Grant,
    locations: Locations<'a>,
    /// Where the user's tools are: their directories, and the targets of their links.
    tools: Vec<PathBuf>,
    /// The user's `core.excludesFile`.
    git_excludes: Option<PathBuf>,
    /// And `core.attributesFile`.
    git_attributes: Option<PathBuf>,
    /// The view is for a real run, so mount points may be made on the host.
    may_prepare: bool,
}

impl<'a> Plan<'a> {
    fn new(grant: &'a Grant, variables: &'a Variables) -> Self {
        Self {
            view: View { workspace: grant.workspace.clone(), ..View::default() },
            grant,
            locations: Locations::new(variables, &grant.dirs.home),
            tools: Vec::new(),
            git_excludes: None,
            git_attributes: None,
            may_prepare: false,
        }
    }

    fn surroundings(&mut self) {
        for path in self.locations.section("system") {
            self.show(&path);
        }
        self.private_places();
        self.toolchains();
        self.hide_other_projects();
        self.settings();
    }

    fn grants(&mut self) -> Result<(), Error> {
        let mut granted: Vec<_> = self.grant.paths.iter().filter(|granted| !is_kernels(&granted.path)).collect();
        granted.sort_by_key(|granted| &granted.path);
        for entry in granted {
            let path = entry.path.as_path();
            let changes = self.grant.rights(path).intersects(Rights::CHANGE);
            if self.view.enclosing(path).is_some_and(|(_, node)| *node == Node::Blind)
                && !entry.rights.contains(Rights::READ)
            {
                continue;
            }
            if path.parent().is_none() && !entry.rights.contains(Rights::READ) {
                return Err(Error::NeedsRead(path.to_owned()));
            } else if path.parent().is_none() {
                let tops = paths::walk(path, Some(1)).filter(|top| top.file_type().is_dir());
                for top in tops.filter(|top| !is_kernels(top.path())) {
                    self.view.set(top.path(), Node::Granted { writable: changes });
                }
            } else if let Some((holder, Node::Granted { writable })) = self.view.enclosing(path) {
                // One mount for both, or files could not be renamed between them.
                let (holder, writable) = (holder.to_owned(), *writable || changes);
                self.view.set(&holder, Node::Granted { writable });
            } else if paths::lstat(path).is_ok() {
                let reads = self.grant.rights(path).contains(Rights::READ) || self.is_system(path)
// `rm -r` must find a directory there, and not a link.
|| (entry.named && entry.rights.contains(Rights::DELETE) && path.is_dir());
                self.view.set(path, if reads { Node::Granted { writable: changes } } else { Node::Blind });
            } else if changes && path.parent().is_some_and(Path::is_dir) {
                self.view.set(path, Node::Awaited);
            } else if entry.named {
                return Err(Error::NoSuchPath(path.to_owned()));
            }
        }
        Ok(())
    }

    fn is_system(&self, path: &Path) -> bool {
        self.locations.names("system").any(|system| beneath(path, Path::new(system)).is_some())
    }

    /// Nothing can be mounted beneath a link, and no link can be put in a directory of the host's.
    fn check_blind(&self) -> Result<(), Error> {
        let is_stuck = |path: &Path| {
            self.view.beneath(path).next().is_some() || path.parent().is_some_and(|dir| self.view.shows(dir))
        };
        match self.view.nodes().find(|(path, node)| **node == Node::Blind && is_stuck(path)) {
            Some((path, _)) => Err(Error::NeedsRead(path.to_owned())),
            None => Ok(()),
        }
    }

    fn private_places(&mut self) {
        for place in self.locations.section("scratch") {
            let Some(place) = self.reach(&place, false) else { continue };
            let needed = match self.view.enclosing(&place) {
                Some((_, Node::Granted { .. } | Node::Scratch)) => false,
                Some((_, Node::Blind)) => true,
                Some(_) => place.is_dir(),
                None => place.parent().is_some(),
            };
            // A home beneath /tmp is still a place of its own.
            if needed || (place == self.grant.dirs.home && !self.view.shows(&place)) {
                self.view.set(&place, Node::Scratch);
            }
        }
    }

    fn devices(&mut self, job: &Job) {
        for device in self.locations.names("devices").map(Path::new).filter(|device| device.exists()) {
            self.view.set(device, Node::Device(device.to_owned()));
        }
        // The terminal's own name means another one inside, and ttyname(3) looks for it in /dev.
        if let Some(terminal) = crate::supervisor::terminal::device(job.streams) {
            self.view.set(Path::new("/dev/console"), Node::Device(terminal));
        }
        self.view.set(Path::new("/dev/pts"), Node::Terminals);
        self.view.set(Path::new("/proc"), Node::Proc);
        for (link, text) in [
            ("/dev/ptmx", "pts/ptmx"),
            ("/dev/fd", "/proc/self/fd"),
            ("/dev/stdin", "/proc/self/fd/0"),
            ("/dev/stdout", "/proc/self/fd/1"),
            ("/dev/stderr", "/proc/self/fd/2"),
        ] {
            self.view.set(Path::new(link), Node::Link(text.into()));
        }
    }

    /// Shows `path` read-only, if it exists. Returns where it really is.
    fn show(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self.reach(path, true).filter(|real| !self.is_broad(real))?;
        if !self.view.shows(&real) {
            self.view.set(&real, Node::Shown);
        }
        Some(real)
    }

    /// Where `path` really is, with the links on the way made part of the view. `None` if a sandbox
    /// could have planted one of them, or if it `must_exist` and does not.
    fn reach(&mut self, path: &Path, must_exist: bool) -> Option<PathBuf> {
        path.is_absolute().then_some(())?;
        match if self.locations.may_exist(path) { paths::open_exact(CWD, path) } else { Err(Errno::NOENT) } {
            Ok(_) => return Some(paths::tidy(path)),
            Err(Errno::LOOP) => {}
            Err(_) => return (!must_exist).then(|| paths::tidy(path)),
        }
        let trace = paths::trace(path)?;
        if trace.links.iter().any(|(link, _)| self.is_plantable(link)) || (must_exist && !trace.end.exists()) {
            return None;
        }
        for (link, text) in trace.links {
            if !self.view.shows(&link) {
                self.view.set(&link, Node::Link(text));
            }
        }
        Some(trace.end)
    }

    fn is_plantable(&self, path: &Path) -> bool {
        beneath(path, &self.grant.workspace).is_some() || self.grant.rights(path).intersects(Rights::CHANGE)
    }

    /// Whether showing `dir` would show far more than a tool, as when PATH holds the home directory.
    fn is_broad(&self, dir: &Path) -> bool {
        let home = &self.grant.dirs.home;
        let is_system = || self.locations.names("system").any(|system| dir == Path::new(system));
        let holds_users = beneath(home, dir).is_some() || beneath(&self.grant.workspace, dir).is_some();
        let is_shared = beneath(dir, home).is_some_and(|rest| {
            [".local", ".local/share", ".config", ".cache"].iter().any(|name| rest == Path::new(name))
        });
        let is_private = self.view.nodes.get(dir.as_os_str()) == Some(&Node::Scratch);
        (holds_users || is_shared || is_private || is_kernels(dir)) && !is_system()
    }
}

/// The jail has its own of these, whatever a grant says.
fn is_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|top| beneath(path, Path::new(top)).is_some())
        && beneath(path, Path::new("/dev/shm")).is_none()
}
