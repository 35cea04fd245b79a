//! What owners and administrators do to jobs.

use std::sync::Arc;

use super::{Archive, Engine, Refusal};
use crate::model::{Caller, Job, JobId, JobRef, JobState, Millis, StopCause, TaskSet};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Cancel,
    /// Keep a waiting job from starting.
    Hold,
    Release,
    /// Run a job again from the start, whether it is running or has ended.
    Requeue,
}

impl Engine {
    /// An array's id stands for those of its tasks to which the action applies.
    pub fn control(
        &mut self,
        caller: &Caller,
        action: Action,
        target: JobRef,
        archive: &dyn Archive,
    ) -> Result<(), Refusal> {
        let job = self.own_job(caller, target, archive)?;
        check(action, &job)?;
        // A task expires from history just after its array.
        if job.task.is_some_and(|task| self.find(task.array.into(), archive).is_none()) {
            return Err(Refusal::UnknownJob(target));
        }
        if action == Action::Release && job.held_by_admin && !caller.admin {
            return Err(Refusal::Denied(format!(
                "job {target} is held by an administrator: ask one to release it"
            )));
        }
        match job.task {
            _ if job.array.is_some() => self.apply_to_array(caller, action, job, archive),
            Some(task) if task.array == job.id => {
                if action == Action::Requeue {
                    self.revive_dropped(task.array, &TaskSet::from([task.index]), archive);
                } else if let Some(id) = self.split_task(task.array, task.index) {
                    self.apply(caller, action, id);
                }
            }
            _ if job.termination.is_some() => self.revive(job, archive),
            _ => self.apply(caller, action, job.id),
        }
        self.process_dirty();
        Ok(())
    }

    /// The job, if the caller is its owner or an administrator.
    pub fn own_job(
        &self,
        caller: &Caller,
        target: JobRef,
        archive: &dyn Archive,
    ) -> Result<Job, Refusal> {
        let job = self.find(target, archive).ok_or(Refusal::UnknownJob(target))?;
        if !caller.admin && caller.user != job.spec.user {
            return Err(Refusal::Denied(format!(
                "job {target} belongs to {}: only they or an administrator can do that",
                job.spec.user
            )));
        }
        Ok(job.into_owned())
    }

    /// Acts on a job that has a record and has not ended.
    fn apply(&mut self, caller: &Caller, action: Action, id: JobId) {
        let Some(job) = self.job(id).filter(|job| job.termination.is_none()) else { return };
        let stop = job.running().map(|run| run.stop.clone());
        match (action, stop) {
            (Action::Cancel, None) => {
                let reason = format!("cancelled by {}", caller.user);
                self.finish(id, JobState::Cancelled, self.now, None, Some(reason));
            }
            (Action::Cancel | Action::Requeue, Some(Some(StopCause::Cancel { .. })))
            // A job that saves its work on a warning may ask for what it is already getting.
            | (Action::Requeue, None | Some(Some(StopCause::Move | StopCause::Preempt)))
            | (Action::Hold, Some(_)) => {}
            (Action::Cancel, Some(_)) => {
                self.revoke_nomination(id);
                self.stop(id, StopCause::Cancel { by: caller.user.clone() });
            }
            (Action::Requeue, Some(_)) => {
                self.revoke_nomination(id);
                self.stop(id, StopCause::Requeue);
            }
            (Action::Hold, None) => {
                self.revoke_nomination(id);
                self.set_held(caller, id, true);
            }
            (Action::Release, _) => self.set_held(caller, id, false),
        }
    }

    fn set_held(&mut self, caller: &Caller, id: JobId, held: bool) {
        if let Some(record) =
            self.edit(id).filter(|record| caller.admin || !record.job.held_by_admin)
        {
            record.job.held = held;
            record.job.held_by_admin = held && caller.user != record.job.spec.user;
            self.dirty.push_back(id);
        }
    }

    fn apply_to_array(&mut self, caller: &Caller, action: Action, job: Job, archive: &dyn Archive) {
        let (id, Some(array)) = (job.id, job.array) else { return };
        let tasks = self.arrays.get(&id).into_iter().flat_map(|tasks| tasks.by_index.values());
        for task in tasks.copied().collect::<Vec<_>>() {
            self.apply(caller, action, task);
        }
        match action {
            Action::Cancel => self.cancel_pending(id, &array.pending),
            Action::Hold | Action::Release => self.set_held(caller, id, action == Action::Hold),
            Action::Requeue => {
                self.revive_dropped(id, &array.dropped, archive);
                for index in &array.succeeded | &array.failed | &array.cancelled {
                    let task = self.find(JobRef { id, task: Some(index) }, archive);
                    task.map(|task| task.into_owned())
                        .into_iter()
                        .for_each(|task| self.revive(task, archive));
                }
            }
        }
    }

    fn revive_dropped(&mut self, id: JobId, tasks: &TaskSet, archive: &dyn Archive) {
        self.revive_array(id, archive);
        if let Some(array) = self.edit_array(id) {
            array.dropped -= tasks;
            array.pending |= tasks;
        }
        self.notify_dependents(id);
    }

    fn revive_array(&mut self, id: JobId, archive: &dyn Archive) {
        if let Some(array) =
            self.find(id.into(), archive).filter(|array| array.termination.is_some())
        {
            self.revive(array.into_owned(), archive);
        }
    }

    /// Brings a job that has ended back to the queue.
    fn revive(&mut self, mut job: Job, archive: &dyn Archive) {
        if let Some(task) = job.task {
            self.revive_array(task.array, archive);
            if let Some(array) = self.edit_array(task.array) {
                array.forget_end(task.index);
            }
            self.notify_dependents(task.array);
        }
        (job.termination, job.eligible, job.limit_used, job.retries) =
            (None, None, Millis::ZERO, 0);
        if !job.spec.request.rejected_nodes.is_empty() {
            Arc::make_mut(&mut Arc::make_mut(&mut job.spec).request).rejected_nodes.clear();
        }
        // If a job that it names has expired from history, its dependency stands as it last did.
        let last = job.dependency.clone();
        if self.resolve_dependency(&mut job, archive).is_err() {
            job.dependency = last;
        }
        let id = job.id;
        if let Some(ended) = self.jobs.remove(id) {
            self.sched.unregister(&ended.info);
        }
        let info = self.sched.register(&job);
        self.adopt(job, info);
        self.edit(id);
    }
}

/// Refuses an action that the job's state rules out. Repeating one is harmless.
fn check(action: Action, job: &Job) -> Result<(), Refusal> {
    let (id, state) = (job.reference(), job.state());
    let cancelling =
        job.running().is_some_and(|run| matches!(run.stop, Some(StopCause::Cancel { .. })));
    let why = match (action, state) {
        (Action::Requeue, JobState::Pending) => {
            format!("job {id} is still waiting: there is nothing to requeue")
        }
        (Action::Requeue, _) if cancelling => {
            format!("job {id} is being cancelled: requeue it once it has ended")
        }
        (Action::Requeue, _) if job.is_interactive() => {
            format!("job {id} is interactive: start another with `ttctl run`")
        }
        (Action::Requeue, _) => return Ok(()),
        (Action::Hold, JobState::Running) if job.array.is_none() => {
            format!("job {id} is already running: only a waiting job can be held")
        }
        (_, JobState::Pending | JobState::Running) => return Ok(()),
        (_, ended) => {
            format!("job {id} has already ended as {ended}: `ttctl requeue {id}` runs it again")
        }
    };
    Err(Refusal::WrongState(why))
}
