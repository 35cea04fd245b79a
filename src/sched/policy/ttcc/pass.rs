//! The state of one pass, and the turns that it gives the waiting jobs.

use rustc_hash::FxHashMap;

use super::chains;
use super::cursor::Status;
use super::cycles::Turn;
use super::dead_ends::{DeadEnds, Known};
use super::memory::{self, Forecasts};
use super::order::{Circumstances, Drawn, Order};
use super::preemption::Scope;
use super::priority::Tier;
use super::prospects::{self, Mover, has_enough_in_all};
use super::queue::Queue;
use super::reservations::Reservations;
use super::sketch::Sketch;
use super::speed::{Choices, Experience};
use crate::model::{JobId, Rank, RankRange};
use crate::sched::pass::{PassTxn, Savepoint};
use crate::sched::place::NodeScorer;
use crate::sched::state::{JobInfo, Standings, TenantId};

pub struct Pass<'a, 'b> {
    pub txn: &'a mut PassTxn<'b>,
    pub queue: &'a Queue,
    pub experience: &'a Experience,
    /// Worked out when a job first has to choose a type.
    pub choices: Option<Choices>,
    pub standings: Standings,
    pub dead_ends: DeadEnds,
    /// The latest, which may be out of date.
    pub sketch: Option<Sketch>,
    pub reservations: Reservations,
    pub trading: Trading,
    /// For each owner that has been asked, its jobs that have not yet claimed a node.
    pub claims: FxHashMap<TenantId, Order<'a>>,
    pub local_starts: Forecasts,
    began: Savepoint,
}

/// Who may still trade, and the trade that is under way.
#[derive(Clone)]
pub struct Trading {
    /// Running jobs that may move and have not yet had their turn.
    pub movers: Vec<Mover>,
    /// Running jobs that may move and, so far, stay.
    pub stayers: Vec<Mover>,
    /// Jobs given leases in this pass. Nothing is launched yet, so they can be rearranged for free.
    pub placed: Vec<JobId>,
    /// The turns in progress. Each job waits on the next.
    pub turns: Vec<Turn>,
    /// How many owners' jobs have gone out of turn.
    pub claims_made: usize,
    /// How many more times a search for a chain may take a job off its leases.
    pub search_budget: usize,
    /// Whether jobs chose out of order, which may have left gains to be made.
    pub unsettled: bool,
    /// Whether the jobs that give speeds have had their chance to bid.
    pub bids_made: bool,
}

fn has_room_for_any(queue: &Queue, txn: &mut PassTxn) -> bool {
    queue
        .families()
        .iter()
        .any(|(_, family)| family.least_demanding(txn.view()).any(|job| txn.has_room(job)))
}

impl<'a, 'b> Pass<'a, 'b> {
    /// Absent if nothing could start or move.
    pub fn begin(
        txn: &'a mut PassTxn<'b>,
        queue: &'a Queue,
        experience: &'a Experience,
    ) -> Option<Self> {
        let movers = prospects::movers(txn);
        let may_preempt = txn.view().assignments().has_preemptible();
        let has_work = !movers.is_empty()
            || may_preempt
            || has_room_for_any(queue, txn)
            || memory::any_would_gain(txn);
        if !has_work {
            return None;
        }
        Some(Self {
            standings: queue.standings(txn.view(), txn.now()),
            dead_ends: DeadEnds::default(),
            sketch: None,
            reservations: Reservations::default(),
            trading: Trading {
                unsettled: !movers.is_empty(),
                movers,
                stayers: Vec::new(),
                placed: Vec::new(),
                turns: Vec::new(),
                claims_made: 0,
                bids_made: false,
                search_budget: chains::search_budget(txn.view().cluster().len()),
            },
            claims: FxHashMap::default(),
            local_starts: Forecasts::default(),
            began: txn.savepoint(),
            txn,
            queue,
            experience,
            choices: None,
        })
    }

    /// Gives the jobs of these tiers their turns, in order. The first that cannot start has room kept
    /// for it, and those after it start only if they do not delay it.
    pub fn give_turns(&mut self, is_wanted: impl Fn(Tier) -> bool) {
        let mut order = Order::new(
            self.queue.users().filter(|user| is_wanted(user.tier)),
            &self.standings,
            self.experience,
        );
        self.dead_ends.clear();
        while let Some(drawn) = self.draw(&mut order, |_| true) {
            let job = *drawn.job();
            self.reserve_for_guard_before(&job);
            let has_right_of_way = self.may_reserve(&job);
            if self.start(&job)
                || (has_right_of_way && self.preempt_for(&job, Scope::Anywhere, Rank::ANY))
            {
                order.started(drawn);
                continue;
            }
            self.pass_over(&mut order, drawn);
            let has_reserved = has_right_of_way && self.reserve(&job);
            if has_reserved {
                self.offer_moves();
            }
            // Each draw costs a look at every user, so the shapes that have no chance are all ruled out at once.
            if has_reserved
                || (!has_right_of_way && self.dead_ends.has_no_room(job.shape, self.txn.view()))
            {
                self.rule_out_shapes(|pass, job| {
                    !pass.may_reserve(job) && !pass.might_find_room(job)
                });
            }
        }
        if is_wanted(Tier { priority: 0, is_regular: true }) {
            self.reserve_for_guard();
            self.offer_moves();
        }
    }

