//! From Slurm's counts, which are mostly a job's totals, to a request, which is per node.

use std::ffi::OsString;

use super::export::exported;
use super::getopt::ParsedArgs;
use super::values::{self, bad, count, size};
use super::{Outcome, Quit, connect, warn};
use crate::cli::options::{Options, TimeLimit};
use crate::cli::submit::Submit;
use crate::model::{
    Cores, Gpus, Label, Memory, Millis, Name, list_of_hosts, parse_device, repeats,
};
use crate::rpc::Client;
use crate::rpc::proto::{self, Node, SubmitRequest};

/// Holds what the options of `sbatch`, `srun` or `salloc` ask for, in Slurm's terms, before the
/// number of nodes is settled.
pub struct SlurmRequest {
    /// All that does not depend on the number of nodes.
    options: Options,
    /// The least and the most.
    pub nodes: Option<(u32, u32)>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    tasks_per_gpu: Option<u32>,
    cpus_per_gpu: Option<u32>,
    least_cpus: Option<u32>,
    /// In all, on each node, and for each task.
    pub gpus: [Option<u32>; 3],
    gpu_type: Option<Label>,
    /// For each node, CPU and GPU.
    memory: [Option<Memory>; 3],
    pub only: Vec<Name>,
    pub excluded: Vec<Name>,
}

/// Says what a job needs on each node, once it is spread over `nodes` of them.
struct NodeShare {
    nodes: u32,
    tasks: u32,
    cpus: u32,
    gpus: u32,
    memory: Option<Memory>,
}

fn node_range(option: &str, text: &str) -> Outcome<(u32, u32)> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let range = (count(option, least)?, count(option, most)?);
    (range.0 <= range.1).then_some(range).ok_or_else(|| bad(option, text, "MIN or MIN-MAX"))
}

/// Refuses the layouts that would give a task another node or GPU than ours does.
fn check_binding(args: &ParsedArgs) -> Outcome {
    let of_nodes = args.last("distribution").and_then(|text| text.split([':', ',']).next());
    if let Some(how) = of_nodes.filter(|how| !["block", "*"].contains(how)) {
        return Err(bad("distribution", how, "block"));
    }
    let harmless = ["none", "closest", "verbose"];
    match args.list("gpu-bind").into_iter().find(|how| !harmless.contains(how)) {
        Some(how) => Err(bad("gpu-bind", how, "--gpus-per-task in its place")),
        None => Ok(()),
    }
}

impl SlurmRequest {
    /// `base` are the script's `#TTCC` options, which Slurm's override.
    pub fn read(args: &ParsedArgs, base: Options) -> Outcome<Self> {
        args.check_cluster()?;
        let text = |name| args.last(name).filter(|text| !text.is_empty()).map(String::from);
        let mut options = Options {
            name: text("job-name").map(|name| name.parse()).transpose()?,
            account: text("account").map(|name| name.parse()).transpose()?,
            // Slurm's default class is ours.
            qos: text("qos")
                .filter(|name| name != "normal")
                .map(|name| name.parse())
                .transpose()?,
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
            begin: args.read("begin", values::when)?,
            signal: args.read("signal", |name, text| {
                text.parse().map_err(|_| bad(name, text, "[B:]SIGNAL[@SECONDS]"))
            })?,
            exclusive: args.has("exclusive"),
            hold: args.has("hold"),
            array: text("array"),
            dependency: text("dependency"),
            output: text("output"),
            error: text("error"),
            chdir: text("chdir"),
            ..Options::default()
        };
        if let Some(whom) = text("exclusive") {
            return Err(bad("exclusive", &whom, "it with no value"));
        }
        let (mut gpus, mut gpu_type, mut kinds) = ([None; 3], None::<Label>, Vec::new());
        for (at, name) in ["gpus", "gpus-per-node", "gpus-per-task"].into_iter().enumerate() {
            kinds.extend(args.read(name, values::gpus)?.map(|asked| (at, asked)));
        }
        for item in
            args.last("gres").iter().flat_map(|list| list.split(',')).filter(|item| *item != "none")
        {
            match item
                .trim_start_matches("gres:")
                .trim_start_matches("gres/")
                .split_once(':')
                .unwrap_or((item, "1"))
            {
                ("gpu", kind) if !kind.contains(':') && kind.parse::<u32>().is_err() => {
                    kinds.push((1, (Some(kind.parse()?), 1)))
                }
                ("gpu", rest) => kinds.push((1, values::gpus("gres", rest)?)),
                _ => options.device.push(parse_device(item)?),
            }
        }
        for (at, (kind, number)) in kinds {
            let mixed = kind.is_some() && gpu_type.is_some() && kind != gpu_type;
            if gpus[at].replace(number).is_some() || mixed {
                return Err(Quit::error(
                    "a job has one count and one type of GPU for each node: ask once",
                ));
            }
            gpu_type = kind.or(gpu_type);
        }
        if args.last("gres") == Some("none") && gpus == [None; 3] {
            gpus[1] = Some(0);
        }
        check_binding(args)?;
        let memory = [
            args.read("mem", size)?,
            args.read("mem-per-cpu", size)?,
            args.read("mem-per-gpu", size)?,
        ];
        if memory.iter().flatten().count() > 1 {
            return Err(Quit::error(
                "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive: give one",
            ));
        }
        let hosts = |name| text(name).map_or(Ok(Vec::new()), |list| list_of_hosts(&list));
        Ok(Self {
            options: options.over(base),
            nodes: args.read("nodes", node_range)?,
            tasks: args.read("ntasks", count)?,
            tasks_per_node: args.read("ntasks-per-node", count)?,
            cpus_per_task: args.read("cpus-per-task", count)?,
            tasks_per_gpu: args.read("ntasks-per-gpu", count)?,
            cpus_per_gpu: args.read("cpus-per-gpu", count)?,
            least_cpus: args.read("mincpus", count)?,
            gpus,
            gpu_type,
            memory,
            only: hosts("nodelist")?,
            excluded: hosts("exclude")?,
        })
    }

