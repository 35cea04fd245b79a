//! Reading the store from other threads, as it was at one moment.
//!
//! No back end need have snapshots of its own. While one is open, each commit first gives it the values that
//! are about to be overwritten, and the snapshot reads those in place of the present ones.

use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::StoreError;
use super::backend::{Backend, Batch, Pair};

/// The back end, and what each open snapshot has saved from it.
#[derive(Clone)]
pub struct SharedBackend(Arc<Mutex<Shared>>);

struct Shared {
    backend: Box<dyn Backend>,
    snapshots: Vec<Weak<Mutex<Batch>>>,
}

/// It takes memory for every key that is written while it is open, so it must not wait on a client. Each
/// read holds up the controller's own, so it should be of a few hundred pairs at most.
pub struct StoreSnapshot {
    backend: SharedBackend,
    overwritten: Arc<Mutex<Batch>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SharedBackend {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self(Arc::new(Mutex::new(Shared { backend, snapshots: Vec::new() })))
    }

    /// It is for anything but a commit.
    pub fn with<T>(&self, work: impl FnOnce(&mut dyn Backend) -> T) -> T {
        work(&mut *lock(&self.0).backend)
    }

    pub fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        let Shared { backend, snapshots } = &mut *lock(&self.0);
        snapshots.retain(|snapshot| snapshot.strong_count() > 0);
        let open: Vec<_> = snapshots.iter().filter_map(Weak::upgrade).collect();
        for key in batch.keys().take_while(|_| !open.is_empty()) {
            let old = backend.get(key)?;
            for overwritten in &open {
                lock(overwritten).entry(key.clone()).or_insert_with(|| old.clone());
            }
        }
        backend.commit(batch)
    }

    pub fn snapshot(&self) -> StoreSnapshot {
        let overwritten = Arc::default();
        let snapshots = &mut lock(&self.0).snapshots;
        snapshots.retain(|snapshot| snapshot.strong_count() > 0);
        snapshots.push(Arc::downgrade(&overwritten));
        StoreSnapshot { backend: self.clone(), overwritten }
    }
}

impl Backend for StoreSnapshot {
    fn commit(&mut self, _: Batch) -> Result<(), StoreError> {
        Err(std::io::Error::from(std::io::ErrorKind::ReadOnlyFilesystem).into())
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.backend.with(|backend| {
            lock(&self.overwritten).get(key).cloned().map_or_else(|| backend.get(key), Ok)
        })
    }

    fn scan(&self, first: &[u8], end: &[u8], most: usize) -> Result<Vec<Pair>, StoreError> {
        let mut pairs = Vec::new();
        let mut next = Some(first.to_vec());
        while let Some(first) = next.take().filter(|_| pairs.len() < most) {
            let present = self.backend.with(|backend| backend.scan(&first, end, most))?;
            next = present
                .last()
                .filter(|_| present.len() == most)
                .map(|(key, _)| [key, &[0][..]].concat());
            // Whatever has been written since that scan has been saved too, with the value that the scan saw.
            let overwritten = lock(&self.overwritten);
            let covered =
                (Bound::Included(&first[..]), Bound::Excluded(next.as_deref().unwrap_or(end)));
            let saved = overwritten.range::<[u8], _>(covered);
            pairs.extend(saved.filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
            pairs.extend(present.into_iter().filter(|(key, _)| !overwritten.contains_key(key)));
        }
        pairs.sort_unstable();
        pairs.truncate(most);
        Ok(pairs)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(64))]

    #[test]
    fn a_snapshot_reads_as_a_copy_made_at_that_moment_does(
        commits in proptest::collection::vec(
            proptest::collection::btree_map(0..30u8, proptest::option::of(0..9u8), 0..12),
            1..12,
        ),
    ) {
        let mut plain = super::backend::InMemory::default();
        let shared = SharedBackend::new(Box::new(plain.clone()));
        let mut open = Vec::new();
        for (number, writes) in (0..).zip(commits) {
            let batch: Batch = writes.into_iter().map(|(key, value)| (vec![key], value.map(|byte| vec![byte]))).collect();
            shared.commit(batch.clone()).unwrap();
            plain.commit(batch).unwrap();
            open.push((shared.snapshot(), plain.clone()));
            for (snapshot, copy) in &open {
                let most = 1 + usize::from(number % 5);
                assert_eq!(snapshot.scan(&[number], &[25], most).unwrap(), copy.scan(&[number], &[25], most).unwrap());
                assert_eq!(snapshot.get(&[number]).unwrap(), copy.get(&[number]).unwrap());
            }
        }
    }
}
