//! The state of one `ttcc` pass, and the turn of a waiting job.

use std::ops::ControlFlow;

use super::cycles::Turn;
use super::line::Line;
use super::memory::{self, Forecasts};
use super::prospects::{self, Mover};
use super::queue::Queue;
use crate::model::{JobId, Lease, Name, Rank};
use crate::sched::pass::{PassTxn, Savepoint};
use crate::sched::place::NodeScorer;
use crate::sched::reserve::BackfillReservation;
use crate::sched::state::{Assignment, ExpectedEnd, JobInfo};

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
    pub txn: &'a mut PassTxn<'b>,
    pub queue: &'a mut Queue,
    pub(super) line: Line,
    /// Running jobs that may move and have not yet had their turn.
    pub(super) movers: Vec<Mover>,
    /// Running jobs that may move and, so far, stay.
    pub(super) stayers: Vec<Mover>,
    /// Jobs given leases in this pass. Nothing is launched yet, so they can be rearranged for free.
    pub(super) placed: Vec<JobId>,
    /// Owners' jobs that have gone out of turn. One whose start is undone goes back in the queue.
    pub(super) claimants: Vec<JobInfo>,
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
    pub savepoint: Savepoint,
    movers: Vec<Mover>,
    stayers: Vec<Mover>,
    turns: Vec<Turn>,
    placed: usize,
    pub claimants: usize,
}

