//! What a jail shows without any grant, so that a decision can agree with it.

use std::path::Path;

use toprope_policy::grant::Grant;

use crate::environment::{self, Variables};
use crate::view::{Cover, Node, View};

/// How a path of the host's appears in every jail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    ReadOnly,
    /// Changes to it are private to the run.
    Cache,
    /// The jail has a copy without its credentials.
    Stripped,
}

pub struct Surroundings(View);

impl Surroundings {
    /// `env` is the caller's environment.
    pub fn survey(grant: &Grant, env: &Variables) -> Self {
        Self(View::surroundings(grant, &environment::inside(env, &grant.workspace, grant)))
    }

    /// `path` must be resolved. Credential stores and rules are not taken into account.
    pub fn at(&self, path: &Path) -> Option<Shown> {
        match self.0.enclosing(path)?.1 {
            Node::Shown => Some(Shown::ReadOnly),
            Node::Cache => Some(Shown::Cache),
            Node::File(_) | Node::Cover(Cover::Masked { .. } | Cover::Replaced(_)) => Some(Shown::Stripped),
            _ => None,
        }
    }
}
