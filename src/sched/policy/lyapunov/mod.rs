//! `lyapunov`: the method of Wang Shan and Nikiforov, "A Lyapunov-based dynamic scheduling algorithm
//! for heterogeneous computing clusters". `docs/policies.md` says how its gaps are filled.

mod estimate;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use super::fifos::{EquivalenceKey, KeyedFifos};
use super::{Policy, PolicyKind, ScorerSource};
use crate::model::{Allocation, JobId, Lease, LyapunovWeight, Millis, Rank};
use crate::sched::pass::{PassTxn, View};
use crate::sched::reserve::{BackfillReservation, ReservationTerms};
use crate::sched::state::{Arrival, JobInfo};

inventory::submit!(PolicyKind {
    name: "lyapunov",
    scorer: ScorerSource::Setting,
    build: || Box::<Lyapunov>::default(),
});

/// Of jobs that differ only in their times, this many that may not start are tried in a pass.
const TRIES: usize = 32;

#[derive(Clone)]
struct Lyapunov {
    queue: KeyedFifos<EquivalenceKey>,
    /// Those that have come since the last pass.
    arrivals: BTreeMap<Arrival, JobInfo>,
    /// The weight on time lost, against the length of the queue.
    v: f64,
    /// Whether a job has ended since the last pass, which is when `v` is tuned.
    released: bool,
}

impl Default for Lyapunov {
    fn default() -> Self {
        Self {
            queue: KeyedFifos::by(EquivalenceKey::of),
            arrivals: BTreeMap::new(),
            v: 1.0,
            released: false,
        }
    }
}

/// One pass, which the paper calls a time slot.
struct Slot<'a, 'b> {
    txn: &'a mut PassTxn<'b>,
    v: f64,
    /// The paper's Q: how many jobs wait.
    backlog: f64,
    /// The mean time that a running job has left.
    mean_left: Millis,
    head: Option<Head>,
}

/// The blocked job with the greatest time loss.
struct Head {
    job: JobInfo,
    /// Its earliest start, if it has one. That is worked out when it is first needed.
    reservation: OnceCell<Option<BackfillReservation>>,
}

impl Policy for Lyapunov {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        self.arrivals.insert(job.arrival(), *job);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.arrivals.remove(&job.arrival());
        self.queue.remove(job);
    }

    fn released(&mut self, _: &JobInfo, _: &[Lease], _: Millis) {
        self.released = true;
    }

    fn weight(&self) -> Option<f64> {
        Some(self.v)
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        for job in std::mem::take(&mut self.arrivals).into_values() {
            txn.start_all(&job);
            if txn.is_waiting(&job) {
                self.queue.insert(&job);
            }
        }
        let LyapunovWeight { least, most, target_queue } = txn.view().settings().lyapunov;
        let backlog = self.queue.len() as f64;
        if std::mem::take(&mut self.released) {
            self.v *= f64::from(target_queue) / (backlog + 1.0);
        }
        self.v = self.v.clamp(least, most);

        let hopeful = |head: &JobInfo| head.can_shrink() || txn.has_room(head);
        if self.queue.heads().any(hopeful) {
            let mean_left = estimate::mean_time_left(txn.view(), txn.now());
            Slot { txn, v: self.v, backlog, mean_left, head: None }.serve(&self.queue);
        }
    }
}

impl Slot<'_, '_> {
    /// Goes through the queue by time loss, the largest first.
    fn serve(&mut self, queue: &KeyedFifos<EquivalenceKey>) {
        let mut line = BTreeMap::new();
        for head in queue.heads() {
            let wait = estimate::expected_wait(head, self.txn.view(), self.mean_left);
            line.insert((head.submitted - wait, head.id), (head, wait, 0));
        }
        while let Some((_, (job, wait, tried))) = line.pop_first() {
            while self.txn.is_ready(job) && self.start(job).is_some() {}
            let tried = tried + usize::from(self.txn.is_waiting(job));
            let fits = self.txn.has_room(job);
            if self.txn.is_ready(job) && !fits {
                self.head.get_or_insert(Head { job: *job, reservation: OnceCell::new() });
            }
            let goes_on = self.txn.is_allowed(job) && (fits || job.can_shrink()) && tried < TRIES;
            let next = queue.behind(job).filter(|_| goes_on);
            line.extend(next.map(|next| ((next.submitted - wait, next.id), (next, wait, tried))));
        }
    }

    /// Starts the job if that has no more drift plus penalty than leaving it to wait.
    fn start(&mut self, job: &JobInfo) -> Option<JobId> {
        let shrunk = if self.txn.has_room(job) {
            None
        } else {
            Some(estimate::grant(job, self.txn.view(), self.mean_left)?)
        };
        let txn = &*self.txn;
        let now = txn.now();
        let end = txn.end_of(job);
        let place = |accept: &dyn Fn(&[Lease]) -> bool| -> Option<Allocation> {
            match shrunk {
                Some(cores) => txn.place_shrunk(job, cores, accept),
                None => txn.place_if(job, txn.scorer(), Rank::ANY, end, accept),
            }
        };
        let head = self.head.as_ref().and_then(|head| {
            head.reservation
                .get_or_init(|| {
                    txn.view().earliest_reservation(&head.job, now, ReservationTerms::PLAIN)
                })
                .as_ref()
        });
        let harmless = |leases: &[Lease]| {
            head.is_none_or(|head| {
                !txn.view().delays(head, leases, txn.slowed_end(job, leases, end))
            })
        };
        if let Some(leases) = place(&harmless) {
            return self.txn.start(job, leases);
        }
        // Serving one more job lowers the drift by Q. The head loses the time by which this one
        // outlasts its start, and this one is spared the wait until then.
        let leases = place(&|_| true)?;
        let due = head?.at;
        let lost =
            (now + self.txn.view().slowdown_on(job, &leases).apply(job.length) - due) - (due - now);
        if -self.backlog + self.v * lost.as_hours() > 0.0 {
            return None;
        }
        // This start delays the head, so its own must be worked out again.
        if let Some(head) = &mut self.head {
            head.reservation.take();
        }
        self.txn.start(job, leases)
    }
}
