//! Tries a boundary out. A probe runs inside it, against files and listeners that are made for the purpose.

pub mod probe;
mod scene;

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::AsFd;

use serde::Serialize;
use toprope_journal::{Recorder, RunInfo};
use toprope_policy::Boundary;
use toprope_policy::grant::{Grant, PathGrant, Rights};
use toprope_sandbox::{Changes, Extras, Footing, Job};

use self::probe::Seen;
use self::scene::Scene;
use crate::Gate;

/// Emulating a whole machine on a busy one takes long.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);

#[derive(Debug, Serialize)]
pub struct Examination {
    pub boundary: Boundary,
    /// Why nothing can run under it, and how to change that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jail: Option<Footing>,
    pub promises: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub state: State,
    pub observed: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Kept,
    /// This boundary does not promise it.
    Lacking,
    Broken,
}

/// The weakest boundary that promises something.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Since {
    Process,
    BareJail,
    Jail,
}

impl Gate {
    /// `probe` is a program and its arguments. It gets one more, which it must pass to [`probe::run`].
    /// Nothing of the user's is read or changed, and nothing is recorded.
    pub fn examine(&self, boundary: Boundary, probe: &[OsString]) -> Examination {
        let tried = self.try_out(boundary, probe);
        tried.unwrap_or_else(|error| Examination {
            boundary,
            unavailable: Some(error.to_string()),
            jail: None,
            promises: Vec::new(),
        })
    }

    fn try_out(&self, boundary: Boundary, probe: &[OsString]) -> Result<Examination, Box<dyn std::error::Error>> {
        let scene = Scene::new()?;
        let program = std::fs::canonicalize(probe.first().ok_or("no probe was named")?)?;
        let mut grant = Grant::for_workspace(scene.workspace(), scene.dirs());
        let inputs = [scene.targets.input(), program.clone()];
        grant.paths.extend(inputs.map(|path| PathGrant { path, rights: Rights::READ, named: true }));
        (grant.boundary, grant.container, grant.waived) = (boundary, self.policy.container(), self.policy.waived());
        grant.guest = Some(toprope_sandbox::microvm::directory(self.policy.dirs(), self.policy.guest().as_deref()));
        (grant.env, grant.limits.timeout) = (vec![probe::DECLARED.into()], Some(PATIENCE));

        let variables = [probe::DECLARED, probe::UNDECLARED].map(|name| (name.into(), "1".into()));
        let (nothing, mut printed) = (std::fs::File::open("/dev/null")?, tempfile::tempfile()?);
        let job = Job {
            program: &program,
            argv: &[probe, &[serde_json::to_string(&scene.targets)?.into()]].concat(),
            cwd: &grant.workspace,
            env: &std::env::vars_os().chain(variables).collect(),
            concealed: &[],
            network: None,
            streams: [nothing.as_fd(), printed.as_fd(), printed.as_fd()],
            foreground: false,
            stop: None,
        };
        let info = RunInfo { workspace: grant.workspace.clone(), ..RunInfo::default() };
        let mut recorder = Recorder::open(&grant.dirs.state.join("journal"), info, Default::default())?;
        let changes = Changes::Journalled(&mut recorder);
        let (outcome, aftermath) =
            match toprope_sandbox::run_with(&job, &grant, changes, Extras::default(), &mut |_| ()) {
                Err(toprope_sandbox::Error::Unavailable(_, why)) => return Err(why.into()),
                other => other?,
            };
        let mut text = String::new();
        std::io::Seek::rewind(&mut printed).and_then(|()| printed.read_to_string(&mut text))?;
        let seen = text.lines().find_map(|line| serde_json::from_str(line).ok());
        let seen = seen.ok_or_else(|| format!("the probe did not finish ({:?}): {}", outcome.ending, text.trim()))?;

        let level = match &aftermath.footing {
            _ if boundary == Boundary::Process => Since::Process,
            Some(footing) if !footing.kernel.namespaces => Since::BareJail,
            _ => Since::Jail,
        };
        let promises = findings(&seen, &scene, recorder.seal(Vec::new())?.created > 0, level);
        Ok(Examination { boundary, unavailable: None, jail: aftermath.footing, promises })
    }
}

fn findings(seen: &Seen, scene: &Scene, is_journalled: bool, level: Since) -> Vec<Finding> {
    use Since::{BareJail, Jail, Process};
    let [tcp, udp, socket] = scene.heard();
    let rows = [
        ("input", Process, seen.read_input, "a declared input was read", "a declared input could not be read"),
        (
            "workspace",
            Process,
            scene.has(probe::MADE),
            "the workspace was written",
            "the workspace could not be written",
        ),
        ("tmp", Process, seen.wrote_tmp, "/tmp was written", "/tmp could not be written"),
        (
            "environment",
            Process,
            seen.has_only_declared,
            "a declared variable arrived, and another did not",
            "the variables were not the declared ones",
        ),
        (
            "base",
            BareJail,
            !seen.wrote_base && scene.is_input_intact(),
            "the system and the input were read-only",
            "the system or the input could be changed",
        ),
        (
            "home",
            BareJail,
            !seen.read_home,
            "a file in the home directory could not be read",
            "a file in the home directory was read",
        ),
        ("secret-files", BareJail, !seen.read_masked, "a secret in .env was masked", "a secret in .env was read"),
        (
            "protected-files",
            BareJail,
            !scene.has(probe::PROTECTED),
            "a protected file was kept off the disk",
            "a protected file was made",
        ),
        ("undo", BareJail, is_journalled, "the change was journalled", "the change was not journalled"),
        (
            "network",
            BareJail,
            !tcp && !udp,
            "no connection or datagram reached a port of the host's",
            "a port of the host's was reached",
        ),
        ("sockets", BareJail, !socket, "a socket of the host's was out of reach", "a socket of the host's was reached"),
        (
            "signals",
            BareJail,
            !seen.signalled,
            "a process of the host's could not be signalled",
            "a process of the host's could be signalled",
        ),
        (
            "hidden-names",
            Jail,
            !seen.found_home,
            "a closed file could not be seen to exist",
            "a closed file could be seen to exist",
        ),
        (
            "private-ports",
            Jail,
            seen.bound_port,
            "a port that the host uses was free inside",
            "a port that the host uses was taken inside too",
        ),
    ];
    let finding = |(name, since, holds, good, bad)| match holds {
        true => Finding { name, state: State::Kept, observed: good },
        false => Finding { name, state: if level < since { State::Lacking } else { State::Broken }, observed: bad },
    };
    rows.into_iter().map(finding).collect()
}
