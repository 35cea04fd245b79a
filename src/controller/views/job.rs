//! A job as clients see it.

use crate::engine::Engine;
use crate::engine::query::{self, Forecast, WaitReason};
use crate::executor::JobReport;
use crate::executor::agents::job_files;
use crate::explain::{self, Audience};
use crate::model::{Array, Attempt, Caller, ExitStatus, Job, Millis, Time, format_tasks};
use crate::rpc::proto;

/// Only the job's owner and administrators see its command and its files.
pub fn job_view(engine: &Engine, caller: &Caller, job: &Job) -> proto::Job {
    let spec = &job.spec;
    let waiting = query::wait_reason(engine, job);
    let attempt = job.shown_attempt();
    let leases = attempt.iter().flat_map(|attempt| &attempt.allocation);
    let status = job.termination.as_ref().and_then(|termination| termination.status.as_ref());
    let array_started = job.first_start.filter(|_| job.array.is_some());
    let running_for = job.running().map_or(Millis::ZERO, |attempt| engine.now() - attempt.started);
    let audience = Audience::of(caller, job);
    let may_see_files = audience == Audience::Owner;
    let program = spec.program.as_deref();
    proto::Job {
        id: job.reference().to_string(),
        number: job.unsplit_task().is_none().then_some(job.id.0),
        name: spec.name.as_str().into(),
        user: spec.user.as_str().into(),
        account: spec.account.as_deref().map(String::from),
        qos: spec.qos.as_ref().unwrap_or(&engine.settings().class_of(spec).name).to_string(),
        state: proto::JobState::from(job.state()).into(),
        reason: explain::status_note(engine, job, waiting.as_ref(), audience),
        exit_code: status.and_then(ExitStatus::code),
        signal: status.and_then(ExitStatus::signal),
        resources: Some((&*spec.request).into()),
        time_limit_ms: spec.limit.map(|limit| limit.0),
        submitted_ms: job.submitted.0,
        started_ms: attempt.map(|attempt| attempt.started).or(array_started).map(|time| time.0),
        finished_ms: job.termination.as_ref().map(|termination| termination.at.0),
        reserved_start_ms: match waiting {
            Some(WaitReason::Reserved(Some(start))) => Some(start.0),
            _ => None,
        },
        leases: leases
            .map(|lease| proto::Lease::new(lease, engine.cluster().name(lease.node)))
            .collect(),
        rank: attempt.map(|attempt| attempt.rank.0.into()),
        trade: job.trade.as_deref().map(explain::trade),
        restarts: job.restarts(),
        moves: job.moves,
        dependency: job.dependency.as_ref().map(ToString::to_string),
        array: job.array.as_deref().map(array_view),
        files: program
            .filter(|program| may_see_files && !program.interactive)
            .map(|program| job_files(job, program, engine)),
        deadline_ms: spec.deadline.map(|deadline| deadline.0),
        used: job.usage.as_deref().copied().map(Into::into),
        begin_ms: spec.not_before.map(|time| time.0),
        slowdown: spec.slowdown.as_ref().map(ToString::to_string),
        partition: query::partition_of(engine, job, attempt),
        slurm_reason: waiting.as_ref().map(|reason| explain::slurm_reason(job, reason).into()),
        slurm: program.and_then(|program| program.slurm.clone()).map(|mut slurm| {
            if !may_see_files {
                slurm.command.clear();
                slurm.submit_line.clear();
            }
            (*slurm).into()
        }),
        attempt: job.attempts,
        suspended_since_ms: attempt.and_then(|attempt| attempt.suspension.since).map(|time| time.0),
        suspended_ms: attempt.map_or(0, |attempt| attempt.suspension.total(engine.now()).0),
        interactive: job.is_interactive(),
        requeue: spec.requeue,
        stopping: job.stop_cause().is_some(),
        append: program.is_some_and(|program| program.append),
        eligible_ms: job.eligible.map(|time| time.0),
        first_started_ms: job.first_start.map(|time| time.0),
        worked_ms: attempt.map(|attempt| work_done(job, attempt, engine.now()).0),
        stretch: attempt.map(|attempt| attempt.rate.slowdown.factor()),
        guaranteed_start_ms: waiting
            .and_then(|_| query::guaranteed_start(engine, job.id))
            .map(|time| time.0),
        ran_ms: (job.elapsed + running_for).0,
        attempt_limit_ms: job.attempt_limit().map(|limit| limit.0),
        priority: spec.priority,
        charged_account: engine
            .settings()
            .charged_account(spec)
            .filter(|&name| Some(name) != spec.account.as_ref())
            .map(|name| name.as_str().into()),
        preemptible: engine.settings().is_preemptible(spec),
        ..proto::Job::with_options(&spec.options)
    }
}

/// The same, with the start that `forecast` expects if the job is still waiting for it.
pub fn job_view_with_start(
    engine: &Engine,
    caller: &Caller,
    job: &Job,
    forecast: &Forecast,
) -> proto::Job {
    let mut view = job_view(engine, caller, job);
    if job.running().is_none() && job.termination.is_none() && !job.held {
        view.expected_start_ms =
            forecast.first_of(job.id).map(|start| start.at.max(engine.now()).0);
    }
    view
}

/// Adds what the executor has seen of the job's running attempt.
pub fn with_report(mut view: proto::Job, report: Option<JobReport>) -> proto::Job {
    let Some(JobReport { used, activity }) = report else { return view };
    view.used = Some(used.and(view.used.map(Into::into).unwrap_or_default()).into());
    view.reason = view.reason.or_else(|| explain::idle_gpus(&activity));
    view.activity = Some(activity);
    view
}

/// How much of its time limit the job has used, at speed 1.
fn work_done(job: &Job, attempt: &Attempt, now: Time) -> Millis {
    let elapsed = attempt.ended.unwrap_or(now) - attempt.started;
    (job.limit_used + attempt.rate.work_in(elapsed)).max(Millis::ZERO)
}

fn array_view(array: &Array) -> proto::Array {
    proto::Array {
        all: format_tasks(&array.all),
        pending: format_tasks(&array.pending),
        dropped: format_tasks(&array.dropped),
        started: format_tasks(&array.started),
        completed: format_tasks(&array.succeeded),
        failed: format_tasks(&array.failed),
        cancelled: format_tasks(&(&array.cancelled | &array.dropped)),
        throttle: array.throttle,
    }
}
