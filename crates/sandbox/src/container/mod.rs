//! The `container` boundary. An engine starts a container whose first process is toprope's own binary, which only waits.
//! Init then starts among that container's processes, and builds the jail from its root in place of the host's.

mod engine;
mod entry;
mod image;

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use rustix::process::{Gid, Pid, Uid};
use rustix::thread::UnshareFlags;
use toprope_policy::grant::{Boundary, Grant};

pub(crate) use engine::Running;
pub use engine::hold;

use self::image::Image;
use crate::around::Around;
use crate::environment::Variables;
use crate::error::{Failure, Step};
use crate::view::View;
use crate::{Changes, Error, Extras, Job, Outcome, Refusal, supervisor};

/// Root's commands run as this user and group, which own what root does.
const IN_PLACE_OF_ROOT: u32 = 1000;

pub fn run(
    job: &Job,
    grant: &Grant,
    changes: Changes,
    extras: Extras,
    on_refusal: &mut dyn FnMut(&Refusal),
) -> Result<Outcome, Error> {
    let unavailable = |failure: Failure| Error::Unavailable(Boundary::Container, failure.to_string());
    let ids = match (rustix::process::geteuid(), rustix::process::getegid()) {
        (Uid::ROOT, _) => (Uid::from_raw(IN_PLACE_OF_ROOT), Gid::from_raw(IN_PLACE_OF_ROOT)),
        own => own,
    };
    let running = Running::start(grant, job.env).map_err(unavailable)?;
    // It is mounted on only in a private namespace, so all runs share it.
    let stage = grant.dirs.state.join("container");
    std::fs::create_dir_all(&stage).step(format_args!("create {}", stage.display()))?;
    let image = Image::of(&running, grant, job.env, &stage).map_err(unavailable)?;
    let (program, argv) = image.launch(job)?;
    let container = Container { running: &running, image: &image, stage: &stage, program, argv, ids };
    let (mut outcome, _) = supervisor::run_around(job, grant, changes, extras, Some(&container), on_refusal)?;
    if let Some(preview) = &mut outcome.preview {
        preview._container = Some(running);
    }
    Ok(outcome)
}

struct Container<'a> {
    running: &'a Running,
    image: &'a Image<'a>,
    /// Where init finds the container's root.
    stage: &'a Path,
    program: PathBuf,
    argv: Vec<OsString>,
    ids: (Uid, Gid),
}

impl Around for Container<'_> {
    fn adapt(&self, view: &mut View, variables: &mut Variables) -> Result<(), Failure> {
        self.image.replace_host(view, variables, self.ids)
    }

    fn command<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        Job { program: &self.program, argv: &self.argv, ..job }
    }

    fn ids(&self) -> (Uid, Gid) {
        self.ids
    }

    fn start(&self, namespaces: UnshareFlags, keep: &[RawFd], init: Box<dyn FnOnce() + '_>) -> Result<Pid, Failure> {
        entry::start_inside(self, namespaces, keep, init)
    }
}
