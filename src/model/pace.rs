//! Between the time that a job's work takes at full speed, and the time that it takes on its lease.

use serde::{Deserialize, Serialize};

use super::Span;

/// Fine enough that a job of a month comes out right to the millisecond.
const UNIT: u64 = 1_000_000_000_000;

/// How many times longer, in parts of [`UNIT`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Stretch(u64);

impl Stretch {
    pub const NONE: Self = Self(UNIT);

    pub fn by(factor: f64) -> Self {
        Self(((factor * UNIT as f64).round() as u64).max(UNIT))
    }

    pub fn factor(self) -> f64 {
        self.0 as f64 / UNIT as f64
    }

    /// How long `work` takes.
    pub fn apply(self, work: Span) -> Span {
        ratio(work, self.0, UNIT)
    }

    /// How much work is done in `time`.
    pub fn undo(self, time: Span) -> Span {
        ratio(time, UNIT, self.0)
    }
}

fn ratio(span: Span, times: u64, over: u64) -> Span {
    if times == over {
        return span;
    }
    let (times, over) = (i128::from(times), i128::from(over.max(1)));
    Span(((i128::from(span.0) * times + over / 2) / over).try_into().unwrap_or(i64::MAX))
}

impl Default for Stretch {
    fn default() -> Self {
        Self::NONE
    }
}

/// An attempt's speed, which rises if it is handed local memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pace {
    pub stretch: Stretch,
    /// What it lost while it was slower than it is now.
    pub behind: Span,
}

impl Pace {
    pub fn at(stretch: Stretch) -> Self {
        Self { stretch, behind: Span::ZERO }
    }

    /// How long after its start the attempt has done `work`.
    pub fn time_for(self, work: Span) -> Span {
        self.behind + self.stretch.apply(work)
    }

    pub fn work_in(self, ran: Span) -> Span {
        self.stretch.undo((ran - self.behind).max(Span::ZERO))
    }

    /// Its pace if it goes on at `stretch` after running for `ran`.
    pub fn changed(self, ran: Span, stretch: Stretch) -> Self {
        Self { stretch, behind: ran - stretch.apply(self.work_in(ran)) }
    }
}

#[test]
fn work_done_slowly_stays_done_when_the_pace_changes() {
    let slow = Pace::at(Stretch::by(2.0));
    assert_eq!(slow.time_for(Span::secs(100)), Span::secs(200));
    let quick = slow.changed(Span::secs(60), Stretch::NONE);
    assert_eq!(quick.time_for(Span::secs(100)), Span::secs(130));
    assert_eq!(quick.work_in(Span::secs(70)), Span::secs(40));
}
