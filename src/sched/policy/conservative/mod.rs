//! `conservative`: every waiting job holds a reservation, and nothing may delay any of them
//! (Mu'alem and Feitelson, 2001). When a job ends early, each reservation in turn moves up.

mod profile;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::Policy;
use crate::model::{JobId, Lease, Millis, NodeId, Rank, Time};
use crate::sched::board::Board;
use crate::sched::cluster::Class;
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;
use crate::sched::holders::End;
use crate::sched::shape::Fit;
use profile::{Demand, Demands, Profile};

/// Jobs beyond this many wait their turn for a reservation, which bounds the cost of a pass.
const MAX_RESERVATIONS: usize = 4096;
/// How many of the next starts are shown to users.
const ANNOUNCED: usize = 16;

type Arrival = (Time, JobId);

#[derive(Clone)]
struct Planned {
    entry: Entry,
    start: Time,
    end: Time,
    demands: Demands,
}

#[derive(Clone, Default)]
pub struct Conservative {
    unplanned: BTreeMap<Arrival, Entry>,
    planned: BTreeMap<Arrival, Planned>,
    by_start: BTreeSet<(Time, Arrival)>,
    profile: Profile,
    /// The board's count of changes, if all have been releases that the profile foresaw.
    foreseen: Option<u64>,
}

/// A job of no length still needs its place for an instant.
fn length(entry: &Entry) -> Millis {
    entry.length.max(Millis(1))
}

/// Its reservation is for local memory, unless the node has too little and it must spill.
fn reserved_length(entry: &Entry, board: &Board) -> Millis {
    let classes = board.cluster.classes().iter().zip(&board.shape(entry).fits);
    let on_class = |(class, fit): (&Class, &Option<Fit>)| {
        let memory = fit.as_ref()?.memory;
        let (local_memory, pool_memory) = (memory.min(class.memory), memory - class.memory);
        Some(entry.stretch(&[Lease { local_memory, pool_memory, ..Lease::empty(NodeId(0)) }]))
    };
    classes.filter_map(on_class).max().unwrap_or_default().apply(length(entry))
}

impl Policy for Conservative {
    fn enqueue(&mut self, entry: &Entry) {
        self.unplanned.insert(entry.arrival(), *entry);
    }

    fn dequeue(&mut self, entry: &Entry) {
        self.unplanned.remove(&entry.arrival());
        if self.unplan(entry.arrival()).is_some() {
            self.foreseen = None;
        }
    }

    fn released(&mut self, entry: &Entry, _: &[Lease], ran: Millis) {
        self.foreseen =
            self.foreseen.filter(|_| entry.estimate == Some(ran)).map(|count| count + 1);
    }

    fn plan(&mut self, draft: &mut Draft) {
        let (now, holders) = (draft.now(), &draft.board().holders);
        let overran = holders.iter().next().is_some_and(|holder| holder.end.latest() < now);
        let unbounded =
            holders.iter().next_back().is_some_and(|holder| holder.end.latest() == Time::MAX);
        let slipped = self.by_start.first().is_some_and(|&(start, _)| start < now);
        let broken = overran || unbounded || slipped;
        if broken || self.foreseen != Some(draft.board().changes()) {
            self.rebuild(draft, broken);
        }
        self.foreseen = Some(draft.board().changes());

        let due = self.by_start.iter().take_while(|&&(start, _)| start <= now);
        for (_, arrival) in due.copied().collect::<Vec<_>>() {
            let Some(Planned { entry, start, end, demands }) = self.unplan(arrival) else {
                continue;
            };
            self.profile.give(&demands, now, start, end);
            self.admit(draft, entry);
        }
        let mut after = Bound::Unbounded;
        while self.planned.len() < MAX_RESERVATIONS
            && let Some((&arrival, &entry)) = self.unplanned.range((after, Bound::Unbounded)).next()
        {
            after = Bound::Excluded(arrival);
            self.unplanned.remove(&arrival);
            self.admit(draft, entry);
        }
        for &(start, (_, job)) in self.by_start.iter().take(ANNOUNCED) {
            draft.announce(job, Some(start).filter(|_| !unbounded));
        }
        if let Some(&(start, _)) = self.by_start.iter().find(|&&(start, _)| start > now) {
            draft.wake_at(start);
        }
    }
}

