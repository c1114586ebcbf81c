//! The part of `doctor` about agents.

use std::io;

use toprope_gate::{Gate, Options, user_dirs};

use crate::hosts::status::{self, State, Status};
use crate::output::{Failure, print};

#[derive(serde::Serialize)]
pub struct Hooks(Vec<Status>);

impl Hooks {
    /// For agents that are started in the current workspace.
    pub fn survey() -> Result<Self, Failure> {
        let dir = match Gate::open(Options::default()) {
            Ok(gate) => gate.policy().workspace().to_owned(),
            Err(_) => std::env::current_dir()?,
        };
        Ok(Self(status::survey(&user_dirs()?.home, &dir)?))
    }

    /// Whether every hook that was set up is in force.
    pub fn are_sound(&self) -> bool {
        self.0.iter().all(|status| status.state != State::NotInForce)
    }

    pub fn print(&self) -> io::Result<()> {
        print("Agents")?;
        self.0.iter().flat_map(Status::lines).try_for_each(|line| print(format_args!("  {line}")))
    }
}
