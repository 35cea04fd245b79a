//! Every field that `squeue` has for a job, in the order of Slurm's manual.

use crate::rpc::proto::JobState;
use crate::slurm::CLUSTER;
use crate::slurm::format::{Field, field, unset};
use crate::slurm::job_row::JobRow;
use crate::slurm::time::{self, brief, moment};
use crate::slurm::values::{memory, or_null};

fn or_not_applicable(value: Option<String>) -> String {
    value.unwrap_or("N/A".into())
}

fn nodes_or_reason(row: &JobRow) -> String {
    match row.job.state() {
        JobState::Running | JobState::Completed | JobState::Cancelled => row.node_list(),
        _ => format!("({})", row.reason()),
    }
}

/// In seconds, from its submission.
fn pending_time(row: &JobRow) -> String {
    let until = row.job.started_ms.or(row.job.finished_ms).unwrap_or(row.now);
    ((until - row.job.submitted_ms) / 1000).to_string()
}

/// Sorts what is absent last.
fn or_last(value: Option<i64>) -> i64 {
    value.unwrap_or(i64::MAX)
}

pub const JOB_FIELDS: &[Field<JobRow>] = &[
    field("Account", "ACCOUNT", |row: &JobRow| or_null(row.job.account())).letter('a'),
    field("AccrueTime", "ACCRUE_TIME", |row| moment(row.job.eligible_ms, "N/A")),
    unset("admin_comment", "ADMIN_COMMENT", "(null)"),
    field("AllocNodes", "ALLOC_NODES", |row| or_null(&row.slurm().submit_host)),
    unset("AllocSID", "ALLOC_SID", "0"),
    field("ArrayJobID", "ARRAY_JOB_ID", |row: &JobRow| row.id.id.to_string()).letter('F'),
    field("ArrayTaskID", "ARRAY_TASK_ID", |row: &JobRow| or_not_applicable(row.task_text()))
        .letter('K'),
    unset("AssocID", "ASSOC_ID", "0"),
    field("BatchFlag", "BATCH_FLAG", |row| u8::from(!row.job.interactive).to_string()),
    field("BatchHost", "EXEC_HOST", |row: &JobRow| row.batch_host().unwrap_or("n/a").into())
        .letter('B'),
    unset("BoardsPerNode", "BOARDS_PER_NODE", "0"),
    unset("BurstBuffer", "BURST_BUFFER", "(null)"),
    unset("BurstBufferState", "BURST_BUFFER_STATE", "(null)"),
    unset("Cluster", "CLUSTER", CLUSTER),
    unset("ClusterFeature", "CLUSTER_FEATURES", "(null)"),
    field("Command", "COMMAND", |row: &JobRow| or_null(&row.slurm().command)).letter('o'),
    field("Comment", "COMMENT", |row: &JobRow| or_null(&row.slurm().comment)).letter('k'),
    unset("Contiguous", "CONTIGUOUS", "0").letter('O'),
    unset("Container", "CONTAINER", "(null)"),
    unset("Cores", "CORES_PER_SOCKET", "*").letter('I'),
    unset("CoreSpec", "CORE_SPEC", "N/A").letter('X'),
    field("cpus-per-task", "CPUS_PER_TASK", |row| row.cpus_per_task().to_string()),
    field("cpus-per-tres", "CPUS_PER_TRES", |row| or_not_applicable(row.gpus_by("cpus-per-gpu"))),
    field("Deadline", "DEADLINE", |row| moment(row.job.deadline_ms, "N/A")),
    unset("DelayBoot", "DELAY_BOOT", "0:00"),
    field("Dependency", "DEPENDENCY", |row: &JobRow| or_null(&row.dependency())).letter('E'),
    field("DerivedEC", "DERIVED_EC", |row| row.derived_exit.raw().to_string()),
    field("EligibleTime", "ELIGIBLE_TIME", |row| moment(row.eligible(), "N/A")),
    field("EndTime", "END_TIME", |row: &JobRow| moment(row.end(), "N/A"))
        .letter('e')
        .sorted_by(|row| or_last(row.end())),
    field("ExcNodes", "EXC_NODES", JobRow::excluded_nodes).letter('x'),
    field("exit_code", "EXIT_CODE", |row| row.exit_code().raw().to_string()),
    field("Feature", "FEATURES", |row: &JobRow| or_null(&row.asked().constraint)).letter('f'),
    field("Gres", "TRES_PER_NODE", |row| or_not_applicable(row.gres_per_node())),
    field("GroupID", "GROUP", |row: &JobRow| row.of_user("N/A", |user| user.gid.to_string()))
        .letter('G'),
    field("GroupName", "GROUP", |row: &JobRow| row.of_user("N/A", |user| user.group.clone()))
        .letter('g'),
    unset("HetJobID", "HET_JOB_ID", "N/A"),
    unset("HetJobIDSet", "HET_JOB_ID_SET", "N/A"),
    unset("HetJobOffset", "HET_JOB_OFFSET", "N/A"),
    field("JobArrayID", "JOBID", JobRow::id_text).letter('i'),
    field("JobID", "JOBID", |row: &JobRow| row.number.to_string()).letter('A'),
    field("LastSchedEval", "LAST_SCHED_EVAL", |row| {
        moment(row.job.started_ms.or(Some(row.now)), "N/A")
    }),
    unset("Licenses", "LICENSES", "(null)").letter('W'),
    field("MaxCPUs", "MAX_CPUS", |row| row.cpus().to_string()),
    field("MaxNodes", "MAX_NODES", |row| row.nodes().to_string()),
    unset("MCSLabel", "MCSLABEL", "(null)"),
    field("mem-per-tres", "MEM_PER_TRES", |row| or_not_applicable(row.memory_per_gpu())),
    field("MinCpus", "MIN_CPUS", |row: &JobRow| row.least_cpus().to_string()).letter('c'),
    field("MinMemory", "MIN_MEMORY", |row: &JobRow| memory(row.least_memory()))
        .letter('m')
        .sorted_by(|row| row.least_memory() as i64),
    unset("MinTime", "TIME_MIN", "0:00"),
    unset("MinTmpDisk", "MIN_TMP_DISK", "0").letter('d'),
    field("Name", "NAME", |row: &JobRow| row.job.name.clone()).letter('j'),
    unset("Network", "NETWORK", "(null)"),
    field("Nice", "NICE", |row: &JobRow| row.job.nice().to_string())
        .letter('y')
        .sorted_by(|row| row.job.nice().into()),
    field("NodeList", "NODELIST", JobRow::node_list).letter('N'),
    unset("NTPerBoard", "NTASKS_PER_BOARD", "0"),
    unset("NTPerCore", "NTASKS_PER_CORE", "N/A"),
    field("NTPerNode", "NTASKS_PER_NODE", |row| row.tasks_per_node().to_string()),
    unset("NTPerSocket", "NTASKS_PER_SOCKET", "N/A"),
    field("NumCPUs", "CPUS", |row: &JobRow| row.cpus().to_string()).letter('C'),
    field("NumNodes", "NODES", |row: &JobRow| row.nodes().to_string()).letter('D'),
    field("NumTasks", "TASKS", |row| row.task_count().to_string()),
    unset("Origin", "ORIGIN", "NA"),
    unset("OriginRaw", "ORIGIN_RAW", "NA"),
    field("OverSubscribe", "OVER_SUBSCRIBE", |row: &JobRow| row.oversubscribe().into()).letter('h'),
    field("Partition", "PARTITION", |row: &JobRow| row.job.partition.clone()).letter('P'),
    field("PendingTime", "PENDING_TIME", pending_time),
    unset("PreemptTime", "PREEMPT_TIME", "N/A"),
    field("Prefer", "PREFER", |row| or_null(&row.asked().prefer)),
    field("Priority", "PRIORITY", JobRow::priority_as_fraction)
        .letter('p')
        .sorted_by(|row| row.priority().into()),
    field("PriorityLong", "PRIORITY", |row: &JobRow| row.priority().to_string()).letter('Q'),
    unset("Profile", "PROFILE", "NotSet"),
    field("QOS", "QOS", |row: &JobRow| row.job.qos.clone()).letter('q'),
    field("Reason", "REASON", |row: &JobRow| row.reason().into()).letter('r'),
    field("ReasonList", "NODELIST(REASON)", nodes_or_reason).letter('R'),
    unset("Reboot", "REBOOT", "0"),
    field("ReqNodes", "REQ_NODES", JobRow::required_nodes).letter('n'),
    unset("ReqSwitch", "REQ_SWITCH", "0"),
    field("Requeue", "REQUEUE", |row| u8::from(row.job.requeue).to_string()),
    field("Reservation", "RESERVATION", |row: &JobRow| or_null(&row.slurm().reservation))
        .letter('v'),
    unset("ResizeTime", "RESIZE_TIME", "N/A"),
    field("RestartCnt", "RESTART_COUNT", |row| row.job.restarts.to_string()),
    unset("SchedNodes", "SCHEDNODES", "(null)").letter('Y'),
    unset("SCT", "S:C:T", "*:*:*").letter('z'),
    unset("SelectJobInfo", "", "").letter('s'),
    unset("SiblingsActive", "ACTIVE_SIBLINGS", "NA"),
    unset("SiblingsActiveRaw", "ACTIVE_SIBLINGS_RAW", "NA"),
    unset("SiblingsViable", "VIABLE_SIBLINGS", "NA"),
    // The misspelling is Slurm's.
    unset("SiblingsViableRaw", "VIALBLE_SIBLINGS_RAW", "NA"),
    unset("Sockets", "SOCKETS_PER_NODE", "*").letter('H'),
    unset("SPerBoard", "SOCKETS_PER_BOARD", "0"),
    field("StartTime", "START_TIME", |row: &JobRow| moment(row.start(), "N/A"))
        .letter('S')
        .sorted_by(|row| or_last(row.start())),
    field("State", "STATE", |row: &JobRow| row.state().into()).letter('T'),
    field("StateCompact", "ST", |row: &JobRow| row.short_state().into()).letter('t'),
    field("STDERR", "STDERR", |row| or_null(&row.files().error)),
    field("STDIN", "STDIN", |row| row.files().input.clone().unwrap_or("/dev/null".into())),
    field("STDOUT", "STDOUT", |row| or_null(&row.files().output)),
    field("SubmitTime", "SUBMIT_TIME", |row: &JobRow| moment(Some(row.job.submitted_ms), "N/A"))
        .letter('V')
        .sorted_by(|row| row.job.submitted_ms),
    unset("system_comment", "SYSTEM_COMMENT", "(null)"),
    unset("Threads", "THREADS_PER_CORE", "*").letter('J'),
    field("TimeLeft", "TIME_LEFT", |row: &JobRow| time::limit(row.time_left(), brief))
        .letter('L')
        .sorted_by(|row| or_last(row.time_left())),
    field("TimeLimit", "TIME_LIMIT", |row: &JobRow| time::limit(row.limit(), brief))
        .letter('l')
        .sorted_by(|row| or_last(row.limit())),
    field("TimeUsed", "TIME", |row: &JobRow| brief(row.elapsed()))
        .letter('M')
        .sorted_by(|row| row.elapsed().0),
    field("tres-alloc", "TRES_ALLOC", |row| row.tres().text()),
    field("tres-bind", "TRES_BIND", |row| {
        or_not_applicable(row.option("gpu-bind").map(|how| format!("gpu:{how}")))
    }),
    unset("tres-freq", "TRES_FREQ", "N/A"),
    field("tres-per-job", "TRES_PER_JOB", |row| or_not_applicable(row.gpus_by("gpus"))),
    field("tres-per-node", "TRES_PER_NODE", |row: &JobRow| or_not_applicable(row.gres_per_node()))
        .letter('b'),
    unset("tres-per-socket", "TRES_PER_SOCKET", "N/A"),
    field("tres-per-task", "TRES_PER_TASK", |row| or_not_applicable(row.gpus_by("gpus-per-task"))),
    field("UserID", "UID", |row: &JobRow| row.of_user("N/A", |user| user.uid.to_string()))
        .letter('U'),
    field("UserName", "USER", |row: &JobRow| row.job.user.clone()).letter('u'),
    unset("Wait4Switch", "WAIT4SWITCH", "0:00"),
    unset("WCKey", "WCKEY", "(null)").letter('w'),
    field("WorkDir", "WORK_DIR", |row: &JobRow| or_null(&row.files().directory)).letter('Z'),
];
