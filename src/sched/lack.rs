//! What a waiting job lacks at this moment.

use super::board::Board;
use super::cluster::PoolId;
use super::entry::Entry;
use super::spill::Spill;
use crate::model::Memory;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    Gpus,
    Memory,
    Cores,
    /// The cluster has enough free in all, but not together where the job could use it.
    Together,
    /// It would fit if it took memory from a pool.
    LocalMemory,
}

impl Board {
    /// Absent if the job fits in local memory, or can only ever run on a pool and fits there.
    pub fn lack(&self, entry: &Entry) -> Option<Lack> {
        if self.fits_now(entry.shape, Spill::AS_NEEDED) {
            return (!self.fits_now(entry.shape, Spill::NEVER)).then_some(Lack::LocalMemory);
        }
        let (shape, free) = (self.shape(entry), self.capacity.total_free());
        let wanted = shape.least(Memory::ZERO).times(shape.request.nodes);
        let pools = (0..self.cluster.pools().len()).filter(|_| shape.request.pool_memory);
        let pooled: Memory = pools.map(|pool| self.pool_free(PoolId(pool))).sum();
        Some(match () {
            () if free.gpus < wanted.gpus => Lack::Gpus,
            () if free.memory + pooled < wanted.memory => Lack::Memory,
            () if free.cores < wanted.cores => Lack::Cores,
            () => Lack::Together,
        })
    }
}
