//! `ttctl update`.

use clap::Args;

use super::options::{PoolMemory, TimeLimit, checked, parse_limit, parse_when};
use super::{Failure, jobs};
use crate::model::{
    Constraint, Cores, Dependency, Gpus, Invalid, JobRef, Label, Memory, Name, Ranking, Request,
    Speeds, parse_device, parse_gpu_request, parse_nice,
};
use crate::rpc::Client;
use crate::rpc::proto::{UpdateJobRequest, When};

#[derive(Args)]
#[command(after_help = "Examples:
  ttctl update 12 --time 8h
  ttctl update 12 --gpus a100:2 --mem 64G
  ttctl update 12 --nice -1
  ttctl update 15 --throttle 4")]
pub struct Update {
    /// 12, or 12_3 for a task; an array's id stands for all its tasks
    id: JobRef,
    #[command(flatten)]
    job: JobChanges,
    #[command(flatten)]
    resources: ResourceChanges,
}

#[derive(Args, Default, PartialEq)]
struct JobChanges {
    /// What to call it
    #[arg(long, short = 'J')]
    name: Option<Name>,
    /// From its start, or 0 for none; only an administrator can raise it for a running job
    #[arg(long, short, value_name = "DURATION", value_parser = parse_limit)]
    time: Option<TimeLimit>,
    /// gold, silver, bronze or a class from the cluster file
    #[arg(long, short, value_name = "CLASS")]
    qos: Option<Label>,
    /// The account that it runs for
    #[arg(long, short = 'A', value_name = "NAME")]
    account: Option<Name>,
    /// Its place among its user's own jobs: lower goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = parse_nice)]
    nice: Option<i32>,
    /// For administrators: higher goes first, whatever the shares; 0 undoes it
    #[arg(long, value_name = "N")]
    priority: Option<u32>,
    /// When it is needed, or '' for no deadline
    #[arg(long, value_name = "WHEN", value_parser = parse_deadline)]
    deadline: Option<When>,
    /// Start no earlier than this, which may be now
    #[arg(long, short, value_name = "WHEN", value_parser = parse_when)]
    begin: Option<When>,
    /// As for submit, or '' for none
    #[arg(long, short, value_name = "SPEC", value_parser = parse_dependency)]
    dependency: Option<String>,
    /// The most tasks of an array that run at once, or 0 for any number
    #[arg(long, value_name = "N")]
    throttle: Option<u32>,
    /// It may be restarted on hardware that it prefers
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    movable: Option<bool>,
    /// It may be stopped and requeued, and starts on anything idle
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    preemptible: Option<bool>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Resources")]
struct ResourceChanges {
    /// Cores on each node
    #[arg(long, value_name = "N")]
    cpus: Option<Cores>,
    /// Memory on each node, as in 512M or 4G
    #[arg(long, value_name = "SIZE")]
    mem: Option<Memory>,
    /// GPUs on each node, as in 2 or a100:1
    #[arg(long, short = 'G', value_name = "[TYPE:]N", value_parser = parse_gpu_request)]
    gpus: Option<(Option<Label>, Gpus)>,
    /// The least memory of each card, as in 40G, or 0 for any
    #[arg(long, value_name = "SIZE")]
    gpu_memory: Option<Memory>,
    /// A counted device, as in sdr:1; may be repeated
    #[arg(long, value_name = "NAME:N", value_parser = parse_device)]
    device: Vec<(Label, u32)>,
    /// Nodes, all leased together
    #[arg(long, short = 'N', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// GPU types or node tags, best first, or '' for no ranking
    #[arg(long, value_name = "RANKING")]
    prefer: Option<Ranking>,
    /// How fast it runs on each GPU type, or '' for no speeds
    #[arg(long, value_name = "TYPE=N,...")]
    speed: Option<Speeds>,
    /// GPU types or node tags that it must have, or '' for none
    #[arg(long, short = 'C', value_name = "A|B")]
    constraint: Option<Constraint>,
    /// One or more of the cluster's named sets of nodes
    #[arg(long, short, value_name = "NAME", value_delimiter = ',')]
    partition: Vec<Name>,
    /// Take every core of its nodes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    exclusive: Option<bool>,
    /// Accept GPUs of several types at once
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    mix_gpus: Option<bool>,
    /// Whether memory may come from the node's pool
    #[arg(long, value_name = "WHEN", ignore_case = true)]
    pool_mem: Option<PoolMemory>,
}

impl Update {
    pub(super) async fn run(self, mut client: Client, as_json: bool) -> Result<(), Failure> {
        let Self { id, job, resources } = self;
        let changes_resources = resources != ResourceChanges::default();
        if !changes_resources && job == JobChanges::default() {
            let remedy = "name a change, such as --time 8h; `ttctl update --help` lists them";
            return Err(Failure::Usage(Invalid(remedy.into())));
        }
        let mut request = job.into_request(id);
        if changes_resources {
            let old = client.job(id).await?.job.unwrap_or_default().resources.unwrap_or_default();
            let new = resources.applied_to(old.try_into()?);
            super::options::check_request(&new).map_err(Failure::Usage)?;
            request.resources = Some((&new).into());
        }
        client.update(request).await?;
        if as_json { jobs::show(client, id, as_json).await } else { Ok(()) }
    }
}

impl JobChanges {
    fn into_request(self, id: JobRef) -> UpdateJobRequest {
        UpdateJobRequest {
            id: id.to_string(),
            name: self.name.as_deref().map(String::from),
            time_limit_ms: self.time.map(|limit| limit.0.unwrap_or_default().0),
            qos: self.qos.as_deref().map(String::from),
            account: self.account.as_deref().map(String::from),
            nice: self.nice,
            priority: self.priority,
            deadline: self.deadline,
            begin: self.begin,
            dependency: self.dependency,
            throttle: self.throttle,
            movable: self.movable,
            preemptible: self.preemptible,
            resources: None,
            comment: None,
        }
    }
}

impl ResourceChanges {
    fn applied_to(self, mut request: Request) -> Request {
        if let Some((gpu_type, gpus)) = self.gpus {
            request.gpu_type = gpu_type;
            request.gpus = gpus;
        }
        if !self.partition.is_empty() {
            request.partitions = self.partition;
        }
        request.devices.extend(self.device);
        Request {
            cores: self.cpus.or(request.cores),
            memory: self.mem.or(request.memory),
            gpu_memory: self.gpu_memory.or(request.gpu_memory).filter(|&size| size > Memory::ZERO),
            all_memory: request.all_memory && self.mem.is_none(),
            nodes: self.nodes.unwrap_or(request.nodes),
            prefer: self.prefer.unwrap_or(request.prefer),
            speeds: self.speed.unwrap_or(request.speeds),
            constraint: self.constraint.unwrap_or(request.constraint),
            exclusive: self.exclusive.unwrap_or(request.exclusive),
            mix_gpus: self.mix_gpus.unwrap_or(request.mix_gpus),
            pool_memory: self
                .pool_mem
                .map_or(request.pool_memory, |when| when == PoolMemory::Allow),
            ..request
        }
    }
}

fn parse_deadline(text: &str) -> Result<When, Invalid> {
    if text.is_empty() { Ok(When::default()) } else { parse_when(text) }
}

fn parse_dependency(text: &str) -> Result<String, Invalid> {
    if text.is_empty() { Ok(String::new()) } else { checked::<Dependency>(text) }
}
