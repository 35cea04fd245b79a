//! EASY backfill's reservation: the earliest moment at which a blocked job will fit, which is called
//! its shadow time, and what may start before then without delaying it.
//!
//! A reservation names no cards. It holds for as long as the job would still fit somewhere then.

use smallvec::SmallVec;

use super::advance;
use super::future::{AtShadowTime, Releasing, yielding_to};
use crate::model::{Lease, Memory, Millis, NodeId, Settings, Time};
use crate::sched::place::{NodeFilter, fits, hosts, lease_on};
use crate::sched::state::{
    Amounts, Assignment, CapacityView, Cluster, EndOrder, ExpectedEnd, FreeOnNode, JobInfo,
    LimitCheck, Precedence, SchedState,
};

/// A reservation that is put off to a later time stops looking for nodes once it has this many to spare.
const SPARE_HOSTS: usize = 64;

#[derive(Debug, Clone)]
pub struct BackfillReservation {
    pub info: JobInfo,
    /// The shadow time: a job that ends by then cannot delay this one. If it waits for a job with no
    /// limit, this is a guess, which bounds what backfill can cost it.
    pub at: Time,
    /// The last assignment that it waits for.
    through: EndOrder,
    /// Every node that may have room for one of its leases then. Sorted.
    hosts: SmallVec<[NodeId; 4]>,
    terms: ReservationTerms,
}

/// When and where a reservation may lie, and what it may count on.
#[derive(Debug, Clone, Copy)]
pub struct ReservationTerms {
    pub not_before: Time,
    /// It is confined to the nodes that the job's account owns.
    pub only_at_home: bool,
    /// The policy will preempt the jobs that must yield to this one, so it need not wait for them.
    pub preempts: bool,
    /// How much longer a job with no limit is taken to run, given how long it has run.
    pub time_left_without_limit: fn(&Settings, Millis) -> Millis,
}

impl ReservationTerms {
    /// As EASY has it.
    pub const PLAIN: Self = Self {
        not_before: Time::MIN,
        only_at_home: false,
        preempts: false,
        time_left_without_limit: |settings, _| settings.assumed_time,
    };
}

impl BackfillReservation {
    /// The earliest reservation on these terms. Absent if the job would not fit even once every
    /// running job had ended, as when nodes are down.
    pub fn earliest(
        state: &SchedState,
        job: &JobInfo,
        now: Time,
        terms: ReservationTerms,
    ) -> Option<Self> {
        let at = now.max(terms.not_before);
        let reservation =
            Self { info: *job, at, through: EndOrder::last_at(at), hosts: SmallVec::new(), terms };
        if !terms.only_at_home {
            return reservation.wait_for(state, state.assignments().iter(), now);
        }
        let home = state.nodes_of(job.tenancy.account?);
        let mut at_home: Vec<_> =
            home.iter().flat_map(|&node| state.assignments().on(node)).collect();
        at_home.sort_unstable_by_key(|assignment| assignment.end_order());
        at_home.dedup_by_key(|assignment| assignment.info.id);
        reservation.wait_for(state, at_home.into_iter(), now)
    }

