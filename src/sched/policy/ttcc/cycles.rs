//! Top trading cycles, run as "you request my house, I get your turn" (Abdulkadiroğlu and Sönmez,
//! 1999).
//!
//! A job points to its best bundle. If that points to someone else, a running job that may move or
//! a waiting job of the node's owner, that job takes the turn first. A running job's leases count
//! as free during its turn. When a later job takes them the cycle has closed, and each job in it
//! gets what it pointed to as the turns unwind.

use super::market::{Market, account, owner};
use super::prospects::Mover;
use crate::model::{Allocation, Gpus, JobId, Lease, Rank, Satisfaction, TradeKind};
use crate::sched::pass::PlannedTrade;
use crate::sched::place::NodeScorer;
use crate::sched::state::{Assignment, ExpectedEnd, JobInfo, TenantId};

#[derive(Clone)]
pub(super) struct Turn {
    info: JobInfo,
    /// What a running job stands to give up.
    holding: Option<Allocation>,
    /// If it is part of a closed cycle, the depth of that cycle's first turn.
    cycle: Option<usize>,
    /// The jobs that have traded on the way to its bundle.
    parties: Vec<(JobId, Option<Allocation>)>,
}

impl Turn {
    /// The account whose first claim the job can use. Only a waiting job has one.
    fn claim(&self) -> Option<TenantId> {
        self.info.tenancy.account.filter(|_| self.holding.is_none())
    }
}

impl Market<'_, '_> {
    /// Returns whether the job started.
    ///
    /// With gangs, running jobs that move on its account may take what it would have had, now or
    /// by a reservation. It then has its turn again, and points to none of them.
    pub(super) fn waiting_turn(&mut self, info: &JobInfo) -> bool {
        if self.movers.is_empty() {
            return self.choose(info, false).is_some();
        }
        let (before, end) = (self.checkpoint(), self.txn.end_of(info));
        let alone = self.txn.place_if(info, NodeScorer::Preferred, Rank::ANY, end, |_| true);
        let view = self.txn.view();
        let alone = alone.map(|leases| view.shape(info).satisfaction(view.cluster(), &leases));
        let got = self
            .choose(info, true)
            .and_then(|job| Some(self.txn.view().assignments().get(job)?.satisfaction));
        let harmed = got < alone || (got.is_none() && !self.is_behind_reservation(info));
        // An owner that goes first is within its rights.
        if !harmed
            || self.claimants.len() > before.claimants
            || !self.txn.has_moves_since(before.savepoint)
        {
            return got.is_some();
        }
        self.roll_back(before);
        self.choose(info, false).is_some()
    }

    fn choose(&mut self, info: &JobInfo, asks_movers: bool) -> Option<JobId> {
        self.turns.push(Turn { info: *info, holding: None, cycle: None, parties: Vec::new() });
        let end = self.txn.end_of(info);
        for rank in self.txn.view().shape(info).levels() {
            if let Some(leases) = self.point(info, rank, end, Satisfaction::default(), asks_movers)
            {
                let job = self.txn.start(info, leases);
                self.placed.extend(job);
                // Between its first choice and its last, a blend may yet gain by a chain.
                let shape = self.txn.view().shape(info);
                self.unsettled |= shape.is_blended() && rank > shape.best_rank();
                self.end_turn(job);
                return job;
            }
            if !self.is_mid_move()
                && let Some(job) = self.start_by_chain(info, rank, false)
            {
                self.end_turn(None);
                return Some(job);
            }
        }
        self.end_turn(None);
        None
    }

    /// Gives a turn to each running job that has not had one.
    pub fn offer_moves(&mut self) {
        while let Some(&mover) = self.movers.first() {
            self.moving_turn(mover);
        }
    }

