//! The part of `doctor` about boundaries.

use std::io;
use std::path::Path;

use toprope_gate::doctor::{Examination, State};
use toprope_gate::policy::Boundary;
use toprope_gate::{Gate, Options};

use super::apparmor;
use crate::output::{Failure, print};

#[derive(serde::Serialize)]
pub struct Boundaries(Vec<Entry>);

#[derive(serde::Serialize)]
struct Entry {
    #[serde(flatten)]
    examination: Examination,
    /// What else it lacks, and how to get that.
    advice: Vec<String>,
}

impl Boundaries {
    pub fn survey(program: &Path) -> Result<Self, Failure> {
        // The probes need no workspace, and people run this in their home directory.
        let elsewhere = || Gate::open(Options::at(Some("/usr".into())));
        let gate = Gate::open(Options::default()).or_else(|error| elsewhere().map_err(|_| error))?;
        let probe = [program.into(), "doctor".into(), "--probe".into()];
        let examine = |boundary| {
            let examination = gate.examine(boundary, &probe);
            Entry { advice: advice(&examination, program), examination }
        };
        Ok(Self([Boundary::Jail, Boundary::Container, Boundary::Microvm, Boundary::Process].map(examine).into()))
    }

    /// Whether the jail runs, and no boundary broke a promise.
    pub fn are_sound(&self) -> bool {
        self.0.iter().all(|Entry { examination: found, .. }| {
            (found.unavailable.is_none() || found.boundary != Boundary::Jail)
                && found.promises.iter().all(|promise| promise.state != State::Broken)
        })
    }

    pub fn print(&self) -> io::Result<()> {
        for Entry { examination: found, advice } in &self.0 {
            let summary = match (&found.unavailable, &found.jail) {
                (Some(_), _) => "not available",
                (_, Some(jail)) if !jail.kernel.namespaces => "available, without namespaces",
                _ if found.boundary == Boundary::Process => "available, and uncontained",
                _ => "available",
            };
            print(format_args!("Boundary {}: {summary}", found.boundary))?;
            for promise in &found.promises {
                let state = match promise.state {
                    State::Kept => "ok",
                    State::Lacking => "lacks",
                    State::Broken => "BROKEN",
                };
                print(format_args!("  {state:6} {:15} {}", promise.name, promise.observed))?;
            }
            found.unavailable.iter().chain(advice).try_for_each(|line| print(format_args!("  {line}")))?;
            print("")?;
        }
        Ok(())
    }
}

fn advice(found: &Examination, program: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    if found.promises.iter().any(|promise| promise.state == State::Broken) {
        lines.push("A broken promise is a fault. Do not rely on this boundary here, and report this output.".into());
    }
    let Some(jail) = &found.jail else { return lines };
    lines.extend(jail.forgone.iter().map(|promise| format!("The policy waives `{promise}`, so {}.", promise.risk())));
    let Some(obstacle) = &jail.obstacle else { return lines };
    lines.push(
        "It also has no dry run, leaves a command running, confined, if all of toprope is killed, and reads slowly."
            .into(),
    );
    lines.push(format!("The full jail {obstacle}."));
    if apparmor::restricts_namespaces() {
        lines.extend(apparmor::advice(program));
    } else if obstacle.contains("mount /proc") {
        lines.push(
            "It needs a /proc with nothing hidden. Docker gives one with --security-opt systempaths=unconfined.".into(),
        );
    } else {
        lines.push(
            "It needs unprivileged user namespaces, which this machine's or container's owner has ruled out.".into(),
        );
    }
    if !jail.kernel.copies_descriptors {
        lines.push("pidfd_getfd is refused too, so a few threaded programs cannot use sockets. Allow it in the seccomp profile.".into());
    }
    lines
}
