//! Slurm's jobs, from `squeue`.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::commands::{Row, table};
use super::tres::{GpuCount, Totals, gpus_in};
use crate::executor::mirror::Outcome;
use crate::model::{ExitStatus, Invalid, Millis, Name, Time, list_of_hosts};

const FIELDS: &[&str] = &[
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "UserName",
    "Account",
    "State",
    "Reason",
    "Partition",
    "SubmitTime",
    "StartTime",
    "TimeLimit",
    "NumNodes",
    "NumTasks",
    "tres-alloc",
    "tres-per-job",
    "tres-per-node",
    "tres-per-socket",
    "tres-per-task",
    "OverSubscribe",
    "NodeList",
    "ReqNodes",
    "Feature",
    "Prefer",
    "Nice",
    "PriorityLong",
    "exit_code",
    "Comment",
];

/// The number of one of Slurm's records. An array's waiting tasks share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SlurmId(pub u32);

impl fmt::Display for SlurmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub type Queue = BTreeMap<SlurmId, Listed>;

/// A job, with the fields that we change and that the engine has no use for.
#[derive(Debug, Clone)]
pub struct Listed {
    pub job: SlurmJob,
    /// Its own id, unless it is a task of an array.
    pub array: SlurmId,
    pub priority: u32,
    /// Its user's, or ours.
    pub prefer: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SlurmJob {
    pub name: Name,
    pub user: Name,
    pub account: Option<Name>,
    pub submitted: Time,
    pub state: State,
    pub limit: Option<Millis>,
    pub nodes: u32,
    pub totals: Totals,
    pub is_exclusive: bool,
    pub partitions: Vec<Name>,
    pub required_nodes: Vec<Name>,
    pub constraint: String,
    /// Its user's own `--prefer`.
    pub own_prefer: String,
    pub nice: i32,
    pub comment: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum State {
    /// It waits only for room, or for its turn.
    Eligible,
    /// It waits for something else, which Slurm gives as its reason.
    Blocked(String),
    Running {
        since: Time,
        nodes: Vec<Name>,
    },
    /// It has no nodes if it never started.
    Ended {
        outcome: Outcome,
        nodes: Vec<Name>,
    },
}

pub async fn read_queue() -> Result<Queue, Invalid> {
    let rows = table("squeue", &["--states=all"], FIELDS, Listed::read).await?;
    Ok(rows.into_iter().collect())
}

/// The engine numbers jobs itself, so Slurm's number goes in the name. The record that an array's waiting
/// tasks share becomes that of its last task, and keeps its name.
pub fn job_name(id: SlurmId, array: SlurmId, task: &str) -> Name {
    let name = if id == array { format!("slurm/{id}") } else { format!("slurm/{array}_{task}") };
    name.as_str().into()
}

/// Reads seconds since 1970.
pub fn time(text: &str) -> Option<Time> {
    Some(Time(0) + Millis::secs(text.parse::<u32>().ok()?.into()))
}

/// Absent unless `state` is that of a job that has ended.
pub fn outcome(state: &str, status: ExitStatus) -> Option<Outcome> {
    Some(match state.split(' ').next()? {
        "COMPLETED" => Outcome::Exited(ExitStatus::Code(0)),
        "FAILED" if status == ExitStatus::Code(0) => Outcome::Exited(ExitStatus::Code(1)),
        "FAILED" => Outcome::Exited(status),
        "NODE_FAIL" | "BOOT_FAIL" => Outcome::Exited(ExitStatus::Lost("its node failed".into())),
        "CANCELLED" | "PREEMPTED" | "DEADLINE" | "REVOKED" => Outcome::Cancelled,
        "TIMEOUT" => Outcome::TimedOut,
        "OUT_OF_MEMORY" => Outcome::OutOfMemory,
        _ => return None,
    })
}

impl Listed {
    pub(super) fn read(row: Row) -> Option<(SlurmId, Self)> {
        let id = SlurmId(row.get("JobID").parse().ok()?);
        // A job that waits may give a range.
        let nodes = row.get("NumNodes").split('-').next()?.parse().unwrap_or(1).max(1);
        let submitted = time(row.get("SubmitTime"))?;
        let array = row.get("ArrayJobID").parse().map_or(id, SlurmId);
        let job = SlurmJob {
            name: job_name(id, array, row.get("ArrayTaskID")),
            user: row.get("UserName").into(),
            account: Some(row.get("Account")).filter(|name| !name.is_empty()).map(Name::from),
            submitted,
            state: State::read(&row, submitted),
            limit: Millis::parse_limit(row.get("TimeLimit"), Millis::minutes(1)).ok().flatten(),
            nodes,
            totals: totals(&row, nodes),
            is_exclusive: row.get("OverSubscribe") == "NO",
            partitions: row.get("Partition").split(',').map(Name::from).collect(),
            required_nodes: list_of_hosts(row.get("ReqNodes")).unwrap_or_default(),
            constraint: row.get("Feature").into(),
            own_prefer: row.get("Prefer").into(),
            nice: row.get("Nice").parse().unwrap_or(0),
            comment: row.get("Comment").into(),
        };
        let listed = Self {
            job,
            array,
            priority: row.get("PriorityLong").parse().ok()?,
            prefer: row.get("Prefer").into(),
        };
        Some((id, listed))
    }
}

fn totals(row: &Row, nodes: u32) -> Totals {
    let mut totals = Totals::read(row.get("tres-alloc"));
    let tasks = row.get("NumTasks").parse().unwrap_or(1);
    let units = [
        ("tres-per-job", 1),
        ("tres-per-node", nodes),
        ("tres-per-socket", nodes),
        ("tres-per-task", tasks),
    ];
    for (field, times) in units {
        if let Some(GpuCount { gpu_type, count }) = gpus_in(row.get(field)).next() {
            totals.gpus = totals.gpus.max(count * u64::from(times));
            totals.gpu_type = totals.gpu_type.or(gpu_type);
        }
    }
    totals
}

impl State {
    fn read(row: &Row, submitted: Time) -> Self {
        let status = match row.get("exit_code").parse().unwrap_or(0) {
            raw if raw & 0x7f == 0 => ExitStatus::Code(raw >> 8),
            raw => ExitStatus::Signal(raw & 0x7f),
        };
        let nodes = list_of_hosts(row.get("NodeList")).unwrap_or_default();
        match (row.get("State"), row.get("Reason")) {
            ("PENDING", "None" | "Priority" | "Resources") => Self::Eligible,
            ("PENDING", reason) if reason.starts_with("Nodes required") => Self::Eligible,
            ("PENDING", reason) => Self::Blocked(reason.into()),
            (state, _) => match outcome(state, status) {
                Some(outcome) => Self::Ended { outcome, nodes },
                None if nodes.is_empty() => Self::Blocked(state.into()),
                None => {
                    Self::Running { since: time(row.get("StartTime")).unwrap_or(submitted), nodes }
                }
            },
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Ended { .. })
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Eligible | Self::Blocked(_))
    }
}

/// A job that waits, with these cells in place of the usual.
#[cfg(test)]
pub fn listed(id: u32, cells: &[(&str, &str)]) -> (SlurmId, Listed) {
    let id = id.to_string();
    let usual = [
        ("JobID", &*id),
        ("SubmitTime", "1"),
        ("PriorityLong", "1"),
        ("State", "PENDING"),
        ("Reason", "None"),
    ];
    let (fields, cells): (Vec<_>, Vec<_>) = cells.iter().copied().chain(usual).unzip();
    Listed::read(Row::new(&fields, &cells)).unwrap()
}

#[test]
fn gpus_are_counted_at_a_site_that_does_not_account_for_them() {
    let cases = [("tres-per-job", 3), ("tres-per-node", 6), ("tres-per-task", 12)];
    for (field, gpus) in cases {
        let cells = [
            (field, "gres:gpu:t4:3"),
            ("NumNodes", "2-4"),
            ("NumTasks", "4"),
            ("tres-alloc", "cpu=4,mem=1G"),
        ];
        let totals = listed(1, &cells).1.job.totals;
        assert_eq!((totals.gpus, totals.gpu_type.as_deref()), (gpus, Some("t4")), "{field}");
    }
}
