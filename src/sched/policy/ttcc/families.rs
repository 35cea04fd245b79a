//! The shapes that are waiting, by family and then by memory.
//!
//! Where a shape finds no place, nor does a larger one of its family. So a pass looks at a few shapes of
//! each, and its cost does not grow if every job names a memory of its own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeBounds;

use crate::model::Memory;
use crate::sched::pass::View;
use crate::sched::state::{FamilyId, JobInfo, ShapeId};

/// A shape's family, and its place there.
#[derive(Clone, Copy)]
pub struct Size {
    pub family: FamilyId,
    pub memory: Memory,
}

#[derive(Clone, Default)]
pub struct Families {
    by_id: BTreeMap<FamilyId, Family>,
    sizes: BTreeMap<ShapeId, Size>,
}

#[derive(Clone, Default)]
pub struct Family {
    shapes: BTreeMap<Memory, WaitingShape>,
    /// An array counts once.
    pub jobs: usize,
}

#[derive(Clone)]
struct WaitingShape {
    /// It may have left since.
    sample: JobInfo,
    jobs: usize,
}

impl Size {
    pub fn of(shape: ShapeId, view: View) -> Self {
        Self {
            family: view.family_of(shape),
            memory: view.shape_by_id(shape).request.memory.unwrap_or_default(),
        }
    }
}

impl Families {
    pub fn insert(&mut self, job: &JobInfo, size: Size) {
        self.sizes.insert(job.shape, size);
        let family = self.by_id.entry(size.family).or_default();
        family.jobs += 1;
        family.shapes.entry(size.memory).or_insert(WaitingShape { sample: *job, jobs: 0 }).jobs +=
            1;
    }

    /// Returns the job's family, if it was waiting.
    pub fn remove(&mut self, job: &JobInfo) -> Option<FamilyId> {
        let size = *self.sizes.get(&job.shape)?;
        let family = self.by_id.get_mut(&size.family)?;
        family.jobs -= 1;
        if let Entry::Occupied(mut shape) = family.shapes.entry(size.memory) {
            shape.get_mut().jobs -= 1;
            if shape.get().jobs == 0 {
                shape.remove();
                self.sizes.remove(&job.shape);
            }
        }
        if family.jobs == 0 {
            self.by_id.remove(&size.family);
        }
        Some(size.family)
    }

    pub fn get(&self, id: FamilyId) -> Option<&Family> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (FamilyId, &Family)> {
        self.by_id.iter().map(|(&id, family)| (id, family))
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }
}

impl Family {
    /// A job of each shape that has so much memory, the smallest first.
    pub fn samples(
        &self,
        memory: impl RangeBounds<Memory>,
    ) -> impl DoubleEndedIterator<Item = &JobInfo> {
        self.shapes.range(memory).map(|(_, shape)| &shape.sample)
    }

    /// Jobs such that, if none of them has room, no job of the family has.
    pub fn least_demanding(&self, view: View) -> impl Iterator<Item = &JobInfo> + use<'_> {
        self.samples(..).take(if self.has_one_shape() || self.is_ordered(view) {
            1
        } else {
            usize::MAX
        })
    }

    pub fn has_one_shape(&self) -> bool {
        self.shapes.len() == 1
    }

    /// Whether its smaller shapes fit wherever its larger ones do. With a pool that need not be so, since
    /// a job that no node could hold may take more from the pool than others may.
    pub fn is_ordered(&self, view: View) -> bool {
        let has_no_pool = |shape: Option<(_, &WaitingShape)>| {
            shape.is_some_and(|(_, shape)| view.shape(&shape.sample).poolable == Memory::ZERO)
        };
        has_no_pool(self.shapes.first_key_value()) && has_no_pool(self.shapes.last_key_value())
    }

    /// The least memory from which `holds` is true of every shape below `limit`, given that it is true of
    /// all that are larger than one of which it is. It is zero if it is true of them all.
    pub fn threshold(
        &self,
        limit: Memory,
        mut holds: impl FnMut(&JobInfo) -> bool,
    ) -> Option<Memory> {
        let (&largest, shape) = self.shapes.range(..limit).next_back()?;
        if !holds(&shape.sample) {
            return None;
        }
        let (&smallest, shape) = self.shapes.first_key_value()?;
        if smallest == largest || holds(&shape.sample) {
            return Some(Memory::ZERO);
        }
        // It is false below `low`, and true from `high` on.
        let mut low = Memory(smallest.0 + 1);
        let mut high = largest;
        while low < high {
            let middle = Memory(low.0.midpoint(high.0));
            match self.shapes.range(middle..high).next() {
                Some((&memory, shape)) if !holds(&shape.sample) => low = Memory(memory.0 + 1),
                _ => high = middle,
            }
        }
        Some(high)
    }
}
