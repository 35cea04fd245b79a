//! What a pass has learnt cannot start, so that its cost follows the number of shapes and not of jobs.
//!
//! If a job finds no place, then nor does another of its shape that runs past the same reservations.
//! Starting other jobs cannot change that. Anything that may free resources clears these notes.

use rustc_hash::FxHashMap;

use super::group::UNLIMITED;
use crate::model::{Memory, Millis};
use crate::sched::pass::PassTxn;
use crate::sched::state::{JobInfo, ShapeId};

/// Shorter than any job.
pub const NO_JOB: Millis = Millis(-1);

#[derive(Default)]
pub struct DeadEnds {
    longest: FxHashMap<ShapeId, Millis>,
}

impl DeadEnds {
    /// No longer job of this shape is worth a turn.
    pub fn longest(&self, shape: ShapeId) -> Millis {
        self.longest.get(&shape).copied().unwrap_or(UNLIMITED)
    }

    pub fn has_no_room(&self, shape: ShapeId) -> bool {
        self.longest(shape) == NO_JOB
    }

    pub fn clear(&mut self) {
        self.longest.clear();
    }

    pub fn note_no_room(&mut self, shape: ShapeId) {
        self.longest.insert(shape, NO_JOB);
    }

    /// The job found no place. Returns false if that may have been for reasons of its own.
    pub fn note_failure(&mut self, job: &JobInfo, txn: &PassTxn) -> bool {
        let view = txn.view();
        let is_typical = view.shape(job).poolable == Memory::ZERO
            && !view.has_advance_reservations()
            && !txn.limits(job).depends_on_gpu_type();
        if is_typical {
            let last_crossed = txn.last_crossed(txn.slowest_end_of(job));
            self.longest.insert(job.shape, last_crossed.map_or(NO_JOB, |at| at - txn.now()));
        }
        is_typical
    }
}
