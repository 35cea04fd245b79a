//! A job and its steps as `sacct --json` gives them.

use serde_json::{Value, json};

use super::usage::{self, CpuTime, GIVEN_OUT, Measure, Statistic, TAKEN_IN};
use crate::slurm::CLUSTER;
use crate::slurm::ids::StepName;
use crate::slurm::job_row::{ExitCode, JobRow};
use crate::slurm::steps::StepRow;
use crate::slurm::time::{epoch_seconds, minutes};
use crate::slurm::tres::amount_as_json;

pub fn job(row: &JobRow, steps: &[StepRow]) -> Value {
    let job = &row.job;
    let array = json!({
        "job_id": row.task_text().map_or(0, |_| row.id.id.0),
        "limits": { "max": { "running": { "tasks": row.tasks.as_ref().and_then(|tasks| tasks.throttle).unwrap_or(0) } } },
        "task": row.tasks.as_ref().and_then(|_| row.task_text()),
        "task_id": row.id.task,
    });
    let mut time = cpu_times(usage::of_job(row));
    time["elapsed"] = json!(row.elapsed().0 / 1000);
    time["eligible"] = json!(epoch_seconds(row.eligible()));
    time["end"] = json!(epoch_seconds(job.finished_ms));
    time["start"] = json!(epoch_seconds(job.started_ms));
    time["submission"] = json!(epoch_seconds(Some(job.submitted_ms)));
    time["suspended"] = json!(job.suspended_ms / 1000);
    time["limit"] = json!(job.time_limit_ms.map(minutes));
    let comment = Some(&row.slurm().comment).filter(|comment| !comment.is_empty());
    json!({
        "account": job.account(),
        "comment": { "administrator": null, "job": comment, "system": null },
        "allocation_nodes": job.leases.len(),
        "array": array,
        "association": { "account": job.account(), "cluster": CLUSTER, "partition": null, "user": job.user },
        "cluster": CLUSTER,
        "constraints": row.asked().constraint,
        "container": null,
        "derived_exit_code": exit_code(row.derived_exit),
        "time": time,
        "exit_code": exit_code(row.exit_code()),
        "flags": [],
        "group": row.of_user("", |user| user.group.clone()),
        "het": { "job_id": 0, "job_offset": null },
        "job_id": row.number,
        "name": job.name,
        "mcs": { "label": "" },
        "nodes": if job.leases.is_empty() { "None assigned".into() } else { row.node_list() },
        "partition": job.partition,
        "priority": row.priority(),
        "qos": job.qos,
        "required": { "CPUs": row.asked_cpus(), "memory": row.memory_per_node() },
        "kill_request_user": job.reason().strip_prefix("cancelled by "),
        "reservation": { "id": 0, "name": 0 },
        "state": { "current": row.recorded_state(), "reason": row.reason() },
        "steps": steps.iter().map(step).collect::<Vec<_>>(),
        "tres": { "allocated": row.held_tres().json(), "requested": row.asked_tres().json() },
        "user": job.user,
        "wckey": { "wckey": "", "flags": [] },
        "working_directory": row.files().directory,
    })
}

fn step(step: &StepRow) -> Value {
    let mut time = cpu_times(usage::of_step(step));
    time["elapsed"] = json!(step.elapsed().0 / 1000);
    time["end"] = json!(epoch_seconds(step.finished));
    time["start"] = json!(epoch_seconds(Some(step.started)));
    time["suspended"] = json!(step.job.job.suspended_ms / 1000);
    let id = match step.name {
        StepName::Number(number) => json!(number),
        name => json!(name.to_string()),
    };
    let nodes: Vec<_> = step.spec.parts.iter().map(|part| &part.node).collect();
    json!({
        "nodes": { "list": nodes, "count": nodes.len(), "range": step.node_list() },
        "tres": { "requested": statistics(step, TAKEN_IN), "consumed": statistics(step, GIVEN_OUT), "allocated": step.tres().json() },
        "time": time,
        "exit_code": exit_code(step.exit_code),
        "tasks": { "count": step.tasks() },
        "pid": null,
        "CPU": { "requested_frequency": { "min": 0, "max": 0 }, "governor": [] },
        "kill_request_user": null,
        "state": step.state(),
        "statistics": { "CPU": { "actual_frequency": 0 }, "energy": { "consumed": 0 } },
        "step": { "job_id": step.job.number, "het": { "component": null }, "id": id, "name": step.spec.name },
        "task": { "distribution": step.layout() },
    })
}

fn statistics(step: &StepRow, measures: &[Measure]) -> Value {
    let list = |statistic| {
        let amount = |&measure: &Measure| {
            Some(amount_as_json(measure.tres_name(), usage::number(step, statistic, measure)?))
        };
        measures.iter().filter_map(amount).collect::<Vec<_>>()
    };
    json!({ "max": list(Statistic::Most), "min": list(Statistic::Least), "average": list(Statistic::Mean), "total": list(Statistic::Total) })
}

fn cpu_times(time: CpuTime) -> Value {
    let split =
        |millis: u64| json!({ "seconds": millis / 1000, "microseconds": millis % 1000 * 1000 });
    json!({ "system": split(time.system_ms), "total": split(time.total_ms), "user": split(time.user_ms()) })
}

fn exit_code(exit: ExitCode) -> Value {
    match nix::sys::signal::Signal::try_from(exit.signal) {
        Ok(signal) => {
            json!({ "status": "SIGNALED", "return_code": null, "signal": { "signal_id": exit.signal, "name": signal.as_str() } })
        }
        Err(_) => {
            json!({ "status": if exit.code == 0 { "SUCCESS" } else { "ERROR" }, "return_code": exit.code })
        }
    }
}
