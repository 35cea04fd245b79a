//! What each job waited for, and where it then ran.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::engine::Engine;
use crate::engine::query;
use crate::model::{Job, JobId, Millis, Name, NodeId, Time, pooled_share};
use crate::replay::Probe;
use crate::sched::diagnose::BlockingResource;

/// Waiting, by cause. A job that fits but may not start takes the cause of the oldest that does not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Waits<T> {
    pub memory: T,
    pub fragmentation: T,
    pub cores: T,
    /// GPUs, limits, or no job's lack at all.
    pub other: T,
    /// How much of all that was behind another job.
    pub behind: T,
}

impl<T: Copy> Waits<T> {
    pub fn zip<U>(self, other: Self, op: impl Fn(T, T) -> U) -> Waits<U> {
        Waits {
            memory: op(self.memory, other.memory),
            fragmentation: op(self.fragmentation, other.fragmentation),
            cores: op(self.cores, other.cores),
            other: op(self.other, other.other),
            behind: op(self.behind, other.behind),
        }
    }
}

/// A job that has ended.
pub struct Placed {
    pub id: JobId,
    pub name: Name,
    pub node: NodeId,
    pub local_share: f64,
    pub times: [Time; 3],
    pub waits: Waits<Millis>,
}

/// The waiting jobs of one request, and a clock for each cause that runs while any of them waits.
#[derive(Default)]
struct Group {
    clocks: Waits<Millis>,
    /// What the clocks read as each began to wait.
    jobs: BTreeMap<JobId, Waits<Millis>>,
}

#[derive(Default)]
pub struct Causes {
    /// By the address of the request, on which no result depends.
    groups: BTreeMap<usize, Group>,
    started: BTreeMap<JobId, Waits<Millis>>,
    pub total: Waits<Millis>,
    pub jobs_short_of_memory: u64,
    /// Kept only if it starts as a list.
    pub placed: Option<Vec<Placed>>,
}

impl Probe for Causes {
    fn observe(&mut self, job: &Job) {
        let key = Arc::as_ptr(&job.spec.request) as usize;
        let (Some(start), Some(run)) = (job.first_start, &job.last_attempt) else {
            let group = self.groups.entry(key).or_default();
            group.jobs.entry(job.id).or_insert(group.clocks);
            return;
        };
        if let Some(group) = self.groups.get_mut(&key)
            && let Some(began) = group.jobs.remove(&job.id)
        {
            let waits = group.clocks.zip(began, |now, then| now - then);
            self.total = self.total.zip(waits, |a, b| a + b);
            self.jobs_short_of_memory +=
                u64::from(waits.memory + waits.fragmentation > Millis::ZERO);
            self.started.extend(self.placed.is_some().then_some((job.id, waits)));
            if group.jobs.is_empty() {
                self.groups.remove(&key);
            }
        }
        if let (Some(ending), Some(placed), Some(lease)) =
            (&job.termination, &mut self.placed, run.allocation.first())
        {
            placed.push(Placed {
                id: job.id,
                name: job.spec.name.clone(),
                node: lease.node,
                local_share: 1.0 - pooled_share(&run.allocation),
                times: [job.submitted, start, ending.at],
                waits: self.started.remove(&job.id).unwrap_or_default(),
            });
        }
    }

    fn hold(&mut self, engine: &Engine, until: Time) {
        let firsts = self.groups.values().filter_map(|group| group.jobs.keys().next());
        let lacks: Vec<_> =
            firsts.map(|&job| (job, query::blocking_resource(engine, job))).collect();
        let blocked = lacks.iter().filter(|(_, lack)| lack.is_some());
        let oldest = blocked.min_by_key(|(job, _)| job).and_then(|&(_, lack)| lack);
        let span = until - engine.now();
        for (Group { clocks, .. }, (_, own)) in self.groups.values_mut().zip(lacks) {
            *match own.or(oldest) {
                Some(BlockingResource::Memory | BlockingResource::LocalMemory) => {
                    &mut clocks.memory
                }
                Some(BlockingResource::Together) => &mut clocks.fragmentation,
                Some(BlockingResource::Cores) => &mut clocks.cores,
                Some(BlockingResource::Gpus) | None => &mut clocks.other,
            } += span;
            clocks.behind += if own.is_none() { span } else { Millis::ZERO };
        }
    }
}
