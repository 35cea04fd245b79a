//! Top trading cycles, run as "you request my house, I get your turn" (Abdulkadiroğlu and Sönmez,
//! 1999).
//!
//! A job points to its best bundle. If that points to someone else, a running job that may move or
//! a waiting job of the node's owner, that job takes the turn first. A running job's leases count
//! as free during its turn. When a later job takes them the cycle has closed, and each job in it
//! gets what it pointed to as the turns unwind.

use super::pass::{Pass, Trading};
use super::prospects::Mover;
use crate::model::{Allocation, Gpus, JobId, Lease, Rank, Satisfaction, TradeKind};
use crate::sched::pass::{PlannedTrade, Savepoint};
use crate::sched::place::NodeScorer;
use crate::sched::state::{Assignment, ExpectedEnd, JobInfo, TenantId};

#[derive(Clone)]
pub struct Turn {
    info: JobInfo,
    /// What a running job stands to give up.
    holding: Option<Allocation>,
    /// If it is part of a closed cycle, the depth of that cycle's first turn.
    cycle: Option<usize>,
    /// The jobs that have traded on the way to its bundle.
    parties: Vec<(JobId, Option<Allocation>)>,
}

/// A state of the pass to which it can return.
struct Checkpoint {
    savepoint: Savepoint,
    trading: Trading,
}

impl Turn {
    /// The account whose first claim the job can use. Only a waiting job has one.
    fn claim(&self) -> Option<TenantId> {
        self.info.tenancy.account.filter(|_| self.holding.is_none())
    }
}

impl Pass<'_, '_> {
    /// Returns whether the job started.
    ///
    /// With gangs, running jobs that move on its account may take what it would have had, now or
    /// by a reservation. It then has its turn again, and points to none of them.
    pub fn waiting_turn(&mut self, info: &JobInfo) -> bool {
        if self.trading.movers.is_empty() {
            return self.choose(info, false).is_some();
        }
        let before = self.checkpoint();
        let alone = self.txn.place_if(
            info,
            NodeScorer::Preferred,
            Rank::ANY,
            self.txn.end_of(info),
            |_| true,
        );
        let view = self.txn.view();
        let alone = alone.map(|leases| view.shape(info).satisfaction(view.cluster(), &leases));
        let got = self
            .choose(info, true)
            .and_then(|job| Some(self.txn.view().assignments().get(job)?.satisfaction));
        let is_harmed = got < alone || (got.is_none() && self.may_reserve(info));
        // An owner that goes first is within its rights.
        let owner_went_first = self.trading.claims_made > before.trading.claims_made;
        if !is_harmed || owner_went_first || !self.txn.has_moves_since(before.savepoint) {
            return got.is_some();
        }
        self.roll_back(before);
        self.choose(info, false).is_some()
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { savepoint: self.txn.savepoint(), trading: self.trading.clone() }
    }

    fn roll_back(&mut self, to: Checkpoint) {
        self.txn.undo_to(to.savepoint);
        // An owner's job whose start has been undone may claim again.
        if self.trading.claims_made > to.trading.claims_made {
            self.claims.clear();
        }
        self.trading = Trading {
            search_budget: self.trading.search_budget,
            unsettled: self.trading.unsettled,
            ..to.trading
        };
    }

    fn choose(&mut self, info: &JobInfo, asks_movers: bool) -> Option<JobId> {
        self.trading.turns.push(Turn {
            info: *info,
            holding: None,
            cycle: None,
            parties: Vec::new(),
        });
        let end = self.txn.end_of(info);
        for rank in self.txn.view().shape(info).levels() {
            if let Some(leases) = self.point(info, rank, end, Satisfaction::default(), asks_movers)
            {
                let job = self.txn.start(info, leases);
                self.trading.placed.extend(job);
                // Between its first choice and its last, a blend may yet gain by a chain.
                let shape = self.txn.view().shape(info);
                self.trading.unsettled |= shape.is_blended() && rank > shape.best_rank();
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
        while let Some(&mover) = self.trading.movers.first() {
            self.moving_turn(mover);
            self.dead_ends.clear();
        }
    }

    fn moving_turn(&mut self, mover: Mover) {
        let job = mover.job;
        self.trading.movers.retain(|other| other.job != job);
        let before = self.checkpoint();
        let Some(old) = self.txn.unassign(job) else { return };
        let lifted = self.txn.savepoint();
        let holding = Some(old.allocation.clone());
        self.trading.turns.push(Turn { info: old.info, holding, cycle: None, parties: Vec::new() });

        if self.move_up(&old) {
            self.txn.note_move(job);
            self.trading.placed.push(job);
            return self.end_turn(Some(job));
        }
        if self.txn.savepoint() == lifted {
            // Nobody else has moved. Undoing leaves no step behind, which tells `ask_movers` so.
            self.txn.undo_to(before.savepoint);
            self.end_turn(None);
        } else if self.txn.restore(old) {
            self.end_turn(None);
        } else {
            // Others built on its leaving, as can happen with gangs. None of that stands.
            self.roll_back(before);
        }
        self.trading.stayers.push(mover);
    }

    fn move_up(&mut self, old: &Assignment) -> bool {
        let shape = self.txn.view().shape(&old.info);
        let blended = shape.is_blended();
        let better =
            shape.levels().filter(|&rank| blended || Satisfaction::of([rank]) > old.satisfaction);
        let end = self.end_after_move(old);
        let least = Satisfaction(old.satisfaction.0 + 1);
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
                if asks_movers && self.ask_movers(info, worst) {
                    continue;
                }
                return None;
            };
            if let Some(first) = self.closes_cycle(&leases) {
                for turn in &mut self.trading.turns[first..] {
                    turn.cycle = Some(turn.cycle.map_or(first, |earlier| earlier.min(first)));
                }
                return Some(leases);
            }
            let owners = self.owners_with_claim_on(&leases);
            if !owners.into_iter().any(|owner| self.let_owner_claim(owner, info)) {
                return Some(leases);
            }
        }
    }

