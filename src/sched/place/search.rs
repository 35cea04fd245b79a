//! The search for one job's leases among what is free.

use smallvec::SmallVec;

use super::candidate::{NodeCandidate, NodeFilter};
use super::feasible::most_pooled_now;
use super::gpu_choice::offer_cards;
use super::score::{NodeScorer, Score};
use crate::model::{Allocation, Cores, Lease, Memory, NodeId, Rank, RankRange, Time};
use crate::sched::state::{JobInfo, SchedState, Shape, pool_use};

/// A job of one node compares this many that fit, so that its cost does not grow with the cluster.
const COMPARED_NODES: usize = 32;

pub struct NodeSearch<'a> {
    pub state: &'a SchedState,
    pub job: &'a JobInfo,
    pub shape: &'a Shape,
    pub now: Time,
    pub scorer: NodeScorer,
    /// No GPU, and no node of a job without GPUs, may rank worse.
    pub worst: Rank,
    /// Whether a job that mixes GPU types, and is refused its best mix on a node, tries other mixes.
    pub every_split: bool,
    /// The cores that the job is granted, if that is fewer than it asks for.
    pub cores: Option<Cores>,
}

/// One round of the search: a try at finding all of a job's leases.
#[derive(Clone, Copy)]
struct Round<'a> {
    filter: NodeFilter<'a>,
    /// Whether to take the nodes that need the least pooled memory first, and no more than they need.
    spare_pools: bool,
}

/// A node that has room. The best sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ScoredNode {
    /// What it takes from its pool, if the round spares pools. Otherwise zero.
    pooled: Memory,
    score: Score,
    node: NodeId,
}

