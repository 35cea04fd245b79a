//! What `scontrol show` prints. A record is a list of lines, with those of Slurm's keys that mean
//! something here.

use super::rows::{self, JobRow};
use super::sinfo::{InUse, cpus, gres, state};
use super::squeue::{MIN_JOB_AGE, or_null};
use super::values::{duration, limit_text, memory, moment};
use super::{CLUSTER, Outcome, Quit, VERSION};
use crate::model::{compress_hosts, list_of_hosts, printable, quoted};
use crate::rpc::Client;
use crate::rpc::proto::{Config, Node};

/// Holds the lines that `scontrol show` prints for one job, node or partition.
type ShowRecord = Vec<String>;

fn record(lines: impl IntoIterator<Item = String>) -> ShowRecord {
    lines.into_iter().map(|line| printable(&line).into()).collect()
}

fn found(records: Vec<ShowRecord>, what: &str, name: Option<&str>) -> Outcome<Vec<ShowRecord>> {
    match name.filter(|_| records.is_empty()) {
        Some(name) => Err(Quit::error(format!("Invalid {what} specified: {}", quoted(name)))),
        None => Ok(records),
    }
}

pub async fn jobs(client: &mut Client, id: Option<&str>) -> Outcome<Vec<ShowRecord>> {
    let rows = rows::fetch(client, &rows::read_ids(id)?, None).await?;
    found(rows.iter().rev().map(job).collect(), "job id", id)
}

fn job(row: &JobRow) -> ShowRecord {
    let job = &row.job;
    let asked = row.asked();
    let slurm = job.slurm.clone().unwrap_or_default();
    let throttle = row
        .tasks
        .as_ref()
        .and_then(|tasks| tasks.throttle)
        .map(|most| format!(" ArrayTaskThrottle={most}"));
    let array = row.task_text().map(|tasks| {
        format!(" ArrayJobId={} ArrayTaskId={tasks}{}", row.id.id, throttle.unwrap_or_default())
    });
    let uid = rows::user(&job.user).map(|user| format!("({})", user.uid)).unwrap_or_default();
    let time = |millis| moment(millis, "Unknown");
    let files = job.files.clone().unwrap_or_default();
    let tasks = if slurm.tasks > 0 {
        u64::from(slurm.tasks)
    } else {
        u64::from(asked.tasks_per_node) * row.nodes()
    };
    record([
        format!("JobId={}{} JobName={}", row.number, array.unwrap_or_default(), job.name),
        format!("UserId={}{uid}", job.user),
        format!("Account={} QOS={}", or_null(job.account.as_deref()), job.qos),
        format!(
            "JobState={} Reason={} Dependency={}",
            row.state(),
            row.reason(),
            or_null(job.dependency.as_deref())
        ),
        format!(
            "Requeue={} Restarts={} ExitCode={}",
            u8::from(job.requeue),
            job.restarts,
            row.exit_code()
        ),
        format!(
            "RunTime={} TimeLimit={}",
            duration(row.elapsed(), true),
            limit_text(row.limit(), true)
        ),
        format!(
            "SubmitTime={} EligibleTime={}",
            time(Some(job.submitted_ms)),
            time(job.eligible_ms)
        ),
        format!(
            "StartTime={} EndTime={}",
            time(job.started_ms.or(job.reserved_start_ms)),
            time(row.end())
        ),
        format!("Partition={}", job.partition),
        format!(
            "ReqNodeList={} ExcNodeList={}",
            or_null(Some(&asked.only_nodes.join(","))),
            or_null(Some(&asked.excluded_nodes.join(",")))
        ),
        format!("NodeList={}", row.node_list()),
        format!("BatchHost={}", or_null(job.leases.first().map(|lease| &*lease.node))),
        format!(
            "NumNodes={} NumCPUs={} NumTasks={tasks} CPUs/Task={}",
            row.nodes(),
            row.cpus(),
            slurm.cpus_per_task.unwrap_or(1)
        ),
        format!("TRES={}", row.tres(!job.leases.is_empty())),
        format!(
            "MinMemoryNode={} Features={}",
            memory(row.memory()),
            or_null(Some(&asked.constraint))
        ),
        format!("Command={}", or_null(Some(&slurm.command))),
        format!("WorkDir={}", files.directory),
        format!("Comment={}", slurm.comment),
        format!("StdErr={}", files.error),
        format!("StdOut={}", files.output),
    ])
}

