//! Keeping each dependency's progress up to date.

use std::collections::BTreeSet;

use super::{Archive, Engine, Refusal};
use crate::model::{Condition, Job, JobId, JobRef, JobState, Name, Progress, Time, Trigger};

/// What a condition needs to know of the job, array or task that it names.
struct TargetState {
    started: Option<Time>,
    /// Whether it succeeded, once it has ended.
    ended: Option<bool>,
}

impl TargetState {
    fn of(target: &Job, task: Option<u32>, now: Time) -> Self {
        match (&target.array, task) {
            (Some(array), Some(index)) => {
                let succeeded = array.succeeded.contains(index);
                let ended =
                    (succeeded || array.unsuccessful().contains(index)).then_some(succeeded);
                Self {
                    started: (ended.is_some() || array.started.contains(index)).then_some(now),
                    ended,
                }
            }
            (array, _) => {
                let ending = target.termination.as_ref();
                let started = match array {
                    Some(array) => {
                        (&array.started | array.unsuccessful() == array.all).then_some(now)
                    }
                    None => target.first_start.or(ending.map(|ending| ending.at)),
                };
                Self { started, ended: ending.map(|ending| ending.state == JobState::Completed) }
            }
        }
    }
}

/// How far `trigger` has come, given the job that it names.
fn progress(trigger: Trigger, waiter_has_tasks: bool, target: &Job, now: Time) -> Progress {
    let task = trigger.target().and_then(|target| target.task);
    if let (Trigger::AfterCorr(_), true, None, Some(array)) =
        (trigger, waiter_has_tasks, task, &target.array)
    {
        return Progress::PerTask { met: array.succeeded.clone(), never: array.unsuccessful() };
    }
    let standing = TargetState::of(target, task, now);
    let met = match trigger {
        Trigger::After(_, delay) => {
            return standing
                .started
                .map_or(Progress::Waiting, |time| Progress::MetFrom(time + delay));
        }
        Trigger::AfterOk(_) | Trigger::AfterCorr(_) => standing.ended,
        Trigger::AfterNotOk(_) => standing.ended.map(|succeeded| !succeeded),
        Trigger::AfterAny(_) | Trigger::Singleton => standing.ended.map(|_| true),
    };
    match met {
        None => Progress::Waiting,
        Some(true) => Progress::MetFrom(now),
        Some(false) => Progress::Never,
    }
}

fn has_tasks(job: &Job) -> bool {
    job.array.is_some() || job.task.is_some()
}

fn name_key(job: &Job) -> (Name, Name) {
    (job.spec.user.clone(), job.spec.name.clone())
}

fn is_singleton(job: &Job) -> bool {
    job.dependency.iter().flat_map(|d| d.triggers()).any(|trigger| trigger == Trigger::Singleton)
}

fn targets(job: &Job) -> impl Iterator<Item = JobRef> {
    job.dependency.iter().flat_map(|dependency| dependency.triggers()).filter_map(Trigger::target)
}

impl Engine {
    /// Works out from scratch how far each of the job's conditions has come.
    pub(super) fn resolve_dependency(
        &self,
        job: &mut Job,
        archive: &dyn Archive,
    ) -> Result<(), Refusal> {
        let (has_tasks, own_tasks) = (has_tasks(job), job.array.as_ref().map(|array| &array.all));
        for condition in job.dependency.iter_mut().flat_map(|dependency| &mut dependency.conditions)
        {
            condition.progress = Progress::Waiting;
            let Some(named) = condition.trigger.target() else { continue };
            let unknown = || {
                Refusal::Invalid(format!(
                    "the dependency {} names a job that does not exist: `ttctl queue --all` lists \
                     those that do",
                    condition.trigger
                ))
            };
            let target = self.find(named.id.into(), archive).ok_or_else(unknown)?;
            let their_tasks = target.array.as_ref().map(|array| &array.all);
            if named.task.is_some_and(|index| !their_tasks.is_some_and(|all| all.contains(index))) {
                return Err(unknown());
            }
            if let (Trigger::AfterCorr(JobRef { task: None, .. }), Some(ours), Some(theirs)) =
                (condition.trigger, own_tasks, their_tasks)
                && let Some(index) = (ours - theirs).min()
            {
                return Err(Refusal::Invalid(format!(
                    "task {index} has no counterpart in array {named}: with aftercorr, use only \
                     indices that both arrays have"
                )));
            }
            condition.progress = progress(condition.trigger, has_tasks, &target, self.now);
        }
        Ok(())
    }

