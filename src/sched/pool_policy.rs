//! The terms on which a job takes pooled memory.

use crate::model::{Lease, Memory};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PoolPolicy {
    /// On any one node. It does not bind a job that is too large for local memory alone.
    pub most: Memory,
    /// It takes what the pool has before any local memory.
    pub first: bool,
}

impl PoolPolicy {
    pub const NEVER: Self = Self::up_to(Memory::ZERO);
    /// Whatever the node lacks.
    pub const AS_NEEDED: Self = Self::up_to(Memory::MAX);
    pub const FIRST: Self = Self { first: true, ..Self::AS_NEEDED };

    pub const fn up_to(most: Memory) -> Self {
        Self { most, first: false }
    }

    /// No more than in `leases`.
    pub fn within(self, leases: &[Lease]) -> Self {
        Self {
            most: leases.iter().map(|lease| lease.pool_memory).max().unwrap_or_default(),
            ..self
        }
    }
}
