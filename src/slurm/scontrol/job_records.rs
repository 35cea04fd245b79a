//! Every key that `scontrol show` has for a job and for a step.

use super::show::{Layout, if_set, key, unset};
use crate::slurm::ids::StepName;
use crate::slurm::job_row::JobRow;
use crate::slurm::squeue::gres_detail;
use crate::slurm::steps::StepRow;
use crate::slurm::time::{self, moment, padded};
use crate::slurm::tres::{memory_of, whole_cpus};
use crate::slurm::values::{memory, or_null};

fn not_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

/// A waiting job that named its number of nodes shows it as a range.
fn nodes(row: &JobRow) -> String {
    let nodes = row.nodes();
    if row.job.leases.is_empty() && row.option("nodes").is_some() {
        format!("{nodes}-{nodes}")
    } else {
        nodes.to_string()
    }
}

/// A job that has a script has files, though another user may not see them.
fn file(row: &JobRow, path: &str) -> Option<String> {
    (!row.job.interactive).then(|| or_null(path))
}

pub const JOB: Layout<JobRow> = &[
    &[
        key("JobId", |row| row.number.to_string()),
        if_set("ArrayJobId", |row| row.task_text().map(|_| row.id.id.to_string())),
        if_set("ArrayTaskId", JobRow::task_text),
        if_set("ArrayTaskThrottle", |row| Some(row.tasks.as_ref()?.throttle?.to_string())),
        key("JobName", |row| row.job.name.clone()),
    ],
    &[
        key("UserId", |row| {
            row.of_user(&row.job.user, |user| format!("{}({})", user.name, user.uid))
        }),
        key("GroupId", |row| row.of_user("N/A", |user| format!("{}({})", user.group, user.gid))),
        unset("MCS_label", "N/A"),
    ],
    &[
        key("Priority", |row| row.priority().to_string()),
        key("Nice", |row| row.job.nice().to_string()),
        key("Account", |row| or_null(row.job.account())),
        key("QOS", |row| row.job.qos.clone()),
    ],
    &[
        key("JobState", |row| row.state().into()),
        key("Reason", |row| row.reason().into()),
        key("Dependency", |row| or_null(&row.dependency())),
    ],
    &[
        key("Requeue", |row| u8::from(row.job.requeue).to_string()),
        key("Restarts", |row| row.job.restarts.to_string()),
        key("BatchFlag", |row| u8::from(!row.job.interactive).to_string()),
        unset("Reboot", "0"),
        key("ExitCode", |row| row.exit_code().to_string()),
    ],
    &[
        key("RunTime", |row| padded(row.elapsed())),
        key("TimeLimit", |row| time::limit(row.limit(), padded)),
        unset("TimeMin", "N/A"),
    ],
    &[
        key("SubmitTime", |row| moment(Some(row.job.submitted_ms), "Unknown")),
        key("EligibleTime", |row| moment(row.eligible(), "Unknown")),
    ],
    &[key("AccrueTime", |row| moment(row.job.eligible_ms, "Unknown"))],
    &[
        key("StartTime", |row| moment(row.start(), "Unknown")),
        key("EndTime", |row| moment(row.end(), "Unknown")),
        key("Deadline", |row| moment(row.job.deadline_ms, "N/A")),
    ],
    &[
        key("SuspendTime", |row| moment(row.job.suspended_since_ms, "None")),
        key("SecsPreSuspend", |row| {
            row.job.suspended_since_ms.map_or(0, |_| row.elapsed().0 / 1000).to_string()
        }),
        key("LastSchedEval", |row| moment(row.job.started_ms.or(Some(row.now)), "Unknown")),
        unset("Scheduler", "Main"),
    ],
    &[
        key("Partition", |row| row.job.partition.clone()),
        key("AllocNode:Sid", |row| format!("{}:0", or_null(&row.slurm().submit_host))),
    ],
    &[
        key("ReqNodeList", |row| or_null(&row.required_nodes())),
        key("ExcNodeList", |row| or_null(&row.excluded_nodes())),
    ],
    &[key("NodeList", JobRow::node_list)],
    &[if_set("BatchHost", |row| row.batch_host().map(String::from))],
    &[
        key("NumNodes", nodes),
        key("NumCPUs", |row| row.cpus().to_string()),
        key("NumTasks", |row| row.task_count().to_string()),
        key("CPUs/Task", |row| row.cpus_per_task().to_string()),
        unset("ReqB:S:C:T", "0:0:*:*"),
    ],
    &[key("TRES", |row| row.tres().text())],
    &[
        unset("Socks/Node", "*"),
        key("NtasksPerN:B:S:C", |row| format!("{}:0:*:*", row.tasks_per_node())),
        unset("CoreSpec", "*"),
    ],
    &[
        key("MinCPUsNode", |row| row.least_cpus().to_string()),
        if_set("MinMemoryCPU", |row| row.memory_per_cpu().map(memory)),
        if_set("MinMemoryNode", |row| {
            row.memory_per_cpu().is_none().then(|| memory(row.memory_per_node()))
        }),
        unset("MinTmpDiskNode", "0"),
    ],
    &[key("Features", |row| or_null(&row.asked().constraint)), unset("DelayBoot", "00:00:00")],
    &[if_set("Prefer", |row| not_empty(&row.asked().prefer))],
    &[if_set("Reservation", |row| not_empty(&row.slurm().reservation))],
    &[
        key("OverSubscribe", |row| row.oversubscribe().into()),
        unset("Contiguous", "0"),
        unset("Licenses", "(null)"),
        unset("Network", "(null)"),
    ],
    &[key("Command", |row| or_null(&row.slurm().command))],
    &[key("WorkDir", |row| or_null(&row.files().directory))],
    &[if_set("Comment", |row| not_empty(&row.slurm().comment))],
    &[if_set("StdErr", |row| file(row, &row.files().error))],
    &[if_set("StdIn", |row| file(row, row.files().input.as_deref().unwrap_or("/dev/null")))],
    &[if_set("StdOut", |row| file(row, &row.files().output))],
    &[unset("Power", "")],
    &[if_set("CpusPerTres", |row| row.gpus_by("cpus-per-gpu"))],
    &[if_set("MemPerTres", JobRow::memory_per_gpu)],
    &[if_set("TresBind", |row| row.option("gpu-bind").map(|how| format!("gpu:{how}")))],
    &[if_set("TresPerJob", |row| row.gpus_by("gpus"))],
    &[if_set("TresPerNode", JobRow::gres_per_node)],
    &[if_set("TresPerTask", |row| row.gpus_by("gpus-per-task"))],
];

