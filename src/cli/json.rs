//! A job in `--json`. Programs rely on these keys. Times are in seconds and memory is in MiB.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::model::JobOptions;
use crate::report::job::{gpus_held, task_count};
use crate::rpc::proto;

/// A number that is held in thousandths, and serialized as an integer if it is whole.
#[derive(Clone, Copy)]
pub struct Decimal(pub i64);

impl Decimal {
    pub fn of(thousandths: u64) -> Self {
        Self(thousandths.try_into().unwrap_or(i64::MAX))
    }
}

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => serializer.serialize_i64(self.0 / 1000),
            _ => serializer.serialize_f64(self.0 as f64 / 1000.0),
        }
    }
}

/// A job as `--json` prints it.
#[derive(Serialize)]
pub struct Job<'a> {
    id: &'a str,
    number: Option<u64>,
    name: &'a str,
    user: &'a str,
    account: Option<&'a str>,
    /// The account that it counts against, which differs from `account` if that is only a label.
    charged_account: Option<&'a str>,
    qos: &'a str,
    partition: &'a str,
    state: &'static str,
    reason: Option<&'a str>,
    exit_code: Option<i32>,
    signal: Option<i32>,
    nodes: Vec<&'a str>,
    gpus: BTreeMap<&'a str, Decimal>,
    cores: Decimal,
    local_memory: u64,
    pool_memory: u64,
    slowdown: Option<&'a str>,
    stretch: Option<f64>,
    attempt_limit: Option<Decimal>,
    overshoot: Option<u64>,
    rank: Option<u32>,
    trade: Option<&'a str>,
    request: Option<Request<'a>>,
    time_limit: Option<Decimal>,
    deadline: Option<Decimal>,
    submit: Decimal,
    start: Option<Decimal>,
    finish: Option<Decimal>,
    reserved_start: Option<Decimal>,
    expected_start: Option<Decimal>,
    guaranteed_start: Option<Decimal>,
    begin: Option<Decimal>,
    cpu_time: Option<Decimal>,
    peak_memory: Option<u64>,
    gpu_time: Option<Decimal>,
    peak_gpu_memory: Option<u64>,
    activity: Option<Activity>,
    restarts: u32,
    moves: u32,
    priority: u32,
    queue_position: Option<u32>,
    #[serde(flatten)]
    options: JobOptions,
    dependency: Option<&'a str>,
    array: Option<Array<'a>>,
    directory: Option<&'a str>,
    output: Option<&'a str>,
    error: Option<&'a str>,
}

/// Says what a job asks for. The amounts are for each node.
#[derive(Serialize)]
struct Request<'a> {
    nodes: u32,
    cores: Option<Decimal>,
    min_cores: Option<Decimal>,
    memory: Option<u64>,
    gpus: Decimal,
    gpu_type: Option<&'a str>,
    gpu_memory: Option<u64>,
    devices: &'a BTreeMap<String, u32>,
    prefer: Option<&'a str>,
    speed: Option<&'a str>,
    constraint: Option<&'a str>,
}

/// Says what a running job was doing when it was last sampled, over all its nodes.
#[derive(Serialize)]
struct Activity {
    cores: Decimal,
    memory: u64,
    gpu_load: Option<f64>,
    gpu_memory: Option<u64>,
    idle_gpus: u32,
}

/// Says which tasks a job array has, and how many have ended in each way.
#[derive(Serialize)]
struct Array<'a> {
    tasks: &'a str,
    throttle: Option<u32>,
    total: u64,
    completed: u64,
    failed: u64,
    cancelled: u64,
}

impl<'a> From<&'a proto::Job> for Job<'a> {
    fn from(job: &'a proto::Job) -> Self {
        let total = |part: fn(&proto::Lease) -> u64| job.leases.iter().map(part).sum();
        let unless_empty = |text: &'a str| Some(text).filter(|text| !text.is_empty());
        Self {
            id: &job.id,
            number: job.number,
            name: &job.name,
            user: &job.user,
            account: job.account.as_deref(),
            charged_account: job.charged_account.as_deref().or(job.account.as_deref()),
            qos: &job.qos,
            partition: &job.partition,
            state: job.state_name(),
            reason: job.reason.as_deref(),
            exit_code: job.exit_code,
            signal: job.signal,
            nodes: job.leases.iter().map(|lease| lease.node.as_str()).collect(),
            gpus: gpus_held(job)
                .into_iter()
                .map(|(kind, amount)| (kind, Decimal::of(amount.0)))
                .collect(),
            cores: Decimal::of(total(|lease| lease.millicores)),
            local_memory: total(|lease| lease.local_memory_mib),
            pool_memory: total(|lease| lease.pool_memory_mib),
            slowdown: job.slowdown.as_deref(),
            stretch: job.stretch,
            attempt_limit: job.attempt_limit_ms.map(Decimal),
            overshoot: job.used.and_then(|used| used.overshoot_mib),
            rank: job.rank,
            trade: job.trade.as_deref(),
            request: job.resources.as_ref().map(|asked| Request {
                nodes: asked.nodes,
                cores: asked.millicores.map(Decimal::of),
                min_cores: asked.min_millicores.map(Decimal::of),
                memory: asked.memory_mib,
                gpus: Decimal::of(asked.gpu_thousandths),
                gpu_type: asked.gpu_type.as_deref(),
                gpu_memory: asked.gpu_memory_mib,
                devices: &asked.devices,
                prefer: unless_empty(&asked.prefer),
                speed: unless_empty(&asked.speeds),
                constraint: unless_empty(&asked.constraint),
            }),
            time_limit: job.time_limit_ms.map(Decimal),
            deadline: job.deadline_ms.map(Decimal),
            submit: Decimal(job.submitted_ms),
            start: job.started_ms.map(Decimal),
            finish: job.finished_ms.map(Decimal),
            reserved_start: job.reserved_start_ms.map(Decimal),
            expected_start: job.expected_start_ms.map(Decimal),
            guaranteed_start: job.guaranteed_start_ms.map(Decimal),
            begin: job.begin_ms.map(Decimal),
            cpu_time: job.used.map(|used| Decimal(used.cpu_ms)),
            peak_memory: job.used.map(|used| used.peak_memory_mib),
            gpu_time: job.used.and_then(|used| used.gpu_ms).map(Decimal),
            peak_gpu_memory: job.used.and_then(|used| used.peak_gpu_memory_mib),
            activity: job.activity.as_ref().map(|now| Activity {
                cores: Decimal::of(now.millicores),
                memory: now.memory_mib,
                gpu_load: now.gpu_load(),
                gpu_memory: now.gpu_memory().map(|size| size.0),
                idle_gpus: now.idle_cards,
            }),
            restarts: job.restarts,
            moves: job.moves,
            priority: job.priority,
            queue_position: job.queue_position,
            options: job.options(),
            dependency: job.dependency.as_deref(),
            array: job.array.as_ref().map(|array| Array {
                tasks: &array.all,
                throttle: array.throttle,
                total: task_count(&array.all),
                completed: task_count(&array.completed),
                failed: task_count(&array.failed),
                cancelled: task_count(&array.cancelled),
            }),
            directory: job.files.as_ref().map(|files| files.directory.as_str()),
            output: job.files.as_ref().map(|files| files.output.as_str()),
            error: job.files.as_ref().map(|files| files.error.as_str()),
        }
    }
}