    pub fn limit(&self) -> Option<Millis> {
        self.options.time.and_then(|limit| limit.0)
    }

    /// As a step: refuses memory or a type of GPU that its job does not have.
    pub fn check_within(&self, lease: &proto::Lease) -> Result<(), String> {
        let held = Memory(lease.local_memory_mib + lease.pool_memory_mib);
        let lacks = |kind: &&Label| !lease.gpus.iter().any(|gpu| gpu.r#type == ***kind);
        if let Some(size) = self.memory.into_iter().flatten().find(|&size| size > held) {
            Err(format!("it asks for {size} of memory, and the job has {held} on a node"))
        } else if let Some(kind) = self.gpu_type.as_ref().filter(lacks) {
            Err(format!("the job has no {kind}"))
        } else {
            Ok(())
        }
    }

    /// For a job that asks for no limit, which must not be given a default in silence.
    async fn longest_limit(&self, client: &mut Client) -> Outcome<Option<Millis>> {
        let (mut partitions, named) = (client.config().await?.partitions, &self.options.partition);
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

    /// Its tasks in all, and what it needs on each of that many nodes.
    fn spread(&self, nodes: u32) -> (u32, NodeShare) {
        let [in_all, on_each, for_task] = self.gpus;
        let gpus = on_each.or(in_all.map(|all| all.div_ceil(nodes)));
        let by_gpus = self.tasks_per_gpu.zip(gpus).map(|(each, gpus)| each.saturating_mul(gpus));
        let by_gpus =
            by_gpus.or(gpus.zip(for_task).and_then(|(gpus, each)| gpus.checked_div(each)));
        let per_node = self.tasks_per_node.or(by_gpus).or(self.options.tasks_per_node);
        let all = self.tasks.unwrap_or(per_node.unwrap_or(1).max(1).saturating_mul(nodes));
        let tasks = all.div_ceil(nodes);
        let by_tasks = for_task
            .map(|each| each.saturating_mul(tasks))
            .or(self.tasks_per_gpu.map(|each| tasks.div_ceil(each)));
        let gpus = gpus.or(by_tasks).unwrap_or(0);
        let cpus = match self.cpus_per_gpu {
            Some(each) => each.saturating_mul(gpus).max(tasks),
            None => self.cpus_per_task.unwrap_or(1).saturating_mul(tasks),
        };
        let cpus = cpus.max(self.least_cpus.unwrap_or(1));
        let [whole, per_cpu, per_gpu] = self.memory;
        let memory = whole
            .or(per_cpu.map(|each| each * cpus))
            .or(per_gpu.filter(|_| gpus > 0).map(|each| each * gpus));
        (all, NodeShare { nodes, tasks, cpus, gpus, memory })
    }

    /// The fewest nodes that its options allow and that the cluster has large enough.
    async fn count_nodes(&self, client: &mut Client) -> Outcome<u32> {
        let by_tasks =
            self.tasks.zip(self.tasks_per_node).map_or(1, |(all, each)| all.div_ceil(each));
        let by_gpus = self.gpus[0]
            .zip(self.gpus[1])
            .and_then(|(all, each)| all.checked_div(each))
            .unwrap_or(1);
        let node_range = self.nodes.or(self.options.nodes.map(|nodes| (nodes, nodes)));
        let least = node_range
            .map_or(1, |range| range.0)
            .max(by_tasks)
            .max(by_gpus)
            .max(self.only.len() as u32);
        let most =
            node_range.map_or(self.tasks.or(self.gpus[0]).unwrap_or(1).max(least), |range| range.1);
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
        let (config, mut nodes) = (client.config().await?, client.nodes().await?);
        let default = config.partitions.first().map(|partition| Name::from(&*partition.name));
        let partitions = Some(self.options.partition.clone())
            .filter(|list| !list.is_empty())
            .unwrap_or(default.into_iter().collect());
        nodes.retain(|node| {
            partitions.iter().any(|name| node.partitions.iter().any(|own| own == &**name))
        });
        let enough = |&count: &u32| {
            let share = self.spread(count).1;
            nodes.iter().filter(|node| self.holds(node, &share)).count() >= count as usize
        };
        Ok((least..=most.min(nodes.len() as u32)).find(enough).unwrap_or(least))
    }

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

    /// A client, and the submission of a script or a command. Its environment is still to be chosen.
    pub async fn submission(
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
            && self.memory[1].is_none()
            && client.config().await?.default_millicores_per_gpu.is_some();
        if names_cpus || (options.cpus.or(options.cpus_per_task).is_none() && !by_default) {
            options.cpus = Some(Cores::whole(share.cpus.into()));
        }
        let all_memory = share.memory == Some(Memory::ZERO);
        options.mem = share.memory.or(options.mem).filter(|_| !all_memory);

        let mut request = Submit::assemble(options, script, words, name)?;
        let names = |names: &[Name]| names.iter().map(|name| name.as_str().into()).collect();
        let resources = request.resources.get_or_insert_default();
        (resources.only_nodes, resources.excluded_nodes) =
            (names(&self.only), names(&self.excluded));
        resources.all_memory = all_memory;
        let program = request.program.get_or_insert_default();
        program.slurm = Some(proto::SlurmJob {
            tasks,
            cpus_per_task: self.cpus_per_task,
            memory_per_cpu_mib: self.memory[1].map(|size| size.0),
            comment: args.last("comment").unwrap_or_default().into(),
            command: String::new(),
        });
        // Nothing of a job that this was called from may reach the new one.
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
        let [whole, per_cpu, per_gpu] = self.memory.map(|size| size.map(|size| size.0.to_string()));
        let on_node = |node| u64::from(tasks / share.nodes + u32::from(node < tasks % share.nodes));
        let all = [
            ("NTASKS", counted.clone()),
            ("NPROCS", counted),
            ("TASKS_PER_NODE", Some(repeats((0..share.nodes).map(on_node)))),
            ("NTASKS_PER_NODE", option("ntasks-per-node")),
            ("NTASKS_PER_GPU", option("ntasks-per-gpu")),
            ("CPUS_PER_TASK", option("cpus-per-task")),
            ("CPUS_PER_GPU", option("cpus-per-gpu")),
            ("GPUS", option("gpus")),
            ("GPUS_PER_NODE", option("gpus-per-node")),
            ("GPUS_PER_TASK", option("gpus-per-task")),
            ("MEM_PER_NODE", whole),
            ("MEM_PER_CPU", per_cpu),
            ("MEM_PER_GPU", per_gpu),
            ("EXPORT_ENV", option("export").filter(|list| list != "ALL")),
            ("SUBMIT_HOST", Some(crate::agent::host_name().to_string())),
        ];
        all.into_iter().filter_map(|(name, value)| Some(format!("SLURM_{name}={}", value?)))
    }
}
