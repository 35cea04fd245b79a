//! The attempts that are due to end, soonest first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::model::{AttemptId, Time};

/// The order of the fields is the order in which exits happen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DueExit {
    pub at: Time,
    pub attempt: AttemptId,
    /// It ends because it was told to, and not because its work is done.
    pub was_stopped: bool,
}

#[derive(Default)]
pub struct Exits(BinaryHeap<Reverse<DueExit>>);

impl Exits {
    pub fn push(&mut self, exit: DueExit) {
        self.0.push(Reverse(exit));
    }

    pub fn next_time(&self) -> Option<Time> {
        self.0.peek().map(|Reverse(exit)| exit.at)
    }

    pub fn pop_due_by(&mut self, now: Time) -> Option<DueExit> {
        if self.next_time()? > now {
            return None;
        }
        self.0.pop().map(|Reverse(exit)| exit)
    }
}
