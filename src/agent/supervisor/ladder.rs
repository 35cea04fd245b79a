//! When a job gets which signal: its own warning, then TERM, then KILL. Times count from its start.

use crate::model::{Interruption, Millis};
use crate::rpc::proto::Manner;

/// KILL is repeated, since a process may fork just as it is being listed.
const KILL_EVERY: Millis = Millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rung {
    Warn,
    Terminate,
    Kill,
}

pub struct Ladder {
    limit: Option<Millis>,
    /// Absent for a job that asked for no warning.
    lead: Option<Millis>,
    kill_wait: Millis,
    warn_at: Option<Millis>,
    terminate_at: Option<Millis>,
    kill_at: Option<Millis>,
    /// Whether it is in the grace period of a stop, and may be writing a checkpoint.
    in_grace: bool,
    main_ended: bool,
    interruption: Option<Interruption>,
}

fn no_later_than(time: &mut Option<Millis>, latest: Millis) {
    *time = Some(time.map_or(latest, |time| time.min(latest)));
}

impl Ladder {
    pub fn new(limit: Option<Millis>, lead: Option<Millis>, kill_wait: Millis) -> Self {
        let mut ladder = Self {
            limit: None,
            lead,
            kill_wait,
            warn_at: None,
            terminate_at: None,
            kill_at: None,
            in_grace: false,
            main_ended: false,
            interruption: None,
        };
        ladder.retime(Millis::ZERO, limit);
        ladder
    }

    /// It is too late once the job is being ended.
    pub fn retime(&mut self, now: Millis, limit: Option<Millis>) {
        if limit == self.limit || self.interruption.is_some() || self.main_ended {
            return;
        }
        // A signal at the very start would kill the job before it could set a handler.
        let warn = |(limit, lead): (Millis, Millis)| {
            if lead < limit { limit - lead } else { limit.scaled(0.5) }
        };
        let warned = self.limit.is_some() && self.warn_at.is_none();
        self.warn_at = limit.zip(self.lead).map(warn).filter(|&at| at > now || !warned);
        (self.limit, self.terminate_at) = (limit, limit);
    }

    pub fn run_out_of_memory(&mut self, now: Millis) {
        self.interrupt(Interruption::OutOfMemory);
        no_later_than(&mut self.kill_at, now);
    }

    /// Why the main process was signalled, if it was.
    pub fn interruption(&self) -> Option<Interruption> {
        self.interruption
    }

    pub fn stop(&mut self, now: Millis, manner: Manner) {
        self.interrupt(Interruption::Stop);
        match (manner, self.lead) {
            (Manner::Kill, _) => no_later_than(&mut self.kill_at, now),
            _ if self.kill_at.is_some() => {}
            (Manner::Warn, Some(_)) if self.in_grace => {}
            (Manner::Warn, Some(lead)) => {
                (self.warn_at, self.in_grace) = (Some(now), true);
                no_later_than(&mut self.terminate_at, now + lead);
            }
            _ => no_later_than(&mut self.terminate_at, now),
        }
    }

    /// What the main process leaves behind is ended at once. In a grace period it keeps its time:
    /// the warning may have killed a shell whose child is still saving its work.
    pub fn main_ended(&mut self, now: Millis) {
        self.main_ended = true;
        if !self.in_grace && self.kill_at.is_none() {
            no_later_than(&mut self.terminate_at, now);
        }
    }

    pub fn next_due(&self) -> Option<Millis> {
        [self.warn_at, self.terminate_at, self.kill_at].into_iter().flatten().min()
    }

    pub fn take_due(&mut self, now: Millis) -> Option<Rung> {
        let due = |time: &mut Millis| *time <= now;
        if self.warn_at.take_if(due).is_some() {
            Some(Rung::Warn)
        } else if self.terminate_at.take_if(due).is_some() {
            self.interrupt(Interruption::TimeLimit);
            self.warn_at = None;
            no_later_than(&mut self.kill_at, now + self.kill_wait);
            Some(Rung::Terminate)
        } else {
            self.kill_at.take_if(due)?;
            self.kill_at = Some(now + KILL_EVERY);
            Some(Rung::Kill)
        }
    }

    /// The first cause stands.
    fn interrupt(&mut self, cause: Interruption) {
        self.interruption = self.interruption.or((!self.main_ended).then_some(cause));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ladder(limit: i64, lead: Option<i64>) -> Ladder {
        Ladder::new(Some(Millis::secs(limit)), lead.map(Millis::secs), Millis::secs(30))
    }

    /// Each signal up to the first KILL, with its second.
    fn climb(ladder: &mut Ladder) -> Vec<(i64, Rung)> {
        let mut rungs: Vec<(i64, Rung)> = Vec::new();
        while rungs.last().is_none_or(|last| last.1 != Rung::Kill) {
            let due = ladder.next_due().unwrap();
            rungs.push((due.0 / 1000, ladder.take_due(due).unwrap()));
        }
        rungs
    }

    #[test]
    fn a_time_limit_warns_ahead_but_never_at_the_very_start() {
        for (lead, warned) in [(10, 90), (500, 50)] {
            let mut ladder = ladder(100, Some(lead));
            assert_eq!(
                climb(&mut ladder),
                [(warned, Rung::Warn), (100, Rung::Terminate), (130, Rung::Kill)]
            );
            assert_eq!(ladder.interruption(), Some(Interruption::TimeLimit));
        }
    }

    #[test]
    fn a_grace_period_outlasts_the_main_process_and_is_not_restarted() {
        let mut ladder = ladder(100, Some(10));
        ladder.stop(Millis::secs(5), Manner::Warn);
        ladder.stop(Millis::secs(6), Manner::Warn);
        ladder.main_ended(Millis::secs(7));
        assert_eq!(climb(&mut ladder), [(5, Rung::Warn), (15, Rung::Terminate), (45, Rung::Kill)]);
        assert_eq!(ladder.interruption(), Some(Interruption::Stop));
    }

    #[test]
    fn ending_what_a_job_left_behind_is_not_an_interruption() {
        let mut ladder = ladder(100, None);
        ladder.main_ended(Millis::secs(90));
        ladder.stop(Millis::secs(91), Manner::Terminate);
        assert_eq!(climb(&mut ladder), [(90, Rung::Terminate), (120, Rung::Kill)]);
        assert_eq!(ladder.interruption(), None);
    }
}
