//! Local and pooled memory as ranked goods: who goes on a pool, and who comes off it.

use smallvec::SmallVec;

use super::market::Market;
use crate::model::{JobId, Memory, Millis, NodeId, SlowdownCurve, Time};
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;
use crate::sched::reservation::Reservation;
use crate::sched::shape::ShapeId;
use crate::sched::spill::Spill;

/// A job that is barely hurt goes to a pool first if that costs it no more than this,
const TRIFLE: Millis = Millis::secs(10);
/// or once this share of the cluster's local memory is leased.
const TIGHT: f64 = 0.8;

/// For each shape that a pass has asked about, when local memory would hold it.
pub type Forecasts = SmallVec<[(ShapeId, Time); 2]>;

/// The job's curve, if it has a choice between the two kinds of memory.
fn curve(entry: &Entry, draft: &Draft) -> Option<SlowdownCurve> {
    let shape = draft.board().shape(entry);
    entry.curve.filter(|_| shape.poolable > Memory::ZERO && shape.possible_locally)
}

/// The share of the cluster's local memory that is leased.
fn pressure(draft: &Draft) -> f64 {
    let board = draft.board();
    1.0 - board.capacity.total_free().memory.0 as f64 / board.size.memory.0.max(1) as f64
}

/// It may spill as far as costs it less than `wait`.
fn spilling_within(entry: &Entry, curve: SlowdownCurve, wait: Millis, draft: &Draft) -> Entry {
    let share = curve.share_within(wait.0 as f64 / entry.length.0.max(1) as f64);
    let memory = draft.board().shape(entry).least(Memory::ZERO).memory;
    let most = if share < 1.0 { Memory((memory.0 as f64 * share) as u64) } else { Memory::MAX };
    Entry { spill: Spill::up_to(most), ..*entry }
}

/// Terms that the job will accept in every later pass, so that a reservation can rest on them.
pub fn lasting_terms(entry: &Entry, draft: &Draft) -> Entry {
    match curve(entry, draft) {
        Some(curve) if !entry.is_barely_hurt() => {
            spilling_within(entry, curve, draft.now() - entry.eligible, draft)
        }
        _ => *entry,
    }
}

/// Whether some running job should have local memory that is free.
pub fn any_would_gain(draft: &mut Draft) -> bool {
    while let Some(&node) = draft.board().holders.eased.first() {
        if !offers(node, draft).is_empty() {
            return true;
        }
        draft.dismiss_eased(node);
    }
    false
}

impl Market<'_, '_> {
    /// The job, with the terms on which it takes pooled memory now.
    pub(super) fn with_terms(&mut self, entry: &Entry) -> Entry {
        let Some(curve) = curve(entry, self.draft) else { return *entry };
        if entry.is_barely_hurt() {
            let trifling = entry.length.scaled(curve.excess(1.0)) <= TRIFLE;
            let first = trifling || pressure(self.draft) > TIGHT;
            return Entry { spill: if first { Spill::FIRST } else { Spill::AS_NEEDED }, ..*entry };
        }
        let (local, now) = (Entry { spill: Spill::NEVER, ..*entry }, self.draft.now());
        let waited = now - entry.eligible;
        if self.draft.has_room(&local) || !self.draft.has_room(entry) {
            return spilling_within(entry, curve, waited, self.draft);
        }
        // The forecast ignores the jobs ahead, so a job that keeps being passed counts its past wait.
        let wait = waited.max(self.local_start(&local) - now);
        spilling_within(entry, curve, wait, self.draft)
    }

    /// The earliest that local memory would hold the job, if no other came first.
    fn local_start(&mut self, local: &Entry) -> Time {
        if let Some(&(_, start)) = self.forecasts.iter().find(|known| known.0 == local.shape) {
            return start;
        }
        let found = Reservation::earliest(self.draft.board(), local, self.draft.now());
        // The jobs that it waits for have no limit, so it looks again then.
        if let Some(guess) = found.as_ref().filter(|found| found.start().is_none()) {
            self.draft.wake_at(guess.at);
        }
        let start = found.map_or(Time::MAX, |found| found.at);
        self.forecasts.push((local.shape, start));
        start
    }

    /// Hands the local memory that no waiting job took to the jobs that a pool slows. Returns
    /// whether there were any.
    pub fn promote(&mut self) -> bool {
        let mut promoted = false;
        for node in self.draft.board().holders.eased.clone() {
            let mut refused = false;
            for (job, amount) in offers(node, self.draft) {
                let done = self.draft.promote(job, node, amount).is_some();
                (promoted, refused) = (promoted || done, refused || !done);
            }
            if !refused {
                self.draft.dismiss_eased(node);
            }
        }
        promoted
    }
}

/// Who should have how much of the node's free local memory.
fn offers(node: NodeId, draft: &Draft) -> Vec<(JobId, Memory)> {
    let (board, now) = (draft.board(), draft.now());
    let (mut free, mut offers) = (board.books().node(node).memory, Vec::new());
    for holder in board.holders.slowed_on(node) {
        if free == Memory::ZERO {
            break;
        }
        let Some(lease) = holder.allocation.iter().find(|lease| lease.node == node) else {
            continue;
        };
        let lasts = holder.end.latest() > now + board.settings.move_cost;
        if lasts && free * 2 >= lease.pool_memory {
            offers.push((holder.entry.id, free.min(lease.pool_memory)));
            free -= lease.pool_memory;
        }
    }
    offers
}
