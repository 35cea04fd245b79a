//! EASY backfill's reservation: the earliest moment at which a blocked job will fit, which is called
//! its shadow time, and what may start before then without delaying it.
//!
//! A reservation names no cards. It holds for as long as the job would still fit somewhere then.

use smallvec::SmallVec;

use super::advance;
use super::future::{AtShadowTime, Releasing};
use crate::model::{Lease, Memory, NodeId, Time};
use crate::sched::place::{fits, hosts};
use crate::sched::state::{Cluster, EndOrder, ExpectedEnd, JobInfo, SchedState};

#[derive(Debug, Clone)]
pub struct BackfillReservation {
    pub info: JobInfo,
    /// The shadow time: a job that ends by then cannot delay this one. If it waits for a job with no
    /// limit, this is `assumed_time` from now, which bounds what backfill can cost it.
    pub at: Time,
    /// The last assignment that it waits for.
    through: EndOrder,
    /// Every node that may have room for one of its leases then. Sorted.
    hosts: SmallVec<[NodeId; 4]>,
}

impl BackfillReservation {
    /// Releases the running jobs' leases in the order that they end, until the job fits. Absent if it
    /// would not fit even then, as when nodes are down.
    pub fn earliest(state: &SchedState, job: &JobInfo, now: Time) -> Option<Self> {
        let cluster = state.cluster();
        let shape = state.shape(job);
        let pooled = shape.most_pooled(job.pool_policy);
        let mut future = Releasing::new(state, shape);
        let candidates = state.capacity().nodes_with(shape.least(pooled));
        let mut reservation = Self {
            info: *job,
            at: now,
            through: EndOrder::last_at(now),
            hosts: candidates
                .filter(|&node| hosts(cluster, &future, shape, pooled, node))
                .collect(),
        };
        let mut running = state.assignments().iter().peekable();
        loop {
            while let Some(ended) = running.next_if(|next| next.end_order() <= reservation.through)
            {
                for lease in &ended.allocation {
                    future.release(lease);
                    for &node in nodes_relieved_by(lease, cluster, pooled > Memory::ZERO) {
                        if let Err(index) = reservation.hosts.binary_search(&node)
                            && cluster.node(node).open
                            && hosts(cluster, &future, shape, pooled, node)
                        {
                            reservation.hosts.insert(index, node);
                        }
                    }
                }
            }
            if reservation.hosts.len() >= shape.request.nodes as usize
                && fits(cluster, &future, shape, pooled, reservation.usable_hosts(state, &[]))
            {
                return Some(reservation);
            }
            reservation.look_further(state, running.peek().map(|next| next.end_order()), now)?;
        }
    }

    /// Moves on to whichever ends first, the `next` assignment or an advance reservation. Absent if
    /// nothing is left to end.
    fn look_further(
        &mut self,
        state: &SchedState,
        next: Option<EndOrder>,
        now: Time,
    ) -> Option<()> {
        let ends = state.advance_reservations().iter().map(|reservation| reservation.until);
        let advance_end = ends.filter(|&until| until > self.at).min();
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
            Some(unlimited) => {
                self.at = now + state.settings().assumed_time;
                self.through = unlimited;
            }
            None => self.at = advance_end?,
        }
        Some(())
    }

    /// When the job will start at the latest, if that is known.
    pub fn start(&self) -> Option<Time> {
        matches!(self.through.end, ExpectedEnd::At(_)).then_some(self.at)
    }

    /// A job has been taken off `leases`, which may open other nodes to this one.
    pub(in crate::sched) fn widen(&mut self, state: &SchedState, leases: &[Lease]) {
        let cluster = state.cluster();
        for &node in leases.iter().flat_map(|lease| nodes_relieved_by(lease, cluster, true)) {
            if let Err(index) = self.hosts.binary_search(&node)
                && cluster.node(node).open
                && state.shape(&self.info).demand_on(cluster, node).is_some()
            {
                self.hosts.insert(index, node);
            }
        }
    }

    /// Whether `leases`, held until `end`, cannot delay the job.
    pub fn allows(&self, state: &SchedState, leases: &[Lease], end: ExpectedEnd) -> bool {
        let may_use_pool =
            state.shape(&self.info).most_pooled(self.info.pool_policy) > Memory::ZERO;
        let matters = |lease: &Lease| {
            (may_use_pool && lease.pool_memory > Memory::ZERO)
                || self.hosts.binary_search(&lease.node).is_ok()
        };
        end.latest() <= self.at || !leases.iter().any(matters) || self.holds_beside(state, leases)
    }

    /// Whether the job still fits at its time, if `extra` leases are held then too.
    pub fn holds_beside(&self, state: &SchedState, extra: &[Lease]) -> bool {
        let future = AtShadowTime { state, through: self.through, extra };
        let shape = state.shape(&self.info);
        let pooled = shape.most_pooled(self.info.pool_policy);
        fits(state.cluster(), &future, shape, pooled, self.usable_hosts(state, extra))
    }

    /// The hosts that no advance reservation keeps the job off, if `extra` leases are held too.
    fn usable_hosts(
        &self,
        state: &SchedState,
        extra: &[Lease],
    ) -> impl Iterator<Item = NodeId> + Clone {
        self.hosts.iter().copied().filter(move |&node| {
            state.advance_reservations().is_empty()
                || advance::barring(state, &self.info, node, self.at, extra).is_none()
        })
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