    fn moving_turn(&mut self, mover: Mover) {
        let job = mover.job;
        self.movers.retain(|other| other.job != job);
        let before = self.checkpoint();
        let Some(old) = self.txn.unassign(job) else { return };
        let holding = Some(old.allocation.clone());
        self.turns.push(Turn { info: old.info, holding, cycle: None, parties: Vec::new() });

        if self.move_up(&old) {
            self.txn.note_move(job);
            self.placed.push(job);
            return self.end_turn(Some(job));
        }
        if self.txn.restore(old) {
            self.end_turn(None);
        } else {
            // Others built on its leaving, as can happen with gangs. None of that stands.
            self.roll_back(before);
        }
        self.stayers.push(mover);
    }

    fn move_up(&mut self, old: &Assignment) -> bool {
        let shape = self.txn.view().shape(&old.info);
        let blended = shape.is_blended();
        let better =
            shape.levels().filter(|&rank| blended || Satisfaction::of([rank]) > old.satisfaction);
        let (end, least) = (self.end_after_move(old), Satisfaction(old.satisfaction.0 + 1));
        let found =
            better.into_iter().find_map(|rank| self.point(&old.info, rank, end, least, true));
        found.is_some_and(|leases| self.txn.reassign(old, leases, end))
    }

    /// The job's best bundle down to `worst`, once those it points to have had their turns.
    fn point(
        &mut self,
        info: &JobInfo,
        worst: Rank,
        end: ExpectedEnd,
        least: Satisfaction,
        asks_movers: bool,
    ) -> Option<Allocation> {
        loop {
            let view = self.txn.view();
            let found = self
                .txn
                .place_if(info, NodeScorer::Preferred, worst, end, |leases| self.may_enter(leases));
            let found = found
                .filter(|leases| view.shape(info).satisfaction(view.cluster(), leases) >= least);
            let Some(leases) = found else {
                let room_for_one_more = asks_movers && self.turns.len() < view.settings().max_chain;
                let mut movers = self.movers.iter().take_while(|_| room_for_one_more);
                self.moving_turn(*movers.find(|mover| self.is_in_the_way(mover.job, info, worst))?);
                continue;
            };
            if let Some(first) = self.closes_cycle(&leases) {
                self.turns[first..].iter_mut().for_each(|turn| {
                    turn.cycle = Some(turn.cycle.map_or(first, |at| at.min(first)))
                });
                return Some(leases);
            }
            let Some(claimant) = self.take_claimant(&leases) else { return Some(leases) };
            self.unsettled = true;
            self.claimants.push(claimant);
            if !self.serve(&claimant) && !self.is_mid_move() {
                self.block(&claimant);
            }
        }
    }

    /// Whether `job`'s leaving could help `entry` to a bundle no worse than `worst`.
    pub(super) fn is_in_the_way(&self, job: JobId, info: &JobInfo, worst: Rank) -> bool {
        let view = self.txn.view();
        let (cluster, shape) = (view.cluster(), view.shape(info));
        let helps = |lease: &Lease| {
            let Some(demand) = &shape.demands[cluster.node(lease.node).class] else { return false };
            let (class, free) = (cluster.class_of(lease.node), view.capacity().free_on(lease.node));
            let wanted = |card: u16| {
                demand.rank_of(class.group_of[usize::from(card)]).is_some_and(|rank| rank <= worst)
            };
            let short_of_the_rest = free.cores < demand.cores
                || free.memory < demand.memory
                || demand.devices.iter().any(|&(at, count)| free.devices[at] < count);
            // A reservation may be all that keeps a job of cores alone off a node with room.
            let cores_alone = shape.request.gpus == Gpus::ZERO;
            demand.rank <= worst
                && (short_of_the_rest
                    || cores_alone
                    || lease.gpus.iter().any(|share| wanted(share.card)))
        };
        view.assignments()
            .get(job)
            .is_some_and(|assignment| assignment.allocation.iter().any(helps))
    }

