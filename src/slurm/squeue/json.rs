//! A job as `squeue --json` gives it.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::model::TaskSet;
use crate::rpc::proto::Lease;
use crate::slurm::CLUSTER;
use crate::slurm::job_row::{JobRow, user_entry};
use crate::slurm::nodes::gres_with_indices;
use crate::slurm::time::{epoch_seconds, minutes};
use crate::slurm::tres::{memory_of, whole_cpus};

/// The keys that have no meaning here, by the value that Slurm gives them when they are not set.
const EMPTY: &str = "admin_comment batch_features burst_buffer burst_buffer_state cluster_features container \
    federation_origin federation_siblings_active federation_siblings_viable het_job_id_set licenses mcs_label \
    state_description system_comment tres_freq tres_per_socket wckey";
const NULL: &str = "core_spec thread_spec cores_per_socket cpu_frequency_minimum cpu_frequency_maximum \
    cpu_frequency_governor profile sockets_per_node tasks_per_core tasks_per_socket threads_per_core";
const ZERO: &str = "association_id delay_boot het_job_id het_job_offset max_cpus max_nodes minimum_tmp_disk_per_node \
    preempt_time pre_sus_time resize_time sockets_per_board tasks_per_board time_minimum";
const FALSE: &str = "contiguous reboot";

pub fn job(row: &JobRow) -> Value {
    let mut all = Map::new();
    for part in [identity(row), state(row), request(row), resources(row)] {
        all.extend(part.as_object().cloned().unwrap_or_default());
    }
    for (keys, value) in
        [(EMPTY, json!("")), (NULL, Value::Null), (ZERO, json!(0)), (FALSE, json!(false))]
    {
        all.extend(keys.split_whitespace().map(|key| (key.into(), value.clone())));
    }
    if !row.job.leases.is_empty() {
        all.insert("job_resources".into(), leases(row));
    }
    all.sort_keys();
    all.into()
}

fn identity(row: &JobRow) -> Value {
    let job = &row.job;
    let user = user_entry(&job.user);
    json!({
        "account": job.account(),
        "array_job_id": row.task_text().map_or(0, |_| row.id.id.0),
        "array_task_id": row.id.task,
        "array_max_tasks": row.tasks.as_ref().and_then(|tasks| tasks.throttle).unwrap_or(0),
        "array_task_string": row.tasks.as_ref().and_then(|_| row.task_text()).unwrap_or_default(),
        "batch_flag": !job.interactive,
        "cluster": CLUSTER,
        "command": row.slurm().command,
        "comment": row.slurm().comment,
        "current_working_directory": row.files().directory,
        "flags": [],
        "group_id": user.as_ref().map(|user| user.gid),
        "group_name": user.as_ref().map(|user| &user.group),
        "job_id": row.number,
        "name": job.name,
        "show_flags": ["SHOW_ALL", "SHOW_DETAIL", "SHOW_LOCAL"],
        "standard_error": row.files().error,
        "standard_input": row.files().input.as_deref().unwrap_or("/dev/null"),
        "standard_output": row.files().output,
        "user_id": user.as_ref().map(|user| user.uid),
        "user_name": job.user,
    })
}

fn state(row: &JobRow) -> Value {
    let job = &row.job;
    json!({
        "accrue_time": epoch_seconds(job.eligible_ms),
        "deadline": epoch_seconds(job.deadline_ms),
        "dependency": row.dependency(),
        "derived_exit_code": row.derived_exit.raw(),
        "eligible_time": epoch_seconds(row.eligible()),
        "end_time": epoch_seconds(row.end()),
        "exit_code": row.exit_code().raw(),
        "job_state": row.state(),
        "last_sched_evaluation": epoch_seconds(job.started_ms.or(Some(row.now))),
        "priority": row.priority(),
        "restart_cnt": job.restarts,
        "start_time": epoch_seconds(row.start()),
        "state_reason": row.reason(),
        "submit_time": epoch_seconds(Some(job.submitted_ms)),
        "suspend_time": epoch_seconds(job.suspended_since_ms),
    })
}

fn request(row: &JobRow) -> Value {
    let job = &row.job;
    json!({
        "cpus_per_task": row.slurm().cpus_per_task,
        "cpus_per_tres": row.gpus_by("cpus-per-gpu").unwrap_or_default(),
        "excluded_nodes": row.excluded_nodes(),
        "features": row.asked().constraint,
        "memory_per_cpu": row.memory_per_cpu(),
        "memory_per_node": row.memory_per_cpu().is_none().then(|| row.memory_per_node()),
        "memory_per_tres": row.memory_per_gpu().unwrap_or_default(),
        "minimum_cpus_per_node": row.least_cpus(),
        "nice": job.nice.filter(|&nice| nice != 0),
        "partition": job.partition,
        "prefer": row.asked().prefer,
        "qos": job.qos,
        "requeue": job.requeue,
        "required_nodes": row.required_nodes(),
        "resv_name": row.slurm().reservation,
        "shared": row.asked().exclusive.then_some("none"),
        "tasks": row.task_count(),
        "tasks_per_node": row.tasks_per_node(),
        "time_limit": row.limit().map(minutes),
        "tres_bind": row.option("gpu-bind").map(|how| format!("gpu:{how}")).unwrap_or_default(),
        "tres_per_job": row.gpus_by("gpus").unwrap_or_default(),
        "tres_per_node": row.gres_per_node().unwrap_or_default(),
        "tres_per_task": row.gpus_by("gpus-per-task").unwrap_or_default(),
        "tres_req_str": row.asked_tres().text(),
    })
}

fn resources(row: &JobRow) -> Value {
    let with_gpus = row.job.leases.iter().filter(|lease| !lease.gpus.is_empty());
    json!({
        "batch_host": row.batch_host().unwrap_or_default(),
        "billable_tres": row.batch_host().map(|_| row.cpus() as f64),
        "cpus": row.cpus(),
        "gres_detail": with_gpus.map(gres_detail).collect::<Vec<_>>(),
        "node_count": row.nodes(),
        "nodes": row.node_list(),
        "tres_alloc_str": row.held_tres().text(),
    })
}

/// Which cores a lease has is known only on its node, so they are numbered from 0.
fn leases(row: &JobRow) -> Value {
    let node = |lease: &Lease| {
        let cpus = whole_cpus(lease.millicores);
        let cores: Map<_, _> =
            (0..cpus).map(|core| (core.to_string(), json!("allocated_and_in_use"))).collect();
        json!({
            "sockets": { "0": { "cores": cores } },
            "nodename": lease.node,
            "cpus_used": cpus,
            "memory_used": memory_of(lease),
            "memory_allocated": memory_of(lease),
        })
    };
    json!({
        "nodes": row.node_list(),
        "allocated_cpus": row.held_cpus(),
        "allocated_hosts": row.job.leases.len(),
        "allocated_nodes": row.job.leases.iter().map(node).collect::<Vec<_>>(),
    })
}

/// The cards of a lease, as in `gpu:a100:2(IDX:0-1)`.
pub fn gres_detail(lease: &Lease) -> String {
    let mut by_type: BTreeMap<&str, TaskSet> = BTreeMap::new();
    for card in &lease.gpus {
        by_type.entry(&card.r#type).or_default().insert(card.index);
    }
    by_type.iter().map(|(kind, cards)| gres_with_indices(kind, cards)).collect::<Vec<_>>().join(",")
}
