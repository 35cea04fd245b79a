//! Totals since the cluster began.

use crate::model::{JobId, TradeKind};

/// These are stored with every commit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    /// The highest job id given out.
    pub jobs: u64,
    pub cycles: u64,
    pub chains: u64,
    pub moves: u64,
    pub preemptions: u64,
    /// Times that a running job was given local memory in place of pooled.
    pub promotions: u64,
}

impl Counters {
    pub(in crate::engine) fn next_job_id(&self) -> JobId {
        JobId(self.jobs).next()
    }

    pub(in crate::engine) fn take_job_id(&mut self) -> JobId {
        self.jobs += 1;
        JobId(self.jobs)
    }

    /// Returns the trade's number. Cycles and chains are numbered together.
    pub(in crate::engine) fn count_trade(&mut self, kind: TradeKind) -> u64 {
        match kind {
            TradeKind::Cycle => self.cycles += 1,
            TradeKind::Chain => self.chains += 1,
        }
        self.cycles + self.chains
    }
}
