//! Between the time that a job's work takes at speed 1, and the time that it takes on its lease.

use serde::{Deserialize, Serialize};

use super::{Millis, Speed};

/// Fine enough that a job of a month comes out right to the millisecond.
const UNIT: u64 = 1_000_000_000_000;

/// How many times longer, in parts of [`UNIT`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SlowdownFactor(u64);

impl SlowdownFactor {
    pub const NONE: Self = Self(UNIT);

    pub fn by(factor: f64) -> Self {
        Self(((factor * UNIT as f64).round() as u64).max(UNIT))
    }

    /// For a job whose work is measured at speed `measured_at`, and that runs at speed `actual`. This
    /// is below 1 if that is the faster.
    pub fn at_speed(self, measured_at: Speed, actual: Speed) -> Self {
        if measured_at == actual {
            return self;
        }
        Self((self.0 as f64 * measured_at.as_f64() / actual.as_f64()).round() as u64)
    }

    pub fn factor(self) -> f64 {
        self.0 as f64 / UNIT as f64
    }

    /// How long `work` takes.
    pub fn apply(self, work: Millis) -> Millis {
        ratio(work, self.0, UNIT)
    }

    /// How much work is done in `time`.
    pub fn undo(self, time: Millis) -> Millis {
        ratio(time, UNIT, self.0)
    }
}

fn ratio(span: Millis, times: u64, over: u64) -> Millis {
    if times == over {
        return span;
    }
    let (times, over) = (i128::from(times), i128::from(over.max(1)));
    Millis(((i128::from(span.0) * times + over / 2) / over).try_into().unwrap_or(i64::MAX))
}

impl Default for SlowdownFactor {
    fn default() -> Self {
        Self::NONE
    }
}

/// An attempt's pace, which rises if it is handed local memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WorkRate {
    pub slowdown: SlowdownFactor,
    /// What it lost in going on from a checkpoint, and while it was slower than it is now.
    pub time_lost: Millis,
}

impl WorkRate {
    /// How long after its start the attempt has done `work`.
    pub fn time_for(self, work: Millis) -> Millis {
        self.time_lost + self.slowdown.apply(work)
    }

    pub fn work_in(self, elapsed: Millis) -> Millis {
        self.slowdown.undo((elapsed - self.time_lost).max(Millis::ZERO))
    }

    /// Its pace if it goes on at `slowdown` after running for `elapsed`.
    pub fn changed(self, elapsed: Millis, slowdown: SlowdownFactor) -> Self {
        Self { slowdown, time_lost: elapsed - slowdown.apply(self.work_in(elapsed)) }
    }
}

#[test]
fn work_done_slowly_stays_done_when_the_pace_changes() {
    let slow = WorkRate { slowdown: SlowdownFactor::by(2.0), time_lost: Millis::ZERO };
    assert_eq!(slow.time_for(Millis::secs(100)), Millis::secs(200));
    let quick = slow.changed(Millis::secs(60), SlowdownFactor::NONE);
    assert_eq!(quick.time_for(Millis::secs(100)), Millis::secs(130));
    assert_eq!(quick.work_in(Millis::secs(70)), Millis::secs(40));
}
