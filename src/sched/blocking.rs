//! What a waiting job lacks at this moment.

use super::cluster::PoolId;
use super::job_info::JobInfo;
use super::pool_policy::PoolPolicy;
use super::state::SchedState;
use crate::model::Memory;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockingResource {
    Gpus,
    Memory,
    Cores,
    /// The cluster has enough free in all, but not together where the job could use it.
    Together,
    /// It would fit if it took memory from a pool.
    LocalMemory,
}

impl SchedState {
    /// Absent if the job fits in local memory, or can only ever run on a pool and fits there.
    pub fn blocking_resource(&self, info: &JobInfo) -> Option<BlockingResource> {
        if self.fits_now(info.shape, PoolPolicy::AS_NEEDED) {
            return (!self.fits_now(info.shape, PoolPolicy::NEVER))
                .then_some(BlockingResource::LocalMemory);
        }
        let (shape, free) = (self.shape(info), self.capacity.total_free());
        let wanted = shape.least(Memory::ZERO).times(shape.request.nodes);
        let pools = (0..self.cluster.pools().len()).filter(|_| shape.request.pool_memory);
        let pooled: Memory = pools.map(|pool| self.pool_free(PoolId(pool))).sum();
        Some(match () {
            () if free.gpus < wanted.gpus => BlockingResource::Gpus,
            () if free.memory + pooled < wanted.memory => BlockingResource::Memory,
            () if free.cores < wanted.cores => BlockingResource::Cores,
            () => BlockingResource::Together,
        })
    }
}
