//! The state of one `ttcc` pass, and the turn of a waiting job.

use std::ops::ControlFlow;

use super::cycles::Turn;
use super::line::Line;
use super::memory::{self, Forecasts};
use super::prospects::{self, Mover};
use super::queue::Queue;
use crate::model::{JobId, Lease, Name, Rank};
use crate::sched::draft::{Draft, Mark};
use crate::sched::entry::Entry;
use crate::sched::holders::{End, Holder};
use crate::sched::place::Packing;
use crate::sched::reservation::Reservation;

/// How many times one pass may lift a job in search of a chain. Each time, a search may look at
/// every node, so a large cluster gets fewer.
fn effort(nodes: usize, most: usize) -> usize {
    (64_000 / nodes.max(1)).max(16).min(most)
}

/// With more buckets than this, nobody gives way to backfill: to find who is next to ask would mean
/// opening them all.
const CROWD: usize = 1024;

/// How a pass saves time. Only `most_effort` can change its plan.
#[derive(Clone, Copy)]
pub struct Haste {
    /// With no more buckets than this, it costs less to open them all than to keep their ceilings.
    pub opens_up_to: usize,
    pub shortcuts: bool,
    pub most_effort: usize,
}

impl Default for Haste {
    fn default() -> Self {
        Self { opens_up_to: 32, shortcuts: true, most_effort: 4000 }
    }
}

pub struct Market<'a, 'b> {
    pub draft: &'a mut Draft<'b>,
    pub queue: &'a mut Queue,
    pub(super) line: Line,
    /// Running jobs that may move and have not yet had their turn.
    pub(super) movers: Vec<Mover>,
    /// Running jobs that may move and, so far, stay.
    pub(super) stayers: Vec<Mover>,
    /// Jobs given leases in this pass. Nothing is launched yet, so they can be rearranged for free.
    pub(super) placed: Vec<JobId>,
    /// Owners' jobs that have gone out of turn. One whose start is undone goes back in the queue.
    pub(super) claimants: Vec<Entry>,
    /// The turns in progress: each job waits on the next.
    pub(super) turns: Vec<Turn>,
    pub(super) effort: usize,
    /// Whether this turn's searches for chains have left nothing untried.
    pub(super) thorough: bool,
    /// Whether jobs chose out of order, which may have left gains on the table.
    pub(super) unsettled: bool,
    /// Whether owners' jobs go first on their nodes. An overdue job overrides that.
    pub(super) owners_first: bool,
    pub(super) forecasts: Forecasts,
    /// Whether to skip turns that would come to nothing. Only the tests' plain version does not.
    pub(super) shortcuts: bool,
}

/// A state of the market to which it can return.
pub(super) struct Checkpoint {
    pub mark: Mark,
    movers: Vec<Mover>,
    stayers: Vec<Mover>,
    turns: Vec<Turn>,
    placed: usize,
    pub claimants: usize,
}

