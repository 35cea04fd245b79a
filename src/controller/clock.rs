//! Where the controller's time comes from.

use std::time::Instant;

use crate::engine::ClockStep;
use crate::model::{Millis, Time};

/// A smaller difference from the wall clock is not worth restamping every job for.
const MIN_STEP: Millis = Millis::secs(2);

/// What moves the engine's time forward.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Real,
    /// `ttctl clock advance` does, and has asked for this time.
    Virtual {
        until: Time,
    },
}

/// The date, carried forward by the monotonic clock. When the wall clock is set, this one follows in one
/// step that the engine is told of, so no job's wait or run seems longer or shorter for it.
#[derive(Clone, Copy)]
pub struct RealClock {
    origin: Time,
    began: Instant,
    /// Whether it has yet been compared with the wall clock.
    is_checked: bool,
}

fn wall_clock() -> Time {
    jiff::Timestamp::now().into()
}

impl RealClock {
    /// Starts from the date, or from `last` if that is later.
    pub fn start(last: Time) -> Self {
        Self { origin: last.max(wall_clock()), began: Instant::now(), is_checked: false }
    }

    pub fn now(&self) -> Time {
        self.origin + Millis::from(self.began.elapsed())
    }

    /// Follows the wall clock if that has been set, or the machine has slept.
    pub fn follow_wall_clock(&mut self) -> Option<ClockStep> {
        let wall = wall_clock();
        let by = wall - self.now();
        // At a start, nothing says when the last run's clock went wrong. Only the future surely is.
        let stamps_after = if self.is_checked { Time::MIN } else { wall };
        self.is_checked = true;
        if by.0.abs() < MIN_STEP.0 {
            return None;
        }
        self.origin = self.origin + by;
        Some(ClockStep { by, stamps_after })
    }
}