    /// The earliest turn whose holding, or whose account's node, the current job would take.
    fn closes_cycle(&self, leases: &[Lease]) -> Option<usize> {
        let (current, earlier) = self.turns.split_last()?;
        let gives = |turn: &Turn, lease: &Lease| match &turn.holding {
            Some(holding) => holding.iter().any(|held| overlap(held, lease)),
            None => {
                let owned = account(self.txn, &turn.info)
                    .is_some_and(|name| owner(self.txn, lease) == Some(name));
                owned && turn.info.tenancy.account != current.claim()
            }
        };
        earlier.iter().position(|turn| leases.iter().any(|lease| gives(turn, lease)))
    }

    /// Whether `claimant` has first claim on one of the leases, over the job whose turn it is.
    fn has_claim(&self, claimant: &JobInfo, leases: &[Lease]) -> bool {
        let theirs = account(self.txn, claimant);
        let current = self.turns.last().filter(|turn| turn.cycle.is_none());
        theirs.is_some()
            && current.is_some_and(|turn| turn.claim() != claimant.tenancy.account)
            && leases.iter().any(|lease| owner(self.txn, lease) == theirs)
    }

    /// A cycle has at most `max_chain` jobs.
    fn may_enter(&self, leases: &[Lease]) -> bool {
        let most = self.txn.view().settings().max_chain;
        self.turns.len() <= most
            || self.closes_cycle(leases).is_none_or(|first| self.turns.len() - first <= most)
    }

    /// A job that holds a reservation has had its turn. Nobody has a claim on what a running job
    /// gave up in exchange for the current turn.
    fn take_claimant(&mut self, leases: &[Lease]) -> Option<JobInfo> {
        let parties = self.turns.last().into_iter().flat_map(|turn| &turn.parties);
        let given_up = parties.filter_map(|party| party.1.as_ref()).flatten();
        let traded_for = |lease| given_up.clone().any(|held| overlap(held, lease));
        if !self.owners_first || leases.iter().all(traded_for) {
            return None;
        }
        let mut line = std::mem::take(&mut self.line);
        let reserved = |job| self.txn.reservations().iter().any(|held| held.info.id == job);
        let claims = |info: &JobInfo| self.has_claim(info, leases) && !reserved(info.id);
        let claimant = line.pop_if(self.txn, claims);
        self.line = line;
        claimant
    }

    /// Whether a running job is off the board, for a move that may yet be undone.
    fn is_mid_move(&self) -> bool {
        self.turns.iter().any(|turn| turn.holding.is_some())
    }

    /// Ends the current turn, in which `placed` got new leases. Its trade is recorded, or handed to
    /// the turn that it goes on into.
    fn end_turn(&mut self, placed: Option<JobId>) {
        let Some(mut turn) = self.turns.pop() else { return };
        let traded = turn.holding.is_some() || turn.cycle.is_some() || !turn.parties.is_empty();
        let moved = placed.is_some() && turn.holding.is_some();
        turn.parties.extend(placed.filter(|_| traded).map(|job| (job, turn.holding)));
        let depth = self.turns.len();
        let goes_on = placed.is_some() && turn.cycle.map_or(moved, |first| first < depth);
        match self.turns.last_mut() {
            Some(previous) if goes_on => previous.parties.append(&mut turn.parties),
            _ if turn.parties.iter().any(|party| party.1.is_some()) || turn.parties.len() > 1 => {
                let closed = placed.is_some() && turn.cycle.is_some();
                let kind = if closed { TradeKind::Cycle } else { TradeKind::Chain };
                self.txn.note_trade(PlannedTrade { kind, parties: turn.parties });
            }
            _ => {}
        }
    }
}

/// Whether two leases name the same card or, for want of cards, the same node.
pub(super) fn overlap(a: &Lease, b: &Lease) -> bool {
    let same_card = a.gpus.iter().any(|share| b.gpus.iter().any(|other| other.card == share.card));
    a.node == b.node && (same_card || a.gpus.is_empty() || b.gpus.is_empty())
}
