//! Preemptible jobs: who may take their place, and the idle hardware that they get in return.

use std::cmp::Reverse;

use super::order::Order;
use super::pass::Pass;
use super::priority::{Merit, Tier, handicap};
use super::queue::Queue;
use super::user_queue::UserQueue;
use crate::model::{Allocation, JobId, Lease, Millis, NodeId, Rank};
use crate::sched::pass::View;
use crate::sched::place::NodeScorer;
use crate::sched::state::{Amounts, Assignment, JobInfo, Precedence};

/// Victims are chosen among this many nodes that would serve, beyond those that the job needs.
const COMPARED_NODES: usize = 32;
/// A pass looks in vain for this many jobs' victims before it gives up on the rest.
const MAX_MISSES: usize = 32;
/// Fair share alone preempts a job only if its user's standing is this many times the other's.
const LEAST_RATIO: f64 = 2.0;

/// Where to look for victims.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Anywhere,
    /// On the nodes that the job's account owns.
    AtHome,
}

/// The weakest claims that any preemptible job has to its place.
struct WeakestClaims {
    tier: Tier,
    class_weight: f64,
    nice: i32,
    /// The nodes of those that fill gaps, and so have no claim at all.
    gap_nodes: Vec<NodeId>,
}

impl WeakestClaims {
    fn of(view: View) -> Self {
        let mut weakest = Self {
            tier: Tier { priority: u32::MAX, is_regular: true },
            class_weight: f64::INFINITY,
            nice: i32::MIN,
            gap_nodes: Vec::new(),
        };
        for node in view.assignments().nodes_with_preemptible(..) {
            for Assignment { info, preemptible, .. } in view.assignments().preemptible_on(node) {
                weakest.tier = weakest.tier.min(Tier::of(info));
                weakest.class_weight =
                    weakest.class_weight.min(view.settings().class(info.qos).weight);
                weakest.nice = weakest.nice.max(info.nice);
                weakest.gap_nodes.extend(preemptible.filter(|terms| terms.fills_gap).map(|_| node));
            }
        }
        weakest
    }

    /// False if the job has no right over any of them and outranks none, but for those that fill gaps.
    fn might_yield_to(&self, job: &JobInfo, view: View) -> bool {
        !job.preemption.is_allowed
            || Tier::of(job) > self.tier
            || view.settings().class(job.qos).weight > self.class_weight
            || job.nice < self.nice
            || job.tenancy.account.is_some_and(|account| !view.nodes_of(account).is_empty())
    }

    /// False if that is so for every waiting job, and no gap is large enough for any.
    fn might_yield_to_any(&self, queue: &Queue, view: View) -> bool {
        let has_room_in_gaps = |&node: &NodeId| {
            let in_gaps = view
                .assignments()
                .preemptible_on(node)
                .filter(|holder| holder.preemptible.is_some_and(|terms| terms.fills_gap));
            let leases = in_gaps.filter_map(|holder| holder.lease_on(node));
            let room = leases.fold(view.capacity().free_on(node).amounts(), |room, lease| {
                room + Amounts::of(std::slice::from_ref(lease))
            });
            let jobs = queue.families().iter().flat_map(|(_, family)| family.least_demanding(view));
            jobs.map(|job| view.shape(job)).any(|shape| room.covers(shape.least(shape.poolable)))
        };
        !queue.has_only_preemptible()
            || queue.classes().any(|class| view.settings().class(class).weight > self.class_weight)
            || self.gap_nodes.iter().any(has_room_in_gaps)
            // A user's first job is their least nice.
            || queue.users().filter_map(UserQueue::first).any(|job| self.might_yield_to(&job, view))
    }
}

impl Pass<'_, '_> {
    /// Starts the job on hardware no worse than `worst`, in the place of as few jobs as will do. Returns
    /// whether it did.
    pub fn preempt_for(&mut self, job: &JobInfo, scope: Scope, worst: Rank) -> bool {
        let victims = loop {
            let Some(victims) = self.victims(job, scope, worst) else { return false };
            if !self.let_owners_claim_first(&victims, job) {
                break victims;
            }
        };
        let job = &self.as_it_would_start(job);
        let before = self.txn.savepoint();
        for &victim in &victims {
            self.txn.preempt(victim);
        }
        if self
            .place_within(job, scope, worst)
            .and_then(|leases| self.txn.start(job, leases))
            .is_none()
        {
            self.txn.undo_to(before);
            return false;
        }
        self.note_start(job);
        // The victims may have held more than the job takes.
        self.txn.wake_at(self.txn.now());
        true
    }

