//! When a job gets which signal: its own warning, then TERM, then KILL. Times count from its start.

use crate::model::{Interruption, Millis};
use crate::rpc::StopMode;

/// KILL is repeated, since a process may fork just as it is being listed.
const KILL_EVERY: Millis = Millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Warn,
    Terminate,
    Kill,
}

pub struct SignalEscalation {
    limit: Option<Millis>,
    /// How long before TERM the job is warned. It is `None` if the job asked for no warning.
    lead: Option<Millis>,
    kill_wait: Millis,
    warn_at: Option<Millis>,
    terminate_at: Option<Millis>,
    kill_at: Option<Millis>,
    first_kill: Option<Millis>,
    /// Whether the job is in the grace period of a stop, and may be writing a checkpoint.
    in_grace: bool,
    main_ended: bool,
    interruption: Option<Interruption>,
}

fn no_later_than(time: &mut Option<Millis>, latest: Millis) {
    *time = Some(time.map_or(latest, |time| time.min(latest)));
}

impl SignalEscalation {
    pub fn new(limit: Option<Millis>, lead: Option<Millis>, kill_wait: Millis) -> Self {
        let mut escalation = Self {
            limit: None,
            lead,
            kill_wait,
            warn_at: None,
            terminate_at: None,
            kill_at: None,
            first_kill: None,
            in_grace: false,
            main_ended: false,
            interruption: None,
        };
        escalation.set_time_limit(Millis::ZERO, limit);
        escalation
    }

    /// Changes the time limit. This does nothing once the job is being ended.
    pub fn set_time_limit(&mut self, now: Millis, limit: Option<Millis>) {
        if limit == self.limit || self.interruption.is_some() || self.main_ended {
            return;
        }
        // A signal at the very start would kill the job before it could set a handler.
        let warn = |(limit, lead): (Millis, Millis)| {
            if lead < limit { limit - lead } else { limit.scaled(0.5) }
        };
        let warned = self.limit.is_some() && self.warn_at.is_none();
        self.warn_at = limit.zip(self.lead).map(warn).filter(|&at| at > now || !warned);
        self.limit = limit;
        self.terminate_at = limit;
    }

    pub fn run_out_of_memory(&mut self, now: Millis) {
        self.interrupt(Interruption::OutOfMemory);
        no_later_than(&mut self.kill_at, now);
    }

    /// Why the main process was signalled, if it was.
    pub fn interruption(&self) -> Option<Interruption> {
        self.interruption
    }

    pub fn stop(&mut self, now: Millis, mode: StopMode) {
        self.interrupt(Interruption::Stop);
        match (mode, self.lead) {
            (StopMode::Kill, _) => no_later_than(&mut self.kill_at, now),
            _ if self.kill_at.is_some() => {}
            (StopMode::Warn, Some(_)) if self.in_grace => {}
            (StopMode::Warn, Some(lead)) => {
                self.warn_at = Some(now);
                self.in_grace = true;
                no_later_than(&mut self.terminate_at, now + lead);
            }
            _ => no_later_than(&mut self.terminate_at, now),
        }
    }

    /// Processes that outlive the main one are ended at once. In a grace period they keep their time:
    /// the warning may have killed a shell whose child is still saving its work.
    pub fn main_ended(&mut self, now: Millis) {
        self.main_ended = true;
        if !self.in_grace && self.kill_at.is_none() {
            no_later_than(&mut self.terminate_at, now);
        }
    }

    /// How long the job has outlived its first KILL.
    pub fn since_kill(&self, now: Millis) -> Option<Millis> {
        self.first_kill.map(|time| now - time)
    }

    pub fn next_due(&self) -> Option<Millis> {
        [self.warn_at, self.terminate_at, self.kill_at].into_iter().flatten().min()
    }

    pub fn take_due(&mut self, now: Millis) -> Option<Stage> {
        let due = |time: &mut Millis| *time <= now;
        if self.warn_at.take_if(due).is_some() {
            Some(Stage::Warn)
        } else if self.terminate_at.take_if(due).is_some() {
            self.interrupt(Interruption::TimeLimit);
            self.warn_at = None;
            no_later_than(&mut self.kill_at, now + self.kill_wait);
            Some(Stage::Terminate)
        } else {
            self.kill_at.take_if(due)?;
            self.kill_at = Some(now + KILL_EVERY);
            self.first_kill.get_or_insert(now);
            Some(Stage::Kill)
        }
    }

    /// Records why the main process is being ended. Only the first cause counts.
    fn interrupt(&mut self, cause: Interruption) {
        if self.interruption.is_none() && !self.main_ended {
            self.interruption = Some(cause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn escalation(limit: i64, lead: Option<i64>) -> SignalEscalation {
        SignalEscalation::new(Some(Millis::secs(limit)), lead.map(Millis::secs), Millis::secs(30))
    }

    /// Each signal up to the first KILL, with its second.
    fn signals_until_kill(escalation: &mut SignalEscalation) -> Vec<(i64, Stage)> {
        let mut stages: Vec<(i64, Stage)> = Vec::new();
        while stages.last().is_none_or(|last| last.1 != Stage::Kill) {
            let due = escalation.next_due().unwrap();
            stages.push((due.0 / 1000, escalation.take_due(due).unwrap()));
        }
        stages
    }

    #[test]
    fn a_time_limit_warns_ahead_but_never_at_the_very_start() {
        for (lead, warned) in [(10, 90), (500, 50)] {
            let mut escalation = escalation(100, Some(lead));
            assert_eq!(
                signals_until_kill(&mut escalation),
                [(warned, Stage::Warn), (100, Stage::Terminate), (130, Stage::Kill)]
            );
            assert_eq!(escalation.interruption(), Some(Interruption::TimeLimit));
        }
    }

    #[test]
    fn a_grace_period_outlasts_the_main_process_and_is_not_restarted() {
        let mut escalation = escalation(100, Some(10));
        escalation.stop(Millis::secs(5), StopMode::Warn);
        escalation.stop(Millis::secs(6), StopMode::Warn);
        escalation.main_ended(Millis::secs(7));
        assert_eq!(
            signals_until_kill(&mut escalation),
            [(5, Stage::Warn), (15, Stage::Terminate), (45, Stage::Kill)]
        );
        assert_eq!(escalation.interruption(), Some(Interruption::Stop));
    }

    #[test]
    fn ending_what_a_job_left_behind_is_not_an_interruption() {
        let mut escalation = escalation(100, None);
        escalation.main_ended(Millis::secs(90));
        escalation.stop(Millis::secs(91), StopMode::Terminate);
        assert_eq!(
            signals_until_kill(&mut escalation),
            [(90, Stage::Terminate), (120, Stage::Kill)]
        );
        assert_eq!(escalation.interruption(), None);
    }
}
