//! Every key that `scontrol show` has for a node, a partition, a reservation and the configuration.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::reservations;
use super::show::{Layout, if_set, key, unset};
use crate::model::{Millis, compress_hosts, list_of_hosts};
use crate::rpc::Client;
use crate::rpc::proto::{Config, Members, Partition, Reservation};
use crate::slurm::nodes::{NodeRow, load_text, total_tres};
use crate::slurm::rows::MIN_JOB_AGE;
use crate::slurm::time::{self, moment, padded};
use crate::slurm::tres::{Tres, whole_cpus};
use crate::slurm::values::or_null;
use crate::slurm::{CLUSTER, Outcome, VERSION};

fn reason(row: &NodeRow) -> Option<String> {
    let by = row.node.drained_by.as_deref().unwrap_or("ttcc");
    let when = row.node.drained_ms.map(|time| format!(" [{by}@{}]", moment(Some(time), "")));
    Some(row.reason()? + &when.unwrap_or_default())
}

pub const NODE: Layout<NodeRow> = &[
    &[
        key("NodeName", |row| row.node.name.clone()),
        if_set("Arch", |row| Some(row.node.host.as_ref()?.architecture.clone())),
        key("CoresPerSocket", |row| row.cpus().to_string()),
    ],
    &[
        key("CPUAlloc", |row| row.allocated_cpus().to_string()),
        key("CPUEfctv", |row| row.cpus().to_string()),
        key("CPUTot", |row| row.cpus().to_string()),
        key("CPULoad", |row| row.load().map_or("N/A".into(), load_text)),
    ],
    &[key("AvailableFeatures", |row| or_null(&row.features()))],
    &[key("ActiveFeatures", |row| or_null(&row.features()))],
    &[key("Gres", |row| or_null(&row.gres()))],
    &[
        key("NodeAddr", |row| row.node.name.clone()),
        key("NodeHostName", |row| row.node.name.clone()),
        unset("Version", VERSION),
    ],
    &[if_set("OS", |row| Some(row.node.host.as_ref()?.operating_system.clone()))],
    &[
        key("RealMemory", |row| row.memory().to_string()),
        key("AllocMem", |row| row.allocated_memory().to_string()),
        key("FreeMem", |row| row.free_memory().map_or("N/A".into(), |mib| mib.to_string())),
        unset("Sockets", "1"),
        unset("Boards", "1"),
    ],
    &[
        key("State", NodeRow::state_with_flags),
        unset("ThreadsPerCore", "1"),
        unset("TmpDisk", "0"),
        unset("Weight", "1"),
        unset("Owner", "N/A"),
        unset("MCS_label", "N/A"),
    ],
    &[key("Partitions", |row| row.node.partitions.join(","))],
    &[
        key("BootTime", |row| moment(row.node.host.as_ref().map(|host| host.booted_ms), "None")),
        key("SlurmdStartTime", |row| {
            moment(row.node.host.as_ref().map(|host| host.agent_started_ms), "None")
        }),
    ],
    &[unset("LastBusyTime", "Unknown")],
    &[key("CfgTRES", |row| row.tres().text())],
    &[key("AllocTRES", |row| row.allocated_tres().text())],
    &[unset("CapWatts", "n/a")],
    &[unset("CurrentWatts", "0"), unset("AveWatts", "0")],
    &[
        unset("ExtSensorsJoules", "n/s"),
        unset("ExtSensorsWatts", "0"),
        unset("ExtSensorsTemp", "n/s"),
    ],
    &[if_set("Reason", reason)],
];

pub const NODE_DETAILS: Layout<NodeRow> =
    &[&[unset("GresDrain", "N/A")], &[key("GresUsed", |row| or_null(&row.gres_used()))]];

pub struct PartitionRow {
    partition: Partition,
    nodes: String,
    total: Tres,
    default_memory_per_cpu: Option<u64>,
}

impl PartitionRow {
    pub fn new(partition: &Partition, config: &Config, nodes: &[Rc<NodeRow>]) -> Self {
        let own = || nodes.iter().filter(|row| row.node.partitions.contains(&partition.name));
        Self {
            partition: partition.clone(),
            nodes: compress_hosts(own().map(|row| &*row.node.name)),
            total: total_tres(own()),
            default_memory_per_cpu: config.default_memory_per_cpu_mib,
        }
    }

    fn allowed(&self, list: fn(&Members) -> &Vec<String>) -> Option<String> {
        Some(list(self.partition.only_for.as_ref()?).join(",")).filter(|names| !names.is_empty())
    }

    fn is_closed_to_all(&self) -> bool {
        self.partition.only_for.as_ref().is_some_and(|members| *members == Members::default())
    }
}

fn yes_or_no(flag: bool) -> String {
    if flag { "YES" } else { "NO" }.into()
}