impl<'a, 'b> Market<'a, 'b> {
    /// Absent if nothing could start or move.
    pub fn open(txn: &'a mut PassTxn<'b>, queue: &'a mut Queue, haste: Haste) -> Option<Self> {
        let movers = prospects::movers(txn);
        let idle = movers.is_empty() && !memory::any_would_gain(txn);
        if idle && !queue.racks().iter().any(|rack| txn.has_room(&rack.like)) {
            return None;
        }
        let viable = |info: &JobInfo| !movers.is_empty() || in_reach(txn, info);
        let lazy = queue.bucket_count() > haste.opens_up_to;
        Some(Self {
            line: Line::form(queue, txn, lazy, viable),
            shortcuts: haste.shortcuts,
            unsettled: !movers.is_empty(),
            owners_first: txn.view().cluster().has_owners(),
            effort: effort(txn.view().cluster().len(), haste.most_effort),
            thorough: true,
            txn,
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
            savepoint: self.txn.savepoint(),
            movers: self.movers.clone(),
            stayers: self.stayers.clone(),
            turns: self.turns.clone(),
            placed: self.placed.len(),
            claimants: self.claimants.len(),
        }
    }

    pub(super) fn roll_back(&mut self, to: Checkpoint) {
        self.txn.undo_to(to.savepoint);
        (self.movers, self.stayers, self.turns) = (to.movers, to.stayers, to.turns);
        self.placed.truncate(to.placed);
        for info in self.claimants.drain(to.claimants..) {
            self.queue.insert(&info);
            self.line.recall(info.id);
        }
    }

    /// Gives a waiting job its turn. Returns whether it, or one task of it, started.
    pub fn serve(&mut self, info: &JobInfo) -> bool {
        let (asked, info) = (info, &self.with_terms(info));
        let may_trade = self.owners_first || !self.movers.is_empty() || self.anyone_can_give_way();
        let started = if may_trade {
            let hopeful =
                !self.movers.is_empty() || (in_reach(self.txn, info) && self.might_find_room(info));
            hopeful && self.waiting_turn(info)
        } else {
            let found = self.txn.place(info, NodeScorer::Preferred);
            let job = found.and_then(|leases| self.txn.start(info, leases));
            self.placed.extend(job);
            job.is_some()
        };
        if started {
            self.txn.unreserve(info.id);
            self.line.started(asked, self.queue, self.txn);
        }
        started
    }

    /// Gives a job its turn ahead of the nodes' owners.
    pub fn serve_first(&mut self, info: &JobInfo) -> bool {
        self.queue
            .place_of(info)
            .into_iter()
            .for_each(|place| self.line.open(place, self.queue, self.txn));
        let owners_first = std::mem::replace(&mut self.owners_first, false);
        let started = self.serve(info);
        self.owners_first = owners_first;
        started
    }

    /// A job could not be placed. It gets a reservation unless one that it competes with stands.
    pub fn block(&mut self, info: &JobInfo) -> bool {
        if self.is_behind_reservation(info) {
            return false;
        }
        self.serve_owners_at_home();
        self.reserve(info)
    }

    pub fn reserve(&mut self, info: &JobInfo) -> bool {
        if self.is_behind_reservation(info) {
            return false;
        }
        // The nodes that could hold it locally may all be down.
        let terms = memory::lasting_terms(info, self.txn);
        self.txn.reserve(&terms)
            || (terms.pool_policy != info.pool_policy && self.txn.reserve(info))
    }

    pub fn is_behind_reservation(&self, info: &JobInfo) -> bool {
        self.txn.reservations().iter().any(|held| self.competes(held, info))
    }

    fn competes(&self, held: &BackfillReservation, info: &JobInfo) -> bool {
        let view = self.txn.view();
        view.shape(&held.info).footprint.meets(view.shape(info).footprint)
    }

    /// Serves the rest of the line, around the reservations.
    pub fn backfill(&mut self) {
        let view = self.txn.view();
        let reserved = self.txn.reservations().iter();
        let reserved = reserved.map(|held| view.shape(&held.info).footprint).collect();
        let txn = &mut *self.txn;
        self.line.keep(self.queue, |info| {
            in_reach(txn, info) || !txn.view().shape(info).footprint.meets(reserved)
        });
        let kept =
            if self.queue.bucket_count() > CROWD { std::mem::take(&mut self.effort) } else { 0 };
        self.give_turns(Self::worth_backfilling, |market, info| {
            if !market.serve(info) {
                market.block(info);
            }
            ControlFlow::Continue(())
        });
        self.effort += kept;
    }

    /// Lets owners' jobs that fit on their own nodes start before a reservation can cover those.
    fn serve_owners_at_home(&mut self) {
        while self.owners_first && self.turns.is_empty() {
            let txn = &*self.txn;
            let fits_at_home = |info: &JobInfo| {
                let Some(account) = self::account(txn, info) else { return false };
                let own = |leases: &[Lease]| {
                    leases.iter().all(|lease| owner(txn, lease) == Some(account))
                };
                txn.place_if(info, NodeScorer::FirstFit, Rank::ANY, txn.end_of(info), own).is_some()
            };
            let Some(info) = self.line.pop_if(txn, fits_at_home) else { return };
            self.unsettled = true;
            self.serve(&info);
        }
    }

    /// When a running job would end if it moved now, and then ran at full speed.
    pub(super) fn end_after_move(&self, assignment: &Assignment) -> ExpectedEnd {
        match self.txn.unslowed_end(assignment) {
            ExpectedEnd::At(end) => ExpectedEnd::At(end + self.txn.view().settings().move_cost),
            ExpectedEnd::Unknown { .. } => ExpectedEnd::Unknown { started: self.txn.now() },
        }
    }
}

pub(super) fn account<'d>(txn: &'d PassTxn, info: &JobInfo) -> Option<&'d Name> {
    info.tenancy.account.map(|account| txn.view().tenants().name(account))
}

pub(super) fn owner<'d>(txn: &'d PassTxn, lease: &Lease) -> Option<&'d Name> {
    txn.view().cluster().node(lease.node).spec.owner.as_ref()
}

/// Whether enough is free in all for the job. Rearranging other jobs cannot add to that.
pub(super) fn in_reach(txn: &PassTxn, info: &JobInfo) -> bool {
    txn.view().capacity().total_free().covers(txn.view().shape(info).least_in_all())
}
