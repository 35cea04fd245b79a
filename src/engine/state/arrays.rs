//! The tasks that have left their arrays, and each array's throttle.
//!
//! A task has no record until it starts or a user acts on it alone. Until then it is one bit in its
//! array's set of pending tasks.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Job, JobId};

#[derive(Clone, Default)]
pub struct ArrayIndex {
    by_array: BTreeMap<JobId, ArrayTasks>,
}

/// The tasks of one array that have records in memory, and their slots under its throttle.
#[derive(Clone, Default)]
struct ArrayTasks {
    by_index: BTreeMap<u32, JobId>,
    ids: BTreeSet<JobId>,
    /// Those that count against the throttle, because they are in the queue or hold leases.
    with_slot: BTreeSet<JobId>,
    /// Those that only the throttle keeps out of the queue.
    throttled: BTreeSet<JobId>,
}

/// How far a task has come, as far as its array's throttle cares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TaskStage {
    /// It is held, waits for a dependency or a time, or has ended.
    Inactive,
    Ready,
    /// It runs or is nominated.
    Placed,
}

/// What [`ArrayIndex::update_slot`] found.
pub struct SlotUpdate {
    pub has_slot: bool,
    /// Whether the array is to be looked at again.
    pub changed: bool,
}

impl ArrayIndex {
    /// Does nothing for a job that is neither an array nor a task.
    pub fn add(&mut self, job: &Job) {
        if job.array.is_some() {
            self.by_array.entry(job.id).or_default();
        }
        if let Some(task) = job.task {
            let tasks = self.by_array.entry(task.array).or_default();
            tasks.by_index.insert(task.index, job.id);
            tasks.ids.insert(job.id);
        }
    }

    /// Forgets a task, or a whole array.
    pub fn remove(&mut self, job: &Job) {
        if job.array.is_some() {
            self.by_array.remove(&job.id);
        }
        if let Some(task) = job.task
            && let Some(tasks) = self.by_array.get_mut(&task.array)
        {
            tasks.by_index.remove(&task.index);
            tasks.ids.remove(&job.id);
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = JobId> {
        self.by_array.keys().copied()
    }

    pub fn task(&self, array: JobId, index: u32) -> Option<JobId> {
        self.by_array.get(&array)?.by_index.get(&index).copied()
    }

    /// By index. There are none if `array` is a plain job.
    pub fn tasks(&self, array: JobId) -> impl Iterator<Item = JobId> {
        self.by_array.get(&array).into_iter().flat_map(|tasks| tasks.by_index.values().copied())
    }

    /// By id.
    pub fn tasks_from(&self, array: JobId, first: JobId) -> impl Iterator<Item = JobId> {
        self.by_array
            .get(&array)
            .into_iter()
            .flat_map(move |tasks| tasks.ids.range(first..).copied())
    }

    pub fn slots_taken(&self, array: JobId) -> usize {
        self.by_array.get(&array).map_or(0, |tasks| tasks.with_slot.len())
    }

    /// Gives a slot to the oldest throttled task, if fewer than `throttle` are taken.
    pub fn admit_next(&mut self, array: JobId, throttle: usize) -> Option<JobId> {
        let tasks = self.by_array.get_mut(&array)?;
        if tasks.with_slot.len() >= throttle {
            return None;
        }
        let task = tasks.throttled.pop_first()?;
        tasks.with_slot.insert(task);
        Some(task)
    }

    /// A ready task keeps a slot that it has, and otherwise waits for [`Self::admit_next`].
    pub fn update_slot(&mut self, array: JobId, task: JobId, stage: TaskStage) -> SlotUpdate {
        let tasks = self.by_array.entry(array).or_default();
        let has_slot = match stage {
            TaskStage::Inactive => false,
            TaskStage::Ready => tasks.with_slot.contains(&task),
            TaskStage::Placed => true,
        };
        let is_throttled = stage == TaskStage::Ready && !has_slot;
        let slot_changed = set_membership(&mut tasks.with_slot, task, has_slot);
        let throttled_changed = set_membership(&mut tasks.throttled, task, is_throttled);
        SlotUpdate { has_slot, changed: slot_changed || throttled_changed }
    }
}

/// Returns whether the set changed.
fn set_membership(set: &mut BTreeSet<JobId>, task: JobId, is_member: bool) -> bool {
    if is_member { set.insert(task) } else { set.remove(&task) }
}
