//! `conservative`: every waiting job holds a reservation, and nothing may delay any of them
//! (Mu'alem and Feitelson, 2001). When a job ends early, each reservation in turn moves up.

mod profile;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::{Policy, PolicyKind, ScorerSource};
use crate::model::{Lease, Millis, NodeId, Rank, Time};
use crate::sched::pass::{PassTxn, View};
use crate::sched::state::{Arrival, ClassDemand, ExpectedEnd, JobInfo, NodeClass};
use profile::{Demand, Demands, Profile};

inventory::submit!(PolicyKind {
    name: "conservative",
    scorer: ScorerSource::Setting,
    build: || Box::<Conservative>::default(),
});

/// Jobs beyond this many wait their turn for a reservation, which bounds the cost of a pass.
const MAX_RESERVATIONS: usize = 4096;
/// How many of the next starts are shown to users.
const ANNOUNCED: usize = 16;

/// A waiting job, and the slot that the profile keeps for it.
#[derive(Clone)]
struct PlannedStart {
    job: JobInfo,
    start: Time,
    end: Time,
    demands: Demands,
}

#[derive(Clone, Default)]
struct Conservative {
    unplanned: BTreeMap<Arrival, JobInfo>,
    planned: BTreeMap<Arrival, PlannedStart>,
    by_start: BTreeSet<(Time, Arrival)>,
    profile: Profile,
    /// The view's generation, if every change since the last pass was a release that the profile foresaw.
    foreseen: Option<u64>,
}

/// A job of no length still needs its place for an instant.
fn length(job: &JobInfo) -> Millis {
    job.length.max(Millis(1))
}

/// How long to reserve for. The job's memory is local, unless a node has too little and it must use a pool.
/// Its GPUs may be of its slowest type.
fn reserved_length(job: &JobInfo, view: View) -> Millis {
    let classes = view.cluster().classes().iter().zip(&view.shape(job).demands);
    let on_class = |(class, demand): (&NodeClass, &Option<ClassDemand>)| {
        let memory = demand.as_ref()?.memory;
        let local_memory = memory.min(class.memory);
        let pool_memory = memory - class.memory;
        Some(job.slowdown_beside_gpus(&[Lease {
            local_memory,
            pool_memory,
            ..Lease::empty(NodeId(0))
        }]))
    };
    let on_slowest = job.slowdown_on_slowest(view.shape(job)).apply(length(job));
    classes.filter_map(on_class).max().unwrap_or_default().apply(on_slowest)
}

impl Policy for Conservative {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        self.unplanned.insert(job.arrival(), *job);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.unplanned.remove(&job.arrival());
        if self.unplan(job.arrival()).is_some() {
            self.foreseen = None;
        }
    }

    fn released(&mut self, job: &JobInfo, _: &[Lease], elapsed: Millis) {
        self.foreseen =
            self.foreseen.filter(|_| job.estimate == Some(elapsed)).map(|count| count + 1);
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let now = txn.now();
        let assignments = txn.view().assignments();
        let overran =
            assignments.iter().next().is_some_and(|assignment| assignment.end.latest() < now);
        let unbounded = assignments
            .iter()
            .next_back()
            .is_some_and(|assignment| assignment.end.latest() == Time::MAX);
        let slipped = self.by_start.first().is_some_and(|&(start, _)| start < now);
        let broken = overran || unbounded || slipped;
        if broken || self.foreseen != Some(txn.view().generation()) {
            self.rebuild(txn, broken);
        }
        self.foreseen = Some(txn.view().generation());

        let due = self.by_start.iter().take_while(|&&(start, _)| start <= now);
        for (_, arrival) in due.copied().collect::<Vec<_>>() {
            let Some(PlannedStart { job, start, end, demands }) = self.unplan(arrival) else {
                continue;
            };
            self.profile.give(&demands, now, start, end);
            self.admit(txn, job);
        }
        let mut after = Bound::Unbounded;
        while self.planned.len() < MAX_RESERVATIONS
            && let Some((&arrival, &job)) = self.unplanned.range((after, Bound::Unbounded)).next()
        {
            after = Bound::Excluded(arrival);
            self.unplanned.remove(&arrival);
            self.admit(txn, job);
        }
        for &(start, (_, id)) in self.by_start.iter().take(ANNOUNCED) {
            txn.announce(id, Some(start).filter(|_| !unbounded));
        }
        if let Some(&(start, _)) = self.by_start.iter().find(|&&(start, _)| start > now) {
            txn.wake_at(start);
        }
    }
}

