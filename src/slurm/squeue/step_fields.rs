//! Every field that `squeue --steps` has.

use crate::slurm::CLUSTER;
use crate::slurm::format::{Field, field, unset};
use crate::slurm::steps::StepRow;
use crate::slurm::time::{self, brief, moment};

pub const STEP_FIELDS: &[Field<StepRow>] = &[
    field("ArrayJobID", "ARRAY_JOB_ID", |step| {
        step.job.id.task.map_or(0, |_| step.job.id.id.0).to_string()
    }),
    field("ArrayTaskID", "ARRAY_TASK_ID", |step| step.job.task_text().unwrap_or("N/A".into())),
    unset("Cluster", "CLUSTER", CLUSTER),
    unset("Container", "CONTAINER", "(null)"),
    field("CPUFreq", "CPU_FREQ", |step| {
        if step.is_batch() { "0-0:0" } else { "Unknown-Unknown:Unknown" }.into()
    }),
    unset("cpus-per-tres", "CPUS_PER_TRES", "(null)"),
    field("JobID", "JOB_ID", |step| step.job.number.to_string()),
    unset("mem-per-tres", "MEM_PER_TRES", "(null)"),
    field("Name", "NAME", |step| step.spec.name.clone()),
    unset("Network", "NETWORK", "(null)"),
    field("NodeList", "NODELIST", StepRow::node_list),
    field("Nodes", "NODELIST", StepRow::node_list).letter('N'),
    field("NumCPUs", "NUM_CPUS", |step| if step.is_batch() { 0 } else { step.cpus() }.to_string()),
    field("NumTasks", "TASKS", |step: &StepRow| step.tasks().to_string()).letter('A'),
    field("Partition", "PARTITION", |step: &StepRow| step.job.job.partition.clone()).letter('P'),
    unset("ResvPort", "RESERVED_PORTS", "(null)"),
    field("StartTime", "START_TIME", |step: &StepRow| moment(Some(step.started), "N/A"))
        .letter('S')
        .sorted_by(|step| step.started),
    field("StepID", "STEPID", StepRow::id_text).letter('i'),
    field("StepName", "NAME", |step: &StepRow| step.spec.name.clone()).letter('j'),
    field("StepState", "STATE", |step| step.state().into()),
    field("TimeLimit", "TIME_LIMIT", |step: &StepRow| time::limit(step.spec.time_limit_ms, brief))
        .letter('l')
        .sorted_by(|step| step.spec.time_limit_ms.unwrap_or(i64::MAX)),
    field("TimeUsed", "TIME", |step: &StepRow| brief(step.elapsed()))
        .letter('M')
        .sorted_by(|step| step.elapsed().0),
    unset("tres-bind", "TRES_BIND", "(null)"),
    unset("tres-freq", "TRES_FREQ", "(null)"),
    unset("tres-per-job", "TRES_PER_STEP", "(null)"),
    // The title is Slurm's.
    field("tres-per-node", "TRES_PER_JOB", |step: &StepRow| {
        step.gres_per_node().unwrap_or("(null)".into())
    })
    .letter('b'),
    unset("tres-per-socket", "TRES_PER_SOCKET", "(null)"),
    unset("tres-per-step", "TRES_PER_STEP", "(null)"),
    unset("tres-per-task", "TRES_PER_TASK", "(null)"),
    field("UserID", "UID", |step: &StepRow| step.job.of_user("N/A", |user| user.uid.to_string()))
        .letter('U'),
    field("UserName", "USER", |step: &StepRow| step.job.job.user.clone()).letter('u'),
];
