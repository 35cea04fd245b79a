//! `lyapunov`: the method of Wang Shan and Nikiforov, "A Lyapunov-based dynamic scheduling algorithm
//! for heterogeneous computing clusters". `docs/scheduling.md` says how its gaps are filled.

mod estimate;

use std::collections::BTreeMap;

use super::Policy;
use super::fifos::{EquivalenceKey, KeyedFifos, equivalence_key};
use crate::model::{Allocation, JobId, Lease, LyapunovWeight, Millis, Rank, Time};
use crate::sched::backfill::BackfillReservation;
use crate::sched::job_info::JobInfo;
use crate::sched::txn::PassTxn;

/// Of jobs that differ only in their times, this many that may not start are tried in a pass.
const TRIES: usize = 32;

#[derive(Clone)]
pub struct Lyapunov {
    queue: KeyedFifos<EquivalenceKey>,
    /// Those that have come since the last pass.
    arrivals: BTreeMap<(Time, JobId), JobInfo>,
    /// The weight on time lost, against the length of the queue.
    v: f64,
    released: bool,
}

impl Default for Lyapunov {
    fn default() -> Self {
        Self {
            queue: KeyedFifos::by(equivalence_key),
            arrivals: BTreeMap::new(),
            v: 1.0,
            released: false,
        }
    }
}

/// The decisions of one pass.
struct Slot<'a, 'b> {
    txn: &'a mut PassTxn<'b>,
    v: f64,
    backlog: f64,
    mean_left: Millis,
    /// The blocked job with the greatest time loss, and its earliest start once that is worked out.
    head: Option<(JobInfo, Option<Option<BackfillReservation>>)>,
}

impl Policy for Lyapunov {
    fn enqueue(&mut self, info: &JobInfo) {
        self.arrivals.insert(info.arrival(), *info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.arrivals.remove(&info.arrival());
        self.queue.remove(info);
    }

    fn released(&mut self, _: &JobInfo, _: &[Lease], _: Millis) {
        self.released = true;
    }

    fn weight(&self) -> Option<f64> {
        Some(self.v)
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        for info in std::mem::take(&mut self.arrivals).into_values() {
            txn.start_all(&info);
            if txn.is_waiting(&info) {
                self.queue.insert(&info);
            }
        }
        let LyapunovWeight { least, most, target_queue } = txn.state().settings.lyapunov;
        let backlog = self.queue.len() as f64;
        if std::mem::take(&mut self.released) {
            self.v *= f64::from(target_queue) / (backlog + 1.0);
        }
        self.v = self.v.clamp(least, most);

        let hopeful = |head: &JobInfo| head.can_shrink() || txn.has_room(head);
        if self.queue.heads().any(hopeful) {
            let mean_left = estimate::mean_time_left(txn.state(), txn.now());
            Slot { txn, v: self.v, backlog, mean_left, head: None }.serve(&self.queue);
        }
    }
}

impl Slot<'_, '_> {
    /// Goes through the queue by time loss, the largest first.
    fn serve(&mut self, queue: &KeyedFifos<EquivalenceKey>) {
        let mut line = BTreeMap::new();
        for head in queue.heads() {
            let wait = estimate::expected_wait(head, self.txn.state(), self.mean_left);
            line.insert((head.submitted - wait, head.id), (head, wait, 0));
        }
        while let Some((_, (info, wait, tried))) = line.pop_first() {
            while self.txn.is_ready(info) && self.start(info).is_some() {}
            let tried = tried + usize::from(self.txn.is_waiting(info));
            let fits = self.txn.has_room(info);
            if self.txn.is_ready(info) && !fits {
                self.head.get_or_insert((*info, None));
            }
            let goes_on = self.txn.is_allowed(info) && (fits || info.can_shrink()) && tried < TRIES;
            let next = queue.behind(info).filter(|_| goes_on);
            line.extend(next.map(|next| ((next.submitted - wait, next.id), (next, wait, tried))));
        }
    }

    /// Starts the job if that has no more drift plus penalty than leaving it to wait.
    fn start(&mut self, info: &JobInfo) -> Option<JobId> {
        let shrunk = match self.txn.has_room(info) {
            true => None,
            false => Some(estimate::grant(info, self.txn.state(), self.mean_left)?),
        };
        let (txn, end) = (&*self.txn, self.txn.end_of(info));
        let place = |accept: &dyn Fn(&[Lease]) -> bool| -> Option<Allocation> {
            match shrunk {
                Some(cores) => txn.place_shrunk(info, cores, accept),
                None => txn.place_if(info, txn.state().scorer, Rank::ANY, end, accept),
            }
        };
        let (state, now) = (txn.state(), txn.now());
        let head = self.head.as_mut().and_then(|(head, start)| {
            start.get_or_insert_with(|| BackfillReservation::earliest(state, head, now)).as_ref()
        });
        let harmless = |leases: &[Lease]| {
            head.is_none_or(|head| head.allows(state, leases, txn.slowed_end(info, leases, end)))
        };
        if let Some(leases) = place(&harmless) {
            return self.txn.start(info, leases);
        }
        // Serving one more job lowers the drift by Q. The head loses the time by which this one
        // outlasts its start, and this one is spared the wait until then.
        let (leases, due) = (place(&|_| true)?, head?.at);
        let lost = (now + info.stretch(&leases).apply(info.length) - due) - (due - now);
        if -self.backlog + self.v * lost.as_hours() > 0.0 {
            return None;
        }
        self.head.iter_mut().for_each(|(_, start)| *start = None);
        self.txn.start(info, leases)
    }
}
