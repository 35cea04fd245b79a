//! From Slurm's counts, which are mostly a job's totals, to a request, which is per node.

use std::ffi::OsString;

use super::export::exported;
use super::getopt::ParsedArgs;
use super::srun::{GpuBinding, is_cyclic};
use super::values::{self, bad, count, size};
use super::{Outcome, Quit, connect, submit_line, time, warn};
use crate::cli::options::{Options, TimeLimit};
use crate::cli::submit::Submit;
use crate::config::{decode, read_at_most};
use crate::model::{
    Cores, Gpus, Invalid, JobOptions, Label, Memory, Millis, Name, Time, list_of_hosts,
    parse_device, parse_nice, quoted, repeats,
};
use crate::rpc::Client;
use crate::rpc::proto::{self, Node, SubmitRequest};

/// The options that listings show as they were given, and those that a job's steps inherit.
const SHOWN_OPTIONS: [&str; 8] = [
    "cpus-per-gpu",
    "gpu-bind",
    "gpus",
    "gpus-per-task",
    "mem-per-gpu",
    "nodes",
    "ntasks-per-node",
    "overcommit",
];

/// Holds what the options of `sbatch`, `srun` or `salloc` ask for, in Slurm's terms, before the
/// number of nodes is settled.
pub struct SlurmRequest {
    /// The options that do not depend on the number of nodes.
    options: Options,
    pub nodes: Option<NodeRange>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    tasks_per_gpu: Option<u32>,
    cpus_per_gpu: Option<u32>,
    least_cpus: Option<u32>,
    /// Its tasks on a node share the CPUs of one.
    pub overcommits: bool,
    pub gpus: GpuCounts,
    gpu_type: Option<Label>,
    memory: MemorySizes,
    /// The nodes that `--nodelist` names.
    pub only: Vec<Name>,
    pub excluded: Vec<Name>,
}

/// The value of `--nodes MIN-MAX`.
#[derive(Clone, Copy)]
pub struct NodeRange {
    pub least: u32,
    most: u32,
}

/// Holds the ways in which GPUs can be counted: `--gpus`, `--gpus-per-node` or `--gres`, and
/// `--gpus-per-task`.
#[derive(Clone, Copy, Default)]
pub struct GpuCounts {
    pub total: Option<u32>,
    pub per_node: Option<u32>,
    pub per_task: Option<u32>,
}

/// Says which of the [`GpuCounts`] an option sets.
#[derive(Clone, Copy)]
enum GpuScope {
    Job,
    Node,
    Task,
}

impl GpuCounts {
    pub fn is_unset(&self) -> bool {
        self.total.is_none() && self.per_node.is_none() && self.per_task.is_none()
    }

    fn for_scope(&mut self, scope: GpuScope) -> &mut Option<u32> {
        match scope {
            GpuScope::Job => &mut self.total,
            GpuScope::Node => &mut self.per_node,
            GpuScope::Task => &mut self.per_task,
        }
    }
}

/// Holds `--mem`, `--mem-per-cpu` and `--mem-per-gpu`, of which a job may give only one.
#[derive(Clone, Copy)]
struct MemorySizes {
    per_node: Option<Memory>,
    per_cpu: Option<Memory>,
    per_gpu: Option<Memory>,
}

impl MemorySizes {
    fn given(self) -> impl Iterator<Item = Memory> {
        [self.per_node, self.per_cpu, self.per_gpu].into_iter().flatten()
    }
}

/// Says what a job needs on each node, once it is spread over `nodes` of them.
struct NodeShare {
    nodes: u32,
    tasks: u32,
    cpus: u32,
    gpus: u32,
    memory: Option<Memory>,
}

fn node_range(option: &str, text: &str) -> Outcome<NodeRange> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let range = NodeRange { least: count(option, least)?, most: count(option, most)? };
    if range.least > range.most {
        return Err(bad(option, text, "MIN or MIN-MAX"));
    }
    Ok(range)
}

/// As in Slurm, `--nice` with no value means 100.
fn read_nice(args: &ParsedArgs) -> Outcome<Option<i32>> {
    args.read("nice", |name, text| {
        if text.is_empty() {
            Ok(100)
        } else {
            parse_nice(text).map_err(|_| bad(name, text, "a whole number"))
        }
    })
}

