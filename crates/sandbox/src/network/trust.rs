//! Makes the jail's clients trust the caller's roots and the run's own authority.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use toprope_egress::Access;
use toprope_egress::trust::{Authority, Certificates, Roots};

use crate::environment::Variables;
use crate::error::{Failure, Step};
use crate::paths;
use crate::view::{Node, View};

/// These sort first, so they exist before anything is made an alias of them.
const BUNDLE: &str = "/.trust/roots.pem";
const JAVA_STORE: &str = "/.trust/cacerts";

const SIZE_LIMIT: usize = 16 << 20;

const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
const VARIABLES: [&str; 12] = [
    NODE_VARIABLE,
    "npm_config_cafile",
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "NIX_SSL_CERT_FILE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

pub struct Trust {
    roots: Roots,
    /// Other files that the caller's variables name. Tools inside trust them, and the proxy does not.
    others: BTreeSet<PathBuf>,
    has_java: bool,
}

pub struct Files {
    certificates: Certificates,
    java_store: Vec<u8>,
}

impl Trust {
    /// `None` if the system's own files will do.
    pub fn plan(access: &Access, env: &Variables, view: &mut View, variables: &mut Variables) -> Option<Self> {
        let roots = Roots::locate(env);
        let named = VARIABLES.iter().filter_map(|name| env.get(OsStr::new(name))).map(PathBuf::from);
        let others: BTreeSet<_> = named.filter(|path| Some(path.as_path()) != roots.path()).collect();
        if !access.opens_tls && others.is_empty() && !matches!(roots, Roots::Callers(_)) {
            if let Roots::System(path) = roots {
                // Node has roots of its own, without those that a company added to the system's.
                variables.entry(NODE_VARIABLE.into()).or_insert_with(|| path.into());
            }
            return None;
        }
        variables.extend(VARIABLES.map(|name| (name.into(), BUNDLE.into())));
        for path in [BUNDLE, JAVA_STORE] {
            view.set(Path::new(path), Node::File(Vec::new()));
        }
        // A JVM takes no variable for this but one that makes it print a line at every start.
        let is_installed = |store: &PathBuf| matches!(view.enclosing(store), Some((_, Node::Shown)));
        let stores: Vec<_> = java_stores(variables).filter(is_installed).collect();
        stores.iter().for_each(|store| view.set(store, Node::Alias(JAVA_STORE.into())));
        Some(Self { roots, others, has_java: !stores.is_empty() })
    }

    pub fn files(&self, authority: Option<&Authority>) -> Result<Files, Failure> {
        let read = self.roots.read().step("read the trusted certificates");
        let mut certificates = read.map_err(|failure| failure.advise("Correct SSL_CERT_FILE, or unset it"))?;
        // A file that cannot be read troubles only its own tool on the host, too.
        let others = self.others.iter().filter_map(|path| toprope_git::file::read(path, SIZE_LIMIT).ok());
        others.for_each(|text| certificates.extend(&text));
        authority.iter().for_each(|authority| certificates.add(authority));
        Ok(Files { java_store: if self.has_java { certificates.java_store() } else { Vec::new() }, certificates })
    }
}

/// The `cacerts` of the JVM that `JAVA_HOME` names, and of the first on the search path.
fn java_stores(variables: &Variables) -> impl Iterator<Item = PathBuf> {
    let search = variables.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
    let program = search.map(|dir| dir.join("java")).find(|java| java.is_absolute() && java.exists());
    let homes = [
        variables.get(OsStr::new("JAVA_HOME")).map(PathBuf::from),
        program.and_then(|java| Some(real(&java)?.parent()?.parent()?.into())),
    ];
    let store = |home: PathBuf| {
        ["lib/security/cacerts", "jre/lib/security/cacerts"].iter().find_map(|store| real(&home.join(store)))
    };
    homes.into_iter().flatten().filter_map(store)
}

/// Two calls, where resolving each link in turn takes twenty.
fn real(path: &Path) -> Option<PathBuf> {
    paths::by_descriptor(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok().as_ref()?)
        .read_link()
        .ok()
}

impl Files {
    pub fn write(&self, root: &OwnedFd) -> io::Result<()> {
        for (path, content) in [(BUNDLE, self.certificates.pem()), (JAVA_STORE, &self.java_store)] {
            let (path, flags) = (paths::from_root(Path::new(path)), OFlags::WRONLY | OFlags::CLOEXEC);
            File::from(rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
                .write_all(content)?;
        }
        Ok(())
    }
}
