//! The record of a cycle or a chain, as its jobs show it.

use super::JobRef;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TradeKind {
    /// Jobs exchanged what they held or had first claim on.
    Cycle,
    /// A free resource set off a line of handovers.
    Chain,
}

/// One job's part in a trade.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TradeStep {
    pub job: JobRef,
    /// What the job gave up, if anything, as in `t4:1 on n1`. It is text so that it stays true when
    /// the node changes.
    pub from: Option<String>,
    pub to: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trade {
    pub number: u64,
    pub kind: TradeKind,
    pub steps: Vec<TradeStep>,
}
