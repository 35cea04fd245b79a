//! The shapes in use, found by key and counted by job.

use rustc_hash::FxHashMap;

use super::shape::{Shape, ShapeKey};

/// Unused shapes are kept, since the same request usually comes again, until there are this many.
const SPARE_SHAPES: usize = 4096;

/// A shape's place in the [`ShapeTable`]. It is given to another once no job has the shape.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeId(u32);

impl ShapeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone)]
struct Slot {
    shape: Shape,
    jobs: usize,
    /// Whether its id is in [`ShapeTable::unused`].
    listed_as_unused: bool,
}

#[derive(Debug, Clone, Default)]
pub struct ShapeTable {
    slots: Vec<Slot>,
    by_key: FxHashMap<ShapeKey, ShapeId>,
    /// The slots whose count of jobs reached zero. It may have risen since.
    unused: Vec<ShapeId>,
}

impl ShapeTable {
    pub fn get(&self, id: ShapeId) -> &Shape {
        &self.slots[id.index()].shape
    }

    /// Counts one more job of this key. `matcher` makes its shape if there is none yet.
    pub fn acquire(&mut self, key: ShapeKey, matcher: impl FnOnce(ShapeKey) -> Shape) -> ShapeId {
        let id = match self.by_key.get(&key) {
            Some(&id) => id,
            None => self.add(matcher(key)),
        };
        self.slots[id.index()].jobs += 1;
        id
    }

    pub fn release(&mut self, id: ShapeId) {
        let slot = &mut self.slots[id.index()];
        slot.jobs -= 1;
        if slot.jobs == 0 && !slot.listed_as_unused {
            slot.listed_as_unused = true;
            self.unused.push(id);
        }
    }

    /// Matches every shape again, after the cluster has changed.
    pub fn rematch(&mut self, matcher: impl Fn(ShapeKey) -> Shape) {
        for slot in &mut self.slots {
            slot.shape = matcher(slot.shape.key());
        }
    }

    fn add(&mut self, shape: Shape) -> ShapeId {
        let key = shape.key();
        let id = match self.recycle() {
            Some(id) => {
                let old = std::mem::replace(&mut self.slots[id.index()].shape, shape);
                self.by_key.remove(&old.key());
                id
            }
            None => {
                self.slots.push(Slot { shape, jobs: 0, listed_as_unused: false });
                ShapeId(self.slots.len() as u32 - 1)
            }
        };
        self.by_key.insert(key, id);
        id
    }

    /// A slot that no job uses, if more are spare than are kept.
    fn recycle(&mut self) -> Option<ShapeId> {
        while self.unused.len() > SPARE_SHAPES {
            let id = self.unused.pop()?;
            let slot = &mut self.slots[id.index()];
            slot.listed_as_unused = false;
            if slot.jobs == 0 {
                return Some(id);
            }
        }
        None
    }
}