    /// Passes a job's start or end on to those that depend on it.
    pub(super) fn notify_dependents(&mut self, id: JobId) {
        if self.dependents.is_empty() {
            return;
        }
        let dependents = self.dependents.range((id, JobId::FIRST)..=(id, JobId::MAX));
        for watcher in dependents.map(|&(_, watcher)| watcher).collect::<Vec<_>>() {
            let (Some(target), Some(job)) = (self.job(id), self.job(watcher)) else { continue };
            let mut updates = Vec::new();
            for (at, condition) in job.dependency.iter().flat_map(|d| &d.conditions).enumerate() {
                let open =
                    matches!(condition.progress, Progress::Waiting | Progress::PerTask { .. });
                if open && condition.trigger.target().is_some_and(|named| named.id == id) {
                    let new = progress(condition.trigger, has_tasks(job), target, self.now);
                    updates.extend((new != condition.progress).then_some((at, new)));
                }
            }
            updates.into_iter().for_each(|(at, new)| self.set_progress(watcher, at, new));
        }
    }

    fn set_progress(&mut self, id: JobId, at: usize, progress: Progress) {
        if let Some(dependency) = self.edit(id).and_then(|record| record.job.dependency.as_mut()) {
            dependency.conditions[at].progress = progress;
        }
        self.dirty.push_back(id);
    }

    /// Indexes a job that is about to join the engine or to come back to life.
    pub(super) fn index_dependencies(&mut self, job: &Job) {
        if job.termination.is_some() {
            return;
        }
        self.dependents.extend(targets(job).map(|target| (target.id, job.id)));
        if is_singleton(job) && !self.singleton_index.contains_key(&name_key(job)) {
            let others = self.jobs_from(JobId::FIRST).filter(|other| {
                other.termination.is_none()
                    && other.spec.name == job.spec.name
                    && other.spec.user == job.spec.user
            });
            let others: BTreeSet<_> = others.map(|other| other.id).collect();
            self.singleton_index.insert(name_key(job), others);
        }
        if !self.singleton_index.is_empty() {
            self.singleton_index.entry(name_key(job)).and_modify(|jobs| _ = jobs.insert(job.id));
        }
    }

    /// A job has ended.
    pub(super) fn unindex_dependencies(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(id).map(|record| &record.job) else { return };
        for target in targets(job) {
            self.dependents.remove(&(target.id, id));
        }
        if self.singleton_index.is_empty() {
            return;
        }
        let key = name_key(job);
        let Some(jobs) = self.singleton_index.get_mut(&key) else { return };
        jobs.remove(&id);
        match jobs.first().copied() {
            Some(first) => {
                let tasks =
                    self.arrays.get(&first).into_iter().flat_map(|tasks| tasks.by_index.values());
                self.dirty.extend(tasks.copied().chain([first]));
            }
            None => drop(self.singleton_index.remove(&key)),
        }
    }

    /// Marks a singleton condition as met if no earlier namesake is left.
    pub(super) fn check_singleton(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let Some(dependency) = &job.dependency else { return };
        let waiting =
            |c: &Condition| c.trigger == Trigger::Singleton && c.progress == Progress::Waiting;
        let Some(at) = dependency.conditions.iter().position(waiting) else { return };
        let first = self.singleton_index.get(&name_key(job)).and_then(BTreeSet::first);
        if first == Some(&job.reference().id) {
            self.set_progress(id, at, Progress::MetFrom(self.now));
        }
    }
}