/// Slurm runs a job whose mail is wrong, as when a template's `<your address>` was left in, so that is
/// only a warning. As in Slurm, several `--mail-type` add up, and with none no mail is sent.
fn read_mail(args: &ParsedArgs) -> Options {
    let types: Vec<_> = args.all("mail-type").collect();
    if types.is_empty() && !args.has("mail-user") {
        return Options::default();
    }
    let read = || -> Result<Options, Invalid> {
        Ok(Options {
            mail_user: args.last("mail-user").map(str::parse).transpose()?,
            mail_type: Some(types.join(",").parse()?),
            ..Options::default()
        })
    };
    read().unwrap_or_else(|why| {
        warn(format!("no mail will be sent: {why}"));
        Options::default()
    })
}

/// Reads `--nodelist`, or the file that it or `--nodefile` names.
fn read_nodes(args: &ParsedArgs) -> Outcome<Vec<Name>> {
    let list = args.last("nodelist").filter(|list| !list.is_empty());
    let Some(path) = args.last("nodefile").or(list.filter(|list| list.contains('/'))) else {
        return Ok(list.map(list_of_hosts).transpose()?.unwrap_or_default());
    };
    let file = read_at_most(path.as_ref(), 16)
        .map_err(|why| Quit::error(format!("cannot read the nodes in {}: {why}", quoted(path))))?;
    let mut names = list_of_hosts(&decode(&file).split_whitespace().collect::<Vec<_>>().join(","))?;
    // Such a file often names a node once for each task.
    names.sort();
    names.dedup();
    Ok(names)
}

/// Slurm's default QoS, `normal`, stands for the default class, unless the cluster has one of that name.
pub async fn class_named(client: &mut Client, name: String) -> Outcome<String> {
    if name != "normal" {
        return Ok(name);
    }
    let config = client.config().await?;
    Ok(if config.classes.iter().any(|class| class.name == name) {
        name
    } else {
        config.default_class
    })
}

/// Confines the job to the advance reservation's nodes and account, and keeps it back until that opens.
async fn use_reservation(client: &mut Client, name: &str, request: &mut SubmitRequest) -> Outcome {
    let reservation = super::scontrol::reservation_for_job(client, name).await?;
    if request.account.as_ref().is_some_and(|account| *account != reservation.account) {
        return Err(Quit::error(format!(
            "reservation {name} is for account {}: leave out --account",
            quoted(&reservation.account)
        )));
    }
    request.account = Some(reservation.account);
    let resources = request.resources.get_or_insert_default();
    if resources.only_nodes.is_empty() {
        resources.only_nodes =
            list_of_hosts(&reservation.nodes)?.iter().map(Name::to_string).collect();
    }
    request.begin.get_or_insert(time::at(Time(reservation.start_ms)));
    Ok(())
}

/// How long before its `--deadline` the job must start. It is refused if that time has passed.
fn deadline_lead(request: &SubmitRequest) -> Outcome<Millis> {
    let now = time::now();
    let lead = Millis(request.time_limit_ms.unwrap_or(0));
    let begin = request.begin.unwrap_or_default().resolve(now)?.unwrap_or(now).max(now);
    if request.deadline.unwrap_or_default().resolve(now)? <= Some(begin + lead) {
        return Err(Quit::error(
            "the job could not end by its --deadline: give a later one, or a shorter --time",
        ));
    }
    Ok(lead)
}