pub async fn nodes(client: &mut Client, names: Option<&str>) -> Outcome<Vec<ShowRecord>> {
    let wanted = names.map(list_of_hosts).transpose()?;
    let mut nodes = client.nodes().await?;
    nodes.retain(|node| wanted.as_ref().is_none_or(|names| names.contains(&node.name[..].into())));
    let node = |node: &Node| {
        let InUse { used, all } = cpus(node);
        let memory = node.memory_mib.unwrap_or_default();
        let lines = [
            format!("NodeName={}", node.name),
            format!("CPUAlloc={used} CPUEfctv={all} CPUTot={all}"),
            format!("AvailableFeatures={}", or_null(Some(&node.tags.join(",")))),
            format!("Gres={}", gres(node)),
            format!("RealMemory={} AllocMem={}", memory.total, memory.total - memory.free),
            format!("State={}", state(node).long.to_uppercase()),
            format!("Partitions={}", node.partitions.join(",")),
        ];
        record(lines.into_iter().chain(node.reason.as_ref().map(|why| format!("Reason={why}"))))
    };
    found(nodes.iter().map(node).collect(), "node name", names)
}

pub async fn partitions(client: &mut Client, name: Option<&str>) -> Outcome<Vec<ShowRecord>> {
    let config = client.config().await?;
    let nodes = client.nodes().await?;
    let wanted =
        config.partitions.iter().filter(|partition| name.is_none_or(|name| name == partition.name));
    let records = wanted.map(|partition| {
        let own: Vec<_> =
            nodes.iter().filter(|node| node.partitions.contains(&partition.name)).collect();
        let sum = |of: fn(&Node) -> u64| own.iter().map(|node| of(node)).sum::<u64>();
        let cpus = sum(|node| cpus(node).all);
        let mib = sum(|node| node.memory_mib.unwrap_or_default().total);
        let gpus =
            sum(|node| node.gpu_thousandths.values().map(|amount| amount.total / 1000).sum());
        record([
            format!("PartitionName={}", partition.name),
            format!("Default={}", if partition.is_default { "YES" } else { "NO" }),
            format!(
                "DefaultTime={}",
                partition
                    .default_time_ms
                    .map_or("NONE".into(), |limit| limit_text(Some(limit), true))
            ),
            format!("MaxNodes=UNLIMITED MaxTime={}", limit_text(partition.max_time_ms, true)),
            format!("Nodes={}", compress_hosts(own.iter().map(|node| &*node.name))),
            format!("State=UP TotalCPUs={cpus} TotalNodes={}", own.len()),
            config
                .default_memory_per_cpu_mib
                .map_or("DefMemPerNode=UNLIMITED".into(), |each| format!("DefMemPerCPU={each}")),
            format!("TRES=cpu={cpus},mem={},node={},gres/gpu={gpus}", memory(mib), own.len()),
        ])
    });
    found(records.collect(), "partition name", name)
}

pub fn config(config: &Config) -> Vec<String> {
    let settings = [
        ("ClusterName", CLUSTER.into()),
        ("KillWait", format!("{} sec", config.kill_wait_ms / 1000)),
        ("MaxArraySize", config.max_array_size.to_string()),
        ("MinJobAge", format!("{} sec", MIN_JOB_AGE.seconds())),
        ("SLURM_VERSION", VERSION.trim_start_matches("slurm ").into()),
    ];
    settings.into_iter().map(|(name, value): (_, String)| format!("{name:23} = {value}")).collect()
}
