//! The shapes in use, found by key and counted by job.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::shape::{Shape, ShapeKey};
use crate::model::{Memory, Request};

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

/// Shapes are of one family if their requests differ only in how much memory they name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FamilyId(u64);

#[derive(Debug, Clone)]
struct Family {
    id: FamilyId,
    shapes: usize,
}

fn family_key(key: &ShapeKey) -> ShapeKey {
    let memory = key.request.memory.map(|_| Memory::ZERO);
    ShapeKey {
        request: Arc::new(Request { memory, ..Request::clone(&key.request) }),
        barred_by: key.barred_by.clone(),
    }
}

#[derive(Debug, Clone)]
struct Slot {
    shape: Shape,
    family: FamilyId,
    jobs: usize,
    /// Whether its id is in [`ShapeTable::unused`].
    listed_as_unused: bool,
}

#[derive(Debug, Clone, Default)]
pub struct ShapeTable {
    slots: Vec<Slot>,
    by_key: FxHashMap<ShapeKey, ShapeId>,
    families: FxHashMap<ShapeKey, Family>,
    families_made: u64,
    /// The slots whose count of jobs reached zero. It may have risen since.
    unused: Vec<ShapeId>,
}

impl ShapeTable {
    pub fn get(&self, id: ShapeId) -> &Shape {
        &self.slots[id.index()].shape
    }

    pub fn family_of(&self, id: ShapeId) -> FamilyId {
        self.slots[id.index()].family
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
        let slot = Slot { shape, family: self.join_family(&key), jobs: 0, listed_as_unused: false };
        let id = match self.recycle() {
            Some(id) => {
                let old = std::mem::replace(&mut self.slots[id.index()], slot).shape.key();
                self.by_key.remove(&old);
                self.leave_family(&old);
                id
            }
            None => {
                self.slots.push(slot);
                ShapeId(self.slots.len() as u32 - 1)
            }
        };
        self.by_key.insert(key, id);
        id
    }

    fn join_family(&mut self, key: &ShapeKey) -> FamilyId {
        let family = self.families.entry(family_key(key)).or_insert_with(|| {
            self.families_made += 1;
            Family { id: FamilyId(self.families_made), shapes: 0 }
        });
        family.shapes += 1;
        family.id
    }

    fn leave_family(&mut self, key: &ShapeKey) {
        if let Entry::Occupied(mut family) = self.families.entry(family_key(key)) {
            family.get_mut().shapes -= 1;
            if family.get().shapes == 0 {
                family.remove();
            }
        }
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