/// Reads the options that ask for GPUs, and returns their counts and their type. Whatever else
/// `--gres` names is added to `devices`.
pub fn read_gpus(
    args: &ParsedArgs,
    devices: &mut Vec<(Label, u32)>,
) -> Outcome<(GpuCounts, Option<Label>)> {
    let mut requests = Vec::new();
    let options = [
        ("gpus", GpuScope::Job),
        ("gpus-per-node", GpuScope::Node),
        ("gpus-per-task", GpuScope::Task),
    ];
    for (name, scope) in options {
        if let Some((kind, number)) = args.read(name, values::gpus)? {
            requests.push((scope, kind, number));
        }
    }
    let gres = args.last("gres").into_iter().flat_map(|list| list.split(','));
    for item in gres.filter(|item| *item != "none") {
        let bare = item.trim_start_matches("gres:").trim_start_matches("gres/");
        match bare.split_once(':').unwrap_or((item, "1")) {
            // A type with no count, as in gpu:a100, asks for one GPU.
            ("gpu", kind) if !kind.contains(':') && kind.parse::<u32>().is_err() => {
                requests.push((GpuScope::Node, Some(kind.parse()?), 1));
            }
            ("gpu", rest) => {
                let (kind, number) = values::gpus("gres", rest)?;
                requests.push((GpuScope::Node, kind, number));
            }
            _ => devices.push(parse_device(item)?),
        }
    }

    let mut gpus = GpuCounts::default();
    let mut gpu_type: Option<Label> = None;
    for (scope, kind, number) in requests {
        let mixed = kind.is_some() && gpu_type.is_some() && kind != gpu_type;
        let count = gpus.for_scope(scope);
        if count.is_some() || mixed {
            return Err(Quit::error(
                "a job has one count and one type of GPU for each node: ask once",
            ));
        }
        *count = Some(number);
        gpu_type = kind.or(gpu_type);
    }
    if args.last("gres") == Some("none") && gpus.is_unset() {
        gpus.per_node = Some(0);
    }
    Ok((gpus, gpu_type))
}

impl SlurmRequest {
    /// `base` are the script's `#TTCC` options, which Slurm's override.
    pub fn read(args: &ParsedArgs, base: Options) -> Outcome<Self> {
        args.check_cluster()?;
        let text = |name| args.last(name).filter(|text| !text.is_empty()).map(String::from);
        let mut options = Options {
            name: text("job-name").map(|name| name.parse()).transpose()?,
            account: text("account").map(|name| name.parse()).transpose()?,
            qos: text("qos").map(|name| name.parse()).transpose()?,
            constraint: text("constraint")
                .map(|text| text.replace(',', "&").parse())
                .transpose()?,
            prefer: text("prefer").map(|text| text.replace('|', "=").parse()).transpose()?,
            partition: args
                .last("partition")
                .iter()
                .flat_map(|list| list.split(','))
                .map(str::parse)
                .collect::<Result<_, _>>()?,
            time: args.last("time").map(values::limit).transpose()?.map(TimeLimit),
            begin: args.read("begin", time::future)?,
            deadline: args.read("deadline", time::future)?,
            signal: args.read("signal", |name, text| {
                text.parse().map_err(|_| bad(name, text, "[B:]SIGNAL[@SECONDS]"))
            })?,
            exclusive: args.has("exclusive"),
            hold: args.has("hold"),
            job: JobOptions { nice: read_nice(args)?, ..JobOptions::default() },
            array: text("array"),
            dependency: text("dependency"),
            output: text("output"),
            error: text("error"),
            chdir: text("chdir"),
            propagate: args.last("propagate").map(str::parse).transpose()?,
            ..read_mail(args)
        };
        if let Some(whom) = text("exclusive") {
            return Err(bad("exclusive", &whom, "it with no value"));
        }
        let (gpus, gpu_type) = read_gpus(args, &mut options.device)?;
        is_cyclic(args)?;
        GpuBinding::read(args)?;
        let memory = MemorySizes {
            per_node: args.read("mem", size)?,
            per_cpu: args.read("mem-per-cpu", size)?,
            per_gpu: args.read("mem-per-gpu", size)?,
        };
        if memory.given().count() > 1 {
            return Err(Quit::error(
                "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive: give one",
            ));
        }
        Ok(Self {
            options: options.over(base),
            nodes: args.read("nodes", node_range)?,
            tasks: args.read("ntasks", count)?,
            tasks_per_node: args.read("ntasks-per-node", count)?,
            cpus_per_task: args.read("cpus-per-task", count)?,
            tasks_per_gpu: args.read("ntasks-per-gpu", count)?,
            cpus_per_gpu: args.read("cpus-per-gpu", count)?,
            least_cpus: args.read("mincpus", count)?,
            overcommits: args.has("overcommit"),
            gpus,
            gpu_type,
            memory,
            only: read_nodes(args)?,
            excluded: text("exclude")
                .map(|list| list_of_hosts(&list))
                .transpose()?
                .unwrap_or_default(),
        })
    }

