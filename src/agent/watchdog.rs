//! When a supervisor should have finished. One that is stopped, or stuck in a hung file system, ends
//! nothing, and its job would hold its lease for ever.

use std::time::Instant;

use super::supervisor::{ControlMessage, unkillable_timeout};
use crate::model::{Interruption, Millis};
use crate::rpc::proto::Launch;

pub struct Watchdog {
    /// When this agent started the attempt, or took it up. The other times count from then.
    since: Instant,
    time_limit: Option<Millis>,
    stopped_at: Option<Millis>,
    /// The longest that a working supervisor can take to finish, once its job is to end.
    allowance: Millis,
}

impl Watchdog {
    pub fn new(launch: &Launch) -> Self {
        let hooks = [&launch.pool_grant, &launch.prolog, &launch.epilog, &launch.pool_release];
        let hook_count = hooks.into_iter().flatten().count();
        Self {
            since: Instant::now(),
            time_limit: launch.time_limit_ms.map(Millis),
            stopped_at: None,
            allowance: Millis(launch.warning_lead_ms)
                + Millis(launch.kill_wait_ms)
                + Millis(launch.hook_timeout_ms).scaled(hook_count as f64)
                // The supervisor itself gives up after one of these.
                + unkillable_timeout(launch).scaled(2.0),
        }
    }

    /// The supervisor has been given this order.
    pub fn note(&mut self, order: ControlMessage) {
        match order {
            ControlMessage::Stop(_) => {
                _ = self.stopped_at.get_or_insert(self.since.elapsed().into())
            }
            ControlMessage::SetTimeLimit(limit) => {
                // A limit that is cut to less than the job has had ends it now, and not in the past.
                self.time_limit = limit.map(|limit| limit.max(self.since.elapsed().into()));
            }
            ControlMessage::Pooled(_)
            | ControlMessage::Signal(..)
            | ControlMessage::StepSignal { .. } => {}
        }
    }

    /// Why the attempt should be over by now, if it should.
    pub fn overdue(&self) -> Option<Interruption> {
        let now = Millis::from(self.since.elapsed());
        let is_long_past =
            |time: Option<Millis>| time.is_some_and(|time| now > time + self.allowance);
        if is_long_past(self.stopped_at) {
            Some(Interruption::Stop)
        } else {
            is_long_past(self.time_limit).then_some(Interruption::TimeLimit)
        }
    }
}
