//! Arrays in the engine: tasks leaving their array, the throttle, and the array's own end.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::{Archive, Engine};
use crate::model::{Array, Job, JobId, JobRef, JobState, TaskOf, TaskSet, Termination};

/// What is derived from the tasks of one array that have records in the engine.
#[derive(Clone, Default)]
pub(super) struct Tasks {
    pub by_index: BTreeMap<u32, JobId>,
    /// Those that count against the throttle: in the queue, or placed.
    slots: BTreeSet<JobId>,
    /// Those that only the throttle keeps out of the queue.
    parked: BTreeSet<JobId>,
}

/// A task as it would be on leaving its array now.
fn task_of(parent: &Job, index: u32, id: JobId) -> Job {
    Job {
        task: Some(TaskOf { array: parent.id, index }),
        dependency: parent.dependency.clone(),
        held: parent.held,
        held_by_admin: parent.held_by_admin,
        eligible: parent.eligible,
        ..Job::new(id, parent.spec.clone(), parent.submitted)
    }
}

impl Engine {
    /// The job that `reference` names, in memory or not. A task with no record of its own is
    /// described from its array, whose id it bears.
    pub fn find(&self, reference: JobRef, archive: &dyn Archive) -> Option<Cow<'_, Job>> {
        let by_id =
            |id| self.job(id).map(Cow::Borrowed).or_else(|| archive.job(id).map(Cow::Owned));
        let Some(index) = reference.task else { return by_id(reference.id) };
        let live = self.arrays.get(&reference.id).and_then(|tasks| tasks.by_index.get(&index));
        if let Some(id) = live.copied().or_else(|| archive.task(reference.id, index)) {
            return by_id(id);
        }
        let parent = by_id(reference.id)?;
        let array = parent.array.as_ref().filter(|array| array.all.contains(index))?;
        let mut task = task_of(&parent, index, parent.id);
        if array.dropped.contains(index) {
            let at = parent.termination.as_ref().map_or(self.now, |ending| ending.at);
            let reason = Some("cancelled before it started".into());
            task.termination = Some(Box::new(Termination {
                state: JobState::Cancelled,
                at,
                status: None,
                reason,
            }));
        }
        Some(Cow::Owned(task))
    }

    pub(super) fn edit_array(&mut self, id: JobId) -> Option<&mut Array> {
        self.dirty.push_back(id);
        self.edit(id)?.job.array.as_deref_mut()
    }

    /// Gives a task that has no record one.
    pub(super) fn split_task(&mut self, array: JobId, index: u32) -> Option<JobId> {
        let tasks = self.edit_array(array)?;
        if !tasks.pending.remove(index) {
            return None;
        }
        let id = self.new_id();
        let task = task_of(self.job(array)?, index, id);
        let info = self.sched.register(&task);
        self.adopt(task, info);
        self.edit(id);
        Some(id)
    }

    /// Of the tasks with no record, those that may start and those that never will.
    pub(super) fn pending_verdict(&self, job: &Job) -> (TaskSet, TaskSet) {
        let Some(array) = &job.array else { return Default::default() };
        match &job.dependency {
            Some(dependency) => dependency.verdict(&array.pending, self.now),
            None => (array.pending.clone(), TaskSet::new()),
        }
    }

    pub(super) fn refresh_array(&mut self, id: JobId) {
        let Some(job) = self.job(id).filter(|job| job.termination.is_none()) else { return };
        let (ready, doomed) = self.pending_verdict(job);
        let ready = if self.is_deferred(job) { 0 } else { ready.len() };
        if !doomed.is_empty() {
            return self.cancel_pending(id, &doomed);
        }
        let Some(array) = &job.array else { return };
        if array.is_done() {
            return self.finish_array(id);
        }
        let throttle = array.throttle.map_or(usize::MAX, |most| most as usize);
        let tasks = self.arrays.entry(id).or_default();
        while tasks.slots.len() < throttle
            && let Some(task) = tasks.parked.pop_first()
        {
            tasks.slots.insert(task);
            self.dirty.push_back(task);
        }
        let room = throttle.saturating_sub(tasks.slots.len());
        self.set_ready(id, ready > 0, ready.min(room as u64));
    }

    pub(super) fn cancel_pending(&mut self, id: JobId, tasks: &TaskSet) {
        if let Some(array) = self.edit_array(id) {
            array.pending -= tasks;
            array.dropped |= tasks;
        }
        self.notify_dependents(id);
    }

    fn finish_array(&mut self, id: JobId) {
        let Some(array) = self.job(id).and_then(|job| job.array.as_ref()) else { return };
        let (all, succeeded) = (array.all.len(), array.succeeded.len());
        let state = match (succeeded == all, array.failed.is_empty()) {
            (true, _) => JobState::Completed,
            (false, true) => JobState::Cancelled,
            (false, false) => JobState::Failed,
        };
        let reason = (succeeded < all)
            .then(|| format!("{} of {all} tasks did not complete", all - succeeded));
        self.finish(id, state, self.now, None, reason);
    }

    /// Keeps the throttle's count for a task with a record. Returns whether it has a slot.
    pub(super) fn claim_slot(
        &mut self,
        array: JobId,
        task: JobId,
        ready: bool,
        placed: bool,
    ) -> bool {
        let tasks = self.arrays.entry(array).or_default();
        let had_slot = tasks.slots.contains(&task);
        let has_slot = placed || (ready && had_slot);
        let parked = ready && !has_slot;
        let changed = had_slot != has_slot || tasks.parked.contains(&task) != parked;
        for (set, member) in [(&mut tasks.slots, has_slot), (&mut tasks.parked, parked)] {
            _ = if member { set.insert(task) } else { set.remove(&task) };
        }
        if changed {
            self.dirty.push_back(array);
        }
        has_slot
    }

    pub(super) fn task_started(&mut self, task: TaskOf) {
        let now = self.now;
        self.edit_array(task.array).map(|array| array.started.insert(task.index));
        self.edit(task.array).map(|parent| parent.job.first_start.get_or_insert(now));
        self.notify_dependents(task.array);
    }

    pub(super) fn task_ended(&mut self, task: TaskOf, id: JobId, state: JobState) {
        self.claim_slot(task.array, id, false, false);
        if let Some(array) = self.edit_array(task.array) {
            array.record_end(task.index, state);
        }
        self.notify_dependents(task.array);
    }

    pub(super) fn index_task(&mut self, job: &Job) {
        if let Some(task) = job.task {
            self.arrays.entry(task.array).or_default().by_index.insert(task.index, job.id);
        }
    }

    pub(super) fn unindex_task(&mut self, job: &Job) {
        if job.array.is_some() {
            self.arrays.remove(&job.id);
        }
        if let Some(task) = job.task
            && let Some(tasks) = self.arrays.get_mut(&task.array)
        {
            tasks.by_index.remove(&task.index);
        }
    }
}
