//! Trades in which one side may lose: a job takes the place of preemptible ones that lose less than it gains.
//!
//! A displaced job goes to the best place that is free, counting the one that the bidder leaves. It goes back
//! to the queue only for a job of higher priority.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::floor::{Bay, Market, Rules, Trader};
use crate::model::{Gpus, JobId, NodeId, RankRange};
use crate::sched::policy::ttcc::order::Order;
use crate::sched::policy::ttcc::pass::Pass;
use crate::sched::policy::ttcc::priority::{Merit, handicap};
use crate::sched::state::{Amounts, Assignment, JobInfo, Precedence};

/// A pass looks at this many nodes that run preemptible jobs, and as many that have an idle GPU.
const MAX_NODES: usize = 64;
const MAX_WAITING_BIDDERS: usize = 32;
const MAX_RUNNING_BIDDERS: usize = 64;
/// How many of a job's bids are tried, if cores, memory or a reservation rule out the best.
const MAX_TRIES: usize = 4;
/// A job's worth goes with this power of its class's weight over its hours left.
const URGENCY: f64 = 0.15;

impl Pass<'_, '_> {
    /// Gives each bidder one turn, those with the most worth for each card first.
    pub fn trade_for_speed(&mut self) {
        self.trading.bids_made = true;
        let view = self.txn.view();
        let may_trade = view.assignments().has_preemptible() || self.queue.has_preemptible();
        if !may_trade || !view.settings().migration {
            return;
        }
        let nodes = self.nodes_in_play();
        let has_trader =
            |&node: &NodeId| view.assignments().on(node).any(|holder| holder.info.trades_for_speed);
        if !nodes.iter().any(has_trader) {
            return;
        }
        let mut market = self.market(&nodes);
        let mut bidders: Vec<_> =
            market.bays.iter().flat_map(|bay| &bay.holders).cloned().collect();
        let by_worth = |a: &Trader, b: &Trader| {
            (b.worth / b.cards as f64).total_cmp(&(a.worth / a.cards as f64))
        };
        bidders.retain(|bidder| self.could_gain(bidder.job.id));
        bidders.sort_by(by_worth);
        bidders.truncate(MAX_RUNNING_BIDDERS);
        bidders.extend(self.waiting_bidders());
        bidders.sort_by(by_worth);

        for bidder in bidders {
            let Some(bidder) = self.as_it_stands(bidder, &market.bays) else { continue };
            let bids = market.floor(self.txn.view()).bids(&bidder, self);
            if bids.iter().take(MAX_TRIES).any(|bid| self.carry_out(&bidder, bid)) {
                market = self.market(&nodes);
                // The trade may have freed more than it took.
                self.txn.wake_at(self.txn.now());
            }
        }
        self.wake_when_a_job_has_settled();
    }

    /// On a large cluster, each pass looks at other nodes.
    fn nodes_in_play(&self) -> BTreeSet<NodeId> {
        let view = self.txn.view();
        let assignments = view.assignments();
        let first =
            NodeId((view.generation() as usize * MAX_NODES % view.cluster().len().max(1)) as u32);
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

    fn market(&self, nodes: &BTreeSet<NodeId>) -> Market {
        let view = self.txn.view();
        let mut bays = Vec::new();
        for &node in nodes {
            let class = view.cluster().class_of(node);
            let first = bays.len();
            for (group, of_type) in class.groups.iter().enumerate() {
                let idle = view.capacity().free_on(node).idle[group].into();
                bays.push(Bay {
                    node,
                    class: view.cluster().node(node).class,
                    group,
                    gpu_type: of_type.kind.clone(),
                    idle,
                    holders: Vec::new(),
                });
            }
            for holder in view.assignments().on(node).filter(|holder| self.may_be_moved(holder)) {
                let cards = holder.allocation.iter().flat_map(|lease| &lease.gpus);
                let groups: BTreeSet<_> =
                    cards.map(|share| class.group_of[usize::from(share.card)]).collect();
                // A job with cards of several types is left as it is.
                if let Some(&group) = groups.first().filter(|_| groups.len() == 1) {
                    bays[first + group].holders.push(self.holding_trader(holder, first + group));
                }
            }
        }
        Market::new(bays, view)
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

    fn holding_trader(&self, holder: &Assignment, bay: usize) -> Trader {
        let hours_left =
            self.experience.history.hours_left_of(holder, self.txn.view(), self.txn.now());
        let job = JobInfo { accepts: RankRange::ALL, ..holder.info };
        let is_running = !self.trading.placed.contains(&job.id);
        Trader { bay: Some(bay), is_running, ..self.trader(job, hours_left) }
    }

    fn trader(&self, job: JobInfo, hours_left: f64) -> Trader {
        let view = self.txn.view();
        let worth = libm::pow(view.settings().class(job.qos).weight / hours_left, URGENCY);
        let cards = view.shape(&job).gpus().cards() as usize;
        let merit = Merit::with_hours(Merit::worth_of_an_hour(&job, view), hours_left);
        let standing = self.standings.position(job.tenancy);
        Trader { job, hours_left, merit, standing, worth, cards, bay: None, is_running: false }
    }

    fn waiting_bidders(&mut self) -> Vec<Trader> {
        let mut order = Order::new(self.queue.users(), &self.standings, self.experience);
        let mut bidders = Vec::new();
        self.dead_ends.clear();
        while bidders.len() < MAX_WAITING_BIDDERS
            && let Some(drawn) = self.draw(&mut order, |job| self.fits_on_the_floor(job))
        {
            let job = self.as_it_would_start(&drawn.job);
            bidders.push(self.trader(job, self.experience.history.hours_left(&job)));
            order.passed_over(drawn, true);
        }
        bidders
    }

    /// The bidder after the trades so far. Absent if they have started it, or sent it back to the queue.
    fn as_it_stands(&self, bidder: Trader, bays: &[Bay]) -> Option<Trader> {
        if bidder.bay.is_none() {
            return self.txn.is_ready(&bidder.job).then_some(bidder);
        }
        bays.iter()
            .flat_map(|bay| &bay.holders)
            .find(|holder| holder.job.id == bidder.job.id)
            .cloned()
    }
}

impl Rules for Pass<'_, '_> {
    /// A guest does not move to a node whose owner has a job waiting.
    fn may_enter(&self, job: &JobInfo, node: NodeId) -> bool {
        let other_owner =
            self.txn.view().owner_of(node).filter(|&owner| Some(owner) != job.tenancy.account);
        other_owner.is_none_or(|owner| self.queue.users_of(owner).next().is_none())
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
            let own_order =
                |trader: &Trader| (trader.job.nice, trader.job.deadline, Reverse(trader.merit));
            return own_order(bidder) < own_order(holder);
        }
        let priority = |trader: &Trader, standing| {
            trader.merit.doublings() - handicap(standing, view.settings())
        };
        let standings = bidder
            .standing
            .zip(holder.standing)
            .map(|(one, other)| self.standings.between_positions(one, other));
        standings.is_some_and(|(ours, theirs)| priority(bidder, ours) > priority(holder, theirs))
    }
}