    /// The next job that is `wanted`, is within its limits, and is not known to find no place.
    pub fn draw(&self, order: &mut Order, is_wanted: impl Fn(&JobInfo) -> bool) -> Option<Drawn> {
        if self.queue.families().iter().all(|(id, family)| self.dead_ends.rules_out(id, family)) {
            return None;
        }
        let view = self.txn.view();
        let known =
            Known { dead_ends: &self.dead_ends, view, reservations: self.txn.reservations() };
        let circumstances =
            Circumstances { steps: self.txn.savepoint(), dead_ends_noted: self.dead_ends.noted };
        order.next_as_of(Some(circumstances), &self.standings, view, &known, |job| {
            self.status(job, &is_wanted)
        })
    }

    pub fn status(&self, job: &JobInfo, is_wanted: impl Fn(&JobInfo) -> bool) -> Status {
        if !self.txn.is_still_waiting(job) {
            Status::Started
        } else if is_wanted(job) && self.txn.is_allowed(job) {
            Status::Ready
        } else {
            Status::Barred
        }
    }

    /// Notes that the job found no place, and with it any others that this rules out.
    pub fn pass_over(&mut self, order: &mut Order, drawn: Drawn) {
        // A running job that has yet to move may make room, and so may one that is preempted.
        let is_final = self.trading.movers.is_empty();
        let may_preempt = self.txn.view().assignments().has_preemptible();
        if is_final && !may_preempt && !self.might_find_room(drawn.job()) {
            self.dead_ends.note_no_room(drawn.job().shape);
            return;
        }
        let is_typical = is_final
            && !self.goes_by_prices(drawn.job())
            && self.dead_ends.note_failure(drawn.job(), self.txn);
        if is_final {
            self.note_failure_for_family(drawn.job(), is_typical);
        }
        order.passed_over(drawn, !is_typical);
    }

    /// Starts the job, or one task of it, on what is free or can be freed by a trade. Returns whether it did.
    pub fn start(&mut self, asked: &JobInfo) -> bool {
        let job = &self.as_it_would_start(asked);
        if self.reclaim_better_hardware(job) {
            return true;
        }
        if !self.goes_by_prices(job) {
            return self.start_as_is(job);
        }
        let mut ranks = self.ranks_to_try(job).into_iter();
        let started =
            ranks.any(|rank| self.start_as_is(&JobInfo { accepts: RankRange::only(rank), ..*job }));
        if !started {
            self.note_hold_out(job);
        }
        started
    }

    /// The job, with the GPU types and the pooled memory that it accepts now.
    pub fn as_it_would_start(&mut self, job: &JobInfo) -> JobInfo {
        let job = self.with_accepted_types(job);
        self.with_pool_policy(&job)
    }

    fn start_as_is(&mut self, job: &JobInfo) -> bool {
        let may_trade = !self.trading.movers.is_empty()
            || self.txn.view().cluster().has_owners()
            || self.anyone_can_give_way();
        let started = if may_trade {
            (!self.trading.movers.is_empty() || self.might_find_room(job)) && self.waiting_turn(job)
        } else {
            self.txn.has_room(job) && self.start_on_free_leases(job)
        };
        if started {
            self.note_start(job);
        }
        started
    }

    fn start_on_free_leases(&mut self, job: &JobInfo) -> bool {
        let found =
            self.txn
                .place_if(job, NodeScorer::Preferred, Rank::ANY, self.txn.end_of(job), |_| true);
        let started = found.and_then(|leases| self.txn.start(job, leases));
        self.trading.placed.extend(started);
        started.is_some()
    }

    pub fn note_start(&mut self, job: &JobInfo) {
        let view = self.txn.view();
        self.standings.charge(job, view.shape(job).width * job.usage_factor(view.settings()));
        self.drop_reservation(job.id);
    }

    /// False if the job has no room, and the jobs just placed could not make any.
    pub fn might_find_room(&mut self, job: &JobInfo) -> bool {
        self.txn.has_room(job)
            || (has_enough_in_all(job, self.txn.view()) && self.could_make_room(job))
    }

    /// Asks for another pass at once, if this one has done something that may let more jobs start.
    pub fn end(self, freed_pooled_memory: bool) {
        let may_bring_reservation_forward =
            self.txn.has_moves_since(self.began) && !self.txn.reservations().is_empty();
        let has_waiting_jobs = !self.queue.families().is_empty();
        if may_bring_reservation_forward || (freed_pooled_memory && has_waiting_jobs) {
            self.txn.wake_at(self.txn.now());
        }
    }
}
