//! Trades in which one side may lose: a job takes the place of preemptible ones that lose less than it gains.
//!
//! A displaced job goes to the best place that is free, counting the one that the bidder leaves. It goes back
//! to the queue only for a job of higher priority.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;

use super::floor::{Bay, Floor, Rules};
use super::trader::{CardKind, Seat, Trader};
use crate::model::{Gpus, JobId, NodeId, RankRange};
use crate::sched::policy::ttcc::order::Order;
use crate::sched::policy::ttcc::pass::Pass;
use crate::sched::policy::ttcc::priority::handicap;
use crate::sched::state::{Amounts, Assignment, JobInfo, Precedence};

/// A pass looks at this many nodes that run preemptible jobs, and as many that have an idle GPU.
const MAX_NODES: usize = 64;
const MAX_WAITING_BIDDERS: usize = 32;
const MAX_RUNNING_BIDDERS: usize = 64;
/// How many of a job's bids are tried, if cores, memory or a reservation rule out the best.
const MAX_TRIES: usize = 4;

impl Pass<'_, '_> {
    /// Gives each bidder one turn, those with the most worth for each card first.
    pub fn trade_for_speed(&mut self, pass_number: usize) {
        self.trading.bids_made = true;
        let view = self.txn.view();
        let may_trade = view.assignments().has_preemptible() || self.queue.has_preemptible();
        if !may_trade || !view.settings().migration {
            return;
        }
        let nodes = self.nodes_in_play(pass_number);
        let has_trader =
            |&node: &NodeId| view.assignments().on(node).any(|holder| holder.info.trades_for_speed);
        if !nodes.iter().any(has_trader) {
            return;
        }
        let mut floor = self.floor(&nodes);
        let by_worth = |a: &Trader, b: &Trader| b.worth_of_a_card().total_cmp(&a.worth_of_a_card());
        let mut running: Vec<_> =
            floor.holders().filter(|holder| self.could_gain(holder.job.id)).cloned().collect();
        running.sort_by(by_worth);
        running.truncate(MAX_RUNNING_BIDDERS);
        let waiting = self.waiting_bidders(&floor.kinds);
        let mut bidders: Vec<_> = running.iter().chain(&waiting).collect();
        bidders.sort_by(|a, b| by_worth(a, b));

        for bidder in bidders {
            let Some(bidder) = self.as_it_stands(bidder, &floor) else { continue };
            let bids = floor.bids(bidder, self);
            if bids.into_iter().take(MAX_TRIES).any(|bid| self.carry_out(bidder, &bid)) {
                floor = self.floor(&nodes);
                // The trade may have freed more than it took.
                self.txn.wake_at(self.txn.now());
            }
        }
        self.wake_when_a_job_has_settled();
    }

    /// On a large cluster, each pass looks at other nodes.
    fn nodes_in_play(&self, pass_number: usize) -> BTreeSet<NodeId> {
        let view = self.txn.view();
        let assignments = view.assignments();
        let first = NodeId((pass_number * MAX_NODES % view.cluster().len().max(1)) as u32);
        let later = assignments.nodes_with_preemptible(first..);
        let with_preemptible = later.chain(assignments.nodes_with_preemptible(..first));
        let with_a_gpu =
            view.capacity().nodes_with(Amounts { gpus: Gpus::ONE, ..Amounts::default() });
        let placed =
            self.trading.placed.iter().filter_map(|&job| assignments.get(job)?.allocation.first());
        let placed = placed.map(|lease| lease.node).take(MAX_NODES);
        let nodes =
            with_preemptible.take(MAX_NODES).chain(with_a_gpu.take(MAX_NODES)).chain(placed);
        nodes.filter(|&node| view.cluster().node(node).open).collect()
    }

    fn floor(&self, nodes: &BTreeSet<NodeId>) -> Floor {
        let view = self.txn.view();
        let mut kinds = Vec::new();
        let mut bays = Vec::new();
        for &node in nodes {
            let class = view.cluster().node(node).class;
            for (group, &idle) in view.capacity().free_on(node).idle.iter().enumerate() {
                let card_kind = CardKind { class, group };
                let kind =
                    kinds.iter().position(|&known| known == card_kind).unwrap_or(kinds.len());
                if kind == kinds.len() {
                    kinds.push(card_kind);
                }
                bays.push(Bay { node, kind, idle: idle.into(), holders: Vec::new() });
            }
        }
        for (position, bay) in bays.iter_mut().enumerate() {
            let group_of = &view.cluster().class_of(bay.node).group_of;
            // A job with cards of several types is left as it is.
            let is_all_here = |holder: &Assignment| {
                let cards = holder.allocation.iter().flat_map(|lease| &lease.gpus);
                let groups = cards.map(|share| group_of[usize::from(share.card)]);
                groups.dedup().eq([kinds[bay.kind].group])
            };
            for holder in view.assignments().on(bay.node) {
                if self.may_be_moved(holder) && is_all_here(holder) {
                    let is_running = !self.trading.placed.contains(&holder.info.id);
                    let seat = Seat { bay: position, kind: bay.kind, is_running };
                    let hours_left =
                        self.experience.history.hours_left_of(holder, view, self.txn.now());
                    let job = JobInfo { accepts: RankRange::ALL, ..holder.info };
                    bay.holders.push(Trader::new(job, hours_left, Some(seat), &kinds, view));
                }
            }
        }
        Floor::new(kinds, bays)
    }