    /// Releases the leases of the `running` jobs in the order that they end, until the job fits.
    fn wait_for<'a>(
        mut self,
        state: &'a SchedState,
        running: impl Iterator<Item = &'a Assignment>,
        now: Time,
    ) -> Option<Self> {
        let job = self.info;
        let shape = state.shape(&job);
        let mut future = Releasing::new(state, shape);
        for node in state.capacity().nodes_with(shape.least(self.most_pooled(state))) {
            self.add_host(state, &future, node, now);
        }
        let preempts = self.terms.preempts;
        for node in state.assignments().nodes_with_preemptible(..).take_while(|_| preempts) {
            for lease in yielding_to(state, &job, node).filter_map(|holder| holder.lease_on(node)) {
                self.release(state, &mut future, lease, now);
            }
        }
        let mut running = running.peekable();
        let mut plenty =
            if self.at > now { shape.request.nodes as usize + SPARE_HOSTS } else { usize::MAX };
        loop {
            while let Some(ended) = running.next_if(|next| next.end_order() <= self.through) {
                for lease in &ended.allocation {
                    let was_preempted = preempts
                        && Precedence::between(state, ended, lease.node, &job)
                            == Precedence::Waiting;
                    if !was_preempted {
                        self.release(state, &mut future, lease, now);
                    }
                }
                if self.hosts.len() >= plenty {
                    if self.fits(state, &future) {
                        return Some(self);
                    }
                    plenty = usize::MAX;
                }
            }
            if self.fits(state, &future) {
                return Some(self);
            }
            self.look_further(state, running.peek().map(|next| next.end_order()), now)?;
        }
    }

    fn release(&mut self, state: &SchedState, future: &mut Releasing, lease: &Lease, now: Time) {
        future.release(lease);
        for &node in
            nodes_relieved_by(lease, state.cluster(), self.most_pooled(state) > Memory::ZERO)
        {
            self.add_host(state, future, node, now);
        }
    }

    /// Adds the node, if one of the job's leases fits there in `future`.
    fn add_host(&mut self, state: &SchedState, future: &Releasing, node: NodeId, now: Time) {
        if let Err(index) = self.hosts.binary_search(&node)
            && self.may_use(state, node, now)
            && hosts(state.cluster(), future, state.shape(&self.info), self.filter(state), node)
        {
            self.hosts.insert(index, node);
        }
    }

    fn may_use(&self, state: &SchedState, node: NodeId, now: Time) -> bool {
        state.cluster().node(node).open
            && (!self.terms.only_at_home || state.is_at_home(&self.info, node))
            && LimitCheck { state, job: &self.info, now }.allows_node(node)
    }

    fn fits(&self, state: &SchedState, future: &Releasing) -> bool {
        let shape = state.shape(&self.info);
        self.hosts.len() >= shape.request.nodes as usize
            && fits(
                state.cluster(),
                future,
                shape,
                self.filter(state),
                self.usable_hosts(state, &[]),
            )
    }

    fn filter(&self, state: &SchedState) -> NodeFilter<'static> {
        NodeFilter { ranks: self.info.accepts, ..NodeFilter::any(self.most_pooled(state)) }
    }

    fn most_pooled(&self, state: &SchedState) -> Memory {
        state.shape(&self.info).most_pooled(self.info.pool_policy)
    }

    /// Moves on to whichever ends first, the `next` assignment or an advance reservation. Absent if
    /// nothing is left to end.
    fn look_further(
        &mut self,
        state: &SchedState,
        next: Option<EndOrder>,
        now: Time,
    ) -> Option<()> {
        let advance_end = state.calendar().first_end_after(self.at);
        if let Some(time) = advance_end
            && self.start().is_some()
            && next.is_none_or(|next| next.end > ExpectedEnd::At(time))
        {
            self.at = time;
            self.through = EndOrder::last_at(time);
            return Some(());
        }
        match next {
            Some(EndOrder { end: ExpectedEnd::At(time), .. }) => {
                self.at = time;
                self.through = EndOrder::last_at(time);
            }
            Some(unlimited @ EndOrder { end: ExpectedEnd::Unknown { started }, .. }) => {
                let left = (self.terms.time_left_without_limit)(state.settings(), now - started);
                self.at = self.terms.not_before.max(now + left);
                self.through = unlimited;
            }
            None => self.at = advance_end?,
        }
        Some(())
    }

    pub fn is_only_at_home(&self) -> bool {
        self.terms.only_at_home
    }

    /// Whether it lies later than it could, since its terms say so.
    pub fn is_put_off(&self, now: Time) -> bool {
        self.terms.not_before > now
    }

    /// When the job will start at the latest, if that is known.
    pub fn start(&self) -> Option<Time> {
        matches!(self.through.end, ExpectedEnd::At(_)).then_some(self.at)
    }

    /// A job has been taken off `leases`, which may open other nodes to this one. Each is passed to `added`.
    pub(in crate::sched) fn widen(
        &mut self,
        state: &SchedState,
        leases: &[Lease],
        now: Time,
        mut added: impl FnMut(NodeId),
    ) {
        let cluster = state.cluster();
        for &node in leases.iter().flat_map(|lease| nodes_relieved_by(lease, cluster, true)) {
            if let Err(index) = self.hosts.binary_search(&node)
                && self.may_use(state, node, now)
                && state.shape(&self.info).demand_on(cluster, node).is_some()
            {
                self.hosts.insert(index, node);
                added(node);
            }
        }
    }

    /// Takes back a node that [`Self::widen`] added, so that trades which come to nothing leave no more to check.
    pub(in crate::sched) fn narrow(&mut self, node: NodeId) {
        self.hosts.retain(|host| *host != node);
    }

    /// Whether `leases`, held until `end`, cannot delay the job.
    pub fn allows(&self, state: &SchedState, leases: &[Lease], end: ExpectedEnd) -> bool {
        let may_use_pool = self.most_pooled(state) > Memory::ZERO;
        let matters = |lease: &Lease| {
            (may_use_pool && lease.pool_memory > Memory::ZERO)
                || self.hosts.binary_search(&lease.node).is_ok()
        };
        end.latest() <= self.at || !leases.iter().any(matters) || self.holds_beside(state, leases)
    }

    /// Whether the job still fits at its time, if `extra` leases are held then too.
    pub fn holds_beside(&self, state: &SchedState, extra: &[Lease]) -> bool {
        let future = self.future(state, extra);
        let shape = state.shape(&self.info);
        fits(state.cluster(), &future, shape, self.filter(state), self.usable_hosts(state, extra))
    }

    pub(in crate::sched) fn free_at_start(&self, state: &SchedState, node: NodeId) -> Amounts {
        self.future(state, &[]).with_free(node, FreeOnNode::amounts)
    }

    /// Whether this job, started at its time on the first of its hosts, would delay the other.
    pub fn would_delay(&self, state: &SchedState, other: &Self) -> bool {
        let end = ExpectedEnd::after(self.at, self.info.estimate);
        if self.at > other.at || end.latest() <= other.at {
            return false;
        }
        let future = self.future(state, &[]);
        let shape = state.shape(&self.info);
        let lease_on = |node| lease_on(state.cluster(), &future, shape, self.filter(state), node);
        let leases: Vec<_> = self
            .usable_hosts(state, &[])
            .filter_map(lease_on)
            .take(shape.request.nodes as usize)
            .collect();
        !other.allows(state, &leases, end)
    }

    fn future<'a>(&'a self, state: &'a SchedState, extra: &'a [Lease]) -> AtShadowTime<'a> {
        let preempting_for = self.terms.preempts.then_some(&self.info);
        AtShadowTime { state, through: self.through, preempting_for, extra }
    }

    /// The hosts that no advance reservation keeps the job off, if `extra` leases are held too.
    fn usable_hosts(
        &self,
        state: &SchedState,
        extra: &[Lease],
    ) -> impl Iterator<Item = NodeId> + Clone {
        let is_usable = move |&node: &NodeId| {
            advance::barring(state, &self.info, node, self.at, extra).is_none()
        };
        self.hosts.iter().copied().filter(is_usable)
    }
}

/// The nodes on which a job has more room once the lease is gone.
fn nodes_relieved_by<'a>(
    lease: &'a Lease,
    cluster: &'a Cluster,
    may_use_pool: bool,
) -> &'a [NodeId] {
    match cluster.node(lease.node).pool {
        Some(pool) if may_use_pool && lease.pool_memory > Memory::ZERO => &cluster.pool(pool).nodes,
        _ => std::slice::from_ref(&lease.node),
    }
}
