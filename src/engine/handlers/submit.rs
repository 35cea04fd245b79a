//! Accepting or refusing a submission.

use std::sync::Arc;

use crate::engine::lifecycle::{readiness, records};
use crate::engine::{
    Archive, BadRequest, Conflict, Engine, NeverFits, Refusal, Submission, admission, query,
};
use crate::model::{Array, Caller, Job, JobRef, Progress, TaskSet, Trigger};
use crate::sched::{JobInfo, diagnose};

pub fn submit(
    engine: &mut Engine,
    caller: &Caller,
    submission: Submission,
    archive: &dyn Archive,
) -> Result<(), Refusal> {
    let mut job = new_job(engine, caller, submission)?;
    resolve_dependency(engine, &mut job, archive)?;

    let info = engine.sched.register(&job);
    // Jobs that ask for the same thing share one copy of the request.
    Arc::make_mut(&mut job.spec).request = engine.planned().shape(&info).request.clone();
    if let Err(refusal) = check_registered(engine, &job, &info) {
        engine.sched.unregister(&info);
        return Err(refusal);
    }
    engine.counters.take_job_id();
    records::insert_changed(engine, job, info);
    readiness::recheck_marked(engine);
    Ok(())
}

/// The job that the submission asks for, with the cluster's defaults filled in.
fn new_job(engine: &Engine, caller: &Caller, submission: Submission) -> Result<Job, Refusal> {
    let Submission { mut spec, hold, array, dependency, slowdown } = submission;
    let settings = engine.settings();
    spec.user = caller.user.clone();
    admission::apply_account(settings, caller, &mut spec)?;
    admission::apply_access(settings, engine.cluster(), caller, &mut spec)?;
    admission::apply_limits(settings, &mut spec)?;
    if spec.slowdown.is_none() {
        let curve = settings.curve(slowdown.as_ref(), engine.counters.jobs);
        spec.slowdown = curve.map_err(BadRequest::Malformed)?.map(Box::new);
    }
    let tasks = array.as_ref().map_or(1, |array| array.tasks.len());
    if tasks > settings.max_array_size {
        return Err(BadRequest::ArrayTooLarge { tasks, most: settings.max_array_size }.into());
    }
    let mut job = Job::new(engine.next_job_id(), Arc::new(spec), engine.now);
    job.held = hold;
    job.array = array.map(|spec| Box::new(Array::new(spec)));
    job.dependency = dependency.map(Box::new);
    Ok(job)
}

/// The checks that need the scheduler's description of the job.
fn check_registered(engine: &Engine, job: &Job, info: &JobInfo) -> Result<(), Refusal> {
    // A trace that names no users is all one user's, so the limit is for real jobs only.
    let is_real = job.spec.program.is_some();
    let most = engine.settings.max_jobs_per_user;
    if is_real && engine.planned().tenants().registered_jobs(info.tenancy.user) > most {
        return Err(Conflict::TooManyJobs { user: job.spec.user.clone(), most }.into());
    }
    match diagnose::infeasible(engine.planned(), info) {
        Some(cause) => Err(NeverFits::OnAnyNode(Box::new(cause)).into()),
        None => Ok(()),
    }
}

/// Works out from scratch how far each of the job's conditions has come.
pub fn resolve_dependency(
    engine: &Engine,
    job: &mut Job,
    archive: &dyn Archive,
) -> Result<(), BadRequest> {
    let has_tasks = job.has_tasks();
    let own_tasks = job.array.as_ref().map(|array| &array.all);
    let Some(dependency) = &mut job.dependency else { return Ok(()) };
    dependency.edit(|conditions| {
        for condition in conditions {
            condition.progress =
                progress_of(engine, condition.trigger, has_tasks, own_tasks, archive)?;
        }
        Ok(())
    })
}

fn progress_of(
    engine: &Engine,
    trigger: Trigger,
    has_tasks: bool,
    own_tasks: Option<&TaskSet>,
    archive: &dyn Archive,
) -> Result<Progress, BadRequest> {
    let Some(named) = trigger.target() else { return Ok(Progress::Waiting) };
    let target = query::find(engine, named.id.into(), archive)
        .ok_or(BadRequest::UnknownDependency(trigger))?;
    let target_tasks = target.array.as_ref().map(|array| &array.all);
    if let Some(index) = named.task
        && !target_tasks.is_some_and(|tasks| tasks.contains(index))
    {
        return Err(BadRequest::UnknownDependency(trigger));
    }
    if let Trigger::AfterCorr(JobRef { task: None, .. }) = trigger
        && let Some((ours, theirs)) = own_tasks.zip(target_tasks)
        && let Some(index) = (ours - theirs).min()
    {
        return Err(BadRequest::NoCorrespondingTask { index, array: named });
    }
    Ok(trigger.progress(has_tasks, &target, engine.now))
}