    pub fn could_preempt_for(&mut self, job: &JobInfo, scope: Scope) -> bool {
        self.victims(job, scope, Rank::ANY).is_some()
    }

    /// Lets the jobs that are still waiting preempt others, where that delays no reservation.
    pub fn preempt_for_the_rest(&mut self) {
        if !self.txn.view().assignments().has_preemptible() {
            return;
        }
        self.serve_owners();
        let mut order = Order::new(self.queue.users(), &self.standings, self.experience);
        let mut misses = 0;
        let mut weakest = WeakestClaims::of(self.txn.view());
        // One miss is enough to show that a job is waiting for another to settle.
        let max_misses =
            if weakest.might_yield_to_any(self.queue, self.txn.view()) { MAX_MISSES } else { 1 };
        self.dead_ends.clear();
        while misses < max_misses
            && let Some(drawn) = self.draw(&mut order, |_| true)
        {
            let job = &self.as_it_would_start(drawn.job());
            let is_hopeful = weakest.might_yield_to(job, self.txn.view())
                || weakest
                    .gap_nodes
                    .iter()
                    .any(|&node| self.could_clear(node, job, Scope::Anywhere));
            if is_hopeful && self.preempt_for(drawn.job(), Scope::Anywhere, Rank::ANY) {
                weakest = WeakestClaims::of(self.txn.view());
                order.started(drawn);
            } else {
                // A later job of the same shape may have a right that this one lacks.
                misses += 1;
                order.passed_over(drawn, false);
            }
        }
        if misses > 0 {
            self.wake_when_a_job_has_settled();
        }
    }

    pub fn wake_when_a_job_has_settled(&mut self) {
        if let Some(next) = self.txn.view().assignments().next_settled_at(self.txn.now()) {
            self.txn.wake_at(next + Millis(1));
        }
    }

    /// Starts preemptible jobs on what is idle only because it is being kept for another job.
    pub fn fill_gaps(&mut self) {
        if self.txn.reservations().is_empty() || !self.queue.has_preemptible() {
            return;
        }
        // The jobs that this pass has preempted come back in the next, and could take the same gaps at once.
        if self.txn.is_followed_at_once() {
            return;
        }
        let mut order = Order::new(self.queue.users(), &self.standings, self.experience);
        self.dead_ends.clear();
        self.rule_out_shapes(|pass, job| !pass.txn.has_room(job));
        // A job that would end when preempted is not put where that is all but certain.
        let may_fill = |job: &JobInfo| job.preemption.is_allowed && job.preemption.requeues;
        while let Some(drawn) = self.draw(&mut order, may_fill) {
            let job = &self.with_accepted_types(drawn.job());
            let leases = self.txn.place_in_gap(job, NodeScorer::Preferred);
            if leases.and_then(|leases| self.txn.start_in_gap(job, leases)).is_some() {
                self.note_start(job);
                order.started(drawn);
            } else if self.txn.has_room(drawn.job()) {
                order.passed_over(drawn, false);
            } else {
                self.dead_ends.note_no_room(job.shape);
            }
        }
    }

    /// The jobs to preempt so that this one can start, if there are such. The transaction is left as it was.
    fn victims(&mut self, job: &JobInfo, scope: Scope, worst: Rank) -> Option<Vec<JobId>> {
        if !self.txn.view().assignments().has_preemptible() {
            return None;
        }
        let job = &self.as_it_would_start(job);
        let before = self.txn.savepoint();
        let mut lifted = Vec::new();
        let mut leases = None;
        for candidate in self.candidate_victims(job, scope) {
            lifted.extend(self.txn.unassign(candidate));
            leases =
                if self.txn.has_room(job) { self.place_within(job, scope, worst) } else { None };
            if leases.is_some() {
                break;
            }
        }
        // With the job in its place, those whose leases are still free need not go.
        let victims = leases.and_then(|leases| self.txn.start(job, leases)).map(|_| {
            let ids: Vec<_> = lifted.iter().map(|holder| holder.info.id).collect();
            for holder in lifted.into_iter().rev() {
                self.txn.restore(holder);
            }
            ids.into_iter().filter(|&id| self.txn.view().assignments().get(id).is_none()).collect()
        });
        self.txn.undo_to(before);
        victims
    }

