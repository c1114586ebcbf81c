//! Hands a job to the boundary that its grant names. One that is missing is an error, and no other stands in.

use toprope_policy::grant::{Boundary, Grant};

use crate::session::Aftermath;
use crate::{Changes, Error, Extras, Job, Outcome, Refusal, supervisor};

/// Runs `job` under the boundary of `grant`. `on_refusal` hears of each refusal as it happens.
pub fn run(job: &Job, grant: &Grant, changes: Changes, on_refusal: &mut dyn FnMut(&Refusal)) -> Result<Outcome, Error> {
    match grant.boundary {
        Boundary::Jail => supervisor::run(job, grant, changes, on_refusal),
        other => Err(Error::Unavailable(other, "this build does not have it".into())),
    }
}

/// As [`run`]. Only the jail has the `extras`, and under any other boundary a run stands alone.
pub fn run_with(
    job: &Job,
    grant: &Grant,
    changes: Changes,
    extras: Extras,
    on_refusal: &mut dyn FnMut(&Refusal),
) -> Result<(Outcome, Aftermath), Error> {
    match grant.boundary {
        Boundary::Jail => supervisor::run_with(job, grant, changes, extras, on_refusal),
        _ => Ok((run(job, grant, changes, on_refusal)?, Aftermath::default())),
    }
}
