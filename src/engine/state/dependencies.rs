//! Who waits for whom. How far each dependency has come is kept with the job that has it.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Job, JobId, Name, Trigger};

#[derive(Clone, Default)]
pub struct DependencyIndex {
    edges: BTreeSet<Edge>,
    /// The unfinished jobs of each user and name, but only where one of them is a `singleton`.
    namesakes: BTreeMap<UserAndName, BTreeSet<JobId>>,
}

/// Ordered by `target` first, so that a job's dependents are next to each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    target: JobId,
    dependent: JobId,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct UserAndName {
    user: Name,
    name: Name,
}

impl UserAndName {
    fn of(job: &Job) -> Self {
        Self { user: job.spec.user.clone(), name: job.spec.name.clone() }
    }
}

impl DependencyIndex {
    /// Indexes an unfinished job. `others` is every job, and is read only for the first
    /// singleton of a name.
    pub fn add<'a>(&mut self, job: &Job, others: impl Iterator<Item = &'a Job>) {
        self.edges.extend(edges_of(job));
        if triggers_of(job).any(|trigger| trigger == Trigger::Singleton) {
            self.namesakes.entry(UserAndName::of(job)).or_insert_with(|| {
                others
                    .filter(|other| other.termination.is_none())
                    .filter(|other| other.spec.name == job.spec.name)
                    .filter(|other| other.spec.user == job.spec.user)
                    .map(|other| other.id)
                    .collect()
            });
        }
        if self.has_singletons()
            && let Some(namesakes) = self.namesakes.get_mut(&UserAndName::of(job))
        {
            namesakes.insert(job.id);
        }
    }

    /// Forgets a job that has ended. Returns the oldest namesake that is left, whose turn it may be.
    pub fn remove(&mut self, job: &Job) -> Option<JobId> {
        for edge in edges_of(job) {
            self.edges.remove(&edge);
        }
        if !self.has_singletons() {
            return None;
        }
        let key = UserAndName::of(job);
        let namesakes = self.namesakes.get_mut(&key)?;
        namesakes.remove(&job.id);
        let oldest = namesakes.first().copied();
        if oldest.is_none() {
            self.namesakes.remove(&key);
        }
        oldest
    }

    /// The jobs with a condition that names `target` or one of its tasks.
    pub fn dependents_of(&self, target: JobId) -> Vec<JobId> {
        let first = Edge { target, dependent: JobId::FIRST };
        let last = Edge { target, dependent: JobId::MAX };
        self.edges.range(first..=last).map(|edge| edge.dependent).collect()
    }

    pub fn has_singletons(&self) -> bool {
        !self.namesakes.is_empty()
    }

    /// Whether no earlier job of the same user and name is unfinished. A task goes by its array.
    pub fn is_oldest_namesake(&self, job: &Job) -> bool {
        let oldest = self.namesakes.get(&UserAndName::of(job)).and_then(BTreeSet::first);
        oldest == Some(&job.reference().id)
    }
}

fn triggers_of(job: &Job) -> impl Iterator<Item = Trigger> {
    job.dependency.iter().flat_map(|dependency| dependency.triggers())
}

fn edges_of(job: &Job) -> impl Iterator<Item = Edge> {
    let targets = triggers_of(job).filter_map(Trigger::target);
    targets.map(|target| Edge { target: target.id, dependent: job.id })
}
