//! What the options of `sbatch`, `srun` and `salloc` ask for. Slurm's counts are mostly a job's totals,
//! and a request here is per node.

mod gpus;
mod spread;
mod submission;

pub use gpus::{GpuCounts, read_gpus};
pub use submission::class_named;

use super::getopt::ParsedArgs;
use super::srun::{GpuBinding, is_cyclic};
use super::values::{self, bad, count, size};
use super::{Outcome, Quit, time, warn};
use crate::cli::options::{Options, TimeLimit};
use crate::config::{decode, read_at_most};
use crate::model::{
    Invalid, JobOptions, Label, Memory, Millis, Name, list_of_hosts, parse_nice, quoted,
};
use crate::rpc::proto;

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
}
