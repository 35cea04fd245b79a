//! Cores, memory and GPUs as one quantity.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use crate::model::{Cores, Gpus, Lease, Memory};

/// Cores, local memory and GPUs, whatever their type or node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amounts {
    pub cores: Cores,
    pub memory: Memory,
    pub gpus: Gpus,
}

impl Amounts {
    pub fn of(leases: &[Lease]) -> Self {
        Self {
            cores: leases.iter().map(|lease| lease.cores).sum(),
            memory: leases.iter().map(|lease| lease.local_memory).sum(),
            gpus: leases.iter().map(Lease::gpu_total).sum(),
        }
    }

    /// Whether it has at least as much of each resource.
    pub fn covers(self, other: Self) -> bool {
        self.cores >= other.cores && self.memory >= other.memory && self.gpus >= other.gpus
    }

    pub fn times(self, count: u32) -> Self {
        Self { cores: self.cores * count, memory: self.memory * count, gpus: self.gpus * count }
    }

    /// The lesser of the two, resource by resource.
    pub fn min_each(self, other: Self) -> Self {
        Self {
            cores: self.cores.min(other.cores),
            memory: self.memory.min(other.memory),
            gpus: self.gpus.min(other.gpus),
        }
    }

    /// The greater of the two, resource by resource.
    pub fn max_each(self, other: Self) -> Self {
        Self {
            cores: self.cores.max(other.cores),
            memory: self.memory.max(other.memory),
            gpus: self.gpus.max(other.gpus),
        }
    }

    /// The largest fraction of `whole` that it takes of any resource.
    pub fn dominant_share(self, whole: Self) -> f64 {
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let cores = share(self.cores.0, whole.cores.0);
        let memory = share(self.memory.0, whole.memory.0);
        let gpus = share(self.gpus.0, whole.gpus.0);
        cores.max(memory).max(gpus)
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cores: self.cores + other.cores,
            memory: self.memory + other.memory,
            gpus: self.gpus + other.gpus,
        }
    }
}

/// Stops at zero.
impl Sub for Amounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            cores: self.cores - other.cores,
            memory: self.memory - other.memory,
            gpus: self.gpus - other.gpus,
        }
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amounts {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}
