//! Landlock and capabilities. The command's domain lies inside the broker's, so the broker can read
//! the command's memory and the command cannot reach the broker.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, AccessFs, AddRuleError, AddRulesError, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags,
};
use rustix::fs::{CWD, FileType, OFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, CapabilitySets};
use toprope_provenance::Ledger;

use super::Init;
use crate::bare::Bare;
use crate::broker::Record;
use crate::error::{Failure, Step};
use crate::kernel::Kernel;
use crate::paths;
use crate::view::{BLIND, Node, View};

const CHANGE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    WriteFile | RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});

/// The broker's rules and the command's.
pub struct Rulesets(RulesetCreated, RulesetCreated);

impl Rulesets {
    /// `None` on a kernel without Landlock. Call it in the jail's root; `host` is the host's.
    pub fn new(init: &Init, host: &OwnedFd, record: &Record, ledger: &Ledger) -> Result<Option<Self>, Failure> {
        if init.kernel.landlock.is_none() {
            return Ok(None);
        }
        let commands = match init.bare {
            Some(bare) => bare_command_rules(init.view, init.kernel, bare)?,
            None => command_rules(init.view, init.kernel)?,
        };
        Ok(Some(Self(broker_rules(init, host, record, ledger)?.ruleset, commands.ruleset)))
    }
}

/// The broker may change the jail's files, where read-only mounts allow, and its own records.
fn broker_rules(init: &Init, host: &OwnedFd, record: &Record, ledger: &Ledger) -> Result<Rules, Failure> {
    let mut rules = Rules::new(BitFlags::EMPTY, BitFlags::EMPTY)?;
    // The journal reaches a granted file through the host's mounts, where a link to it can be made.
    for (path, node) in init.view.nodes().filter(|_| !record.is_preview()) {
        let path = match node {
            // There is no keeper to make or delete it.
            _ if init.bare.is_some() && init.view.is_removable(path) => path.parent().unwrap_or(path),
            Node::Granted { writable: true } | Node::Blind => path,
            Node::State(_) if init.bare.is_some() => path,
            _ => continue,
        };
        let file = paths::open_exact(host, paths::from_root(path));
        rules.allow(file.step(format_args!("open {}", path.display()))?, CHANGE)?;
    }
    for dir in [ledger.as_fd()].into_iter().chain(record.directory()) {
        rules.allow(dir, CHANGE)?;
    }
    match init.bare {
        Some(bare) => {
            bare.places().try_for_each(|dir| rules.allow_path(&dir, CHANGE))?;
            ["/dev", "/proc"]
                .iter()
                .try_for_each(|dir| rules.allow_path(Path::new(dir), AccessFs::WriteFile.into()))?;
        }
        None => rules.allow_path(Path::new("/"), CHANGE)?,
    }
    rules.allow_streams()?;
    Ok(rules)
}

/// The command may read the jail. It may write only devices, its streams, and purely private directories.
fn command_rules(view: &View, kernel: Kernel) -> Result<Rules, Failure> {
    // The view decides what can be read, and a rule about reading slows every open. So there is one only
    // where something that the command can reach must not be read.
    let has_unreadable =
        view.nodes().any(|(_, node)| *node == Node::Blind) || standard_streams().into_iter().any(hides_content);
    let reading = if has_unreadable { AccessFs::ReadFile.into() } else { BitFlags::EMPTY };
    let mut rules = Rules::for_command(reading, kernel)?;
    if has_unreadable {
        // Landlock walks up from a file only until a rule allows it.
        for (path, _) in view.nodes().filter(|(_, node)| matches!(node, Node::Granted { .. })) {
            rules.allow_path(path, reading)?;
        }
        for top in paths::walk(Path::new("/"), Some(1)).filter(|top| top.path() != BLIND && !top.path_is_symlink()) {
            rules.allow_path(top.path(), reading)?;
        }
    }
    for (path, _) in view.nodes().filter(|(_, node)| matches!(node, Node::Device(_) | Node::Terminals)) {
        rules.allow_path(path, AccessFs::WriteFile.into())?;
    }
    for (path, _) in view.nodes().filter(|(_, node)| **node == Node::Socket && kernel.guards_socket_files()) {
        rules.allow_path(path, AccessFs::ResolveUnix.into())?;
    }
    for path in view.unbrokered() {
        rules.allow_path(path, AccessFs::WriteFile | AccessFs::MakeReg)?;
    }
    rules.allow_streams()?;
    Ok(rules)
}

/// Without mounts the broker opens every file, and the kernel opens only programs for the command.
fn bare_command_rules(view: &View, kernel: Kernel, bare: &Bare) -> Result<Rules, Failure> {
    let mut rules = Rules::for_command(AccessFs::ReadFile | AccessFs::ReadDir, kernel)?;
    for (path, node) in view.nodes() {
        let paths = match node {
            Node::Shown | Node::Granted { .. } | Node::State(_) => vec![path],
            // The host may have none of its own.
            Node::Cache => {
                view.kept.lowers(path).iter().map(AsRef::as_ref).chain(path.exists().then_some(path)).collect()
            }
            _ => Vec::new(),
        };
        paths.into_iter().try_for_each(|path| rules.allow_path(path, AccessFs::ReadFile.into()))?;
    }
    bare.places().try_for_each(|dir| rules.allow_path(&dir, AccessFs::ReadFile.into()))?;
    Ok(rules)
}

