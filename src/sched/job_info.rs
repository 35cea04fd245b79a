//! A job as the scheduler sees it.

use super::pool_policy::PoolPolicy;
use super::shape::ShapeId;
use super::tenants::TenantId;
use crate::model::{
    Cores, JobId, Lease, Millis, QosId, SlowdownCurve, SlowdownFactor, Time, pooled_share,
};

/// All that a policy knows of a job. Its true runtime is not here.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct JobInfo {
    pub id: JobId,
    pub shape: ShapeId,
    pub user: TenantId,
    pub account: Option<TenantId>,
    pub qos: QosId,
    pub submitted: Time,
    pub eligible: Time,
    /// At full speed. Absent for a job with no limit.
    pub estimate: Option<Millis>,
    /// The estimate, or the assumed length.
    pub length: Millis,
    /// Never tighter than its class's own.
    pub deadline: Time,
    /// With the cluster's scale factor. Absent if nobody knows, and then none is assumed.
    pub curve: Option<SlowdownCurve>,
    /// The cores that it asks for, if it can do with fewer; else zero.
    pub shrinks_from: Cores,
    /// A policy may change this in its own copy, before it places the job.
    pub pool_policy: PoolPolicy,
}

// Entries are copied all the time, and a larger one is copied by a call.
const _: () = assert!(size_of::<JobInfo>() <= 128);

impl JobInfo {
    pub fn can_shrink(&self) -> bool {
        self.shrinks_from > Cores::ZERO
    }

    pub fn tenants(&self) -> impl Iterator<Item = TenantId> + use<> {
        std::iter::once(self.user).chain(self.account)
    }

    /// Its place in order of submission.
    pub fn arrival(&self) -> (Time, JobId) {
        (self.submitted, self.id)
    }

    /// Whether it would run at most 1% longer wholly on a pool.
    pub fn is_insensitive_to_pool(&self) -> bool {
        self.curve.is_some_and(|curve| curve.excess(1.0) <= 0.01 + 1e-9)
    }

    /// How much longer it takes on `leases`.
    #[inline]
    pub fn stretch(&self, leases: &[Lease]) -> SlowdownFactor {
        if self.curve.is_none() && !self.can_shrink() {
            return SlowdownFactor::NONE;
        }
        let slowed = 1.0 + self.curve.map_or(0.0, |curve| curve.excess(pooled_share(leases)));
        let granted =
            leases.iter().map(|lease| lease.cores).min().filter(|&cores| cores > Cores::ZERO);
        let shrunk = granted
            .filter(|_| self.can_shrink())
            .map_or(1.0, |got| self.shrinks_from.as_f64() / got.as_f64());
        SlowdownFactor::by(slowed * shrunk)
    }
}

/// A job in the queue. An array is one of these, with a count of the tasks that may start.
#[derive(Debug, Clone)]
pub(super) struct Queued {
    pub count: u64,
    pub is_array: bool,
    /// The entry under which the policy has it, if the policy itself put it back.
    pub evicted: Option<Box<JobInfo>>,
}
