//! An attempt's life: its launch, a request to stop, and its end.

use std::sync::Arc;

use nix::sys::signal::Signal;

use super::{Effect, Engine};
use crate::model::{
    Attempt, AttemptId, Exit, ExitStatus, Interruption, Job, JobId, JobState, Lease, Millis,
    ResourceUsage, Settings, StopCause, Time, WorkRate,
};
use crate::sched::ExpectedEnd;
use crate::sched::diagnose;

impl Engine {
    /// Launches each promised job whose leases, and whose own last attempt, are clear.
    pub(super) fn launch_nominated(&mut self) {
        let mut promised = std::mem::take(&mut self.promised);
        promised.retain(|&id| {
            let Some(job) = self.job(id) else { return false };
            let Some(leases) = &job.nominated else { return false };
            let nodes_up = leases.iter().all(|lease| self.is_up(lease.node));
            let clear = nodes_up
                && job.running().is_none()
                && self.actual_free.cover(self.cluster(), leases);
            if clear {
                self.launch(id);
            }
            !clear
        });
        self.promised = promised;
        self.process_dirty();
    }

    fn launch(&mut self, id: JobId) {
        self.edit(id);
        let Some(record) = self.jobs.get_mut(id) else { return };
        let (job, now) = (&mut record.job, self.now);
        let (Some(allocation), Some(assignment)) =
            (job.nominated.take(), self.sched.state().assignments().get(id))
        else {
            return;
        };
        let (rank, satisfaction) = (
            self.sched
                .state()
                .shape(&record.info)
                .worst_rank(self.sched.state().cluster(), &allocation),
            assignment.satisfaction,
        );
        job.last_attempt = Some(Box::new(Attempt {
            rate: WorkRate::at(record.info.slowdown_on(&allocation)),
            allocation: *allocation,
            started: now,
            rank,
            satisfaction,
            stop: None,
            leases_reassigned: false,
            ended: None,
        }));
        job.attempts += 1;
        job.first_start.get_or_insert(now);
        self.effects.push(Effect::Launch(job.attempt_id()));

        let task = job.task;
        self.account_attempt(id);
        task.into_iter().for_each(|task| self.task_started(task));
        self.notify_dependents(id);
    }

    /// Enters a running attempt in the books, in its user's usage, and in the board's calendar.
    pub(super) fn account_attempt(&mut self, id: JobId) {
        let Some(record) = self.jobs.get_mut(id) else { return };
        let Some(run) = record.job.running() else { return };
        self.actual_free.take(self.sched.state().cluster(), &run.allocation);
        self.nodes.attempt_began(id, &run.allocation);
        let fraction = crate::sched::Amounts::of(&run.allocation)
            .dominant_share(self.sched.state().cluster().size());
        self.sched.usage_mut().start_charging(&record.info, fraction, self.now);
        self.update_expected_end(id);
    }

    /// Tells the board when a running attempt will end, and from when it may move.
    pub(super) fn update_expected_end(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        if let Some(run) = job.running().filter(|run| run.stop.is_none()) {
            let rest = if job.moves > 0 { self.settings.move_interval } else { Millis::ZERO };
            let movable_from =
                (job.spec.movable && self.settings.migration).then(|| run.started + rest);
            let length = job.estimate_left().map(|work| run.rate.time_for(work));
            self.sched.set_running(id, ExpectedEnd::after(run.started, length), movable_from);
        }
    }

    /// Asks the job's attempt, if it has one, to stop. A user's wish overrides the scheduler's.
    pub(super) fn stop(&mut self, id: JobId, cause: StopCause) {
        let Some(job) = self.job(id) else { return };
        let (attempt, Some(node)) = (job.attempt_id(), job.head_node()) else { return };
        let Some(run) = self.edit(id).and_then(|record| record.job.last_attempt.as_mut()) else {
            return;
        };
        let warn = matches!(cause, StopCause::Move | StopCause::Preempt);
        let overridden = warn
            && matches!(
                run.stop,
                Some(StopCause::Cancel { .. } | StopCause::Requeue | StopCause::NodeFail(_))
            );
        let news = run.stop.is_none() || !warn;
        run.leases_reassigned |= warn;
        if !overridden {
            run.stop = Some(cause);
        }
        if news {
            self.effects.push(Effect::Stop { attempt, node, warn });
        }
        self.sched.set_stopping(id);
        self.dirty.push_back(id);
    }

    /// An attempt and all its processes are gone. A repeated or stale report changes nothing.
    pub fn exited(&mut self, attempt: AttemptId, exit: Exit) {
        let id = attempt.job;
        if !self.job(id).is_some_and(|job| job.attempt_id() == attempt && job.running().is_some()) {
            return;
        }
        let Some((ran, at)) = self.close_attempt(id, exit.at) else { return };
        self.decide(id, exit, ran, at);
        self.dirty.push_back(id);
        self.process_dirty();
        self.apply_deferred_nodes();
        if self.sched.plans_on_each_release() {
            self.pass();
            self.request_pass(Millis::ZERO);
        }
    }

