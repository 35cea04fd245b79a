//! The record of a cycle or a chain, as its jobs show it.

use super::{JobRef, Speed};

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
    /// Absent if it went back to the queue.
    pub to: Option<String>,
    /// Its speeds on those two, if it gives any.
    pub speed_before: Option<Speed>,
    pub speed_after: Option<Speed>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trade {
    pub number: u64,
    pub kind: TradeKind,
    /// The job that outbid the others, if this is a trade for speed, in which they may lose.
    pub bidder: Option<JobRef>,
    pub steps: Vec<TradeStep>,
}
