//! A job as policies see it.

use super::pool_policy::PoolPolicy;
use super::shape::Shape;
use super::shape_table::ShapeId;
use super::tenants::{Tenancy, TenantId};
use crate::model::{
    Cores, Job, JobId, Label, Lease, Millis, QosClass, QosId, RankRange, Settings, SlowdownCurve,
    SlowdownFactor, Speed, Time, pooled_share,
};

/// A job's place in the order of submission.
pub type Arrival = (Time, JobId);

/// All that a policy knows of a job. Its true runtime is not here.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct JobInfo {
    pub id: JobId,
    /// Its request, matched against the cluster.
    pub shape: ShapeId,
    pub tenancy: Tenancy,
    /// The account that it names. That differs from the one that it counts against if it is a label.
    pub named_account: Option<TenantId>,
    pub qos: QosId,
    /// An administrator's. Higher goes first.
    pub priority: u32,
    /// Among its user's own jobs, lower goes first.
    pub nice: i32,
    pub preemption: Preemption,
    pub is_movable: bool,
    /// It may be moved to slower GPUs, or suspended, for a job that gains more from them.
    pub trades_for_speed: bool,
    pub submitted: Time,
    /// Since when nothing but the scheduler has kept it waiting.
    pub eligible: Time,
    /// What the scheduler calls full speed. The job's lengths here are all at this speed.
    pub top_speed: Speed,
    /// The most time that it still needs at full speed. Absent for a job with no limit.
    pub estimate: Option<Millis>,
    /// The estimate, or the cluster's `assumed_time` if there is none.
    pub length: Millis,
    /// What it had done when it last joined the queue, if it goes on from a checkpoint.
    pub work_done: Millis,
    /// When its user needs it finished, or `Time::MAX`.
    pub deadline: Time,
    /// What pooled memory does to it, with the cluster's scale factor. Absent if nobody knows, and
    /// then no slowdown is assumed.
    pub curve: Option<SlowdownCurve>,
    /// The cores that it asks for, if it can do with fewer. Zero if it cannot.
    pub shrinks_from: Cores,
    /// A policy may change this in its own copy, before it places the job.
    pub pool_policy: PoolPolicy,
    /// Likewise. It is not placed on other hardware, and a reservation for it does not count on any.
    pub accepts: RankRange,
}

/// Whether a job may be put back in the queue once it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Preemption {
    pub is_allowed: bool,
    /// Its whole class is preemptible, and runs only on what other classes leave idle.
    pub is_scavenger: bool,
    /// It runs again afterwards, rather than ending.
    pub requeues: bool,
}

impl JobInfo {
    pub(super) fn new(
        job: &Job,
        shape: ShapeId,
        top_speed: Speed,
        tenancy: Tenancy,
        named_account: Option<TenantId>,
        pool_policy: PoolPolicy,
        settings: &Settings,
    ) -> Self {
        let spec = &job.spec;
        let qos = settings.class_or_default(spec.qos.as_ref());
        let is_scavenger = settings.class(qos).preemptible;
        let mut info = Self {
            id: job.id,
            shape,
            tenancy,
            named_account,
            qos,
            priority: spec.priority,
            nice: spec.options.nice.unwrap_or(0),
            preemption: Preemption {
                is_allowed: spec.options.preemptible || is_scavenger,
                is_scavenger,
                requeues: job.survives_preemption(),
            },
            is_movable: spec.options.movable && settings.migration,
            trades_for_speed: spec.trades_for_speed()
                && job.survives_preemption()
                && settings.migration,
            submitted: job.submitted,
            eligible: job.submitted,
            top_speed,
            estimate: None,
            length: Millis::ZERO,
            work_done: Millis::ZERO,
            deadline: spec.deadline.unwrap_or(Time::MAX),
            curve: spec.slowdown.as_ref().map(|curve| curve.scaled(settings.slowdown_scale)),
            shrinks_from: spec.request.min_cores.and(spec.request.cores).unwrap_or_default(),
            pool_policy,
            accepts: RankRange::ALL,
        };
        info.refresh(job, Millis::ZERO, settings);
        info
    }

    /// Brings the fields that change over a job's life up to date. `uncounted` is work at speed 1 that the job
    /// has done, and that its record does not show yet.
    pub fn refresh(&mut self, job: &Job, uncounted: Millis, settings: &Settings) {
        let restart = if job.resumes() { settings.move_cost } else { Millis::ZERO };
        let time_for = |work: Millis| self.top_speed.time_for(work.max(Millis::ZERO));
        self.eligible = job.eligible.unwrap_or(job.submitted);
        self.work_done = time_for(job.limit_used + uncounted);
        self.estimate = job.estimate_left().map(|work| restart + time_for(work - uncounted));
        self.length = self.estimate.unwrap_or(settings.assumed_time);
    }

    pub fn can_shrink(&self) -> bool {
        self.shrinks_from > Cores::ZERO
    }

    /// What each hour that it runs counts for, in usage and in budgets.
    pub fn usage_factor(&self, settings: &Settings) -> f64 {
        let of_class = settings.class(self.qos).usage_factor;
        if self.preemption.is_allowed && !self.preemption.is_scavenger {
            of_class * QosClass::PREEMPTIBLE_USAGE_FACTOR
        } else {
            of_class
        }
    }

    pub fn arrival(&self) -> Arrival {
        (self.submitted, self.id)
    }

    /// Whether it would run at most 1% longer with all its memory in a pool.
    pub fn is_insensitive_to_pool(&self) -> bool {
        self.curve.is_some_and(|curve| curve.excess(1.0) <= 0.01 + 1e-9)
    }

    /// How much longer it takes on `leases` than at full speed. `shape` is its own.
    #[inline]
    pub fn slowdown_on(&self, shape: &Shape, leases: &[Lease]) -> SlowdownFactor {
        let slowdown = self.slowdown_beside_gpus(leases);
        if shape.speeds.is_empty() {
            return slowdown;
        }
        slowdown.at_speed(self.top_speed, shape.speeds.on_leases(leases))
    }

    /// How much longer it takes on `leases` than at speed 1, at which its limit is given.
    pub fn stretch_on(&self, shape: &Shape, leases: &[Lease]) -> SlowdownFactor {
        self.slowdown_beside_gpus(leases).at_speed(Speed::ONE, shape.speeds.on_leases(leases))
    }

    /// How much GPUs of this type lengthen it by.
    pub fn slowdown_on_type(&self, shape: &Shape, gpu_type: &Label) -> SlowdownFactor {
        SlowdownFactor::NONE
            .at_speed(self.top_speed, shape.speeds.on(gpu_type).unwrap_or(self.top_speed))
    }

    /// What its fastest type of GPU multiplies its length by.
    pub fn slowdown_on_fastest(&self, shape: &Shape) -> SlowdownFactor {
        SlowdownFactor::NONE.at_speed(self.top_speed, shape.speeds.fastest())
    }

    /// The most that a slow type of GPU can lengthen it by.
    pub fn slowdown_on_slowest(&self, shape: &Shape) -> SlowdownFactor {
        SlowdownFactor::NONE.at_speed(self.top_speed, shape.speeds.slowest())
    }

    /// How much longer it takes on `leases`, through pooled memory and through fewer cores.
    #[inline]
    pub fn slowdown_beside_gpus(&self, leases: &[Lease]) -> SlowdownFactor {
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
