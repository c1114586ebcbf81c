//! The indexes that the user's own package managers say they use. No repository has a say.

mod probe;

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use toprope_audit::Timestamp;
use toprope_policy::grant::UserDirs;
use toprope_policy::origin::Origin;

use self::probe::Probe;
use crate::files::{self, Stamp};
use crate::ids::digest;
use crate::machine::{Asked, SearchPath};
use crate::store::Stored;

const PATIENCE: Duration = Duration::from_secs(20);
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// `data/indexes.toml`, which explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Data {
    prefixes: Vec<String>,
    watch: Vec<String>,
    probes: Vec<Probe>,
    defaults: BTreeMap<String, String>,
    environment: BTreeMap<String, String>,
}

/// Answers by a digest of what they depend on.
#[derive(Default, Serialize, Deserialize)]
struct Remembered {
    answers: BTreeMap<String, (Timestamp, Vec<String>)>,
}

impl Stored for Remembered {
    const NAME: &'static str = "indexes.json";

    fn prune(&mut self) {
        self.answers.retain(|_, (at, _)| at.0.elapsed().is_ok_and(|age| age < KEPT_FOR));
    }
}

pub(super) struct Indexes {
    dirs: UserDirs,
    programs: SearchPath,
    /// Sought at the first connection that nothing else allows.
    origins: OnceLock<Vec<String>>,
}

/// The files that `path` stands for, if the name of its directory is `*`.
fn matching(path: PathBuf) -> Vec<PathBuf> {
    let wide = path.parent().filter(|dir| dir.ends_with("*")).and_then(|dir| dir.parent()).zip(path.file_name());
    let Some((dir, name)) = wide else { return vec![path] };
    dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path().join(name)).collect()
}

impl Indexes {
    pub fn new(dirs: UserDirs, programs: SearchPath) -> Self {
        Self { dirs, programs, origins: OnceLock::new() }
    }

    pub fn holds(&self, origin: &Origin) -> bool {
        self.all().contains(&origin.to_string())
    }

    pub fn all(&self) -> &[String] {
        let find = || toml::from_str(include_str!("../../data/indexes.toml")).map(|data| self.find(&data));
        self.origins.get_or_init(|| find().unwrap_or_default())
    }

    /// `None` for a file that a sandbox could have written.
    fn file(&self, data: &Data, entry: &str) -> Option<PathBuf> {
        let path = match entry.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
            Some((name, rest)) => {
                let set = env::var_os(name).map(PathBuf::from).filter(|dir| dir.is_absolute());
                set.or_else(|| Some(self.dirs.home.join(data.defaults.get(name)?)))?.join(rest)
            }
            None => self.dirs.absolute(entry.as_ref(), &self.dirs.home),
        };
        self.programs.is_out_of_reach(&path).then_some(path)
    }

    fn find(&self, data: &Data) -> Vec<String> {
        let matters = |name: &str| data.prefixes.iter().any(|prefix| name.to_uppercase().starts_with(prefix));
        let variables: BTreeMap<_, _> = env::vars_os().filter(|(name, _)| matters(&name.to_string_lossy())).collect();
        let stamps: Vec<_> = data.watch.iter().map(|entry| Stamp::of(&self.file(data, entry)?)).collect();
        let commands: Vec<_> = data.probes.iter().map(|probe| self.programs.outside(&probe.run)).collect();
        let programs: Vec<_> = commands.iter().flatten().map(|command| command.get_program()).collect();
        let key = digest(format!("{:?}", (variables, stamps, programs)));
        if let Some((_, origins)) = Remembered::load(&self.dirs.state).ok().and_then(|mut all| all.answers.remove(&key))
        {
            return origins;
        }

        let start = |(probe, command): (&Probe, Option<std::process::Command>)| {
            let mut command = command?;
            command.envs(&data.environment);
            Asked::start(command, probe.stderr).ok()
        };
        let started: Vec<_> = data.probes.iter().zip(commands).map(start).collect();
        let (deadline, mut is_whole, mut origins) = (Instant::now() + PATIENCE, true, Vec::new());
        for (probe, asked) in data.probes.iter().zip(started) {
            let answer = asked.map(|asked| asked.answer(deadline)).transpose();
            is_whole &= answer.is_ok();
            let printed = answer.ok().flatten().filter(|(_, succeeded)| *succeeded || probe.stderr);
            let paths = probe.files.iter().filter_map(|entry| self.file(data, entry)).flat_map(matching);
            let files = paths.filter_map(|path| files::read(&path).ok());
            let variables = probe.variables.iter().filter_map(env::var_os).map(|value| value.into_encoded_bytes());
            for text in printed.map(|(output, _)| output).into_iter().chain(files).chain(variables) {
                origins.extend(probe.origins(&String::from_utf8_lossy(&text)));
            }
        }
        origins.sort();
        origins.dedup();
        if is_whole {
            // Without it the next run only has to ask again.
            let keep = |all: &mut Remembered| Ok(all.answers.insert(key, (Timestamp::now(), origins.clone())));
            let _ = Remembered::update(&self.dirs.state, keep);
        }
        origins
    }
}