    /// Ends the job, or readies it for another attempt, now that one is over.
    fn decide(&mut self, id: JobId, exit: Exit, ran: Millis, at: Time) {
        let Settings { move_cost, max_retries, .. } = *self.settings;
        let Some(job) = self.jobs.get_mut(id).map(|record| &mut record.job) else { return };
        let worked = job.last_attempt.as_ref().map_or(ran, |run| run.rate.work_in(ran));
        job.usage = job
            .usage
            .take()
            .map(|used| *used)
            .into_iter()
            .chain(exit.usage)
            .reduce(ResourceUsage::and)
            .map(Box::new);
        // A job that ended by itself just before its signal has no checkpoint to restart from.
        let obeyed = exit.interruption == Some(Interruption::Stop)
            || matches!(exit.status, ExitStatus::Lost(_));
        let refused =
            matches!(exit.status, ExitStatus::Refused(_) | ExitStatus::UserUnavailable(_));
        let stop = job
            .last_attempt
            .as_ref()
            .and_then(|run| run.stop.clone())
            .filter(|cause| obeyed || refused || *cause == StopCause::Requeue);
        let (state, reason) = match (stop, &exit.status) {
            (Some(StopCause::Cancel { by }), _) => {
                (JobState::Cancelled, Some(format!("cancelled by {by}")))
            }
            (_, ExitStatus::Refused(_) | ExitStatus::UserUnavailable(_)) => {
                job.refusals += 1;
                job.first_start.take_if(|_| job.refusals == job.attempts);
                match &exit.status {
                    ExitStatus::UserUnavailable(why) if !self.shun_last_node(id) => {
                        (JobState::Failed, Some(why.clone()))
                    }
                    _ => return,
                }
            }
            (Some(StopCause::Move), _) => {
                (job.limit_used, job.moves) = (job.limit_used + worked - move_cost, job.moves + 1);
                return self.counters.moves += 1;
            }
            (Some(StopCause::Preempt), _) if job.is_interactive() => {
                self.counters.preemptions += 1;
                (JobState::Cancelled, Some("preempted by a job of a higher class".into()))
            }
            (Some(StopCause::Preempt), _) => {
                // Only a job that checkpoints keeps its progress. Any other needs its whole limit.
                job.limit_used =
                    if job.spec.movable { job.limit_used + worked } else { Millis::ZERO };
                return self.counters.preemptions += 1;
            }
            (Some(StopCause::Requeue), _) => {
                return (job.limit_used, job.eligible) = (Millis::ZERO, None);
            }
            (Some(StopCause::NodeFail(_)), _) | (None, ExitStatus::Lost(_))
                if job.spec.requeue && job.retries < max_retries =>
            {
                return (job.limit_used, job.retries) = (Millis::ZERO, job.retries + 1);
            }
            (Some(StopCause::NodeFail(why)), _) => (JobState::NodeFail, Some(why)),
            (None, _) => verdict(&exit, job),
        };
        self.finish(id, state, at, Some(exit.status), reason);
    }

    /// Keeps the job off the node of its last attempt. Returns whether it could still run.
    fn shun_last_node(&mut self, id: JobId) -> bool {
        let node =
            self.job(id).and_then(|job| Some(job.last_attempt.as_ref()?.allocation.first()?.node));
        self.revoke_nomination(id);
        self.respecify(id, |spec| Arc::make_mut(&mut spec.request).rejected_nodes.extend(node));
        self.jobs.get(id).is_some_and(|record| {
            diagnose::infeasible(self.sched.state(), &record.info)
                .as_ref()
                .map(crate::explain::infeasible)
                .is_none()
        })
    }

    /// Frees the attempt's leases. Returns how long it ran and when it ended.
    fn close_attempt(&mut self, id: JobId, reported: Time) -> Option<(Millis, Time)> {
        self.edit(id);
        let record = self.jobs.get_mut(id)?;
        let run = record.job.last_attempt.as_mut()?;
        // The node's clock is not ours.
        let at = reported.min(self.now).max(run.started);
        let ran = at - run.started;
        run.ended = Some(at);
        record.job.elapsed += ran;
        // A job that goes on from a checkpoint keeps what it was allowed.
        let allowed = std::mem::take(&mut record.job.limit_extension);
        if run.leases_reassigned {
            record.job.limit_used = record.job.limit_used - allowed;
        }
        self.actual_free.give(self.sched.state().cluster(), &run.allocation);
        self.nodes.attempt_ended(id, &run.allocation);
        self.sched.usage_mut().stop_charging(&record.info, self.now);
        self.sched.attempt_ended(&record.info, &run.allocation, ran);
        if record.job.nominated.is_none() {
            self.unassign(id);
        }
        Some((ran, at))
    }
}

/// The final state of a job whose attempt ended this way, and the reason to show.
fn verdict(exit: &Exit, job: &Job) -> (JobState, Option<String>) {
    let (state, reason) = match (&exit.status, exit.interruption) {
        (_, Some(Interruption::TimeLimit)) => (
            JobState::Timeout,
            format!("reached its time limit of {}", job.spec.limit.unwrap_or_default()),
        ),
        (_, Some(Interruption::OutOfMemory)) => {
            let lease = job.last_attempt.as_ref().and_then(|run| run.allocation.first());
            let most = lease.map(Lease::memory).unwrap_or_default();
            (
                JobState::OutOfMemory,
                format!("used more than its {most} of memory: ask for more with --mem"),
            )
        }
        (ExitStatus::Code(0), _) => return (JobState::Completed, None),
        (ExitStatus::Code(code), _) => (JobState::Failed, format!("exited with status {code}")),
        (ExitStatus::Signal(number), _) => match Signal::try_from(*number) {
            Ok(signal) => (JobState::Failed, format!("killed by {signal}")),
            Err(_) => (JobState::Failed, format!("killed by signal {number}")),
        },
        (
            ExitStatus::NotStarted(why)
            | ExitStatus::Refused(why)
            | ExitStatus::UserUnavailable(why),
            _,
        ) => (JobState::Failed, why.clone()),
        (ExitStatus::Lost(why), _) => (JobState::NodeFail, why.clone()),
    };
    (state, Some(reason))
}
