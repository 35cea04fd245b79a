//! How much pooled memory a job may take, and whether it takes that before local memory.

use crate::model::{Lease, Memory};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PoolPolicy {
    /// The most pooled memory on any one node. It does not bind a job that is too large for local
    /// memory alone.
    pub most: Memory,
    /// Whether the job takes what the pool has before any local memory.
    pub first: bool,
}

impl PoolPolicy {
    pub const NEVER: Self = Self::up_to(Memory::ZERO);
    /// The job takes from the pool whatever its node lacks.
    pub const AS_NEEDED: Self = Self::up_to(Memory::MAX);
    pub const FIRST: Self = Self { first: true, ..Self::AS_NEEDED };

    pub const fn up_to(most: Memory) -> Self {
        Self { most, first: false }
    }

    /// The same policy, with no more pooled memory than one of `leases` has.
    pub fn within(self, leases: &[Lease]) -> Self {
        let most = leases.iter().map(|lease| lease.pool_memory).max().unwrap_or_default();
        Self { most, ..self }
    }
}
