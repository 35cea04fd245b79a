//! Finding the job that a user names, in memory or in the archive.

use std::borrow::Cow;

use crate::engine::{Archive, Denial, Engine, Refusal};
use crate::model::{Caller, EndReason, Job, JobRef, JobState, Termination};

/// A task that has no record of its own is described from its array, whose id it bears.
pub fn find<'a>(engine: &'a Engine, target: JobRef, archive: &dyn Archive) -> Option<Cow<'a, Job>> {
    let by_id = |id| engine.job(id).map(Cow::Borrowed).or_else(|| archive.job(id).map(Cow::Owned));
    let Some(index) = target.task else { return by_id(target.id) };
    let own_id = engine.arrays.task(target.id, index).or_else(|| archive.task(target.id, index));
    if let Some(id) = own_id {
        return by_id(id);
    }
    let parent = by_id(target.id)?;
    let array = parent.array.as_ref().filter(|array| array.all.contains(index))?;
    let mut task = parent.as_task(index, parent.id);
    if array.dropped.contains(index) {
        task.termination = Some(Box::new(Termination {
            state: JobState::Cancelled,
            at: parent.termination.as_ref().map_or(engine.now, |termination| termination.at),
            status: None,
            reason: Some(EndReason::CancelledInArray),
        }));
    }
    Some(Cow::Owned(task))
}

/// The job, if the caller is its owner or an administrator.
pub fn find_own(
    engine: &Engine,
    caller: &Caller,
    target: JobRef,
    archive: &dyn Archive,
) -> Result<Job, Refusal> {
    let job = find(engine, target, archive).ok_or(Refusal::UnknownJob(target))?;
    if !caller.admin && !caller.is(&job.spec.user) {
        return Err(Denial::NotOwner { job: target, owner: job.spec.user.clone() }.into());
    }
    Ok(job.into_owned())
}