impl<'a, 'b> Market<'a, 'b> {
    /// Absent if nothing could start or move.
    pub fn open(draft: &'a mut Draft<'b>, queue: &'a mut Queue, haste: Haste) -> Option<Self> {
        let movers = prospects::movers(draft);
        let idle = movers.is_empty() && !memory::any_would_gain(draft);
        if idle && !queue.racks().iter().any(|rack| draft.has_room(&rack.like)) {
            return None;
        }
        let viable = |entry: &Entry| !movers.is_empty() || in_reach(draft, entry);
        let lazy = queue.bucket_count() > haste.opens_up_to;
        Some(Self {
            line: Line::form(queue, draft, lazy, viable),
            shortcuts: haste.shortcuts,
            unsettled: !movers.is_empty(),
            owners_first: draft.board().has_owners,
            effort: effort(draft.board().cluster.len(), haste.most_effort),
            thorough: true,
            draft,
            queue,
            movers,
            stayers: Vec::new(),
            placed: Vec::new(),
            claimants: Vec::new(),
            turns: Vec::new(),
            forecasts: Forecasts::default(),
        })
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            mark: self.draft.mark(),
            movers: self.movers.clone(),
            stayers: self.stayers.clone(),
            turns: self.turns.clone(),
            placed: self.placed.len(),
            claimants: self.claimants.len(),
        }
    }

    pub(super) fn roll_back(&mut self, to: Checkpoint) {
        self.draft.undo_to(to.mark);
        (self.movers, self.stayers, self.turns) = (to.movers, to.stayers, to.turns);
        self.placed.truncate(to.placed);
        for entry in self.claimants.drain(to.claimants..) {
            self.queue.insert(&entry);
            self.line.recall(entry.id);
        }
    }

    /// Gives a waiting job its turn. Returns whether it, or one task of it, started.
    pub fn serve(&mut self, entry: &Entry) -> bool {
        let (asked, entry) = (entry, &self.with_terms(entry));
        let may_trade = self.owners_first || !self.movers.is_empty() || self.anyone_can_give_way();
        let started = if may_trade {
            let hopeful = !self.movers.is_empty()
                || (in_reach(self.draft, entry) && self.might_find_room(entry));
            hopeful && self.waiting_turn(entry)
        } else {
            let found = self.draft.place(entry, Packing::Preferred);
            let job = found.and_then(|leases| self.draft.start(entry, leases));
            self.placed.extend(job);
            job.is_some()
        };
        if started {
            self.draft.unreserve(entry.id);
            self.line.started(asked, self.queue, self.draft);
        }
        started
    }

    /// Gives a job its turn ahead of the nodes' owners.
    pub fn serve_first(&mut self, entry: &Entry) -> bool {
        self.queue
            .place_of(entry)
            .into_iter()
            .for_each(|place| self.line.open(place, self.queue, self.draft));
        let owners_first = std::mem::replace(&mut self.owners_first, false);
        let started = self.serve(entry);
        self.owners_first = owners_first;
        started
    }

    /// A job could not be placed. It gets a reservation unless one that it competes with stands.
    pub fn block(&mut self, entry: &Entry) -> bool {
        if self.is_behind_reservation(entry) {
            return false;
        }
        self.serve_owners_at_home();
        self.reserve(entry)
    }

    pub fn reserve(&mut self, entry: &Entry) -> bool {
        if self.is_behind_reservation(entry) {
            return false;
        }
        // The nodes that could hold it locally may all be down.
        let terms = memory::lasting_terms(entry, self.draft);
        self.draft.reserve(&terms) || (terms.spill != entry.spill && self.draft.reserve(entry))
    }

    pub fn is_behind_reservation(&self, entry: &Entry) -> bool {
        self.draft.reservations().iter().any(|held| self.competes(held, entry))
    }

    fn competes(&self, held: &Reservation, entry: &Entry) -> bool {
        let board = self.draft.board();
        board.shape(&held.entry).footprint.meets(board.shape(entry).footprint)
    }

    /// Serves the rest of the line, around the reservations.
    pub fn backfill(&mut self) {
        let board = self.draft.board();
        let reserved = self.draft.reservations().iter();
        let reserved = reserved.map(|held| board.shape(&held.entry).footprint).collect();
        let draft = &mut *self.draft;
        self.line.keep(self.queue, |entry| {
            in_reach(draft, entry) || !draft.board().shape(entry).footprint.meets(reserved)
        });
        let kept =
            if self.queue.bucket_count() > CROWD { std::mem::take(&mut self.effort) } else { 0 };
        self.give_turns(Self::worth_backfilling, |market, entry| {
            if !market.serve(entry) {
                market.block(entry);
            }
            ControlFlow::Continue(())
        });
        self.effort += kept;
    }

    /// Lets owners' jobs that fit on their own nodes start before a reservation can cover those.
    fn serve_owners_at_home(&mut self) {
        while self.owners_first && self.turns.is_empty() {
            let draft = &*self.draft;
            let fits_at_home = |entry: &Entry| {
                let Some(account) = self::account(draft, entry) else { return false };
                let own = |leases: &[Lease]| {
                    leases.iter().all(|lease| owner(draft, lease) == Some(account))
                };
                draft
                    .place_if(entry, Packing::FirstFit, Rank::ANY, draft.end_of(entry), own)
                    .is_some()
            };
            let Some(entry) = self.line.pop_if(draft, fits_at_home) else { return };
            self.unsettled = true;
            self.serve(&entry);
        }
    }

    /// When a running job would end if it moved now, and then ran at full speed.
    pub(super) fn end_after_move(&self, holder: &Holder) -> End {
        match self.draft.unslowed_end(holder) {
            End::At(end) => End::At(end + self.draft.board().settings.move_cost),
            End::Unknown { .. } => End::Unknown { started: self.draft.now() },
        }
    }
}

pub(super) fn account<'d>(draft: &'d Draft, entry: &Entry) -> Option<&'d Name> {
    entry.account.map(|account| draft.board().tenants.name(account))
}

pub(super) fn owner<'d>(draft: &'d Draft, lease: &Lease) -> Option<&'d Name> {
    draft.board().cluster.node(lease.node).spec.owner.as_ref()
}

/// Whether enough is free in all for the job. Rearranging other jobs cannot add to that.
pub(super) fn in_reach(draft: &Draft, entry: &Entry) -> bool {
    draft.board().capacity.total_free().covers(draft.board().shape(entry).least_in_all())
}
