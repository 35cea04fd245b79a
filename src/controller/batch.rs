//! The controller's loop. It is the same whatever executor runs the jobs.

use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::Controller;
use super::clock::{Pace, RealClock};
use super::mailbox::{Message, Reply};
use crate::engine::{ClockStep, Command};
use crate::explain;
use crate::model::{Millis, Time};
use crate::store::StoreError;

/// The most requests in one batch, so that a flood cannot hold back every answer.
const MAX_BATCH: usize = 4096;
/// A batch begins no further read after this long, so that changes never wait for many.
const TIME_FOR_READS: Duration = Duration::from_millis(2);
const MAX_SWEEP_INTERVAL: Millis = Millis::hours(24);

impl Controller {
    /// Serves until told to stop. A storage error ends it at once, with nothing acknowledged that
    /// is not on disk.
    pub(super) fn run(mut self, mailbox: &Receiver<Message>) -> Result<(), StoreError> {
        let mut clock = RealClock::start(self.engine.now());
        let mut woken_by = None;
        loop {
            if self.pace == Pace::Real
                && let Some(step) = clock.follow_wall_clock()
            {
                self.step_clock(step);
            }
            let messages = woken_by.into_iter().chain(mailbox.try_iter().take(MAX_BATCH));
            if self.batch(clock.now(), messages)?.is_break() {
                return Ok(());
            }
            let until_wake = self.next_real_wake().map_or(Millis::MAX, |wake| wake - clock.now());
            let wait = if self.waiting_reads.is_empty() { until_wake } else { Millis::ZERO };
            woken_by = match mailbox.recv_timeout(wait.into()) {
                Ok(message) => Some(message),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
        }
    }

    fn step_clock(&mut self, step: ClockStep) {
        let direction = if step.by > Millis::ZERO { "forward" } else { "back" };
        tracing::warn!(
            "the clock has gone {direction} by {}; jobs keep their times run and waited",
            Millis(step.by.0.abs())
        );
        if let Err(why) = self.apply(Command::StepClock(step)) {
            tracing::error!("the jobs' times cannot follow it: {}", why.message);
        }
        self.executor.clock_stepped(step.by);
        self.next_sweep = self.engine.now();
        self.version += 1;
    }

    /// A controller on a virtual clock ignores `real_now`.
    pub(super) fn batch(
        &mut self,
        real_now: Time,
        messages: impl Iterator<Item = Message>,
    ) -> Result<ControlFlow<()>, StoreError> {
        if self.pace == Pace::Real {
            self.engine.apply(real_now, Command::Tick, &self.store);
            self.sweep_history(real_now);
        }
        let mut replies = Vec::new();
        let mut flow = ControlFlow::Continue(());
        for message in messages {
            match message {
                Message::Change(change) => replies.push(change(self)),
                Message::Read(read) => self.waiting_reads.push_back(read),
                Message::Stop => flow = ControlFlow::Break(()),
            }
        }
        self.step()?;
        if let Pace::Virtual { until } = self.pace {
            self.run_until(until)?;
        }
        replies.extend(self.waiters.take_finished(&self.engine, &self.store));
        self.answer(replies)?;

        let began = Instant::now();
        while let Some(read) = self.waiting_reads.pop_front() {
            let reply = read(self);
            self.answer([reply])?;
            if began.elapsed() > TIME_FOR_READS {
                break;
            }
        }
        self.health.record_batch();
        Ok(flow)
    }

    fn answer(&mut self, replies: impl IntoIterator<Item = Reply>) -> Result<(), StoreError> {
        // This commit writes nothing. It fails if a read of the store did, and then nobody is answered.
        self.commit()?;
        replies.into_iter().for_each(|reply| reply());
        Ok(())
    }

    /// Polls the executor, schedules, and commits.
    fn step(&mut self) -> Result<(), StoreError> {
        self.executor.poll(&mut self.engine);
        let now = self.engine.now();
        let began = Instant::now();
        let output = self.engine.apply(now, Command::Schedule, &self.store);
        if output.ran_pass {
            let took = began.elapsed();
            self.health.record_pass(took);
            self.version += 1;
            if self.pace == Pace::Real {
                tracing::debug!("a pass took {} µs", took.as_micros());
            }
        }
        for change in output.changes.iter() {
            self.store.record(&change, explain::end_reason);
            self.version += 1;
        }
        for job in output.changes.jobs() {
            self.waiters.job_changed(job);
            self.executor.job_changed(job);
            self.user_totals.job_changed(job);
            if let Some(notifier) = &mut self.notifier {
                notifier.job_changed(job, output.engine);
            }
        }
        for effect in output.effects {
            if let Some(event) = self.recent.note(effect, output.engine) {
                match self.pace {
                    Pace::Real => tracing::info!("{event}"),
                    Pace::Virtual { .. } => tracing::debug!("at {}s, {event}", now.seconds()),
                }
            }
            self.executor.prepare(effect, output.engine, &self.store);
        }
        // The engine keeps the jobs that have ended until its next command. No forecast should copy them.
        self.engine.apply(now, Command::Tick, &self.store);
        if let Some(notifier) = &mut self.notifier {
            notifier.review(self.executor.as_mut(), &self.engine);
        }
        self.commit()
    }

    /// Orders and notices wait for this, so none is sent before what it rests on is on disk.
    fn commit(&mut self) -> Result<(), StoreError> {
        self.store.commit(self.engine.counters(), self.engine.now())?;
        self.executor.send();
        if let Some(notifier) = &mut self.notifier {
            notifier.send();
        }
        Ok(())
    }

    /// Takes a virtual clock through every event up to `until`.
    fn run_until(&mut self, until: Time) -> Result<(), StoreError> {
        while let Some(next) = self.next_event().filter(|&next| next <= until) {
            self.engine.apply(next, Command::Tick, &self.store);
            self.step()?;
        }
        self.engine.apply(until, Command::Tick, &self.store);
        self.executor.paused(&self.engine);
        Ok(())
    }

    fn next_event(&self) -> Option<Time> {
        self.executor.next_poll(&self.engine).into_iter().chain(self.engine.next_wake()).min()
    }

    /// When the next batch is due even if no request arrives. A virtual clock moves only on request.
    fn next_real_wake(&self) -> Option<Time> {
        match self.pace {
            Pace::Real if self.store.is_sweeping() => Some(self.engine.now()),
            Pace::Real => self.next_event(),
            Pace::Virtual { .. } => None,
        }
    }

    /// Deletes expired history, a page in each batch, so that no request waits long for it.
    fn sweep_history(&mut self, now: Time) {
        if let Some(keep) = self.engine.settings().keep_history
            && now >= self.next_sweep
            && !self.store.is_sweeping()
        {
            self.store.begin_sweep(now - keep);
            self.next_sweep = now + keep.scaled(0.25).min(MAX_SWEEP_INTERVAL);
        }
        self.store.sweep_a_page();
    }
}
