//! The attempts that are due to end, soonest first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::model::{AttemptId, JobId, Time};

/// A trace has far fewer jobs than this allows, and a job far fewer attempts.
const JOB_BITS: u32 = 36;
const NUMBER_BITS: u32 = 63 - JOB_BITS;

/// Each is one number, which halves the heap and compares without a branch.
#[derive(Clone, Default)]
pub struct Exits(BinaryHeap<Reverse<u128>>);

impl Exits {
    /// `stopped` is whether it ends because it was told to.
    pub fn push(&mut self, at: Time, attempt: AttemptId, stopped: bool) {
        let which = (attempt.job.0 << NUMBER_BITS | u64::from(attempt.number)) << 1;
        let time = u128::from(at.0.abs_diff(i64::MIN));
        self.0.push(Reverse(time << 64 | u128::from(which | u64::from(stopped))));
    }

    pub fn next_time(&self) -> Option<Time> {
        self.0.peek().map(|next| Time(i64::MIN.wrapping_add_unsigned((next.0 >> 64) as u64)))
    }

    pub fn pop_by(&mut self, now: Time) -> Option<(Time, AttemptId, bool)> {
        let at = self.next_time().filter(|&at| at <= now)?;
        let which = self.0.pop()?.0 as u64;
        let number = (which >> 1) as u32 % (1 << NUMBER_BITS);
        Some((at, AttemptId { job: JobId(which >> (NUMBER_BITS + 1)), number }, which & 1 == 1))
    }
}

#[test]
fn exits_come_by_time_and_then_by_attempt() {
    let attempt = |job, number| AttemptId { job: JobId(job), number };
    let in_order = [
        (Time(-5), attempt(20_000_000, 100_000), true),
        (Time(7), attempt(1, 2), false),
        (Time(7), attempt(1, 2), true),
        (Time(7), attempt(2, 1), false),
    ];
    let mut exits = Exits::default();
    exits.push(Time(8), attempt(1, 1), false);
    in_order.iter().rev().for_each(|&(at, attempt, stopped)| exits.push(at, attempt, stopped));
    assert!(std::iter::from_fn(|| exits.pop_by(Time(7))).eq(in_order));
    assert_eq!(exits.next_time(), Some(Time(8)));
}
