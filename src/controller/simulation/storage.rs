//! Where the simulated controllers keep their state, and how that can fail.

use std::sync::{Arc, Mutex};

use crate::model::Millis;
use crate::store::backend::{Backend, Batch, InMemory, Pair};
use crate::store::{Store, StoreError};
use crate::trace::Random;

/// Each controller has a seat, by which it is numbered.
pub trait Storage {
    fn seats(&self) -> usize;

    /// The store of the controller in that seat, if it may lead now.
    fn open(&mut self, seat: usize) -> Option<Store>;

    /// The controller in that seat has been killed, or has failed a commit.
    fn close(&mut self, _seat: usize, _was_killed: bool) {}

    fn is_frozen(&self, _seat: usize) -> bool {
        false
    }

    fn pass_time(&mut self, _length: Millis) {}

    fn misbehave(&mut self, random: &mut Random);

    /// Ends every fault.
    fn heal(&mut self);
}

/// The disk of a controller that is alone.
#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<Platter>>);

#[derive(Default)]
struct Platter {
    data: InMemory,
    next_commit: Option<Crash>,
}

#[derive(Clone, Copy, PartialEq)]
enum Crash {
    BeforeItIsDurable,
    AfterItIsDurable,
}

impl Backend for Disk {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.lock().unwrap().data.get(key)
    }

    fn scan(&self, first: &[u8], end: &[u8], most: usize) -> Result<Vec<Pair>, StoreError> {
        self.0.lock().unwrap().data.scan(first, end, most)
    }

    fn commit(&mut self, batch: Batch) -> Result<(), StoreError> {
        let Platter { data, next_commit } = &mut *self.0.lock().unwrap();
        if *next_commit != Some(Crash::BeforeItIsDurable) {
            data.commit(batch)?;
        }
        next_commit.take().map_or(Ok(()), |_| Err(std::io::Error::other("crash").into()))
    }
}

impl Storage for Disk {
    fn seats(&self) -> usize {
        1
    }

    fn open(&mut self, _: usize) -> Option<Store> {
        Some(Store::over(Box::new(self.clone())).unwrap())
    }

    fn misbehave(&mut self, random: &mut Random) {
        let crash =
            if random.chance(0.5) { Crash::BeforeItIsDurable } else { Crash::AfterItIsDurable };
        self.0.lock().unwrap().next_commit = Some(crash);
    }

    fn heal(&mut self) {
        self.0.lock().unwrap().next_commit = None;
    }
}
