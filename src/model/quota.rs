//! What a user or an account is entitled to.

use std::collections::BTreeMap;

use super::{Budget, Gpus, Label, Members};

/// The most that may run at once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    pub jobs: Option<u32>,
    pub gpus: Option<Gpus>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Quota {
    /// Its weight in fair share: an account's among accounts, and a user's within an account.
    pub shares: f64,
    pub limits: Limits,
    /// The most that it may hold at once of each of these types.
    pub gpus_by_type: BTreeMap<Label, Gpus>,
    pub budget: Budget,
}

impl Quota {
    /// Whether a job may be allowed one type of GPU and refused another.
    pub fn depends_on_gpu_type(&self) -> bool {
        !self.gpus_by_type.is_empty() || self.budget.most.is_some()
    }
}

impl Default for Quota {
    fn default() -> Self {
        Self {
            shares: 1.0,
            limits: Limits::default(),
            gpus_by_type: BTreeMap::new(),
            budget: Budget::default(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Account {
    /// False for one that the cluster file names only as a node's owner. Anyone may use such an account.
    pub is_declared: bool,
    pub members: Members,
    pub quota: Quota,
    /// Whether its members may make advance reservations.
    pub may_reserve: bool,
}