impl Conservative {
    /// Draws the profile afresh. Reservations move up one at a time, so that none moves back,
    /// unless the plan is `broken` and all are made again in order of submission.
    fn rebuild(&mut self, draft: &Draft, broken: bool) {
        let (board, now) = (draft.board(), draft.now());
        self.profile = Profile::idle(&board.cluster);
        for holder in board.holders.iter() {
            let end = match holder.end {
                // It is being ended, and its release will bring a pass.
                End::At(end) if end <= now => now + board.settings.kill_wait.max(Millis::secs(1)),
                End::At(end) => end,
                End::Unknown { .. } => now + board.settings.assumed_time,
            };
            self.profile.take(&held(draft, &holder.allocation), now, now, end);
        }
        for lease in board.withheld.values() {
            self.profile.take(&[Demand::held(&board.cluster, lease)], now, now, now + Millis::MAX);
        }
        self.by_start.clear();
        let planned = std::mem::take(&mut self.planned);
        let stands = |old: &Planned| {
            !broken && old.demands.iter().all(|demand| demand.is_valid(&board.cluster))
        };
        for old in planned.values().filter(|old| stands(old)) {
            self.profile.take(&old.demands, now, old.start, old.end);
        }
        for old in planned.into_values() {
            if stands(&old) {
                self.profile.give(&old.demands, now, old.start, old.end);
            }
            self.reserve(draft, old.entry);
        }
    }

    fn unplan(&mut self, arrival: Arrival) -> Option<Planned> {
        self.planned.remove(&arrival).inspect(|old| _ = self.by_start.remove(&(old.start, arrival)))
    }

    /// Starts the job, or tasks of the array, while that delays nobody; then reserves for the rest.
    fn admit(&mut self, draft: &mut Draft, entry: Entry) {
        let (now, length) = (draft.now(), length(&entry));
        while draft.is_ready(&entry) && draft.has_room(&entry) {
            let cluster = &draft.board().cluster;
            let slowed = |leases: &[Lease]| entry.stretch(leases).apply(length);
            let safe = |leases: &[Lease]| {
                // A lease that spills slows the job on its earlier nodes too.
                let from = if slowed(leases) > length { 0 } else { leases.len() - 1 };
                let mut demands = leases[from..].iter().map(|lease| Demand::held(cluster, lease));
                demands.all(|demand| self.profile.is_free(&demand, now, slowed(leases)))
            };
            let Some(leases) = draft.place_if(
                &entry,
                draft.board().packing,
                Rank::ANY,
                draft.end_of(&entry),
                safe,
            ) else {
                break;
            };
            self.profile.take(&held(draft, &leases), now, now, now + slowed(&leases));
            draft.start(&entry, leases);
        }
        if draft.is_waiting(&entry) {
            self.reserve(draft, entry);
        }
    }

    /// A job that is at its limits, or whose nodes are down, stays without a reservation.
    fn reserve(&mut self, draft: &Draft, entry: Entry) {
        let (board, now, length) =
            (draft.board(), draft.now(), reserved_length(&entry, draft.board()));
        let earliest = || self.profile.earliest(&board.cluster, board.shape(&entry), now, length);
        let Some((start, demands)) = draft.is_allowed(&entry).then(earliest).flatten() else {
            return self.enqueue(&entry);
        };
        self.profile.take(&demands, now, start, start + length);
        self.by_start.insert((start, entry.arrival()));
        self.planned
            .insert(entry.arrival(), Planned { entry, start, end: start + length, demands });
    }
}

fn held(draft: &Draft, leases: &[Lease]) -> Demands {
    leases.iter().map(|lease| Demand::held(&draft.board().cluster, lease)).collect()
}
