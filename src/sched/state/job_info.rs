//! A job as policies see it.

use super::pool_policy::PoolPolicy;
use super::shape_table::ShapeId;
use super::tenants::TenantId;
use crate::model::{
    Cores, Job, JobId, Lease, Millis, QosId, Settings, SlowdownCurve, SlowdownFactor, Time,
    pooled_share,
};

/// A job's place in the order of submission.
pub type Arrival = (Time, JobId);

/// All that a policy knows of a job. Its true runtime is not here.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct JobInfo {
    pub id: JobId,
    /// Its request, matched against the cluster.
    pub shape: ShapeId,
    pub user: TenantId,
    pub account: Option<TenantId>,
    pub qos: QosId,
    pub submitted: Time,
    /// Since when nothing but the scheduler has kept it waiting.
    pub eligible: Time,
    /// The most time that it still needs at full speed. Absent for a job with no limit.
    pub estimate: Option<Millis>,
    /// The estimate, or the cluster's `assumed_time` if there is none.
    pub length: Millis,
    /// When it should end. This is never earlier than the deadline that its class gives it.
    pub deadline: Time,
    /// What pooled memory does to it, with the cluster's scale factor. Absent if nobody knows, and
    /// then no slowdown is assumed.
    pub curve: Option<SlowdownCurve>,
    /// The cores that it asks for, if it can do with fewer. Zero if it cannot.
    pub shrinks_from: Cores,
    /// A policy may change this in its own copy, before it places the job.
    pub pool_policy: PoolPolicy,
}

// Policies copy these all the time, and the compiler copies up to 128 bytes without a call.
const _: () = assert!(size_of::<JobInfo>() <= 128);

impl JobInfo {
    pub(super) fn new(
        job: &Job,
        shape: ShapeId,
        user: TenantId,
        account: Option<TenantId>,
        pool_policy: PoolPolicy,
        settings: &Settings,
    ) -> Self {
        let spec = &job.spec;
        let mut info = Self {
            id: job.id,
            shape,
            user,
            account,
            qos: settings.class_or_default(spec.qos.as_ref()),
            submitted: job.submitted,
            eligible: job.submitted,
            estimate: None,
            length: Millis::ZERO,
            deadline: job.submitted,
            curve: spec.slowdown.as_ref().map(|curve| curve.scaled(settings.slowdown_scale)),
            shrinks_from: spec.request.min_cores.and(spec.request.cores).unwrap_or_default(),
            pool_policy,
        };
        info.refresh(job, settings);
        info
    }

    /// Brings the fields that change over a job's life up to date.
    pub fn refresh(&mut self, job: &Job, settings: &Settings) {
        self.eligible = job.eligible.unwrap_or(job.submitted);
        self.estimate = job.estimate_left();
        self.length = self.estimate.unwrap_or(settings.assumed_time);
        let asked = job.spec.limit.or(job.spec.estimate).unwrap_or(settings.assumed_time);
        let earliest = self.eligible + asked.scaled(settings.class(self.qos).deadline_factor);
        self.deadline = job.spec.deadline.map_or(earliest, |deadline| deadline.max(earliest));
    }

    pub fn can_shrink(&self) -> bool {
        self.shrinks_from > Cores::ZERO
    }

    /// Its user, and its account if it has one.
    pub fn tenants(&self) -> impl Iterator<Item = TenantId> + use<> {
        std::iter::once(self.user).chain(self.account)
    }

    pub fn arrival(&self) -> Arrival {
        (self.submitted, self.id)
    }

    /// Whether it would run at most 1% longer with all its memory in a pool.
    pub fn is_insensitive_to_pool(&self) -> bool {
        self.curve.is_some_and(|curve| curve.excess(1.0) <= 0.01 + 1e-9)
    }

    /// How much longer it takes on `leases`, through pooled memory and through fewer cores.
    #[inline]
    pub fn slowdown_on(&self, leases: &[Lease]) -> SlowdownFactor {
        if self.curve.is_none() && !self.can_shrink() {
            return SlowdownFactor::NONE;
        }
        let by_pool = 1.0 + self.curve.map_or(0.0, |curve| curve.excess(pooled_share(leases)));
        let by_cores = match leases.iter().map(|lease| lease.cores).min() {
            Some(granted) if self.can_shrink() && granted > Cores::ZERO => {
                self.shrinks_from.as_f64() / granted.as_f64()
            }
            _ => 1.0,
        };
        SlowdownFactor::by(by_pool * by_cores)
    }
}
