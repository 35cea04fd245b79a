//! Chains: making room for one job by placing others again, none of whom loses by it.
//!
//! A job placed in this pass gives way for a bundle that is as good. A running job moves only for
//! a better one. The search is for the smallest such trade, of up to `max_chain` jobs.

use super::cycles::overlap;
use super::order::Order;
use super::pass::Pass;
use super::prospects::{can_reach_a_free_gpu, could_clear_a_node, has_enough_in_all, keep_hopeful};
use super::sketch::{self, Sketch, Wish};
use crate::model::{Allocation, JobId, Rank, Satisfaction, TradeKind};
use crate::sched::pass::PlannedTrade;
use crate::sched::place::NodeScorer;
use crate::sched::state::{Assignment, ExpectedEnd, JobInfo};

/// Only this many of the jobs last placed are asked to give way.
const RECENT: usize = 32;
/// How many bundles a job tries for the sake of the rest of its chain.
const MAX_BUNDLES: usize = 8;

/// How many times one pass may take a job off its leases in search of a chain. Each time, a search may
/// look at every node, so a large cluster gets fewer.
pub fn search_budget(nodes: usize) -> usize {
    (64_000 / nodes.max(1)).clamp(16, 4000)
}

/// How much of the pass's budget one search may use, so that a hopeless one does not use it up.
fn allowance(search_budget: usize) -> usize {
    search_budget.div_ceil(4)
}

/// A job in a chain, which needs new leases.
struct Party {
    info: JobInfo,
    worst: Rank,
    least: Satisfaction,
    /// What it was lifted from. Absent for a waiting job.
    lifted: Option<Assignment>,
    /// Whether new leases mean a restart.
    running: bool,
}

/// A trade under construction. The first `placed.len()` parties have their leases.
struct Chain {
    parties: Vec<Party>,
    placed: Vec<JobId>,
    /// Who may be asked, and whether each is running.
    others: Vec<(JobId, bool)>,
    most: usize,
    /// The search ends when the pass's search_budget is down to this.
    floor: usize,
    /// Whether `most` stopped the search, so that a longer chain is worth looking for.
    cut_short: bool,
}

impl Pass<'_, '_> {
    pub fn anyone_can_give_way(&self) -> bool {
        self.trading.search_budget > 0 && self.flexible().next().is_some()
    }

    /// False if no node would have room for the job, even if all the jobs just placed gave way.
    pub fn could_make_room(&self, info: &JobInfo) -> bool {
        self.trading.search_budget > 0 && could_clear_a_node(info, self.flexible(), self.txn.view())
    }

    /// The jobs just placed that could do as well elsewhere.
    fn flexible(&self) -> impl Iterator<Item = JobId> {
        let view = self.txn.view();
        let flexible = move |job: &JobId| {
            view.assignments().get(*job).is_some_and(|assignment| {
                let shape = view.shape(&assignment.info);
                let has_ties =
                    |groups: &[(usize, Rank)]| groups.windows(2).any(|pair| pair[0].1 == pair[1].1);
                view.cluster().len() > 1
                    || shape.request.gpus.is_share()
                    || shape.demands.iter().flatten().any(|demand| has_ties(&demand.groups))
                    || (self.trading.unsettled
                        && assignment.satisfaction < shape.best_satisfaction())
            })
        };
        let chains_allowed = view.settings().max_chain > 1;
        self.trading
            .placed
            .iter()
            .rev()
            .take(RECENT * usize::from(chains_allowed))
            .copied()
            .filter(flexible)
    }

    /// Starts a waiting job on a bundle no worse than `worst`, if others can make room.
    pub fn start_by_chain(
        &mut self,
        info: &JobInfo,
        worst: Rank,
        with_moves: bool,
    ) -> Option<JobId> {
        let least = Satisfaction::default();
        let party = Party { info: *info, worst, least, lifted: None, running: false };
        let hopeful =
            with_moves || (self.anyone_can_give_way() && has_enough_in_all(info, self.txn.view()));
        let wish = Wish { job: info, worst, least, end: self.txn.end_of(info) };
        hopeful.then(|| {
            self.search_if_sketched(&wish, with_moves, |pass| pass.search(party, with_moves))
        })?
    }