    /// A job that has started in this pass has not been launched, so even a plain one may bid for better. One
    /// that has moved in this pass stays, or it could be restarted only to end up where it was.
    fn may_be_moved(&self, holder: &Assignment) -> bool {
        let now = self.txn.now();
        let is_settled = holder.preemptible.is_some_and(|terms| terms.settled_at < now);
        let has_just_started = holder.since == now && self.trading.placed.contains(&holder.info.id);
        self.fits_on_the_floor(&holder.info)
            && ((holder.info.trades_for_speed && is_settled) || has_just_started)
    }

    /// Jobs on several nodes, or on a share of a card, neither bid nor are displaced.
    pub(super) fn fits_on_the_floor(&self, job: &JobInfo) -> bool {
        let request = &self.txn.view().shape(job).request;
        !request.speeds.is_empty() && request.nodes == 1 && !request.gpus.is_share()
    }

    fn could_gain(&self, job: JobId) -> bool {
        let view = self.txn.view();
        view.assignments().get(job).is_some_and(|holder| {
            holder.satisfaction < view.shape(&holder.info).best_satisfaction()
        })
    }

    fn waiting_bidders(&mut self, kinds: &[CardKind]) -> Vec<Trader> {
        let mut order = Order::new(self.queue.users(), &self.standings, self.experience);
        let mut bidders = Vec::with_capacity(MAX_WAITING_BIDDERS);
        self.dead_ends.clear();
        while bidders.len() < MAX_WAITING_BIDDERS
            && let Some(drawn) = self.draw(&mut order, |job| self.fits_on_the_floor(job))
        {
            let job = self.as_it_would_start(drawn.job());
            let hours_left = self.experience.history.hours_left(&job);
            bidders.push(Trader::new(job, hours_left, None, kinds, self.txn.view()));
            order.passed_over(drawn, true);
        }
        bidders
    }

    /// The bidder after the trades so far. Absent if they have started it, or sent it back to the queue.
    fn as_it_stands<'t>(&self, bidder: &'t Trader, floor: &'t Floor) -> Option<&'t Trader> {
        match bidder.seat {
            Some(_) => floor.holder(bidder.job.id),
            None => self.txn.is_ready(&bidder.job).then_some(bidder),
        }
    }
}

impl Rules for Pass<'_, '_> {
    /// A guest does not move to a node whose owner has a job waiting.
    fn may_enter(&self, job: &JobInfo, node: NodeId) -> bool {
        let other_owner =
            self.txn.view().owner_of(node).filter(|&owner| Some(owner) != job.tenancy.account);
        self.txn.view().shape(job).admits(node)
            && other_owner.is_none_or(|owner| self.queue.users_of(owner).next().is_none())
    }

    fn may_move(&self, bidder: &Trader, holder: &Trader, node: NodeId) -> bool {
        holder.job.trades_for_speed
            && self.txn.view().precedence_by_right(&holder.job, node, &bidder.job)
                != Precedence::Holder
    }

    fn may_suspend(&self, bidder: &Trader, holder: &Trader) -> bool {
        let view = self.txn.view();
        let terms =
            view.assignments().get(holder.job.id).and_then(|assignment| assignment.preemptible);
        if !terms.is_some_and(|terms| terms.may_suspend) {
            return false;
        }
        if bidder.job.tenancy == holder.job.tenancy {
            let own_order = |trader: &Trader| {
                (trader.job.nice, trader.job.deadline, Reverse(trader.merit(view)))
            };
            return own_order(bidder) < own_order(holder);
        }
        let priority = |trader: &Trader, standing| {
            trader.merit(view).doublings() - handicap(standing, view.settings())
        };
        let standings = self.standings.between(bidder.job.tenancy, holder.job.tenancy);
        standings.is_some_and(|(ours, theirs)| priority(bidder, ours) > priority(holder, theirs))
    }
}
