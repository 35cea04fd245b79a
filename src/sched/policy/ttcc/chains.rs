//! Chains: making room for one job by reseating others, none of whom loses by it.
//!
//! A job placed in this pass gives way for a bundle that is as good. A running job moves only for
//! a better one. The search is for the smallest such trade, of up to `max_chain` jobs.

use std::ops::ControlFlow;

use super::cycles::overlap;
use super::line::ANY_LENGTH;
use super::market::{Market, in_reach};
use super::prospects::{can_reach_a_free_gpu, could_clear_a_node, keep_hopeful};
use super::turns::NO_LENGTH;
use crate::model::{Allocation, JobId, Rank, Satisfaction, TradeKind};
use crate::sched::pass::PlannedTrade;
use crate::sched::place::NodeScorer;
use crate::sched::state::{Assignment, ExpectedEnd, JobInfo};

/// Only this many of the jobs last placed are asked to give way.
const RECENT: usize = 32;
/// How many bundles a job tries for the sake of the rest of its chain.
const SEATS: usize = 8;

/// How much of the pass's `effort` one search may use, so that a hopeless one does not use it up.
fn allowance(effort: usize) -> usize {
    effort.div_ceil(4)
}

/// A job in need of leases.
struct Seeker {
    info: JobInfo,
    worst: Rank,
    least: Satisfaction,
    /// What it was lifted from. Absent for a waiting job.
    lifted: Option<Assignment>,
    /// Whether new leases mean a restart.
    running: bool,
}

/// A trade under construction. The first `seated.len()` seekers have their leases.
struct Chain {
    seekers: Vec<Seeker>,
    seated: Vec<JobId>,
    /// Who may be asked, and whether each is running.
    others: Vec<(JobId, bool)>,
    most: usize,
    /// The search ends when the pass's effort is down to this.
    floor: usize,
    /// Whether `most` stopped the search, so that a longer chain is worth looking for.
    cut_short: bool,
}

impl Market<'_, '_> {
    pub(super) fn anyone_can_give_way(&self) -> bool {
        self.effort > 0 && self.flexible().next().is_some()
    }

    /// Whether searches that come to `cost` in all would now run to their end.
    pub(super) fn can_afford(&self, cost: usize) -> bool {
        cost < allowance(self.effort.saturating_sub(cost))
    }