    /// Makes the real `search` only if the sketch has a chain. Tests make it anyway, to see that it fails.
    fn search_if_sketched(
        &mut self,
        wish: &Wish,
        with_moves: bool,
        search: impl FnOnce(&mut Self) -> Option<JobId>,
    ) -> Option<JobId> {
        if self.sketch_might_grant(wish, with_moves) {
            return search(self);
        }
        if cfg!(test) {
            let budget = self.trading.search_budget;
            assert_eq!(search(self), None, "the sketch has missed a chain");
            self.trading.search_budget = budget;
        }
        None
    }

    /// False only if the jobs just placed cannot make room for this one.
    pub fn might_start_by_chain(&mut self, info: &JobInfo) -> bool {
        let wish = Wish {
            job: info,
            worst: Rank::ANY,
            least: Satisfaction::default(),
            end: self.txn.end_of(info),
        };
        self.trading.search_budget > 0
            && has_enough_in_all(info, self.txn.view())
            && self.flexible().any(|job| self.could_help(job, info, Rank::ANY))
            && self.sketch_might_grant(&wish, false)
    }

    /// What a job that holds leases would accept in their place.
    fn wish_of<'a>(&self, holder: &'a Assignment, running: bool, must_gain: bool) -> Wish<'a> {
        Wish {
            job: &holder.info,
            worst: Rank::ANY,
            least: Satisfaction(holder.satisfaction.0 + u32::from(must_gain)),
            end: if running { self.end_after_move(holder) } else { self.txn.unslowed_end(holder) },
        }
    }

    /// False only if no chain gives the job its wish.
    fn sketch_might_grant(&mut self, wish: &Wish, with_moves: bool) -> bool {
        if self.txn.view().cluster().len() > sketch::MAX_NODES {
            return true;
        }
        let may_give_way = self.trading.stayers.len() + self.flexible().count();
        if !self.txn.is_as_marked()
            || self.sketch.as_ref().is_none_or(|sketch| sketch.holder_count() != may_give_way)
        {
            let assignments = self.txn.view().assignments();
            let holder = |(job, running)| {
                let holder = assignments.get(job)?;
                Some((holder, running, self.wish_of(holder, running, running)))
            };
            self.sketch =
                Some(Sketch::new(self.txn, self.others(true).into_iter().filter_map(holder)));
            self.txn.mark();
        }
        self.sketch.as_mut().is_none_or(|sketch| sketch.might_grant(wish, with_moves, self.txn))
    }

    /// Who may be asked to give way, and whether each is running.
    fn others(&self, with_moves: bool) -> Vec<(JobId, bool)> {
        let stayers =
            self.trading.stayers.iter().filter(|_| with_moves).map(|stayer| (stayer.job, true));
        self.flexible().map(|job| (job, false)).chain(stayers).collect()
    }

    fn could_help(&self, job: JobId, info: &JobInfo, worst: Rank) -> bool {
        self.is_in_the_way(job, info, worst) || self.pins_reservation(job, info)
    }

    /// Makes the trades that the turns left open. Returns whether there were any, in which case
    /// every waiting job has another turn.
    pub fn improve(&mut self) -> bool {
        if !self.trading.unsettled {
            return false;
        }
        keep_hopeful(&mut self.trading.stayers, &self.trading.placed, self.txn.view());
        let placed = self.trading.placed.iter().rev().take(RECENT).rev().map(|&job| (job, false));
        let jobs: Vec<_> =
            placed.chain(self.trading.stayers.iter().map(|stayer| (stayer.job, true))).collect();
        let mut traded = false;
        for (job, running) in jobs {
            traded |= (!running || self.trading.stayers.iter().any(|stayer| stayer.job == job))
                && self.better_by_chain(job, running);
        }
        traded || self.start_one_by_moving_others()
    }

    /// Starts the first waiting job for which running jobs can make room. Returns whether there was one.
    fn start_one_by_moving_others(&mut self) -> bool {
        let mut order = Order::new(self.queue.users(), &self.standings, self.experience);
        self.dead_ends.clear();
        if self.trading.stayers.is_empty() {
            self.rule_out_shapes(|pass, job| !pass.might_find_room(job));
        } else {
            self.rule_out_shapes(|pass, job| !has_enough_in_all(job, pass.txn.view()));
        }
        while let Some(drawn) = self.draw(&mut order, |_| true) {
            let job = self.as_it_would_start(drawn.job());
            if self.start_by_chain(&job, Rank::ANY, true).is_some() {
                self.note_start(&job);
                return true;
            }
            let is_typical =
                !self.goes_by_prices(&job) && self.dead_ends.note_failure(&job, self.txn);
            order.passed_over(drawn, !is_typical);
        }
        // A job is not bound by its own reservation, as others of its shape are.
        let reserved: Vec<_> = self.txn.reservations().iter().map(|held| held.info).collect();
        reserved.iter().any(|job| {
            let started = self.txn.is_ready(job)
                && has_enough_in_all(job, self.txn.view())
                && self.start_by_chain(job, Rank::ANY, true).is_some();
            if started {
                self.note_start(job);
            }
            started
        })
    }

    fn better_by_chain(&mut self, job: JobId, running: bool) -> bool {
        let view = self.txn.view();
        let could_gain = |assignment: &Assignment| {
            assignment.satisfaction < view.shape(&assignment.info).best_satisfaction()
        };
        let Some(holder) = view.assignments().get(job).filter(|holder| could_gain(holder)) else {
            return false;
        };
        let info = holder.info;
        let Wish { worst, least, end, .. } = self.wish_of(holder, running, true);
        let search = |pass: &mut Self| {
            let savepoint = pass.txn.savepoint();
            let found = pass.lift(job, running, true).and_then(|party| pass.search(party, true));
            if found.is_none() {
                pass.txn.undo_to(savepoint);
            }
            found
        };
        self.search_if_sketched(&Wish { job: &info, worst, least, end }, true, search).is_some()
    }

    fn lift(&mut self, job: JobId, running: bool, must_gain: bool) -> Option<Party> {
        let assignment = self.txn.unassign(job)?;
        let least = Satisfaction(assignment.satisfaction.0 + u32::from(must_gain));
        let shape = self.txn.view().shape(&assignment.info);
        let good_enough = |&rank: &Rank| shape.is_blended() || Satisfaction::of([rank]) >= least;
        let worst = shape.levels().filter(good_enough).last().unwrap_or(Rank(0));
        Some(Party { info: assignment.info, worst, least, lifted: Some(assignment), running })
    }

    /// Returns the id under which `first` is placed.
    fn search(&mut self, first: Party, with_moves: bool) -> Option<JobId> {
        let others = self.others(with_moves);
        if !can_reach_a_free_gpu(&first.info, first.worst, &others, self.txn.view()) {
            return None;
        }
        let floor = self.trading.search_budget - allowance(self.trading.search_budget);
        let mut chain = Chain {
            parties: vec![first],
            placed: Vec::new(),
            others,
            most: 0,
            floor,
            cut_short: true,
        };
        while std::mem::take(&mut chain.cut_short)
            && chain.most < self.txn.view().settings().max_chain
        {
            chain.most += 1;
            if self.place_next(&mut chain, 0) {
                let job = chain.placed[0];
                self.record(chain);
                return Some(job);
            }
        }
        None
    }

    /// Places the next party and all after it, lifting `others[from..]` as needed. On failure the
    /// transaction and the chain are as they were.
    fn place_next(&mut self, chain: &mut Chain, from: usize) -> bool {
        let Some(party) = chain.parties.get(chain.placed.len()) else { return true };
        let Party { info, worst, .. } = *party;
        let savepoint = self.txn.savepoint();
        // Which of its bundles a job takes matters only to those who come after it.
        let most = if chain.placed.len() + 1 < chain.parties.len() { MAX_BUNDLES } else { 1 };
        let bundles = self.bundles(party, most);
        for leases in bundles {
            let Some(job) = self.give(&chain.parties[chain.placed.len()], leases) else { continue };
            chain.placed.push(job);
            if self.place_next(chain, 0) {
                return true;
            }
            chain.placed.pop();
            self.txn.undo_to(savepoint);
            self.trading.search_budget = self.trading.search_budget.saturating_sub(1);
            if self.trading.search_budget <= chain.floor {
                return false;
            }
        }
        if chain.parties.len() == chain.most {
            chain.cut_short = true;
            return false;
        }
        for at in from..chain.others.len() {
            let (job, running) = chain.others[at];
            let asked = chain.parties.iter().any(|party| party.info.id == job);
            if self.trading.search_budget <= chain.floor
                || asked
                || !self.could_help(job, &info, worst)
            {
                continue;
            }
            self.trading.search_budget -= 1;
            let Some(next) = self.lift(job, running, running) else { continue };
            chain.parties.push(next);
            if self.place_next(chain, at + 1) {
                return true;
            }
            chain.parties.pop();
            self.txn.undo_to(savepoint);
        }
        false
    }

    /// Whether `job` may be what confines a reserved job to the hardware that `info` wants.
    fn pins_reservation(&self, job: JobId, info: &JobInfo) -> bool {
        let view = self.txn.view();
        let outlasts =
            |at| view.assignments().get(job).is_some_and(|assignment| assignment.end.latest() > at);
        let mut reservations =
            self.txn.reservations().iter().filter(|held| held.info.id != info.id);
        reservations.any(|held| outlasts(held.at) && self.is_in_the_way(job, &held.info, Rank::ANY))
            && view.fits_now(info)
    }

    fn end_of(&self, party: &Party) -> ExpectedEnd {
        match &party.lifted {
            Some(assignment) if party.running => self.end_after_move(assignment),
            Some(assignment) => self.txn.unslowed_end(assignment),
            None => self.txn.end_of(&party.info),
        }
    }

    /// The best `most` free bundles that are good enough for the job.
    fn bundles(&self, party: &Party, most: usize) -> Vec<Allocation> {
        let view = self.txn.view();
        let shape = view.shape(&party.info);
        let end = self.end_of(party);
        let mut bundles = Vec::<Allocation>::new();
        self.txn.place_if(&party.info, NodeScorer::Preferred, party.worst, end, |leases| {
            if leases.len() < shape.request.nodes as usize {
                return true;
            }
            let good = shape.satisfaction(view.cluster(), leases) >= party.least;
            if good && !bundles.iter().any(|bundle| bundle[..] == *leases) {
                bundles.push(leases.into());
            }
            bundles.len() == most
        });
        bundles
    }

    fn give(&mut self, party: &Party, leases: Allocation) -> Option<JobId> {
        match &party.lifted {
            Some(old) => self.txn.reassign(old, leases, self.end_of(party)).then_some(old.info.id),
            None => self.txn.start(&party.info, leases),
        }
    }

    fn record(&mut self, chain: Chain) {
        let view = self.txn.view();
        let took_from = |job: &JobId, old: &Allocation| {
            let new = view
                .assignments()
                .get(*job)
                .into_iter()
                .flat_map(|assignment| &assignment.allocation);
            new.into_iter().any(|lease| old.iter().any(|held| overlap(held, lease)))
        };
        let given_up = chain.parties[0].lifted.as_ref().map(|assignment| &assignment.allocation);
        let closed =
            given_up.is_some_and(|old| chain.placed[1..].iter().any(|job| took_from(job, old)));

        let mut parties = Vec::new();
        let is_trade = chain.parties.len() > 1 || chain.parties[0].running;
        for (party, job) in chain.parties.into_iter().zip(chain.placed).rev() {
            if party.running {
                self.txn.note_move(job);
                self.trading.stayers.retain(|stayer| stayer.job != job);
            }
            if party.running || party.lifted.is_none() {
                self.trading.placed.push(job);
            }
            parties.push((job, party.lifted.map(|assignment| assignment.allocation)));
        }
        self.trading.unsettled = true;
        if is_trade {
            let kind = if closed { TradeKind::Cycle } else { TradeKind::Chain };
            self.txn.note_trade(PlannedTrade { kind, bidder: None, parties });
        }
    }
}
