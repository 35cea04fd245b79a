//! Ordering the nodes on which a job fits.

use std::cmp::Reverse;

use super::candidate::NodeCandidate;
use super::waste::wasted_gpu_seconds;
use crate::model::{Memory, NodeId, Satisfaction, Time};
use crate::sched::state::{JobInfo, SchedState};

/// How to choose among the nodes that fit. On a node, a job always gets the cards that it prefers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeScorer {
    /// The first, in the cluster file's order.
    FirstFit,
    /// The first that needs no pool, or else the first.
    LocalFirst,
    /// One that needs the least from its pool, and is left fullest.
    BestFit,
    /// The least marginal cost, by the formula of Bede's EVPM-Far.
    Epvm,
    /// The highest of Kubernetes's scores for least allocated and for balanced allocation.
    Spread,
    /// This node alone.
    On(NodeId),
    /// The best in the job's ranking. Of those, one that needs no pool, has no other owner, wastes
    /// the least GPU time, and is left fullest.
    Preferred,
}

/// Less is better, and the fields compare in order. Each scorer fills in those that it cares for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    satisfaction: Reverse<Satisfaction>,
    /// How much memory is not on the side, local or pooled, that the job is meant for.
    misplaced: Memory,
    /// Whether the node belongs to another account.
    foreign: bool,
    /// The thousandths free on the card that a share gets.
    card_left: u16,
    wasted_gpu_seconds: u64,
    idle_cards: u64,
    /// The scorer's own cost. A float is given as its bits, which order as it does.
    cost: u64,
}

impl NodeScorer {
    /// `pooled` is what the job would take from the node's pool.
    #[inline(always)]
    pub(super) fn score(
        self,
        state: &SchedState,
        job: &JobInfo,
        now: Time,
        node: NodeId,
        candidate: &NodeCandidate,
        pooled: Memory,
    ) -> Score {
        let NodeCandidate { class, demand, free, .. } = *candidate;
        let local = demand.memory - pooled;
        let misplaced = if job.pool_policy.first { local } else { pooled };
        match self {
            Self::FirstFit | Self::LocalFirst | Self::On(_) => Score::default(),
            Self::Epvm => {
                let of_cores = demand.cores.as_f64() * free.cores.as_f64();
                let of_local = local.gib() * free.memory.gib();
                let of_pool = pooled.gib() * state.pool_free_on(node).gib();
                let cost = of_cores + (of_local + of_pool) / 2.0;
                Score { cost: cost.to_bits(), ..Score::default() }
            }
            Self::Spread => {
                let used = |free: u64, taken: u64, all: u64| {
                    (all - free + taken) as f64 / all.max(1) as f64
                };
                let cores = used(free.cores.0, demand.cores.0, class.cores.0);
                let memory = used(free.memory.0, local.0, class.memory.0);
                let cost = (cores + memory) / 2.0 + (cores - memory).abs() / 2.0;
                Score { misplaced, cost: cost.to_bits(), ..Score::default() }
            }
            Self::BestFit => Score {
                misplaced,
                idle_cards: free.idle_cards(),
                cost: slack(candidate, local),
                ..Score::default()
            },
            Self::Preferred => {
                let owner = state.cluster().node(node).spec.owner.as_ref();
                let suitability = candidate.suitability();
                Score {
                    satisfaction: Reverse(suitability.satisfaction),
                    misplaced,
                    foreign: owner.is_some() && !state.is_at_home(job, node),
                    card_left: suitability.card_left,
                    wasted_gpu_seconds: wasted_gpu_seconds(state, node, candidate, now, job.length),
                    idle_cards: free.idle_cards(),
                    cost: slack(candidate, local),
                }
            }
        }
    }
}

/// The cores and memory that would be left over, each as a fraction of the node, in millionths.
/// Squaring favours a node that is left even, on which neither is stranded by lack of the other.
#[inline(always)]
fn slack(candidate: &NodeCandidate, local: Memory) -> u64 {
    let NodeCandidate { class, demand, free, .. } = *candidate;
    let cores = (free.cores - demand.cores).0 as f32 / class.cores.0.max(1) as f32;
    let memory = (free.memory - local).0 as f32 / class.memory.0.max(1) as f32;
    ((cores * cores + memory * memory) * 1e6) as u64
}
