//! Changing a job's time limit or class after it has been submitted.

use std::sync::Arc;

use super::{Archive, Effect, Engine, Refusal};
use crate::model::{Caller, JobId, JobRef, JobSpec, JobState, Label, Millis};

/// What is absent stays as it is.
#[derive(Debug, Clone, Default)]
pub struct Update {
    pub limit: Option<Option<Millis>>,
    pub qos: Option<Label>,
}

impl Engine {
    /// An array's id stands for its tasks that have not ended.
    pub fn update(
        &mut self,
        caller: &Caller,
        target: JobRef,
        update: &Update,
        archive: &dyn Archive,
    ) -> Result<(), Refusal> {
        let job = self.own_job(caller, target, archive)?;
        if let Some(ending) = &job.termination {
            let why =
                format!("job {target} has already ended as {}: submit it again", ending.state);
            return Err(Refusal::WrongState(why));
        }
        let mut checked = JobSpec::clone(&job.spec);
        if update.qos.is_some() {
            checked.qos.clone_from(&update.qos);
            self.apply_class(caller, &mut checked)?;
        }
        checked.limit = update.limit.unwrap_or(checked.limit);
        if !caller.admin && update.limit.is_some() {
            self.apply_limits(&mut checked)?;
            // Other jobs' reservations rest on its limit.
            let longer =
                checked.limit.unwrap_or(Millis::MAX) > job.spec.limit.unwrap_or(Millis::MAX);
            if longer && job.state() == JobState::Running {
                let why =
                    format!("job {target} is running: only an administrator can give it more time");
                return Err(Refusal::Denied(why));
            }
        }

        let own = match job.task {
            Some(task) if task.array == job.id => self.split_task(task.array, task.index),
            _ => Some(job.id),
        };
        let tasks = own.and_then(|id| self.arrays.get(&id)).into_iter();
        let tasks = tasks.flat_map(|tasks| tasks.by_index.values().copied());
        for id in own.into_iter().chain(tasks).collect::<Vec<_>>() {
            self.revoke_nomination(id);
            self.respecify(id, |spec| {
                spec.limit = update.limit.map_or(spec.limit, |_| checked.limit);
                spec.qos = update.qos.clone().or(spec.qos.take());
            });
            self.update_expected_end(id);
            let retimed =
                self.job(id).filter(|job| update.limit.is_some() && job.running().is_some());
            self.effects.extend(retimed.map(|job| Effect::Amend(job.attempt_id())));
        }
        self.request_pass(Millis::ZERO);
        self.process_dirty();
        Ok(())
    }

    /// Changes what a job asks for. It keeps its place in time, and any leases that it holds.
    pub(super) fn respecify(&mut self, id: JobId, change: impl FnOnce(&mut JobSpec)) {
        self.edit(id);
        let Some(record) = self.jobs.get_mut(id) else { return };
        self.sched.set_queued(&record.info, 0, false);
        change(Arc::make_mut(&mut record.job.spec));
        let old = std::mem::replace(&mut record.info, self.sched.register(&record.job));
        self.sched.unregister(&old);
        self.sched.replace_info(&record.info);
        self.dirty.push_back(id);
    }
}
