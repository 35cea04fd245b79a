//! An attempt, its leases, and what it used.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{
    self, Cores, Label, Memory, Millis, Name, NodeId, Rank, Satisfaction, SlowdownFactor, Time,
};

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    allocation: Allocation,
    started: Time,
    rank: Rank,
    satisfaction: Satisfaction,
    #[serde(default, skip_serializing_if = "is_default")]
    pace: WorkRate,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stop: Option<StopCause>,
    #[serde(default, skip_serializing_if = "is_default")]
    off_board: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    ended: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    suspended_since: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    suspended_for: Millis,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct WorkRate {
    stretch: SlowdownFactor,
    behind: Millis,
}

impl From<&model::Attempt> for Attempt {
    fn from(attempt: &model::Attempt) -> Self {
        Self {
            allocation: (&attempt.allocation).into(),
            started: attempt.started,
            rank: attempt.rank,
            satisfaction: attempt.satisfaction,
            pace: WorkRate { stretch: attempt.rate.slowdown, behind: attempt.rate.time_lost },
            stop: attempt.stop.clone().map(StopCause::from),
            off_board: attempt.leases_reassigned,
            ended: attempt.ended,
            suspended_since: attempt.suspension.since,
            suspended_for: attempt.suspension.past,
        }
    }
}

impl From<Attempt> for model::Attempt {
    fn from(attempt: Attempt) -> Self {
        Self {
            allocation: attempt.allocation.into(),
            started: attempt.started,
            rank: attempt.rank,
            satisfaction: attempt.satisfaction,
            rate: model::WorkRate {
                slowdown: attempt.pace.stretch,
                time_lost: attempt.pace.behind,
            },
            stop: attempt.stop.map(Into::into),
            leases_reassigned: attempt.off_board,
            ended: attempt.ended,
            suspension: model::Suspension {
                since: attempt.suspended_since,
                past: attempt.suspended_for,
            },
        }
    }
}

#[derive(Serialize, Deserialize)]
enum StopCause {
    Cancel { by: Name },
    Requeue,
    Preempt,
    Move,
    NodeFail(String),
    IdleGpus(Millis),
}

impl From<model::StopCause> for StopCause {
    fn from(cause: model::StopCause) -> Self {
        match cause {
            model::StopCause::Cancel { by } => Self::Cancel { by },
            model::StopCause::Requeue => Self::Requeue,
            model::StopCause::Preempt => Self::Preempt,
            model::StopCause::Move => Self::Move,
            model::StopCause::NodeFail(why) => Self::NodeFail(why),
            model::StopCause::IdleGpus(time) => Self::IdleGpus(time),
        }
    }
}

impl From<StopCause> for model::StopCause {
    fn from(cause: StopCause) -> Self {
        match cause {
            StopCause::Cancel { by } => Self::Cancel { by },
            StopCause::Requeue => Self::Requeue,
            StopCause::Preempt => Self::Preempt,
            StopCause::Move => Self::Move,
            StopCause::NodeFail(why) => Self::NodeFail(why),
            StopCause::IdleGpus(time) => Self::IdleGpus(time),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Allocation(Vec<Lease>);

impl From<&model::Allocation> for Allocation {
    fn from(leases: &model::Allocation) -> Self {
        Self(leases.iter().map(Lease::from).collect())
    }
}

impl From<Allocation> for model::Allocation {
    fn from(Allocation(leases): Allocation) -> Self {
        leases.into_iter().map(Into::into).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Lease {
    node: NodeId,
    cores: Cores,
    local_memory: Memory,
    #[serde(default, skip_serializing_if = "is_default")]
    pool_memory: Memory,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    gpus: Vec<GpuShare>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<(Label, u32)>,
}

#[derive(Serialize, Deserialize)]
struct GpuShare {
    card: u16,
    thousandths: u16,
    kind: Label,
}

impl From<&model::Lease> for Lease {
    fn from(lease: &model::Lease) -> Self {
        let gpus = lease.gpus.iter().map(|share| GpuShare {
            card: share.card,
            thousandths: share.thousandths,
            kind: share.kind.clone(),
        });
        Self {
            node: lease.node,
            cores: lease.cores,
            local_memory: lease.local_memory,
            pool_memory: lease.pool_memory,
            gpus: gpus.collect(),
            devices: lease.devices.clone(),
        }
    }
}

impl From<Lease> for model::Lease {
    fn from(lease: Lease) -> Self {
        let gpus = lease.gpus.into_iter().map(|share| model::GpuShare {
            card: share.card,
            thousandths: share.thousandths,
            kind: share.kind,
        });
        Self {
            node: lease.node,
            cores: lease.cores,
            local_memory: lease.local_memory,
            pool_memory: lease.pool_memory,
            gpus: gpus.collect(),
            devices: lease.devices,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ResourceUsage {
    cpu: Millis,
    peak_memory: Memory,
    #[serde(default, skip_serializing_if = "is_default")]
    gpu: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    gpu_sampled: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    peak_gpu_memory: Option<Memory>,
    #[serde(default, skip_serializing_if = "is_default")]
    overshoot: Option<Memory>,
    #[serde(default, skip_serializing_if = "is_default")]
    system_cpu: Millis,
}

impl From<&model::ResourceUsage> for ResourceUsage {
    fn from(used: &model::ResourceUsage) -> Self {
        let model::ResourceUsage {
            cpu,
            peak_memory,
            gpu,
            gpu_sampled,
            peak_gpu_memory,
            overshoot,
            system_cpu,
        } = *used;
        Self { cpu, peak_memory, gpu, gpu_sampled, peak_gpu_memory, overshoot, system_cpu }
    }
}

impl From<ResourceUsage> for model::ResourceUsage {
    fn from(used: ResourceUsage) -> Self {
        let ResourceUsage {
            cpu,
            peak_memory,
            gpu,
            gpu_sampled,
            peak_gpu_memory,
            overshoot,
            system_cpu,
        } = used;
        Self { cpu, peak_memory, gpu, gpu_sampled, peak_gpu_memory, overshoot, system_cpu }
    }
}
