//! Telling the present leader of several controllers from those that it has replaced.

use serde::{Deserialize, Serialize};

/// Names the log that a set of controllers share. A cluster that is restored from a backup has a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogId(pub u64);

/// One controller's time as the leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    pub log: LogId,
    /// Higher for each new leader of that log.
    pub number: i64,
}

impl Epoch {
    /// The epochs of different logs have no order.
    pub fn is_before(self, other: Self) -> bool {
        self.log == other.log && self.number < other.number
    }
}
