//! `ttctl history`: the cluster's past, as a trace.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::Failure;
use crate::config::shown;
use crate::model::{Cores, Invalid, Memory, Millis, Request, Time};
use crate::report::job::task_count;
use crate::report::{TraceWriter, counted, print_json, remark, save};
use crate::rpc::Client;
use crate::rpc::proto::{Job, ListJobsRequest};
use crate::trace::{DefaultedAmounts, TraceJob};

pub(super) async fn export(mut client: Client, path: &Path, json: bool) -> Result<(), Failure> {
    let mut pages = client.job_pages(ListJobsRequest { all: true, ..Default::default() }).await?;
    let mut trace = TraceWriter::default();
    // An array is listed before its tasks.
    let mut throttled = BTreeSet::new();
    let mut left_out = 0;
    let mut running = 0;
    while let Some(page) = pages.next().await? {
        for job in page.jobs {
            if let Some(array) = &job.array {
                left_out += task_count(&array.pending) + task_count(&array.dropped);
                throttled.extend(array.throttle.map(|_| job.id));
                continue;
            }
            running += usize::from(!job.has_ended() && job.worked_ms.is_some());
            let in_turn =
                job.id.split_once('_').is_some_and(|(array, _)| throttled.contains(array));
            match row(&job, in_turn)? {
                Some(row) => trace.add(&row)?,
                None => left_out += 1,
            }
        }
    }
    let written = trace.len();
    save(path, |out| Ok(trace.write(out)?))?;

    if json && path != Path::new("-") {
        return Ok(print_json(
            &serde_json::json!({ "jobs": written, "running": running, "left_out": left_out }),
        )?);
    }
    remark(format_args!(
        "wrote {} to {}, of which {running} still running end now; left out {left_out} that have not run",
        counted(written as u64, "job"),
        shown(path)
    ));
    Ok(())
}

/// Converts a job to a row of the trace, unless it has not run. `in_turn` marks a task of a
/// throttled array, which counts as eligible only from its start.
fn row(job: &Job, in_turn: bool) -> Result<Option<TraceJob>, Invalid> {
    let Some(start) = job.first_started_ms else { return Ok(None) };
    let Some(worked) = job.worked_ms else { return Ok(None) };
    let Some(lease) = job.leases.first() else { return Ok(None) };
    let mut request = Request::try_from(job.resources.clone().unwrap_or_default())?;
    // A trace has no tasks, so the cores that follow from several are given as a number.
    let cores = request.cores.is_none() && request.tasks_per_node == 1 && !request.exclusive;
    let defaults =
        DefaultedAmounts { cores, memory: request.memory.is_none() && !request.all_memory };
    if request.exclusive {
        request.cores = None;
    }
    request.cores.get_or_insert(Cores(lease.millicores));
    request.memory.get_or_insert(Memory(lease.local_memory_mib + lease.pool_memory_mib));
    let eligible = if in_turn { Some(start) } else { job.eligible_ms };
    Ok(Some(TraceJob {
        id: job.id.parse()?,
        submit: Time(job.submitted_ms),
        runtime: Millis(worked),
        true_speeds: None,
        limit: job.time_limit_ms.map(Millis),
        eligible: eligible
            .filter(|&time| time > job.submitted_ms)
            .map(|time| Time(time.min(start))),
        deadline: job.deadline_ms.map(Time),
        request: Arc::new(request),
        user: Some(job.user.parse()?),
        account: job.account.as_deref().map(str::parse).transpose()?,
        qos: Some(job.qos.parse()?),
        options: job.options(),
        slowdown: job.slowdown.as_deref().map(str::parse).transpose()?.map(Arc::new),
        started: Some(Time(start)),
        finished: job.finished_ms.map(Time),
        defaults,
    }))
}