impl NodeSearch<'_> {
    /// The best allocation that `accept` allows. It is asked as each lease is added.
    pub fn run(&self, mut accept: impl FnMut(&[Lease]) -> bool) -> Option<Allocation> {
        let most_pooled = most_pooled_now(self.state, self.shape, self.job.pool_policy);
        if self.scorer != NodeScorer::Preferred {
            return self.down_to(self.worst, most_pooled, &mut accept);
        }
        let accepted = self.shape.levels().skip_while(|&rank| rank < self.job.accepts.best);
        let mut ranks = accepted.take_while(|&rank| rank <= self.worst);
        ranks.find_map(|rank| self.down_to(rank, most_pooled, &mut accept))
    }

    /// Tries local memory alone first, if the scorer cares, and each GPU type in turn.
    fn down_to(
        &self,
        worst: Rank,
        most_pooled: Memory,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let prefers_local = matches!(
            self.scorer,
            NodeScorer::LocalFirst | NodeScorer::BestFit | NodeScorer::Preferred
        );
        let local_first =
            prefers_local && most_pooled > Memory::ZERO && !self.job.pool_policy.first;
        let pool_limits: &[Memory] =
            if local_first { &[Memory::ZERO, most_pooled] } else { &[most_pooled] };
        let ranks = RankRange { worst: worst.min(self.job.accepts.worst), ..self.job.accepts };
        for &pooled in pool_limits {
            for model in &self.shape.models {
                let filter = NodeFilter { ranks, model: model.as_ref(), pooled, cores: self.cores };
                let mut found = self.gather(&Round { filter, spare_pools: false }, accept);
                // The nodes that a job likes best may drain a pool that the rest of it needs.
                if found.is_none() && self.shape.request.nodes > 1 && pooled > Memory::ZERO {
                    found = self.gather(&Round { filter, spare_pools: true }, accept);
                }
                if found.is_some() {
                    return found;
                }
            }
        }
        None
    }

    /// Finds a lease on each of as many nodes as the job asks for.
    fn gather(
        &self,
        round: &Round,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let compared = match self.scorer {
            _ if round.spare_pools => usize::MAX,
            NodeScorer::On(node) => return self.take_in_order([node].into_iter(), round, accept),
            NodeScorer::FirstFit | NodeScorer::LocalFirst => 1,
            NodeScorer::Preferred if self.shape.request.nodes == 1 => COMPARED_NODES,
            NodeScorer::Preferred | NodeScorer::BestFit | NodeScorer::Epvm | NodeScorer::Spread => {
                usize::MAX
            }
        };
        let mut least = self.shape.least(round.filter.pooled);
        least.cores = self.cores.unwrap_or(least.cores);
        let nodes = self.state.capacity().nodes_with(least);
        if compared == 1 || self.state.cluster().len() == 1 {
            self.take_in_order(nodes, round, accept)
        } else {
            self.take_by_score(nodes, compared, round, accept)
        }
    }

    fn take_in_order(
        &self,
        nodes: impl Iterator<Item = NodeId>,
        round: &Round,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let mut leases = Allocation::new();
        for node in nodes {
            self.add_lease(node, round, &mut leases, accept);
            if leases.len() == self.shape.request.nodes as usize {
                return Some(leases);
            }
        }
        None
    }

    /// Takes the best of the first `compared` nodes that have room, then of the next, and so on.
    fn take_by_score(
        &self,
        mut nodes: impl Iterator<Item = NodeId>,
        compared: usize,
        round: &Round,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let wanted = self.shape.request.nodes as usize;
        let mut leases = Allocation::new();
        let mut scored = SmallVec::<[ScoredNode; COMPARED_NODES]>::new();
        loop {
            while scored.len() < compared
                && let Some(node) = nodes.next()
            {
                if let Some(node) = self.score(node, round) {
                    scored.push(node);
                }
            }
            if scored.is_empty() {
                return None;
            }
            // The best node nearly always serves, so only a job of several nodes sorts them all.
            if wanted > 1 {
                scored.sort_unstable_by(|a, b| b.cmp(a));
            }
            while let Some(last) = scored.len().checked_sub(1) {
                let best =
                    if wanted > 1 { last } else { (0..=last).min_by_key(|&at| &scored[at])? };
                self.add_lease(scored.swap_remove(best).node, round, &mut leases, accept);
                if leases.len() == wanted {
                    return Some(leases);
                }
            }
        }
    }

    /// Absent if the node or its pool has no room.
    #[inline(always)]
    fn score(&self, node: NodeId, round: &Round) -> Option<ScoredNode> {
        let candidate = self.candidate(node, &round.filter)?;
        let pooled = self.pool_share(node, &candidate, round, &[])?;
        Some(ScoredNode {
            pooled: if round.spare_pools { pooled } else { Memory::ZERO },
            score: self.scorer.score(self.state, self.job, self.now, node, &candidate, pooled),
            node,
        })
    }

    /// Absent if the node has no room.
    #[inline(always)]
    fn candidate<'a>(&'a self, node: NodeId, filter: &'a NodeFilter) -> Option<NodeCandidate<'a>> {
        let free = self.state.free().node(node);
        NodeCandidate::new(self.state.cluster(), self.shape, node, free, filter)
            .filter(NodeCandidate::has_room)
    }

    /// What the job takes from the node's pool beside its other `leases`, if the pool has enough.
    #[inline]
    fn pool_share(
        &self,
        node: NodeId,
        candidate: &NodeCandidate,
        round: &Round,
        leases: &[Lease],
    ) -> Option<Memory> {
        let need = candidate.pool_need();
        let pool_first = self.job.pool_policy.first && !round.spare_pools;
        if need == Memory::ZERO && !pool_first {
            return Some(Memory::ZERO);
        }
        let cluster = self.state.cluster();
        let left = cluster.node(node).pool.map_or(Memory::ZERO, |pool| {
            self.state.pool_free(pool) - pool_use(cluster, pool, leases)
        });
        let wanted =
            if pool_first { candidate.demand.memory.min(round.filter.pooled) } else { need };
        (need <= left).then_some(wanted.min(left))
    }

    /// Adds the best lease on `node` that is accepted, if there is one.
    fn add_lease(
        &self,
        node: NodeId,
        round: &Round,
        leases: &mut Allocation,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) {
        let Some(candidate) = self.candidate(node, &round.filter) else { return };
        let Some(pooled) = self.pool_share(node, &candidate, round, leases) else { return };
        let mut offer = |pooled| {
            offer_cards(&candidate, self.every_split, |cards| {
                leases.push(candidate.lease(node, cards, pooled));
                let accepted = accept(leases);
                if !accepted {
                    leases.pop();
                }
                accepted
            })
        };
        // A job that is refused the pool may yet be allowed local memory.
        if !offer(pooled) && pooled > candidate.pool_need() {
            offer(candidate.pool_need());
        }
    }
}
