//! Makes the jail's clients trust the caller's roots and toprope's own authority.
//!
//! Making the files takes longer than the rest of a start, so they are kept in the state directory for the day.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};
use toprope_egress::Access;
use toprope_egress::trust::{Authority, Certificates, Roots};

use crate::environment::Variables;
use crate::error::{Failure, Step};
use crate::paths;
use crate::view::{Node, View};

const VERSION: u32 = 1;
const INSIDE: &str = "/.trust";
const BUNDLE: &str = "roots.pem";
const JAVA_STORE: &str = "cacerts";
/// The jail is shown this part of a set of files, and never the key beside it.
const PUBLIC: &str = "public";
const KEY: &str = "key";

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

/// The directory of one set of files.
pub struct Trust(PathBuf);

/// What a set is made from.
struct Sources {
    roots: Roots,
    /// Other files that the caller's variables name. Tools inside trust them, and the proxy does not.
    others: BTreeSet<PathBuf>,
    has_authority: bool,
}

impl Trust {
    /// Names the files in `variables`. `None` if the system's own will do.
    pub fn plan(
        access: &Access,
        env: &Variables,
        state: &Path,
        variables: &mut Variables,
    ) -> Result<Option<Self>, Failure> {
        let roots = Roots::locate(env);
        let named = VARIABLES.iter().filter_map(|name| env.get(OsStr::new(name))).map(PathBuf::from);
        let others: BTreeSet<_> = named.filter(|path| Some(path.as_path()) != roots.path()).collect();
        if !access.opens_tls && others.is_empty() && !matches!(roots, Roots::Callers(_)) {
            if let Roots::System(path) = roots {
                // Node has roots of its own, without those that a company added to the system's.
                variables.entry(NODE_VARIABLE.into()).or_insert_with(|| path.into());
            }
            return Ok(None);
        }
        let sources = Sources { roots, others, has_authority: access.opens_tls };
        let (sets, name) = (state.join("trust"), sources.name());
        if !sets.join(&name).exists() {
            let certificates = sources.certificates()?;
            sources.keep(certificates, &sets, &name).step("write the trusted certificates")?;
        }
        variables.extend(VARIABLES.map(|name| (name.into(), Path::new(INSIDE).join(BUNDLE).into())));
        Ok(Some(Self(sets.join(name))))
    }

    pub(super) fn show(&self, view: &mut View, variables: &Variables) {
        let public = self.0.join(PUBLIC);
        // A JVM takes no variable for this but one that makes it print a line at every start.
        let is_installed = |store: &PathBuf| matches!(view.enclosing(store), Some((_, Node::Shown)));
        let stores: Vec<_> = java_stores(variables).filter(is_installed).collect();
        stores.iter().for_each(|store| view.set(store, Node::Alias(public.join(JAVA_STORE))));
        view.set(Path::new(INSIDE), Node::Alias(public));
    }

    pub fn authority(&self) -> io::Result<Authority> {
        Authority::of(&fs::read(self.0.join(KEY))?)
    }
}

impl Sources {
    /// Changes with the day, and with any of the files.
    fn name(&self) -> String {
        let day = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / (24 * 3600);
        let stamp = |path: &Path| {
            fs::metadata(path).ok().map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        };
        let files = self.roots.path().into_iter().chain(self.others.iter().map(PathBuf::as_path));
        let stamps: Vec<_> = files.map(stamp).collect();
        hex::encode(&Sha256::digest(format!("{:?}", (VERSION, day, self.has_authority, &self.roots, stamps)))[..16])
    }

    fn certificates(&self) -> Result<Certificates, Failure> {
        let read = self.roots.read().step("read the trusted certificates");
        let mut certificates = read.map_err(|failure| failure.advise("Correct SSL_CERT_FILE, or unset it"))?;
        // A file that cannot be read troubles only its own tool on the host, too.
        let others = self.others.iter().filter_map(|path| toprope_git::file::read(path, SIZE_LIMIT).ok());
        others.for_each(|text| certificates.extend(&text));
        Ok(certificates)
    }

    /// Puts a set in place whole, and removes those whose authority has expired.
    fn keep(&self, mut certificates: Certificates, sets: &Path, name: &str) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(sets)?;
        for set in fs::read_dir(sets)?.flatten() {
            let age = set.metadata().and_then(|set| set.modified()).ok().and_then(|made| made.elapsed().ok());
            if age.is_some_and(|age| age > Authority::LIFETIME) {
                // Another run may be at the same work.
                let _ = fs::remove_dir_all(set.path());
            }
        }
        let draft = tempfile::tempdir_in(sets)?;
        let write = |path: PathBuf, content: &[u8]| fs::write(&path, content).and(fs::File::open(path)?.sync_data());
        if self.has_authority {
            let (key, certificate) = Authority::generate()?;
            write(draft.path().join(KEY), &key)?;
            certificates.add(&certificate);
        }
        let public = draft.path().join(PUBLIC);
        fs::create_dir(&public)?;
        write(public.join(BUNDLE), certificates.pem())?;
        write(public.join(JAVA_STORE), &certificates.java_store())?;
        // Of two runs that start together, both use the first one's.
        fs::rename(draft.path(), sets.join(name)).or_else(|error| sets.join(name).exists().then_some(()).ok_or(error))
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
