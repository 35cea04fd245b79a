//! Changing a job after it has been submitted.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::submit::resolve_dependency;
use crate::engine::lifecycle::{arrays, attempts, dependencies, nominations, readiness, records};
use crate::engine::{
    Archive, BadRequest, Conflict, Denial, Effect, Engine, NeverFits, Refusal, Update,
    WaitingUpdate, admission, query,
};
use crate::model::{Caller, Job, JobId, JobRef, JobSpec, Millis, Request, Trigger};
use crate::sched::diagnose;

pub fn update(
    engine: &mut Engine,
    caller: &Caller,
    target: JobRef,
    update: &Update,
    archive: &dyn Archive,
) -> Result<(), Refusal> {
    let job = query::find_own(engine, caller, target, archive)?;
    check_target(caller, &job, update)?;

    // An array's tasks that have records of their own may each differ from it.
    let tasks = engine
        .arrays
        .tasks(job.id)
        .filter(|_| job.array.is_some())
        .filter_map(|id| engine.jobs.get(id));
    let tasks: Vec<_> = tasks.filter(|task| task.termination.is_none()).cloned().collect();
    let mut updated = Vec::new();
    for old in std::iter::once(&job).chain(&tasks) {
        updated.push(updated_job(engine, caller, old, update, archive)?);
    }

    for new in updated {
        let id = match new.unsplit_task() {
            Some(task) => arrays::split_task(engine, task),
            None => Some(new.id),
        };
        if let Some(id) = id {
            store(engine, id, new, update);
        }
    }
    engine.timers.request_pass(engine.now);
    readiness::recheck_marked(engine);
    Ok(())
}

fn check_target(caller: &Caller, job: &Job, update: &Update) -> Result<(), Refusal> {
    let target = job.reference();
    if let Some(termination) = &job.termination {
        return Err(Conflict::UpdateOfEndedJob { job: target, state: termination.state }.into());
    }
    if update.priority.is_some() && !caller.admin {
        return Err(Denial::PriorityNeedsAdmin.into());
    }
    if update.throttle.is_some() && job.array.is_none() {
        return Err(BadRequest::ThrottleOfPlainJob(target).into());
    }
    if job.running().is_some() && update.while_waiting != WaitingUpdate::default() {
        return Err(Conflict::UpdateOfRunningJob(target).into());
    }
    Ok(())
}

/// The job as the update would leave it, if that passes the checks that a submission does.
fn updated_job(
    engine: &mut Engine,
    caller: &Caller,
    old: &Job,
    update: &Update,
    archive: &dyn Archive,
) -> Result<Job, Refusal> {
    let mut new = old.clone();
    let spec = Arc::make_mut(&mut new.spec);
    spec.name = update.name.clone().unwrap_or(spec.name.clone());
    spec.limit = update.limit.unwrap_or(spec.limit);
    spec.qos = update.qos.clone().or(spec.qos.take());
    spec.deadline = update.deadline.unwrap_or(spec.deadline);
    spec.options.nice = update.nice.or(spec.options.nice);
    spec.priority = update.priority.unwrap_or(spec.priority);
    if let Some(comment) = &update.comment {
        let slurm = spec.program.as_mut().and_then(|program| Arc::make_mut(program).slurm.as_mut());
        slurm.ok_or(BadRequest::CommentOfNativeJob(old.reference()))?.comment = comment.clone();
    }
    if old.running().is_some() {
        check_running(engine, caller, old, spec, update)?;
        return Ok(new);
    }

    change_waiting(engine, caller, spec, update)?;
    let waiting = &update.while_waiting;
    let affects_admission = update.limit.is_some()
        || update.qos.is_some()
        || waiting.request.is_some()
        || waiting.account.is_some()
        || waiting.preemptible.is_some();
    if affects_admission {
        admit_again(engine, caller, &mut new, update)?;
    }
    if let Some(dependency) = &waiting.dependency {
        new.dependency = dependency.clone().map(Box::new);
        resolve_dependency(engine, &mut new, archive)?;
        check_no_cycle(engine, &new)?;
    }
    Ok(new)
}

fn check_running(
    engine: &Engine,
    caller: &Caller,
    old: &Job,
    spec: &mut JobSpec,
    update: &Update,
) -> Result<(), Refusal> {
    let settings = engine.settings();
    if update.qos.is_some() {
        admission::apply_qos(settings, caller, spec)?;
        let classes = [settings.class_of(&old.spec), settings.class_of(spec)];
        if !caller.admin
            && classes[0].name != classes[1].name
            && classes.iter().any(|class| class.has_own_terms())
        {
            return Err(Conflict::ClassOfRunningJob(old.reference()).into());
        }
    }
    if update.limit.is_some() && !caller.admin {
        admission::apply_limits(settings, spec)?;
        // Other jobs' reservations rest on a running job's limit.
        let is_longer = spec.limit.unwrap_or(Millis::MAX) > old.spec.limit.unwrap_or(Millis::MAX);
        if is_longer {
            return Err(Denial::ExtendsRunningJob(old.reference()).into());
        }
    }
    Ok(())
}

