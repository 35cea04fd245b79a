//! Searches for a place that are known to fail, so that a pass need not repeat them.
//!
//! Taking resources cannot make such a search succeed. Any other change clears the cache.

use super::shape_table::ShapeId;
use crate::model::{Memory, Time};

#[derive(Debug, Clone, Default)]
pub struct NoFitCache {
    /// Rises by one each time that the cache is cleared.
    generation: u64,
    /// Indexed by shape.
    failures: Vec<Failures>,
}

/// What is known of one shape. It counts only in the generation in which it was noted.
#[derive(Debug, Clone, Copy, Default)]
struct Failures {
    generation: u64,
    /// No node has room for a job that may take at most this much pooled memory.
    no_room: Option<Memory>,
    delay: Option<Delay>,
}

/// A job that may take at most `pooled` from a pool, and that ends after `after`, would delay a
/// reservation wherever it went.
#[derive(Debug, Clone, Copy)]
struct Delay {
    pooled: Memory,
    after: Time,
}

impl NoFitCache {
    pub fn clear(&mut self) {
        self.generation += 1;
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn clear_shape(&mut self, shape: ShapeId) {
        if self.failures.len() <= shape.index() {
            self.failures.resize(shape.index() + 1, Failures::default());
        }
        self.failures[shape.index()] = Failures::default();
    }

    pub fn lacks_room(&mut self, shape: ShapeId, pooled: Memory) -> bool {
        self.failures_of(shape).no_room.is_some_and(|most| pooled <= most)
    }

    pub fn note_no_room(&mut self, shape: ShapeId, pooled: Memory) {
        self.failures_of(shape).no_room = Some(pooled);
    }

    pub fn delays_reservation(&mut self, shape: ShapeId, pooled: Memory, end: Time) -> bool {
        self.failures_of(shape)
            .delay
            .is_some_and(|delay| pooled <= delay.pooled && end > delay.after)
    }

    pub fn note_delays_reservation(&mut self, shape: ShapeId, pooled: Memory, after: Time) {
        self.failures_of(shape).delay = Some(Delay { pooled, after });
    }

    fn failures_of(&mut self, shape: ShapeId) -> &mut Failures {
        let failures = &mut self.failures[shape.index()];
        if failures.generation != self.generation {
            *failures = Failures { generation: self.generation, ..Failures::default() };
        }
        failures
    }
}
