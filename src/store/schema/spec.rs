//! What was submitted: the job's spec, its request and its program.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::is_default;
use super::program::Program;
use crate::model::{
    self, Constraint, Cores, Gpus, Label, Memory, Millis, Name, NodeId, Ranking, SlowdownCurve,
    Speed, Speeds, Time,
};

#[derive(Serialize, Deserialize)]
pub struct JobSpec {
    name: Name,
    user: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    account: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    qos: Option<Label>,
    request: Request,
    #[serde(default, skip_serializing_if = "is_default")]
    limit: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    estimate: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    deadline: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    not_before: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    movable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    requeue: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    slowdown: Option<SlowdownCurve>,
    program: Option<Program>,
    #[serde(default, skip_serializing_if = "is_default", with = "serde_bytes")]
    arguments: Box<[u8]>,
    #[serde(default, skip_serializing_if = "is_default")]
    own_account: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    priority: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    preemptible: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    no_requeue: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    nice: Option<i32>,
}

impl From<&model::JobSpec> for JobSpec {
    fn from(spec: &model::JobSpec) -> Self {
        Self {
            name: spec.name.clone(),
            user: spec.user.clone(),
            account: spec.account.clone(),
            qos: spec.qos.clone(),
            request: spec.request.as_ref().into(),
            limit: spec.limit,
            estimate: spec.estimate,
            deadline: spec.deadline,
            not_before: spec.not_before,
            movable: spec.options.movable,
            requeue: spec.requeue,
            slowdown: spec.slowdown.as_deref().copied(),
            program: spec.program.as_deref().map(Program::from),
            arguments: spec.arguments.clone(),
            own_account: spec.own_account.clone(),
            priority: spec.priority,
            preemptible: spec.options.preemptible,
            no_requeue: spec.options.no_requeue,
            nice: spec.options.nice,
        }
    }
}

impl From<JobSpec> for model::JobSpec {
    fn from(spec: JobSpec) -> Self {
        Self {
            name: spec.name,
            user: spec.user,
            account: spec.account,
            own_account: spec.own_account,
            qos: spec.qos,
            request: Arc::new(spec.request.into()),
            limit: spec.limit,
            estimate: spec.estimate,
            deadline: spec.deadline,
            not_before: spec.not_before,
            options: model::JobOptions {
                movable: spec.movable,
                preemptible: spec.preemptible,
                no_requeue: spec.no_requeue,
                nice: spec.nice,
            },
            priority: spec.priority,
            requeue: spec.requeue,
            slowdown: spec.slowdown.map(Box::new),
            program: spec.program.map(|program| Arc::new(program.into())),
            arguments: spec.arguments,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Request {
    #[serde(default = "one", skip_serializing_if = "is_one")]
    nodes: u32,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    tasks_per_node: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    cores: Option<Cores>,
    #[serde(default, skip_serializing_if = "is_default")]
    min_cores: Option<Cores>,
    #[serde(default, skip_serializing_if = "is_default")]
    memory: Option<Memory>,
    #[serde(default, skip_serializing_if = "is_default")]
    gpus: Gpus,
    #[serde(default, skip_serializing_if = "is_default")]
    gpu_type: Option<Label>,
    #[serde(default, skip_serializing_if = "is_default")]
    mix_gpus: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    devices: BTreeMap<Label, u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    constraint: Constraint,
    #[serde(default, skip_serializing_if = "is_default")]
    prefer: Ranking,
    pool_memory: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    exclusive: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    all_memory: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    partitions: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    only_nodes: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    excluded_nodes: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    shunned: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "is_default")]
    speeds: Vec<(Label, Speed)>,
    #[serde(default, skip_serializing_if = "is_default")]
    speed_on_others: Option<Speed>,
    #[serde(default, skip_serializing_if = "is_default")]
    gpu_memory: Option<Memory>,
}

fn one() -> u32 {
    1
}

fn is_one(count: &u32) -> bool {
    *count == 1
}

impl From<&model::Request> for Request {
    fn from(request: &model::Request) -> Self {
        Self {
            nodes: request.nodes,
            tasks_per_node: request.tasks_per_node,
            cores: request.cores,
            min_cores: request.min_cores,
            memory: request.memory,
            gpus: request.gpus,
            gpu_type: request.gpu_type.clone(),
            gpu_memory: request.gpu_memory,
            mix_gpus: request.mix_gpus,
            devices: request.devices.clone(),
            constraint: request.constraint.clone(),
            prefer: request.prefer.clone(),
            pool_memory: request.pool_memory,
            exclusive: request.exclusive,
            all_memory: request.all_memory,
            partitions: request.partitions.clone(),
            only_nodes: request.only_nodes.clone(),
            excluded_nodes: request.excluded_nodes.clone(),
            shunned: request.rejected_nodes.clone(),
            speeds: request.speeds.listed().into(),
            speed_on_others: request.speeds.others(),
        }
    }
}

impl From<Request> for model::Request {
    fn from(request: Request) -> Self {
        Self {
            nodes: request.nodes,
            tasks_per_node: request.tasks_per_node,
            cores: request.cores,
            min_cores: request.min_cores,
            memory: request.memory,
            gpus: request.gpus,
            gpu_type: request.gpu_type,
            gpu_memory: request.gpu_memory,
            mix_gpus: request.mix_gpus,
            devices: request.devices,
            constraint: request.constraint,
            prefer: request.prefer,
            pool_memory: request.pool_memory,
            exclusive: request.exclusive,
            all_memory: request.all_memory,
            partitions: request.partitions,
            only_nodes: request.only_nodes,
            excluded_nodes: request.excluded_nodes,
            rejected_nodes: request.shunned,
            speeds: Speeds::new(request.speeds, request.speed_on_others),
        }
    }
}