pub const PARTITION: Layout<PartitionRow> = &[
    &[key("PartitionName", |row| row.partition.name.clone())],
    &[
        key("AllowGroups", |row| row.allowed(|members| &members.groups).unwrap_or("ALL".into())),
        key("AllowAccounts", |row| {
            row.allowed(|members| &members.accounts).unwrap_or("ALL".into())
        }),
        unset("AllowQos", "ALL"),
        // Slurm has no such key.
        if_set("AllowUsers", |row| row.allowed(|members| &members.users)),
    ],
    &[
        unset("AllocNodes", "ALL"),
        key("Default", |row| yes_or_no(row.partition.is_default)),
        key("QoS", |row| row.partition.qos.clone().unwrap_or("N/A".into())),
    ],
    &[
        key("DefaultTime", |row| {
            row.partition.default_time_ms.map_or("NONE".into(), |limit| padded(Millis(limit)))
        }),
        unset("DisableRootJobs", "NO"),
        unset("ExclusiveUser", "NO"),
        unset("GraceTime", "0"),
        unset("Hidden", "NO"),
    ],
    &[
        unset("MaxNodes", "UNLIMITED"),
        key("MaxTime", |row| time::limit(row.partition.max_time_ms, padded)),
        unset("MinNodes", "0"),
        unset("LLN", "NO"),
        unset("MaxCPUsPerNode", "UNLIMITED"),
    ],
    &[key("Nodes", |row| or_null(&row.nodes))],
    &[
        unset("PriorityJobFactor", "1"),
        unset("PriorityTier", "1"),
        key("RootOnly", |row| yes_or_no(row.is_closed_to_all())),
        unset("ReqResv", "NO"),
        unset("OverSubscribe", "NO"),
    ],
    &[unset("OverTimeLimit", "NONE"), unset("PreemptMode", "OFF")],
    &[
        unset("State", "UP"),
        key("TotalCPUs", |row| row.total.cpus.to_string()),
        key("TotalNodes", |row| row.total.nodes.to_string()),
        unset("SelectTypeParameters", "NONE"),
    ],
    &[unset("JobDefaults", "(null)")],
    &[
        if_set("DefMemPerCPU", |row| row.default_memory_per_cpu.map(|mib| mib.to_string())),
        unset("DefMemPerNode", "UNLIMITED"),
        unset("MaxMemPerNode", "UNLIMITED"),
    ],
    &[key("TRES", |row| row.total.text())],
];

pub struct ReservationRow {
    reservation: Reservation,
    now: i64,
    nodes: u64,
    cpus: u64,
}

impl ReservationRow {
    pub fn new(reservation: Reservation, now: i64, nodes: &[Rc<NodeRow>]) -> Self {
        let names = BTreeSet::from_iter(list_of_hosts(&reservation.nodes).unwrap_or_default());
        let whole = total_tres(nodes.iter().filter(|row| names.contains(&*row.node.name)));
        let cpus = reservation.millicores.map_or(whole.cpus, |each| whole_cpus(each) * whole.nodes);
        Self { reservation, now, nodes: whole.nodes, cpus }
    }

    fn is_maintenance(&self) -> bool {
        self.reservation.maintenance.is_some()
    }
}

pub const RESERVATION: Layout<ReservationRow> = &[
    &[
        key("ReservationName", |row| row.reservation.name.clone()),
        key("StartTime", |row| moment(Some(row.reservation.start_ms), "Unknown")),
        key("EndTime", |row| moment(Some(row.reservation.end_ms), "Unknown")),
        key("Duration", |row| padded(Millis(row.reservation.end_ms - row.reservation.start_ms))),
    ],
    &[
        key("Nodes", |row| row.reservation.nodes.clone()),
        key("NodeCnt", |row| row.nodes.to_string()),
        key("CoreCnt", |row| row.cpus.to_string()),
        unset("Features", "(null)"),
        unset("PartitionName", "(null)"),
        key("Flags", |row| {
            if row.is_maintenance() { "MAINT,SPEC_NODES" } else { "SPEC_NODES" }.into()
        }),
    ],
    &[key("TRES", |row| format!("cpu={}", row.cpus))],
    &[
        key("Users", |row| or_null(if row.is_maintenance() { &row.reservation.user } else { "" })),
        unset("Groups", "(null)"),
        key("Accounts", |row| or_null(&row.reservation.account)),
        unset("Licenses", "(null)"),
        key("State", |row| reservations::state(&row.reservation, row.now).into()),
        unset("BurstBuffer", "(null)"),
        unset("Watts", "n/a"),
    ],
    &[unset("MaxStartDelay", "(null)")],
];

/// The settings that tools read, or only the one that is `wanted`. Those that name a plug-in name the one of
/// Slurm's that ttcc is most like.
pub async fn config(client: &mut Client, wanted: Option<&str>) -> Outcome<Vec<String>> {
    let config = client.config().await?;
    let half_life = Millis(client.shares().await?.half_life_ms);
    let default_memory = match config.default_memory_per_cpu_mib {
        Some(mib) => ("DefMemPerCPU", mib.to_string()),
        None => ("DefMemPerNode", "UNLIMITED".into()),
    };
    let settings = [
        ("AccountingStorageTRES", "cpu,mem,node,billing,gres/gpu".into()),
        ("AccountingStorageType", "accounting_storage/slurmdbd".into()),
        ("ClusterName", CLUSTER.into()),
        default_memory,
        ("GresTypes", "gpu".into()),
        ("KillWait", format!("{} sec", config.kill_wait_ms / 1000)),
        ("MaxArraySize", config.max_array_size.to_string()),
        ("MaxStepCount", "40000".into()),
        ("MaxTasksPerNode", "1024".into()),
        ("MinJobAge", format!("{} sec", MIN_JOB_AGE.seconds())),
        ("MpiDefault", "pmix".into()),
        ("PriorityDecayHalfLife", padded(half_life)),
        ("PriorityType", "priority/multifactor".into()),
        ("SchedulerParameters", format!("policy={}", config.policy)),
        ("SchedulerType", "sched/backfill".into()),
        ("SelectType", "select/cons_tres".into()),
        ("SelectTypeParameters", "CR_CPU_MEMORY".into()),
        ("SLURM_VERSION", VERSION.into()),
    ];
    let chosen = settings
        .into_iter()
        .filter(|(name, _)| wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(name)));
    let heading = format!("Configuration data as of {}", moment(Some(time::now().0), ""));
    Ok([heading]
        .into_iter()
        .chain(chosen.map(|(name, value): (_, String)| format!("{name:23} = {value}")))
        .collect())
}