    /// False if the job has no room, and the jobs just placed could not make any.
    pub(super) fn might_find_room(&mut self, info: &JobInfo) -> bool {
        self.txn.has_room(info)
            || (self.effort > 0 && could_clear_a_node(info, self.flexible(), self.txn.view()))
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
                    || (self.unsettled && assignment.satisfaction < shape.best_satisfaction())
            })
        };
        let chains_allowed = view.settings().max_chain > 1;
        self.placed
            .iter()
            .rev()
            .take(RECENT * usize::from(chains_allowed))
            .copied()
            .filter(flexible)
    }

    /// Starts a waiting job on a bundle no worse than `worst`, if others can make room.
    pub(super) fn start_by_chain(
        &mut self,
        info: &JobInfo,
        worst: Rank,
        with_moves: bool,
    ) -> Option<JobId> {
        let least = Satisfaction::default();
        let seeker = Seeker { info: *info, worst, least, lifted: None, running: false };
        let hopeful = with_moves || (self.anyone_can_give_way() && in_reach(self.txn, info));
        hopeful.then(|| self.search(seeker, with_moves))?
    }

    /// Makes the trades that the turns left open. Returns whether there were any, in which case
    /// every waiting job has another turn.
    pub fn improve(&mut self) -> bool {
        if !self.unsettled {
            return false;
        }
        keep_hopeful(&mut self.stayers, &self.placed, self.txn.view());
        let placed = self.placed.iter().rev().take(RECENT).rev().map(|&job| (job, false));
        let jobs: Vec<_> =
            placed.chain(self.stayers.iter().map(|stayer| (stayer.job, true))).collect();
        let mut traded = false;
        for (job, running) in jobs {
            traded |= (!running || self.stayers.iter().any(|stayer| stayer.job == job))
                && self.better_by_chain(job, running);
        }
        self.line.restart(self.queue, self.txn);
        if traded {
            return true;
        }
        self.give_turns(
            |market, like| if in_reach(market.txn, like) { ANY_LENGTH } else { NO_LENGTH },
            |market, info| {
                let info = market.with_terms(info);
                traded = in_reach(market.txn, &info)
                    && market.start_by_chain(&info, Rank::ANY, true).is_some();
                if !traded {
                    return ControlFlow::Continue(());
                }
                market.txn.unreserve(info.id);
                market.line.started(&info, market.queue, market.txn);
                market.line.restart(market.queue, market.txn);
                ControlFlow::Break(())
            },
        );
        traded
    }

    fn better_by_chain(&mut self, job: JobId, running: bool) -> bool {
        let view = self.txn.view();
        let could_gain = |assignment: &Assignment| {
            assignment.satisfaction < view.shape(&assignment.info).best_satisfaction()
        };
        if !view.assignments().get(job).is_some_and(could_gain) {
            return false;
        }
        let savepoint = self.txn.savepoint();
        let found = self
            .lift_seeker(job, running, true)
            .and_then(|seeker| self.search(seeker, true))
            .is_some();
        if !found {
            self.txn.undo_to(savepoint);
        }
        found
    }

    fn lift_seeker(&mut self, job: JobId, running: bool, must_gain: bool) -> Option<Seeker> {
        let assignment = self.txn.unassign(job)?;
        let least = Satisfaction(assignment.satisfaction.0 + u32::from(must_gain));
        let shape = self.txn.view().shape(&assignment.info);
        let good_enough = |&rank: &Rank| shape.is_blended() || Satisfaction::of([rank]) >= least;
        let worst = shape.levels().filter(good_enough).last().unwrap_or(Rank(0));
        Some(Seeker { info: assignment.info, worst, least, lifted: Some(assignment), running })
    }

    /// Returns the id under which `first` is seated.
    fn search(&mut self, first: Seeker, with_moves: bool) -> Option<JobId> {
        let mut others: Vec<_> = self.flexible().map(|job| (job, false)).collect();
        others.extend(self.stayers.iter().filter(|_| with_moves).map(|stayer| (stayer.job, true)));
        if !can_reach_a_free_gpu(&first.info, first.worst, &others, self.txn.view()) {
            return None;
        }
        let floor = self.effort - allowance(self.effort);
        let mut chain = Chain {
            seekers: vec![first],
            seated: Vec::new(),
            others,
            most: 0,
            floor,
            cut_short: true,
        };
        while std::mem::take(&mut chain.cut_short)
            && chain.most < self.txn.view().settings().max_chain
        {
            chain.most += 1;
            if self.seat_next(&mut chain, 0) {
                let job = chain.seated[0];
                self.record(chain);
                return Some(job);
            }
        }
        self.thorough &= self.effort > floor;
        None
    }

    /// Seats the next seeker and all after it, lifting `others[from..]` as needed. On failure the
    /// draft and the chain are as they were.
    fn seat_next(&mut self, chain: &mut Chain, from: usize) -> bool {
        let Some(seeker) = chain.seekers.get(chain.seated.len()) else { return true };
        let (info, worst, savepoint) = (seeker.info, seeker.worst, self.txn.savepoint());
        // Which of its seats a job takes matters only to those who come after it.
        let most = if chain.seated.len() + 1 < chain.seekers.len() { SEATS } else { 1 };
        let seats = self.seats(seeker, most);
        // Which seats are left out, and which nodes a gang is offered, depend on the jobs' lengths.
        self.thorough &= seats.len() < SEATS && self.txn.view().shape(&info).request.nodes == 1;
        for leases in seats {
            let Some(job) = self.seat(&chain.seekers[chain.seated.len()], leases) else { continue };
            chain.seated.push(job);
            if self.seat_next(chain, 0) {
                return true;
            }
            chain.seated.pop();
            self.txn.undo_to(savepoint);
            self.effort = self.effort.saturating_sub(1);
            if self.effort <= chain.floor {
                return false;
            }
        }
        if chain.seekers.len() == chain.most {
            chain.cut_short = true;
            return false;
        }
        for at in from..chain.others.len() {
            let (job, running) = chain.others[at];
            let asked = chain.seekers.iter().any(|seeker| seeker.info.id == job);
            let helps =
                || self.is_in_the_way(job, &info, worst) || self.pins_reservation(job, &info);
            if self.effort <= chain.floor || asked || !helps() {
                continue;
            }
            self.effort -= 1;
            let Some(next) = self.lift_seeker(job, running, running) else { continue };
            chain.seekers.push(next);
            if self.seat_next(chain, at + 1) {
                return true;
            }
            chain.seekers.pop();
            self.txn.undo_to(savepoint);
        }
        false
    }

    /// Whether `job` may be what confines a reserved job to the hardware that `entry` wants.
    fn pins_reservation(&self, job: JobId, info: &JobInfo) -> bool {
        let view = self.txn.view();
        let outlasts =
            |at| view.assignments().get(job).is_some_and(|assignment| assignment.end.latest() > at);
        let mut reservations =
            self.txn.reservations().iter().filter(|held| held.info.id != info.id);
        reservations.any(|held| outlasts(held.at) && self.is_in_the_way(job, &held.info, Rank::ANY))
            && view.fits_now(info)
    }

    fn end_of(&self, seeker: &Seeker) -> ExpectedEnd {
        match &seeker.lifted {
            Some(assignment) if seeker.running => self.end_after_move(assignment),
            Some(assignment) => self.txn.unslowed_end(assignment),
            None => self.txn.end_of(&seeker.info),
        }
    }

    /// The best `most` free bundles that are good enough for the job.
    fn seats(&self, seeker: &Seeker, most: usize) -> Vec<Allocation> {
        let (view, mut seats) = (self.txn.view(), Vec::<Allocation>::new());
        let (shape, end) = (view.shape(&seeker.info), self.end_of(seeker));
        self.txn.place_if(&seeker.info, NodeScorer::Preferred, seeker.worst, end, |leases| {
            if leases.len() < shape.request.nodes as usize {
                return true;
            }
            let good = shape.satisfaction(view.cluster(), leases) >= seeker.least;
            if good && !seats.iter().any(|seat| seat[..] == *leases) {
                seats.push(leases.into());
            }
            seats.len() == most
        });
        seats
    }

    fn seat(&mut self, seeker: &Seeker, leases: Allocation) -> Option<JobId> {
        match &seeker.lifted {
            Some(old) => self.txn.reassign(old, leases, self.end_of(seeker)).then_some(old.info.id),
            None => self.txn.start(&seeker.info, leases),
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
        let given_up = chain.seekers[0].lifted.as_ref().map(|assignment| &assignment.allocation);
        let closed =
            given_up.is_some_and(|old| chain.seated[1..].iter().any(|job| took_from(job, old)));

        let mut parties = Vec::new();
        let is_trade = chain.seekers.len() > 1 || chain.seekers[0].running;
        for (seeker, job) in chain.seekers.into_iter().zip(chain.seated).rev() {
            if seeker.running {
                self.txn.note_move(job);
                self.stayers.retain(|stayer| stayer.job != job);
            }
            if seeker.running || seeker.lifted.is_none() {
                self.placed.push(job);
            }
            parties.push((job, seeker.lifted.map(|assignment| assignment.allocation)));
        }
        self.unsettled = true;
        if is_trade {
            let kind = if closed { TradeKind::Cycle } else { TradeKind::Chain };
            self.txn.note_trade(PlannedTrade { kind, parties });
        }
    }
}