    fn place_within(&self, job: &JobInfo, scope: Scope, worst: Rank) -> Option<Allocation> {
        let is_in_scope =
            |lease: &Lease| scope == Scope::Anywhere || self.txn.view().is_at_home(job, lease.node);
        self.txn.place_if(job, NodeScorer::Preferred, worst, self.txn.end_of(job), |leases| {
            leases.iter().all(is_in_scope)
        })
    }

    /// Those that the job may preempt, on nodes where that could make room for it. The ones that it has
    /// a right to come first, and then those that have the least work to lose.
    fn candidate_victims(&self, job: &JobInfo, scope: Scope) -> Vec<JobId> {
        let view = self.txn.view();
        let nodes = view
            .assignments()
            .nodes_with_preemptible(..)
            .filter(|&node| self.could_clear(node, job, scope));
        let mut victims = Vec::new();
        for node in nodes.take(COMPARED_NODES + view.shape(job).request.nodes as usize) {
            for holder in self.victims_on(node, job) {
                let by_right = view.precedence(holder, node, job) == Precedence::Waiting;
                victims.push((Reverse(by_right), Reverse(holder.since), Reverse(holder.info.id)));
            }
        }
        victims.sort_unstable();
        victims.into_iter().map(|(_, _, Reverse(victim))| victim).collect()
    }

    fn victims_on(&self, node: NodeId, job: &JobInfo) -> impl Iterator<Item = &Assignment> {
        let view = self.txn.view();
        view.assignments().preemptible_on(node).filter(move |holder| {
            match view.precedence(holder, node, job) {
                Precedence::Waiting => true,
                Precedence::Holder => false,
                Precedence::Undecided => self.outranks(job, holder),
            }
        })
    }

    /// Whether the job may use the node, and would have enough there without those that it may preempt.
    fn could_clear(&self, node: NodeId, job: &JobInfo, scope: Scope) -> bool {
        let view = self.txn.view();
        let shape = view.shape(job);
        let Some(demand) = shape.demand_on(view.cluster(), node) else { return false };
        let is_usable = view.cluster().node(node).open
            && shape.admits(node)
            && (scope == Scope::Anywhere || view.is_at_home(job, node));
        let held = self.victims_on(node, job).filter_map(|holder| holder.lease_on(node));
        let freed =
            || held.map(|lease| Amounts::of(std::slice::from_ref(lease))).reduce(|a, b| a + b);
        let needed = Amounts {
            cores: demand.cores,
            memory: demand.memory - shape.poolable,
            gpus: shape.gpus(),
        };
        is_usable
            && freed().is_some_and(|freed| {
                (view.capacity().free_on(node).amounts() + freed).covers(needed)
            })
    }

    /// Whether a waiting job's priority is enough to preempt a running one, when neither has a right
    /// over the other.
    ///
    /// Being shorter is not enough, or a long job might never finish. Nor can a job that is itself
    /// preemptible win by fair share alone, or two users would take turns to stop each other.
    fn outranks(&self, job: &JobInfo, holder: &Assignment) -> bool {
        let view = self.txn.view();
        let settings = view.settings();
        let running = &holder.info;
        if holder
            .preemptible
            .is_none_or(|terms| terms.settled_at >= self.txn.now() || !terms.may_suspend)
        {
            return false;
        }
        // A bid may get the job the same place, and find the other one somewhere to go.
        let may_yet_bid = !self.trading.bids_made && !view.shape(job).request.speeds.is_empty();
        if may_yet_bid && running.trades_for_speed {
            return false;
        }
        let is_higher_class = settings.class(job.qos).weight > settings.class(running.qos).weight;
        if job.tenancy == running.tenancy {
            return job.nice < running.nice || (job.nice == running.nice && is_higher_class);
        }
        if !is_higher_class && job.preemption.is_allowed {
            return false;
        }
        let Some((ours, theirs)) = self.standings.between(job.tenancy, running.tenancy) else {
            return false;
        };
        let priority =
            |job, standing| Merit::of(job, view).doublings() - handicap(standing, settings);
        let is_owed = theirs > 1.0 && theirs > LEAST_RATIO * ours && !job.preemption.is_allowed;
        (is_higher_class || is_owed) && priority(job, ours) > priority(running, theirs)
    }
}
