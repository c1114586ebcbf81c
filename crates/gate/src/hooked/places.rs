//! What an agent's call may do in the agent's own directories.

use std::path::{Path, PathBuf};

use toprope_policy::tool::Tool;
use toprope_policy::{Action, Request};

use super::Setting;

/// A directory of the agent's own, which its model is told to use.
pub struct OwnPlace {
    /// The part of its path that the agent cannot change from inside a jail.
    base: PathBuf,
    rest: PathBuf,
    tools_write: bool,
    /// A shell line that names it may write there, and not only read.
    commands_write: bool,
}

impl OwnPlace {
    pub fn readable(base: &Path, rest: impl Into<PathBuf>) -> Self {
        Self { base: base.to_owned(), rest: rest.into(), tools_write: false, commands_write: false }
    }

    /// For the agent's file tools alone, since what a command left there would be read outside the jail.
    pub fn notes(base: &Path, rest: impl Into<PathBuf>) -> Self {
        Self { tools_write: true, ..Self::readable(base, rest) }
    }

    /// For its tools and its commands.
    pub fn scratch(base: &Path, rest: impl Into<PathBuf>) -> Self {
        Self { commands_write: true, ..Self::notes(base, rest) }
    }

    /// As the model is told it.
    pub fn dir(&self) -> PathBuf {
        self.base.iter().chain(&self.rest).collect()
    }

    /// With the user's own links followed, and no others.
    pub fn anchored(&self) -> PathBuf {
        self.base.canonicalize().as_ref().unwrap_or(&self.base).iter().chain(&self.rest).collect()
    }
}

impl Setting {
    /// Grants those of the agent's own directories that the call names. `plans` is where in [`Self::root`] it keeps
    /// its plans, if it keeps any there.
    pub fn open_own_places(&mut self, request: &Request, places: impl FnOnce() -> Vec<OwnPlace>, plans: Option<&str>) {
        let (text, is_command) = match &request.action {
            Action::Shell(line) => (Some(line.as_str()), true),
            Action::Tool { name, input } => (Tool::named(name).and_then(|tool| tool.argument(input)), false),
            _ => return,
        };
        let Some(text) = text.filter(|text| text.contains('/')) else { return };
        let path = Path::new(text);
        for place in places() {
            let dir = place.dir();
            let writes = match is_command {
                true => (text.contains(&*dir.to_string_lossy()) && dir.is_dir()).then_some(place.commands_write),
                false => path.starts_with(&dir).then_some(place.tools_write),
            };
            match writes {
                Some(true) => self.write.push(place.anchored()),
                Some(false) => self.read.push(place.anchored()),
                None => {}
            }
        }
        // Plan mode is for writing those very files.
        let is_plan =
            |plans| path.starts_with(self.root.join(plans)) && path.extension().is_some_and(|own| own == "md");
        if !is_command && (!self.write.is_empty() || plans.is_some_and(is_plan)) {
            self.limits.mode = None;
        }
    }
}
