//! A job as the scheduler sees it.

use super::shape::ShapeId;
use super::spill::Spill;
use super::tenants::TenantId;
use crate::model::{Curve, JobId, Lease, QosId, Span, Stretch, Time, pooled_share};

/// All that a policy knows of a job. Its true runtime is not here.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Entry {
    pub id: JobId,
    pub shape: ShapeId,
    pub user: TenantId,
    pub account: Option<TenantId>,
    pub qos: QosId,
    pub submitted: Time,
    pub eligible: Time,
    /// At full speed. Absent for a job with no limit.
    pub estimate: Option<Span>,
    /// The estimate, or the assumed length.
    pub length: Span,
    /// Never tighter than its class's own.
    pub deadline: Time,
    /// With the cluster's scale factor. Absent if nobody knows, and then none is assumed.
    pub curve: Option<Curve>,
    /// A policy may change this in its own copy, before it places the job.
    pub spill: Spill,
}

impl Entry {
    pub fn tenants(&self) -> impl Iterator<Item = TenantId> + use<> {
        std::iter::once(self.user).chain(self.account)
    }

    /// Its place in order of submission.
    pub fn arrival(&self) -> (Time, JobId) {
        (self.submitted, self.id)
    }

    /// Whether it would run at most 1% longer wholly on a pool.
    pub fn is_barely_hurt(&self) -> bool {
        self.curve.is_some_and(|curve| curve.excess(1.0) <= 0.01 + 1e-9)
    }

    /// How much longer it takes on `leases`.
    pub fn stretch(&self, leases: &[Lease]) -> Stretch {
        let slowed = |curve: Curve| Stretch::by(1.0 + curve.excess(pooled_share(leases)));
        self.curve.map_or(Stretch::NONE, slowed)
    }
}

/// A job in the queue. An array is one of these, with a count of the tasks that may start.
#[derive(Debug, Clone, Copy)]
pub(super) struct Queued {
    pub entry: Entry,
    pub count: u64,
    pub is_array: bool,
}