    /// Gives turns to the movers that are in the job's way, until one of those turns changes anything.
    /// Returns whether one did, since only then is it worth searching again.
    fn ask_movers(&mut self, info: &JobInfo, worst: Rank) -> bool {
        if self.trading.turns.len() >= self.txn.view().settings().max_chain {
            return false;
        }
        let before = self.txn.savepoint();
        while let Some(&mover) =
            self.trading.movers.iter().find(|mover| self.is_in_the_way(mover.job, info, worst))
        {
            self.moving_turn(mover);
            if self.txn.savepoint() != before {
                return true;
            }
        }
        false
    }

    /// When a running job would end if it moved now, and then ran at full speed.
    pub fn end_after_move(&self, assignment: &Assignment) -> ExpectedEnd {
        match self.txn.unslowed_end(assignment) {
            ExpectedEnd::At(end) => ExpectedEnd::At(end + self.txn.view().settings().move_cost),
            ExpectedEnd::Unknown { .. } => ExpectedEnd::Unknown { started: self.txn.now() },
        }
    }

    /// Whether `job`'s leaving could help `info` to a bundle no worse than `worst`.
    pub fn is_in_the_way(&self, job: JobId, info: &JobInfo, worst: Rank) -> bool {
        let view = self.txn.view();
        let cluster = view.cluster();
        let shape = view.shape(info);
        let helps = |lease: &Lease| {
            let Some(demand) = &shape.demands[cluster.node(lease.node).class] else { return false };
            let class = cluster.class_of(lease.node);
            let free = view.capacity().free_on(lease.node);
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
        let (current, earlier) = self.trading.turns.split_last()?;
        let gives = |turn: &Turn, lease: &Lease| match &turn.holding {
            Some(holding) => holding.iter().any(|held| overlap(held, lease)),
            None => {
                self.txn.view().is_at_home(&turn.info, lease.node)
                    && turn.info.tenancy.account != current.claim()
            }
        };
        earlier.iter().position(|turn| leases.iter().any(|lease| gives(turn, lease)))
    }

    /// A cycle has at most `max_chain` jobs.
    fn may_enter(&self, leases: &[Lease]) -> bool {
        let most = self.txn.view().settings().max_chain;
        self.trading.turns.len() <= most
            || self
                .closes_cycle(leases)
                .is_none_or(|first| self.trading.turns.len() - first <= most)
    }

    /// The accounts that have first claim on one of the leases, over the job whose turn it is. Nobody has
    /// a claim on what a running job gave up in exchange for this turn, or once its cycle has closed.
    fn owners_with_claim_on(&self, leases: &[Lease]) -> Vec<TenantId> {
        let Some(current) = self.trading.turns.last().filter(|turn| turn.cycle.is_none()) else {
            return Vec::new();
        };
        let given_up =
            current.parties.iter().filter_map(|(_, given_up)| given_up.as_ref()).flatten();
        if leases.iter().all(|lease| given_up.clone().any(|held| overlap(held, lease))) {
            return Vec::new();
        }
        let owners = leases.iter().filter_map(|lease| self.txn.view().owner_of(lease.node));
        owners.filter(|&owner| Some(owner) != current.claim()).collect()
    }

    pub fn is_taking_turn(&self, job: JobId) -> bool {
        self.trading.turns.iter().any(|turn| turn.info.id == job)
    }

    /// Whether a running job is off its leases, for a move that may yet be undone.
    pub fn is_mid_move(&self) -> bool {
        self.trading.turns.iter().any(|turn| turn.holding.is_some())
    }

    /// Ends the current turn, in which `placed` got new leases. Its trade is recorded, or handed to
    /// the turn that it goes on into.
    fn end_turn(&mut self, placed: Option<JobId>) {
        let Some(mut turn) = self.trading.turns.pop() else { return };
        let traded = turn.holding.is_some() || turn.cycle.is_some() || !turn.parties.is_empty();
        let moved = placed.is_some() && turn.holding.is_some();
        turn.parties.extend(placed.filter(|_| traded).map(|job| (job, turn.holding)));
        let depth = self.trading.turns.len();
        let goes_on = placed.is_some() && turn.cycle.map_or(moved, |first| first < depth);
        match self.trading.turns.last_mut() {
            Some(previous) if goes_on => previous.parties.append(&mut turn.parties),
            _ if turn.parties.iter().any(|party| party.1.is_some()) || turn.parties.len() > 1 => {
                let closed = placed.is_some() && turn.cycle.is_some();
                let kind = if closed { TradeKind::Cycle } else { TradeKind::Chain };
                self.txn.note_trade(PlannedTrade { kind, bidder: None, parties: turn.parties });
            }
            _ => {}
        }
    }
}

/// Whether two leases name the same card or, for want of cards, the same node.
pub fn overlap(a: &Lease, b: &Lease) -> bool {
    let same_card = a.gpus.iter().any(|share| b.gpus.iter().any(|other| other.card == share.card));
    a.node == b.node && (same_card || a.gpus.is_empty() || b.gpus.is_empty())
}
