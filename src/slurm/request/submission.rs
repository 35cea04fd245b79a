//! Building the request that submits a job.

use std::ffi::OsString;

use super::SlurmRequest;
use super::spread::NodeShare;
use crate::cli::options::{Options, TimeLimit};
use crate::cli::submit::Submit;
use crate::model::{Cores, Gpus, Memory, Millis, Name, Time, list_of_hosts, quoted, repeats};
use crate::rpc::Client;
use crate::rpc::proto::{self, SubmitRequest};
use crate::slurm::export::exported;
use crate::slurm::getopt::ParsedArgs;
use crate::slurm::scontrol::reservation_for_job;
use crate::slurm::{Outcome, Quit, command, connect, submit_line, time, warn};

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
    let reservation = reservation_for_job(client, name).await?;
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

impl SlurmRequest {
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
        if let Some(list) = args.last("export").filter(|_| command() == "sbatch") {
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
