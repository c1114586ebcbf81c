//! Hands a job to the boundary that its grant names. One that is missing is an error, and no other stands in.

use toprope_policy::grant::{Boundary, Grant};

use crate::session::Aftermath;
use crate::{Changes, Error, Extras, Job, Outcome, Refusal, container, microvm, process, supervisor};

/// Runs `job` under the boundary of `grant`. `on_refusal` hears of each refusal as it happens.
pub fn run(job: &Job, grant: &Grant, changes: Changes, on_refusal: &mut dyn FnMut(&Refusal)) -> Result<Outcome, Error> {
    run_with(job, grant, changes, Extras::default(), on_refusal).map(|(outcome, _)| outcome)
}

/// As [`run`]. Only the jail has sessions and takes visitors, so under any other boundary a run stands alone.
pub fn run_with(
    job: &Job,
    grant: &Grant,
    changes: Changes,
    extras: Extras,
    on_refusal: &mut dyn FnMut(&Refusal),
) -> Result<(Outcome, Aftermath), Error> {
    let alone = Extras { visitor: extras.visitor, ..Extras::default() };
    let outcome = match grant.boundary {
        Boundary::Jail => return supervisor::run_with(job, grant, changes, extras, on_refusal),
        Boundary::Container => container::run(job, grant, changes, alone, on_refusal),
        Boundary::Microvm => microvm::run(job, grant, changes, alone, on_refusal),
        Boundary::Process if matches!(changes, Changes::Previewed) => {
            Err(Error::Unavailable(Boundary::Process, "it has no dry run".into()))
        }
        Boundary::Process => process::run(job, grant),
    };
    Ok((outcome?, Aftermath::default()))
}
