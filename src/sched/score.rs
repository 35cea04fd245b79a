//! Ordering the nodes on which a job fits. Less is better.

use std::cmp::Reverse;

use super::candidate::NodeCandidate;
use super::place::{NodeScorer, NodeSearch};
use super::waste::waste;
use crate::model::{Memory, NodeId, Satisfaction};

/// Fields compare in order. Each packing fills in those that it cares for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    satisfaction: Reverse<Satisfaction>,
    /// How much is not on the side, local or pooled, that the job is meant for.
    misplaced: Memory,
    foreign: bool,
    card_left: u16,
    waste: u64,
    idle_cards: u64,
    /// The bits of a number that is not negative, which order as it does.
    cost: u64,
}

impl NodeSearch<'_> {
    /// `pooled` is what the job would take from the node's pool.
    #[inline(always)]
    pub(super) fn score(&self, node: NodeId, site: &NodeCandidate, pooled: Memory) -> Score {
        let (state, local) = (self.state, site.fit.memory - pooled);
        let misplaced = if self.info.pool_policy.first { local } else { pooled };
        match self.scorer {
            NodeScorer::FirstFit | NodeScorer::LocalFirst | NodeScorer::On(_) => Score::default(),
            NodeScorer::Epvm => {
                let (fit, free) = (site.fit, site.free);
                let memory =
                    local.gib() * free.memory.gib() + pooled.gib() * state.pool_free_on(node).gib();
                let cost = fit.cores.as_f64() * free.cores.as_f64() + memory / 2.0;
                Score { cost: cost.to_bits(), ..Score::default() }
            }
            NodeScorer::Spread => {
                let used = |free: u64, taken: u64, all: u64| {
                    (all - free + taken) as f64 / all.max(1) as f64
                };
                let cores = used(site.free.cores.0, site.fit.cores.0, site.class.cores.0);
                let memory = used(site.free.memory.0, local.0, site.class.memory.0);
                let cost = (cores + memory) / 2.0 + (cores - memory).abs() / 2.0;
                Score { misplaced, cost: cost.to_bits(), ..Score::default() }
            }
            NodeScorer::BestFit => Score {
                misplaced,
                idle_cards: site.free.idle_cards(),
                cost: slack(site, local),
                ..Score::default()
            },
            NodeScorer::Preferred => {
                let account = self.info.account.map(|account| state.tenants.name(account));
                let owner = state.cluster.node(node).spec.owner.as_ref();
                let (gpus, (satisfaction, card_left)) =
                    (self.shape.request.gpus, site.suitability());
                Score {
                    satisfaction: Reverse(satisfaction),
                    misplaced,
                    foreign: owner.is_some() && owner != account,
                    card_left,
                    waste: waste(state, node, site.fit, gpus, self.now, self.info.length),
                    idle_cards: site.free.idle_cards(),
                    cost: slack(site, local),
                }
            }
        }
    }
}

/// Cores and memory left over, each as a fraction of the node. Squares favour a node that is left
/// even, on which neither is stranded by lack of the other.
#[inline(always)]
fn slack(site: &NodeCandidate, local: Memory) -> u64 {
    // Only signed numbers convert in one instruction.
    let left = |free: u64, taken: u64, all: u64| {
        free.saturating_sub(taken) as i64 as f32 / all.max(1) as i64 as f32
    };
    let cores = left(site.free.cores.0, site.fit.cores.0, site.class.cores.0);
    let memory = left(site.free.memory.0, local.0, site.class.memory.0);
    u64::from(((cores * cores + memory * memory) * 1e6) as u32)
}