    pub fn limit(&self) -> Option<Millis> {
        self.options.time.and_then(|limit| limit.0)
    }

    /// Refuses a step that asks for more memory than its job has, or for another type of GPU.
    pub fn check_within(&self, lease: &proto::Lease) -> Result<(), String> {
        let held = Memory(lease.local_memory_mib + lease.pool_memory_mib);
        let lacks = |kind: &&Label| !lease.gpus.iter().any(|gpu| gpu.r#type == ***kind);
        if let Some(size) = self.memory.given().find(|&size| size > held) {
            Err(format!("it asks for {size} of memory, and the job has {held} on a node"))
        } else if let Some(kind) = self.gpu_type.as_ref().filter(lacks) {
            Err(format!("the job has no {kind}"))
        } else {
            Ok(())
        }
    }

    /// Finds the limit for a job that asks to have none: the lowest maximum among its partitions.
    /// The user is told, since such a job must not be given a limit in silence.
    async fn longest_limit(&self, client: &mut Client) -> Outcome<Option<Millis>> {
        let mut partitions = client.config().await?.partitions;
        let named = &self.options.partition;
        partitions.retain(|partition| {
            named.iter().any(|name| **name == partition.name)
                || (named.is_empty() && partition.is_default)
        });
        let most =
            partitions.iter().filter_map(|partition| partition.max_time_ms).min().map(Millis);
        match most {
            Some(most) => warn(format_args!("its limit is {most}, the longest that it may have")),
            None if partitions.iter().any(|partition| partition.default_time_ms.is_some()) => {
                return Err(Quit::error("every job here has a time limit: give --time a length"));
            }
            None => {}
        }
        Ok(most)
    }

    /// Spreads the job over `nodes`. Returns its total number of tasks, and what it needs on each
    /// node.
    fn spread(&self, nodes: u32) -> (u32, NodeShare) {
        let gpus = self.gpus.per_node.or(self.gpus.total.map(|all| all.div_ceil(nodes)));
        let by_gpus = self.tasks_per_gpu.zip(gpus).map(|(each, gpus)| each.saturating_mul(gpus));
        let by_gpus = by_gpus
            .or(gpus.zip(self.gpus.per_task).and_then(|(gpus, each)| gpus.checked_div(each)));
        let per_node = self.tasks_per_node.or(by_gpus).or(self.options.tasks_per_node);
        let all = self.tasks.unwrap_or(per_node.unwrap_or(1).max(1).saturating_mul(nodes));
        let tasks = all.div_ceil(nodes);
        let by_tasks = self
            .gpus
            .per_task
            .map(|each| each.saturating_mul(tasks))
            .or(self.tasks_per_gpu.map(|each| tasks.div_ceil(each)));
        let gpus = gpus.or(by_tasks).unwrap_or(0);
        let cpus = match self.cpus_per_gpu {
            Some(each) => each.saturating_mul(gpus).max(tasks),
            None if self.overcommits => self.cpus_per_task.unwrap_or(1),
            None => self.cpus_per_task.unwrap_or(1).saturating_mul(tasks),
        };
        let cpus = cpus.max(self.least_cpus.unwrap_or(1));
        let by_cpu_count = self.memory.per_cpu.map(|each| each * cpus);
        let by_gpu_count = self.memory.per_gpu.filter(|_| gpus > 0).map(|each| each * gpus);
        let memory = self.memory.per_node.or(by_cpu_count).or(by_gpu_count);
        (all, NodeShare { nodes, tasks, cpus, gpus, memory })
    }

    /// Chooses the smallest number of nodes that the options allow, and for which the cluster has
    /// enough nodes that are large enough.
    async fn count_nodes(&self, client: &mut Client) -> Outcome<u32> {
        let by_tasks =
            self.tasks.zip(self.tasks_per_node).map_or(1, |(all, each)| all.div_ceil(each));
        let by_gpus = self
            .gpus
            .total
            .zip(self.gpus.per_node)
            .and_then(|(all, each)| all.checked_div(each))
            .unwrap_or(1);
        let node_range =
            self.nodes.or(self.options.nodes.map(|nodes| NodeRange { least: nodes, most: nodes }));
        let least = node_range
            .map_or(1, |range| range.least)
            .max(by_tasks)
            .max(by_gpus)
            .max(self.only.len() as u32);
        let most = node_range
            .map_or(self.tasks.or(self.gpus.total).unwrap_or(1).max(least), |range| range.most);
        if least > most || (1..least as usize).contains(&self.only.len()) {
            return Err(Quit::error(format!(
                "--nodes, --nodelist and the counts of tasks disagree, since they need {least} nodes: make them agree"
            )));
        }
        if let Some(tasks) = self.tasks.filter(|&tasks| tasks < least) {
            warn(format_args!("{tasks} tasks cannot use {least} nodes, so it asks for {tasks}"));
            return Ok(tasks);
        } else if least == most {
            return Ok(least);
        }
        let config = client.config().await?;
        let mut nodes = client.nodes().await?;
        let default = config.partitions.first().map(|partition| Name::from(&*partition.name));
        let partitions: Vec<Name> = if self.options.partition.is_empty() {
            default.into_iter().collect()
        } else {
            self.options.partition.clone()
        };
        nodes.retain(|node| {
            partitions.iter().any(|name| node.partitions.iter().any(|own| own == &**name))
        });
        let enough = |&count: &u32| {
            let (_, share) = self.spread(count);
            nodes.iter().filter(|node| self.holds(node, &share)).count() >= count as usize
        };
        Ok((least..=most.min(nodes.len() as u32)).find(enough).unwrap_or(least))
    }

    /// Whether the node, if it were empty, could hold one share of the job.
    fn holds(&self, node: &Node, share: &NodeShare) -> bool {
        let total = |amount: Option<proto::Amount>| amount.map_or(0, |amount| amount.total);
        let kinds = node
            .gpu_thousandths
            .iter()
            .filter(|(kind, _)| self.gpu_type.as_deref().is_none_or(|wanted| wanted == *kind));
        let has = |label: &Label| {
            node.tags.iter().chain(node.gpu_thousandths.keys()).any(|own| own == &**label)
        };
        total(node.millicores) >= Cores::whole(share.cpus.into()).0
            && total(node.memory_mib) + total(node.pool_memory_mib)
                >= share.memory.unwrap_or_default().0
            && kinds.map(|(_, amount)| amount.total).max().unwrap_or(0)
                >= Gpus::whole(share.gpus.into()).0
            && self.options.constraint.as_ref().is_none_or(|constraint| constraint.allows(has))
            && !self.excluded.iter().any(|name| **name == node.name)
    }

    /// Connects to the controller, and builds the request that submits a script or a command.
    pub async fn connect_and_build(
        &self,
        args: &ParsedArgs,
        script: Option<Vec<u8>>,
        words: Vec<OsString>,
        name: &str,
    ) -> Outcome<(Client, SubmitRequest)> {
        let mut client = connect().await?;
        let (tasks, share) = self.spread(self.count_nodes(&mut client).await?);
        let mut options = Options {
            nodes: Some(share.nodes),
            tasks_per_node: Some(share.tasks),
            ..self.options.clone()
        };
        if matches!(options.time, Some(TimeLimit(None))) {
            options.time = Some(TimeLimit(self.longest_limit(&mut client).await?));
        }
        if share.gpus > 0 {
            options.gpus = Some((self.gpu_type.clone(), Gpus::whole(share.gpus.into())));
        }
        let names_cpus = self.cpus_per_task.or(self.cpus_per_gpu).or(self.least_cpus).is_some();
        let by_default = share.gpus > 0
            && self.memory.per_cpu.is_none()
            && client.config().await?.default_millicores_per_gpu.is_some();
        if names_cpus || (options.cpus.or(options.cpus_per_task).is_none() && !by_default) {
            options.cpus = Some(Cores::whole(share.cpus.into()));
        }
        // To Slurm, --mem 0 means all of a node's memory.
        let all_memory = share.memory == Some(Memory::ZERO);
        options.mem = share.memory.or(options.mem).filter(|_| !all_memory);

        let mut request = Submit::assemble(options, script, words, name)?;
        let names = |names: &[Name]| names.iter().map(|name| name.as_str().into()).collect();
        let resources = request.resources.get_or_insert_default();
        resources.only_nodes = names(&self.only);
        resources.excluded_nodes = names(&self.excluded);
        resources.all_memory = all_memory;
        if let Some(name) = request.qos.take() {
            // A controller of the last release does not name its default class.
            request.qos =
                Some(class_named(&mut client, name).await?).filter(|name| !name.is_empty());
        }
        if let Some(name) = args.last("reservation") {
            use_reservation(&mut client, name, &mut request).await?;
        }
        let deadline_lead = args.has("deadline").then(|| deadline_lead(&request)).transpose()?;
        let shown =
            SHOWN_OPTIONS.iter().filter_map(|&name| Some((name.into(), args.last(name)?.into())));
        let program = request.program.get_or_insert_default();
        program.slurm = Some(proto::SlurmJob {
            tasks,
            cpus_per_task: self.cpus_per_task,
            memory_per_cpu_mib: self.memory.per_cpu.map(|size| size.0),
            comment: args.last("comment").unwrap_or_default().into(),
            command: String::new(),
            submit_line: submit_line(),
            submit_host: crate::agent::host_name().to_string(),
            reservation: args.last("reservation").unwrap_or_default().into(),
            options: shown.collect(),
            deadline_lead_ms: deadline_lead.map(|lead| lead.0),
        });
        // If this command was called in a job, that job's variables must not reach the new one.
        let inside =
            program.environment.iter().any(|variable| variable.starts_with(b"SLURM_JOB_ID="));
        let inherited = |variable: &[u8]| {
            [&b"SLURM"[..], b"TTCC_ARRAY_"].iter().any(|start| variable.starts_with(start))
        };
        program.environment.retain(|variable| !(inside && inherited(variable)));
        if let Some(list) = args.last("export").filter(|_| super::command() == "sbatch") {
            program.environment = exported(list, std::mem::take(&mut program.environment));
        }
        program.environment.extend(self.variables(args, tasks, &share).map(String::into_bytes));
        Ok((client, request))
    }

    /// Those of Slurm's variables that repeat an option.
    fn variables(
        &self,
        args: &ParsedArgs,
        tasks: u32,
        share: &NodeShare,
    ) -> impl Iterator<Item = String> {
        let counted =
            self.tasks.or(self.tasks_per_node).or(self.tasks_per_gpu).map(|_| tasks.to_string());
        let option = |name| args.last(name).map(String::from);
        let mib = |size: Option<Memory>| size.map(|size| size.0.to_string());
        let on_node = |node| u64::from(tasks / share.nodes + u32::from(node < tasks % share.nodes));
        let all = [
            ("NTASKS", counted.clone()),
            ("NPROCS", counted),
            ("TASKS_PER_NODE", Some(repeats((0..share.nodes).map(on_node)))),
            ("NTASKS_PER_NODE", option("ntasks-per-node")),
            ("NTASKS_PER_GPU", option("ntasks-per-gpu")),
            ("CPUS_PER_TASK", option("cpus-per-task")),
            ("CPUS_PER_GPU", option("cpus-per-gpu")),
            ("DISTRIBUTION", option("distribution")),
            ("GPU_BIND", option("gpu-bind")),
            ("JOB_DEPENDENCY", option("dependency")),
            ("JOB_RESERVATION", option("reservation")),
            ("GPUS", option("gpus")),
            ("GPUS_PER_NODE", option("gpus-per-node")),
            ("GPUS_PER_TASK", option("gpus-per-task")),
            ("MEM_PER_NODE", mib(self.memory.per_node)),
            ("MEM_PER_CPU", mib(self.memory.per_cpu)),
            ("MEM_PER_GPU", mib(self.memory.per_gpu)),
            ("EXPORT_ENV", option("export").filter(|list| list != "ALL")),
            ("SUBMIT_HOST", Some(crate::agent::host_name().to_string())),
        ];
        all.into_iter().filter_map(|(name, value)| Some(format!("SLURM_{name}={}", value?)))
    }
}
