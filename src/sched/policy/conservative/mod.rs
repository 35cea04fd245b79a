//! `conservative`: every waiting job holds a reservation, and nothing may delay any of them
//! (Mu'alem and Feitelson, 2001). When a job ends early, each reservation in turn moves up.

mod profile;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::Policy;
use crate::model::{JobId, Lease, Millis, NodeId, Rank, Time};
use crate::sched::assignments::ExpectedEnd;
use crate::sched::cluster::NodeClass;
use crate::sched::job_info::JobInfo;
use crate::sched::shape::ClassDemand;
use crate::sched::state::SchedState;
use crate::sched::txn::PassTxn;
use profile::{Demand, Demands, Profile};

/// Jobs beyond this many wait their turn for a reservation, which bounds the cost of a pass.
const MAX_RESERVATIONS: usize = 4096;
/// How many of the next starts are shown to users.
const ANNOUNCED: usize = 16;

type Arrival = (Time, JobId);

#[derive(Clone)]
struct Planned {
    info: JobInfo,
    start: Time,
    end: Time,
    demands: Demands,
}

#[derive(Clone, Default)]
pub struct Conservative {
    unplanned: BTreeMap<Arrival, JobInfo>,
    planned: BTreeMap<Arrival, Planned>,
    by_start: BTreeSet<(Time, Arrival)>,
    profile: Profile,
    /// The board's count of changes, if all have been releases that the profile foresaw.
    foreseen: Option<u64>,
}

/// A job of no length still needs its place for an instant.
fn length(info: &JobInfo) -> Millis {
    info.length.max(Millis(1))
}

/// Its reservation is for local memory, unless the node has too little and it must spill.
fn reserved_length(info: &JobInfo, state: &SchedState) -> Millis {
    let classes = state.cluster.classes().iter().zip(&state.shape(info).fits);
    let on_class = |(class, fit): (&NodeClass, &Option<ClassDemand>)| {
        let memory = fit.as_ref()?.memory;
        let (local_memory, pool_memory) = (memory.min(class.memory), memory - class.memory);
        Some(info.stretch(&[Lease { local_memory, pool_memory, ..Lease::empty(NodeId(0)) }]))
    };
    classes.filter_map(on_class).max().unwrap_or_default().apply(length(info))
}

impl Policy for Conservative {
    fn enqueue(&mut self, info: &JobInfo) {
        self.unplanned.insert(info.arrival(), *info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.unplanned.remove(&info.arrival());
        if self.unplan(info.arrival()).is_some() {
            self.foreseen = None;
        }
    }

    fn released(&mut self, info: &JobInfo, _: &[Lease], ran: Millis) {
        self.foreseen = self.foreseen.filter(|_| info.estimate == Some(ran)).map(|count| count + 1);
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let (now, assignments) = (txn.now(), &txn.state().assignments);
        let overran =
            assignments.iter().next().is_some_and(|assignment| assignment.end.latest() < now);
        let unbounded = assignments
            .iter()
            .next_back()
            .is_some_and(|assignment| assignment.end.latest() == Time::MAX);
        let slipped = self.by_start.first().is_some_and(|&(start, _)| start < now);
        let broken = overran || unbounded || slipped;
        if broken || self.foreseen != Some(txn.state().changes()) {
            self.rebuild(txn, broken);
        }
        self.foreseen = Some(txn.state().changes());

        let due = self.by_start.iter().take_while(|&&(start, _)| start <= now);
        for (_, arrival) in due.copied().collect::<Vec<_>>() {
            let Some(Planned { info, start, end, demands }) = self.unplan(arrival) else {
                continue;
            };
            self.profile.give(&demands, now, start, end);
            self.admit(txn, info);
        }
        let mut after = Bound::Unbounded;
        while self.planned.len() < MAX_RESERVATIONS
            && let Some((&arrival, &info)) = self.unplanned.range((after, Bound::Unbounded)).next()
        {
            after = Bound::Excluded(arrival);
            self.unplanned.remove(&arrival);
            self.admit(txn, info);
        }
        for &(start, (_, job)) in self.by_start.iter().take(ANNOUNCED) {
            txn.announce(job, Some(start).filter(|_| !unbounded));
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
        let (state, now) = (txn.state(), txn.now());
        self.profile = Profile::idle(&state.cluster);
        for assignment in state.assignments.iter() {
            let end = match assignment.end {
                // It is being ended, and its release will bring a pass.
                ExpectedEnd::At(end) if end <= now => {
                    now + state.settings.kill_wait.max(Millis::secs(1))
                }
                ExpectedEnd::At(end) => end,
                ExpectedEnd::Unknown { .. } => now + state.settings.assumed_time,
            };
            self.profile.take(&held(txn, &assignment.allocation), now, now, end);
        }
        for lease in state.withheld.values() {
            self.profile.take(&[Demand::held(&state.cluster, lease)], now, now, now + Millis::MAX);
        }
        self.by_start.clear();
        let planned = std::mem::take(&mut self.planned);
        let stands = |old: &Planned| {
            !broken && old.demands.iter().all(|demand| demand.is_valid(&state.cluster))
        };
        for old in planned.values().filter(|old| stands(old)) {
            self.profile.take(&old.demands, now, old.start, old.end);
        }
        for old in planned.into_values() {
            if stands(&old) {
                self.profile.give(&old.demands, now, old.start, old.end);
            }
            self.reserve(txn, old.info);
        }
    }

    fn unplan(&mut self, arrival: Arrival) -> Option<Planned> {
        self.planned.remove(&arrival).inspect(|old| _ = self.by_start.remove(&(old.start, arrival)))
    }

    /// Starts the job, or tasks of the array, while that delays nobody; then reserves for the rest.
    fn admit(&mut self, txn: &mut PassTxn, info: JobInfo) {
        let (now, length) = (txn.now(), length(&info));
        while txn.is_ready(&info) && txn.has_room(&info) {
            let cluster = &txn.state().cluster;
            let slowed = |leases: &[Lease]| info.stretch(leases).apply(length);
            let safe = |leases: &[Lease]| {
                // A lease that spills slows the job on its earlier nodes too.
                let from = if slowed(leases) > length { 0 } else { leases.len() - 1 };
                let mut demands = leases[from..].iter().map(|lease| Demand::held(cluster, lease));
                demands.all(|demand| self.profile.is_free(&demand, now, slowed(leases)))
            };
            let Some(leases) =
                txn.place_if(&info, txn.state().scorer, Rank::ANY, txn.end_of(&info), safe)
            else {
                break;
            };
            self.profile.take(&held(txn, &leases), now, now, now + slowed(&leases));
            txn.start(&info, leases);
        }
        if txn.is_waiting(&info) {
            self.reserve(txn, info);
        }
    }

    /// A job that is at its limits, or whose nodes are down, stays without a reservation.
    fn reserve(&mut self, txn: &PassTxn, info: JobInfo) {
        let (state, now, length) = (txn.state(), txn.now(), reserved_length(&info, txn.state()));
        let earliest = || self.profile.earliest(&state.cluster, state.shape(&info), now, length);
        let Some((start, demands)) = txn.is_allowed(&info).then(earliest).flatten() else {
            return self.enqueue(&info);
        };
        self.profile.take(&demands, now, start, start + length);
        self.by_start.insert((start, info.arrival()));
        self.planned.insert(info.arrival(), Planned { info, start, end: start + length, demands });
    }
}

fn held(txn: &PassTxn, leases: &[Lease]) -> Demands {
    leases.iter().map(|lease| Demand::held(&txn.state().cluster, lease)).collect()
}
