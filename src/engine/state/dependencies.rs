//! Who waits for what. How far each dependency has come is kept with the job that has it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::model::{Condition, Job, JobId, Progress, Trigger};

/// The conditions that are still open, by what would move them on.
#[derive(Clone, Default)]
pub struct DependencyIndex(BTreeSet<Edge>);

/// What a condition waits for its target to do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Start,
    End,
    /// Anything that happens to this task of the array.
    Task(u32),
    /// The end of any task of the array.
    EachTask,
}

/// Ordered so that those who wait for the same thing are next to each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub target: JobId,
    pub awaited: Awaited,
    pub dependent: JobId,
    /// The condition's place in the dependent's dependency.
    pub position: usize,
}

impl DependencyIndex {
    pub fn add(&mut self, job: &Job) {
        self.0.extend(edges_of(job));
    }

    pub fn remove(&mut self, job: &Job) {
        for edge in edges_of(job) {
            self.close(edge);
        }
    }

    /// The condition has been decided.
    pub fn close(&mut self, edge: Edge) {
        self.0.remove(&edge);
    }

    pub fn waiting_for(
        &self,
        target: JobId,
        awaited: RangeInclusive<Awaited>,
    ) -> impl Iterator<Item = Edge> {
        let first =
            Edge { target, awaited: *awaited.start(), dependent: JobId::FIRST, position: 0 };
        let last =
            Edge { target, awaited: *awaited.end(), dependent: JobId::MAX, position: usize::MAX };
        self.0.range(first..=last).copied()
    }
}

fn edges_of(job: &Job) -> impl Iterator<Item = Edge> {
    let edge = |(position, condition): (usize, &Condition)| {
        let target = condition.trigger.target()?;
        let awaited = match (&condition.progress, target.task, condition.trigger) {
            (Progress::MetFrom(_) | Progress::Never, ..) => return None,
            (Progress::PerTask { .. }, ..) => Awaited::EachTask,
            (Progress::Waiting, Some(index), _) => Awaited::Task(index),
            (Progress::Waiting, None, Trigger::After(..)) => Awaited::Start,
            (Progress::Waiting, None, _) => Awaited::End,
        };
        Some(Edge { target: target.id, awaited, dependent: job.id, position })
    };
    job.dependency
        .iter()
        .flat_map(|dependency| dependency.conditions())
        .enumerate()
        .filter_map(edge)
}