/// Without this, a command run by root would get every capability back at exec. The calling thread keeps those it has.
pub fn forgo_root(kernel: Kernel) -> Result<(), Failure> {
    let bits = CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED;
    match rustix::thread::set_capabilities_secure_bits(bits) {
        // Only a privileged process may. `no_new_privs` keeps any other from gaining a capability.
        Err(Errno::PERM) if !kernel.namespaces => Ok(()),
        other => other.and_then(|()| empty_bounding_set()).step("give up root's privileges"),
    }
}

/// Confines the calling thread, and all that it starts, for good. Returns the command's rules.
pub fn this_thread(rules: Option<Rulesets>, kernel: Kernel) -> Result<Option<OwnedFd>, Failure> {
    keep_capabilities(if kernel.namespaces { CapabilitySet::SYS_PTRACE } else { CapabilitySet::empty() })?;
    let Some(Rulesets(brokers, commands)) = rules else {
        return rustix::thread::set_no_new_privs(true).map(|()| None).step("give up gaining privileges");
    };
    match (brokers.restrict_self().step("apply Landlock")?.ruleset, Option::from(commands)) {
        (RulesetStatus::FullyEnforced, Some(commands)) => Ok(Some(commands)),
        _ => Err(Failure::new("apply Landlock", "the rules were not all enforced")),
    }
}

fn empty_bounding_set() -> rustix::io::Result<()> {
    let mut all = (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    // The first unknown one ends the list.
    all.try_for_each(rustix::thread::remove_capability_from_bounding_set)
        .or_else(|error| if error == Errno::INVAL { Ok(()) } else { Err(error) })
}

pub fn keep_capabilities(kept: CapabilitySet) -> Result<(), Failure> {
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets).step("drop capabilities")
}

pub fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
}

/// Whether `stream` cannot be read, and opening it anew through /proc would show more than the command's own output.
pub fn hides_content(stream: BorrowedFd) -> bool {
    let (Ok(flags), Ok(stat)) = (rustix::fs::fcntl_getfl(stream), rustix::fs::fstat(stream)) else { return true };
    let is_shared = stat.st_size > 0 || flags.contains(OFlags::APPEND);
    let is_readable = flags & OFlags::ACCMODE != OFlags::WRONLY && !flags.contains(OFlags::PATH);
    !is_readable && ((paths::kind(&stat) == FileType::RegularFile && is_shared) || rustix::termios::isatty(stream))
}

struct Rules {
    ruleset: RulesetCreated,
    handled: BitFlags<AccessFs>,
}

impl Rules {
    /// Governs every change, and `more`. Truncation is left to the broker and ioctls to the filter, because
    /// Landlock checks those rights at every open.
    fn new(more: BitFlags<AccessFs>, scopes: BitFlags<Scope>) -> Result<Self, Failure> {
        let handled = CHANGE | AccessFs::MakeChar | AccessFs::MakeBlock | more;
        let create = || {
            let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(handled)?;
            if scopes.is_empty() { rules.create() } else { rules.scope(scopes)?.create() }
        };
        create().map(|ruleset| Self { ruleset, handled }).step("use Landlock")
    }

    /// Also keeps signals and sockets in, as far as the kernel can. The broker does the rest.
    fn for_command(reading: BitFlags<AccessFs>, kernel: Kernel) -> Result<Self, Failure> {
        let sockets = if kernel.guards_socket_files() { AccessFs::ResolveUnix.into() } else { BitFlags::EMPTY };
        let scopes = if kernel.has_scopes() { Scope::Signal | Scope::AbstractUnixSocket } else { BitFlags::EMPTY };
        Self::new(reading | sockets, scopes)
    }

    fn allow(&mut self, file: impl AsFd, mut access: BitFlags<AccessFs>) -> Result<(), Failure> {
        access &= self.handled;
        if paths::kind(&rustix::fs::fstat(&file).step("examine a file")?) != FileType::Directory {
            access &= AccessFs::from_file(ABI::V9);
        }
        (&mut self.ruleset).add_rule(PathBeneath::new(file, access)).map(drop).step("add a Landlock rule")
    }

    fn allow_path(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<(), Failure> {
        let file = paths::open_exact(CWD, path);
        self.allow(file.step(format_args!("open {}", path.display()))?, access)
    }

    /// Lets `/dev/stdout` and its like be opened, in the way that each stream is open already.
    fn allow_streams(&mut self) -> Result<(), Failure> {
        for stream in standard_streams() {
            let access = match rustix::fs::fcntl_getfl(stream).map(|flags| flags & (OFlags::ACCMODE | OFlags::PATH)) {
                Ok(OFlags::RDONLY) => AccessFs::ReadFile.into(),
                Ok(OFlags::WRONLY) => AccessFs::WriteFile.into(),
                Ok(OFlags::RDWR) => AccessFs::WriteFile | AccessFs::ReadFile,
                _ => continue,
            };
            let access = access & self.handled;
            match (!access.is_empty()).then(|| (&mut self.ruleset).add_rule(PathBeneath::new(stream, access))) {
                // Landlock takes no rule for a pipe or a socket, and needs none.
                Some(Err(RulesetError::AddRules(AddRulesError::Fs(AddRuleError::AddRuleCall { source, .. }))))
                    if source.raw_os_error() == Some(libc::EBADFD) => {}
                Some(Err(error)) => return Err(Failure::new("add a Landlock rule", error)),
                _ => {}
            }
        }
        Ok(())
    }
}
