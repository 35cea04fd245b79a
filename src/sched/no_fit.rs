//! What is known not to fit. Taking resources cannot falsify it; anything else clears it.

use super::shape::ShapeId;
use crate::model::{Memory, Time};

#[derive(Debug, Clone, Default)]
pub struct NoFitCache {
    epoch: u64,
    shapes: Vec<Misses>,
}

/// Each holds for a job that may take at most this much pooled memory.
#[derive(Debug, Clone, Copy, Default)]
struct Misses {
    epoch: u64,
    no_room: Option<Memory>,
    /// It delays a reservation if it ends after this time.
    delays_after: Option<(Memory, Time)>,
}

impl NoFitCache {
    pub fn forget(&mut self) {
        self.epoch += 1;
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn forget_shape(&mut self, shape: ShapeId) {
        self.shapes.resize(self.shapes.len().max(shape.index() + 1), Misses::default());
        self.shapes[shape.index()] = Misses::default();
    }

    fn misses(&mut self, shape: ShapeId) -> &mut Misses {
        let misses = &mut self.shapes[shape.index()];
        if misses.epoch != self.epoch {
            *misses = Misses { epoch: self.epoch, ..Misses::default() };
        }
        misses
    }

    pub fn lacks_room(&mut self, shape: ShapeId, pooled: Memory) -> bool {
        Some(pooled) <= self.misses(shape).no_room
    }

    pub fn note_no_room(&mut self, shape: ShapeId, pooled: Memory) {
        self.misses(shape).no_room = Some(pooled);
    }

    pub fn delays_reservation(&mut self, shape: ShapeId, pooled: Memory, end: Time) -> bool {
        self.misses(shape).delays_after.is_some_and(|(most, after)| pooled <= most && end > after)
    }

    pub fn note_delays_reservation(&mut self, shape: ShapeId, pooled: Memory, after: Time) {
        self.misses(shape).delays_after = Some((pooled, after));
    }
}