fn change_waiting(
    engine: &Engine,
    caller: &Caller,
    spec: &mut JobSpec,
    update: &Update,
) -> Result<(), Refusal> {
    let settings = engine.settings();
    let waiting = &update.while_waiting;
    spec.not_before = waiting.not_before.or(spec.not_before);
    spec.options.movable = waiting.movable.unwrap_or(spec.options.movable);
    spec.options.preemptible = waiting.preemptible.unwrap_or(spec.options.preemptible);
    if let Some(account) = &waiting.account {
        let charged_so_far = settings.charged_account(spec).cloned();
        spec.account = Some(account.clone());
        admission::apply_account(settings, caller, spec)?;
        // The caller may be an administrator, whose own account is not the job's.
        spec.own_account = charged_so_far.filter(|_| !settings.declares_account(account));
    }
    if let Some(request) = &waiting.request {
        // A class that came with the old partition goes with it.
        let leaves_partition = request.partitions != spec.request.partitions;
        if leaves_partition
            && update.qos.is_none()
            && spec.qos == admission::partition_class(settings, spec)
        {
            spec.qos = None;
        }
        let rejected_nodes = spec.request.rejected_nodes.clone();
        let old = std::mem::replace(
            &mut spec.request,
            Arc::new(Request { rejected_nodes, ..Request::clone(request) }),
        );
        if let Some(slurm) =
            spec.program.as_mut().and_then(|program| Arc::make_mut(program).slurm.as_mut())
        {
            slurm.follow(&old, request);
        }
    }
    Ok(())
}

/// An administrator may give a job any time limit. Every other check holds for them too.
fn admit_again(
    engine: &mut Engine,
    caller: &Caller,
    job: &mut Job,
    update: &Update,
) -> Result<(), Refusal> {
    let spec = Arc::make_mut(&mut job.spec);
    admission::apply_access(engine.settings(), engine.cluster(), caller, spec)?;
    if caller.admin && update.limit.is_some() {
        admission::check_gpu_limits(engine.settings(), spec)?;
    } else {
        admission::apply_limits(engine.settings(), spec)?;
    }
    let info = engine.sched.register(job);
    let infeasible = diagnose::infeasible(engine.planned(), &info);
    engine.sched.unregister(&info);
    infeasible.map_or(Ok(()), |cause| Err(NeverFits::OnAnyNode(Box::new(cause)).into()))
}

/// A submission can depend only on earlier jobs. An update could close a circle.
fn check_no_cycle(engine: &Engine, job: &Job) -> Result<(), BadRequest> {
    let targets_of = |job: &Job| -> Vec<JobId> {
        let triggers = job.dependency.iter().flat_map(|dependency| dependency.triggers());
        triggers.filter_map(Trigger::target).map(|target| target.id).collect()
    };
    let mut seen = BTreeSet::new();
    let mut to_visit = targets_of(job);
    while let Some(id) = to_visit.pop() {
        if id == job.id || id == job.reference().id {
            return Err(BadRequest::CircularDependency(job.reference()));
        }
        if seen.insert(id) {
            to_visit.extend(engine.jobs.get(id).map(targets_of).unwrap_or_default());
        }
    }
    Ok(())
}

/// Gives the record `id` the spec and the dependency of `new`.
fn store(engine: &mut Engine, id: JobId, new: Job, update: &Update) {
    nominations::revoke(engine, id);
    dependencies::forget(engine, id);
    let Some(record) = engine.jobs.edit(id) else { return };
    let job = &mut record.job;
    job.dependency = new.dependency;
    if let Some((array, throttle)) = job.array.as_mut().zip(update.throttle) {
        array.throttle = throttle;
    }
    // Time waited for a small request must not bring a large one forward.
    if update.while_waiting.request.is_some() && job.running().is_none() {
        job.eligible = None;
    }
    records::respecify(engine, id, |spec| *spec = Arc::unwrap_or_clone(new.spec));
    dependencies::index(engine, id);
    attempts::update_expected_end(engine, id);
    if update.limit.is_some()
        && let Some(job) = engine.jobs.get(id).filter(|job| job.running().is_some())
    {
        engine.outbox.effects.push(Effect::Amend(job.attempt_id()));
    }
}