impl Conservative {
    /// Draws the profile afresh. Reservations move up one at a time, so that none moves back,
    /// unless the plan is `broken` and all are made again in order of submission.
    fn rebuild(&mut self, txn: &PassTxn, broken: bool) {
        let view = txn.view();
        let now = txn.now();
        self.profile = Profile::idle(view.cluster());
        for assignment in view.assignments().iter() {
            let end = match assignment.end {
                // It is being ended, and its release will bring a pass.
                ExpectedEnd::At(end) if end <= now => {
                    now + view.settings().kill_wait.max(Millis::secs(1))
                }
                ExpectedEnd::At(end) => end,
                ExpectedEnd::Unknown { .. } => now + view.settings().assumed_time,
            };
            self.profile.take(&held(txn, &assignment.allocation), now, now, end);
        }
        for lease in view.withheld() {
            self.profile.take(&[Demand::held(view.cluster(), lease)], now, now, now + Millis::MAX);
        }
        self.by_start.clear();
        let planned = std::mem::take(&mut self.planned);
        let stands = |old: &PlannedStart| {
            !broken && old.demands.iter().all(|demand| demand.is_valid(view.cluster()))
        };
        for old in planned.values().filter(|old| stands(old)) {
            self.profile.take(&old.demands, now, old.start, old.end);
        }
        for old in planned.into_values() {
            if stands(&old) {
                self.profile.give(&old.demands, now, old.start, old.end);
            }
            self.reserve(txn, old.job);
        }
    }

    fn unplan(&mut self, arrival: Arrival) -> Option<PlannedStart> {
        let old = self.planned.remove(&arrival)?;
        self.by_start.remove(&(old.start, arrival));
        Some(old)
    }

    /// Starts the job, or tasks of the array, while that delays nobody; then reserves for the rest.
    fn admit(&mut self, txn: &mut PassTxn, job: JobInfo) {
        let now = txn.now();
        let length = length(&job);
        while txn.is_ready(&job) && txn.has_room(&job) {
            let cluster = txn.view().cluster();
            let slowed = |leases: &[Lease]| txn.view().slowdown_on(&job, leases).apply(length);
            let safe = |leases: &[Lease]| {
                // A lease that spills slows the job on its earlier nodes too.
                let from = if slowed(leases) > length { 0 } else { leases.len() - 1 };
                let mut demands = leases[from..].iter().map(|lease| Demand::held(cluster, lease));
                demands.all(|demand| self.profile.is_free(&demand, now, slowed(leases)))
            };
            let Some(leases) = txn.place_if(&job, txn.scorer(), Rank::ANY, txn.end_of(&job), safe)
            else {
                break;
            };
            self.profile.take(&held(txn, &leases), now, now, now + slowed(&leases));
            txn.start(&job, leases);
        }
        if txn.is_waiting(&job) {
            self.reserve(txn, job);
        }
    }

    /// A job that is at its limits, or whose nodes are down, stays without a reservation.
    fn reserve(&mut self, txn: &PassTxn, job: JobInfo) {
        let view = txn.view();
        let now = txn.now();
        let length = reserved_length(&job, view);
        let earliest = || self.profile.earliest(view.cluster(), view.shape(&job), now, length);
        let Some((start, demands)) = txn.is_allowed(&job).then(earliest).flatten() else {
            self.enqueue(&job, view);
            return;
        };
        self.profile.take(&demands, now, start, start + length);
        self.by_start.insert((start, job.arrival()));
        self.planned
            .insert(job.arrival(), PlannedStart { job, start, end: start + length, demands });
    }
}

fn held(txn: &PassTxn, leases: &[Lease]) -> Demands {
    leases.iter().map(|lease| Demand::held(txn.view().cluster(), lease)).collect()
}
