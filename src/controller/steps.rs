//! Keeping the records of steps. They are what each job's own `srun` reports, and decide nothing.

use nix::sys::signal::Signal;
use uuid::Uuid;

use super::Controller;
use crate::engine::query;
use crate::model::{
    AttemptId, Caller, Invalid, Job, JobRef, Millis, SignalSpec, StepId, Time, invalid,
};
use crate::rpc::{CallError, checked_text, proto};
use crate::store::{Spread, Step, StepPart, StepResult, StepUsage};

/// As many as Slurm allows by default.
const MAX_STEPS: u32 = 40_000;

impl Controller {
    pub(super) fn start_step(
        &mut self,
        caller: &Caller,
        request: proto::StartStepRequest,
    ) -> Result<proto::StartStepReply, CallError> {
        let attempt = AttemptId::from(request.attempt);
        let job = self.running_job(caller, attempt.job.into())?;
        if job.attempt_id() != attempt {
            let why = format!("job {} has been restarted: run srun again", job.reference());
            return Err(CallError::failed_precondition(why));
        }
        let token = Uuid::from_slice(&request.token)
            .map_err(|_| invalid!("the token is not a UUID: send 16 random bytes"))?;
        if let Some(number) = self.store.step_started_by(attempt, token) {
            let step = self.store.step(StepId { attempt, number });
            let cancelled = step.is_some_and(|step| step.cancelled.is_some());
            return Ok(proto::StartStepReply { number, cancelled });
        }

        let number = self.store.step_count(attempt);
        if number >= MAX_STEPS {
            return Err(CallError::resource_exhausted(format!(
                "job {} has run {MAX_STEPS} steps, which is the most: run its commands without srun, or as an array",
                job.reference()
            )));
        }
        let spec = request.spec.unwrap_or_default();
        if spec.parts.len() > job.spec.request.nodes as usize {
            return Err(invalid!("the step has more nodes than its job: use fewer").into());
        }
        let step = read_step(StepId { attempt, number }, spec, self.engine.now())?;
        self.store.take_step_number(step.id(), token);
        // The rest of the disk is kept for the jobs that exist. The step runs all the same, with no record.
        if !self.store.is_nearly_full() {
            self.store.put_step(&step);
        }
        Ok(proto::StartStepReply { number, cancelled: false })
    }

    /// The job may have ended meanwhile. A repeated report changes nothing.
    pub(super) fn end_step(
        &mut self,
        caller: &Caller,
        request: proto::EndStepRequest,
    ) -> Result<(), CallError> {
        let id = StepId { attempt: request.attempt.into(), number: request.number };
        query::find_own(&self.engine, caller, id.attempt.job.into(), &self.store)?;
        if let Some(step) = self.store.step(id).filter(|step| step.result.is_none()) {
            let result = read_result(request.result.unwrap_or_default())?;
            self.store.put_step(&Step { result: Some(result), ..step });
        }
        Ok(())
    }

    pub(super) fn signal_step(
        &mut self,
        caller: &Caller,
        request: &proto::SignalStepRequest,
    ) -> Result<(), CallError> {
        let target = request.id.parse()?;
        let signal = request.signal.to_string().parse::<SignalSpec>()?.number;
        let job = self.running_job(caller, target)?;
        let id = StepId { attempt: job.attempt_id(), number: request.number };
        let Some(step) = self.store.step(id).filter(|step| step.result.is_none()) else {
            return Err(CallError::failed_precondition(format!(
                "step {target}.{} is not running: `squeue --steps` lists those that are",
                id.number
            )));
        };
        if signal == Signal::SIGKILL as i32 && step.cancelled.is_none() {
            self.store.put_step(&Step { cancelled: Some(self.engine.now()), ..step });
        }
        self.executor.signal_step(&job, id.number, signal);
        Ok(())
    }

    fn running_job(&self, caller: &Caller, target: JobRef) -> Result<Job, CallError> {
        let job = query::find_own(&self.engine, caller, target, &self.store)?;
        if job.running().is_none() {
            let why = format!("job {target} is not running: see `ttctl show`");
            return Err(CallError::failed_precondition(why));
        }
        Ok(job)
    }
}

fn read_step(id: StepId, spec: proto::StepSpec, now: Time) -> Result<Step, Invalid> {
    let part = |part: proto::StepPart| {
        Ok(StepPart {
            node: part.node.parse()?,
            tasks: part.tasks,
            cpus: part.cpus,
            gpus: part.gpus,
        })
    };
    Ok(Step {
        job: id.attempt.job,
        attempt: id.attempt.number,
        number: id.number,
        name: spec.name.parse()?,
        submit_line: checked_text("submit line", spec.submit_line)?,
        host: spec.host.parse()?,
        pid: spec.pid,
        limit: spec.time_limit_ms.map(Millis::checked).transpose()?,
        parts: spec.parts.into_iter().map(part).collect::<Result<_, Invalid>>()?,
        cyclic: spec.cyclic,
        started: now,
        cancelled: None,
        result: None,
    })
}

fn read_result(result: proto::StepResult) -> Result<StepResult, Invalid> {
    let spread = |spread: Option<proto::Spread>| {
        let proto::Spread { total, least, least_rank, most, most_rank } =
            spread.unwrap_or_default();
        Spread { total, least, least_rank, most, most_rank }
    };
    Ok(StepResult {
        exit_code: result.exit_code,
        signal: result.signal,
        timed_out: result.timed_out,
        ran: Millis::checked(result.ran_ms)?,
        usage: result.usage.map(|usage| StepUsage {
            cpu_ms: spread(usage.cpu_ms),
            system_cpu_ms: usage.system_cpu_ms,
            resident_bytes: spread(usage.resident_bytes),
            major_faults: spread(usage.major_faults),
            read_bytes: spread(usage.read_bytes),
            written_bytes: spread(usage.written_bytes),
        }),
    })
}