/// What `--details` adds. Which cores a lease has is known only on its node, so they are numbered from 0.
pub fn lease_details(row: &JobRow) -> Vec<String> {
    let gpus: Vec<_> = row
        .held_tres()
        .gpus_by_type
        .iter()
        .map(|(kind, count)| format!("gpu:{kind}:{count}"))
        .collect();
    let mut lines =
        Vec::from_iter(row.batch_host().map(|_| format!("JOB_GRES={}", or_null(&gpus.join(",")))));
    for lease in &row.job.leases {
        let cpus = crate::model::format_ranges(&(0..whole_cpus(lease.millicores) as u32).collect());
        lines.push(format!(
            "  Nodes={} CPU_IDs={cpus} Mem={} GRES={}",
            lease.node,
            memory_of(lease),
            gres_detail(lease)
        ));
    }
    lines
}

pub const STEP: Layout<StepRow> = &[
    &[
        key("StepId", StepRow::id_text),
        key("UserId", |step| step.job.of_user("N/A", |user| user.uid.to_string())),
        key("StartTime", |step| moment(Some(step.started), "Unknown")),
        key("TimeLimit", |step| time::limit(step.spec.time_limit_ms, padded)),
    ],
    &[
        key("State", |step| step.state().into()),
        key("Partition", |step| step.job.job.partition.clone()),
        key("NodeList", StepRow::node_list),
    ],
    &[
        key("Nodes", |step| step.spec.parts.len().to_string()),
        key("CPUs", |step| step.cpus().to_string()),
        key("Tasks", |step| step.tasks().to_string()),
        key("Name", |step| step.spec.name.clone()),
        unset("Network", "(null)"),
    ],
    &[key("TRES", |step| step.tres().text())],
    &[unset("ResvPorts", "(null)")],
    &[
        unset("CPUFreqReq", "Default"),
        if_set("Dist", |step| (step.name != StepName::Batch).then(|| step.layout().into())),
    ],
    &[key("SrunHost:Pid", |step| format!("{}:{}", or_null(&step.spec.host), step.spec.pid))],
    &[if_set("TresPerNode", StepRow::gres_per_node)],
];
