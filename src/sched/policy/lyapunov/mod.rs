//! `lyapunov`: the method of Wang Shan and Nikiforov, "A Lyapunov-based dynamic scheduling algorithm
//! for heterogeneous computing clusters". `docs/scheduling.md` says how its gaps are filled.

mod estimate;

use std::collections::BTreeMap;

use super::Policy;
use super::lanes::{Alike, Lanes, alike};
use crate::model::{Allocation, JobId, Lease, LyapunovWeight, Millis, Rank, Time};
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;
use crate::sched::reservation::Reservation;

/// Of jobs that differ only in their times, this many that may not start are tried in a pass.
const TRIES: usize = 32;

#[derive(Clone)]
pub struct Lyapunov {
    queue: Lanes<Alike>,
    /// Those that have come since the last pass.
    arrivals: BTreeMap<(Time, JobId), Entry>,
    /// The weight on time lost, against the length of the queue.
    v: f64,
    released: bool,
}

impl Default for Lyapunov {
    fn default() -> Self {
        Self { queue: Lanes::by(alike), arrivals: BTreeMap::new(), v: 1.0, released: false }
    }
}

/// The decisions of one pass.
struct Slot<'a, 'b> {
    draft: &'a mut Draft<'b>,
    v: f64,
    backlog: f64,
    mean_left: Millis,
    /// The blocked job with the greatest time loss, and its earliest start once that is worked out.
    head: Option<(Entry, Option<Option<Reservation>>)>,
}

impl Policy for Lyapunov {
    fn enqueue(&mut self, entry: &Entry) {
        self.arrivals.insert(entry.arrival(), *entry);
    }

    fn dequeue(&mut self, entry: &Entry) {
        self.arrivals.remove(&entry.arrival());
        self.queue.remove(entry);
    }

    fn released(&mut self, _: &Entry, _: &[Lease], _: Millis) {
        self.released = true;
    }

    fn weight(&self) -> Option<f64> {
        Some(self.v)
    }

    fn plan(&mut self, draft: &mut Draft) {
        for entry in std::mem::take(&mut self.arrivals).into_values() {
            draft.start_all(&entry);
            if draft.is_waiting(&entry) {
                self.queue.insert(&entry);
            }
        }
        let LyapunovWeight { least, most, target_queue } = draft.board().settings.lyapunov;
        let backlog = self.queue.len() as f64;
        if std::mem::take(&mut self.released) {
            self.v *= f64::from(target_queue) / (backlog + 1.0);
        }
        self.v = self.v.clamp(least, most);

        let hopeful = |head: &Entry| head.can_shrink() || draft.has_room(head);
        if self.queue.heads().any(hopeful) {
            let mean_left = estimate::mean_time_left(draft.board(), draft.now());
            Slot { draft, v: self.v, backlog, mean_left, head: None }.serve(&self.queue);
        }
    }
}

impl Slot<'_, '_> {
    /// Goes through the queue by time loss, the largest first.
    fn serve(&mut self, queue: &Lanes<Alike>) {
        let mut line = BTreeMap::new();
        for head in queue.heads() {
            let wait = estimate::expected_wait(head, self.draft.board(), self.mean_left);
            line.insert((head.submitted - wait, head.id), (head, wait, 0));
        }
        while let Some((_, (entry, wait, tried))) = line.pop_first() {
            while self.draft.is_ready(entry) && self.start(entry).is_some() {}
            let tried = tried + usize::from(self.draft.is_waiting(entry));
            let fits = self.draft.has_room(entry);
            if self.draft.is_ready(entry) && !fits {
                self.head.get_or_insert((*entry, None));
            }
            let goes_on =
                self.draft.is_allowed(entry) && (fits || entry.can_shrink()) && tried < TRIES;
            let next = queue.behind(entry).filter(|_| goes_on);
            line.extend(next.map(|next| ((next.submitted - wait, next.id), (next, wait, tried))));
        }
    }

    /// Starts the job if that has no more drift plus penalty than leaving it to wait.
    fn start(&mut self, entry: &Entry) -> Option<JobId> {
        let shrunk = match self.draft.has_room(entry) {
            true => None,
            false => Some(estimate::grant(entry, self.draft.board(), self.mean_left)?),
        };
        let (draft, end) = (&*self.draft, self.draft.end_of(entry));
        let place = |accept: &dyn Fn(&[Lease]) -> bool| -> Option<Allocation> {
            match shrunk {
                Some(cores) => draft.place_shrunk(entry, cores, accept),
                None => draft.place_if(entry, draft.board().packing, Rank::ANY, end, accept),
            }
        };
        let (board, now) = (draft.board(), draft.now());
        let head = self.head.as_mut().and_then(|(head, start)| {
            start.get_or_insert_with(|| Reservation::earliest(board, head, now)).as_ref()
        });
        let harmless = |leases: &[Lease]| {
            head.is_none_or(|head| head.allows(board, leases, draft.slowed_end(entry, leases, end)))
        };
        if let Some(leases) = place(&harmless) {
            return self.draft.start(entry, leases);
        }
        // Serving one more job lowers the drift by Q. The head loses the time by which this one
        // outlasts its start, and this one is spared the wait until then.
        let (leases, due) = (place(&|_| true)?, head?.at);
        let lost = (now + entry.stretch(&leases).apply(entry.length) - due) - (due - now);
        if -self.backlog + self.v * lost.as_hours() > 0.0 {
            return None;
        }
        self.head.iter_mut().for_each(|(_, start)| *start = None);
        self.draft.start(entry, leases)
    }
}
