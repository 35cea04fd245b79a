//! Deciding which jobs are in the scheduler's queue. Every change to a job ends up here.

use super::Engine;
use crate::model::{
    ExitStatus, Job, JobId, JobState, Millis, StopCause, TaskSet, Termination, Time,
};

/// Whether the job needs leases and has none coming. A preempted job does at once, while its old
/// attempt is still winding down.
fn wants_leases(job: &Job) -> bool {
    let between_attempts = job.running().is_none_or(|run| run.stop == Some(StopCause::Preempt));
    job.termination.is_none() && job.nominated.is_none() && between_attempts
}

/// When the mere passing of time may next make the job ready.
fn next_due(job: &Job, now: Time) -> Option<Time> {
    let begins = job.spec.not_before.filter(|&due| due > now);
    let Some(dependency) = &job.dependency else { return begins };
    dependency.next_due(now).filter(|&due| due > now).into_iter().chain(begins).min()
}

impl Engine {
    /// Looks at every job that something has happened to.
    pub(super) fn process_dirty(&mut self) {
        while let Some(id) = self.dirty.pop_front() {
            if !self.singleton_index.is_empty() {
                self.check_singleton(id);
            }
            match self.job(id) {
                Some(job) if job.array.is_some() => self.refresh_array(id),
                Some(_) => self.refresh_job(id),
                None => {}
            }
        }
    }

    fn refresh_job(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let (wanting, task) = (wants_leases(job), job.task);
        let mut ready = wanting && !self.is_deferred(job);
        if wanting && let Some(dependency) = &job.dependency {
            let me = TaskSet::from([task.map_or(0, |task| task.index)]);
            let (met, never) = dependency.verdict(&me, self.now);
            if !never.is_empty() && job.running().is_none() {
                let reason = format!("its dependency can never be met: {dependency}");
                return self.finish(id, JobState::Cancelled, self.now, None, Some(reason));
            }
            ready &= !met.is_empty();
        }
        let placed = job.nominated.is_some() || job.running().is_some();
        let admitted = task.is_none_or(|task| self.claim_slot(task.array, id, ready, placed));
        self.set_ready(id, ready, u64::from(ready && admitted));
    }

    pub(super) fn is_deferred(&self, job: &Job) -> bool {
        job.held || job.spec.not_before.is_some_and(|time| time > self.now)
    }

    /// Records whether the job is eligible, and how many starts the scheduler may give it.
    pub(super) fn set_ready(&mut self, id: JobId, eligible: bool, count: u64) {
        let now = self.now;
        let Some(record) = self.jobs.get_mut(id) else { return };
        let job = &record.job;
        let due = job.termination.is_none().then(|| next_due(job, now)).flatten();
        if record.timer != due {
            record.timer.into_iter().for_each(|old| _ = self.timers.remove(&(old, id)));
            self.timers.extend(due.map(|due| (due, id)));
            record.timer = due;
        }

        let waiting = wants_leases(job) && job.running().is_none();
        if waiting && eligible != job.eligible.is_some() {
            let Some(record) = self.edit(id) else { return };
            record.job.eligible = eligible.then_some(now);
        }

        let Some(record) = self.jobs.get_mut(id) else { return };
        let before = self.sched.state().queued_count(id);
        if before.is_none() && count > 0 {
            record.info.refresh(&record.job, &self.settings);
        }
        if before.is_some() || count > 0 {
            let is_array = record.job.array.is_some();
            self.sched.set_queued(&record.info, count, is_array);
        }
        // A job that leaves the queue without starting may have been holding others back.
        if before.unwrap_or(0) != count {
            self.request_pass(Millis::ZERO);
        }
    }

    /// Ends a job that holds no leases.
    pub(super) fn finish(
        &mut self,
        id: JobId,
        state: JobState,
        at: Time,
        status: Option<ExitStatus>,
        reason: Option<String>,
    ) {
        self.revoke_nomination(id);
        let Some(record) = self.edit(id) else { return };
        record.job.termination = Some(Box::new(Termination { state, at, status, reason }));
        if let Some(task) = record.job.task {
            self.task_ended(task, id, state);
        }
        self.set_ready(id, false, 0);
        self.notify_dependents(id);
        self.unindex_dependencies(id);
    }
}
