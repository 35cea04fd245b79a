//! Giving disk space back. sled reuses the space of what is deleted, but its file seldom shrinks. So what
//! is left is copied into a new store beside the old, a page at a time, and the two directories are exchanged.
//!
//! A crash leaves the old store or the new one in place, each whole, and a directory beside it to be removed.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::StoreError;

const COPIED_AT_ONCE: usize = 128;

pub struct Compaction {
    copy: sled::Db,
    /// The first key that has not been copied.
    next: Vec<u8>,
}

fn beside(dir: &Path) -> PathBuf {
    dir.with_added_extension("compacting")
}

pub fn remove_leftovers(dir: &Path) {
    _ = fs::remove_dir_all(beside(dir));
}

impl Compaction {
    pub fn begin(dir: &Path, config: sled::Config) -> Result<Self, StoreError> {
        fs::DirBuilder::new().mode(0o700).create(beside(dir))?;
        Ok(Self { copy: config.path(beside(dir)).open()?, next: Vec::new() })
    }

    /// The old store has been given these changes.
    pub fn follow(&self, changes: sled::Batch) -> Result<(), StoreError> {
        Ok(self.copy.apply_batch(changes)?)
    }

    /// Returns whether there is more to copy.
    pub fn copy_a_page(&mut self, from: &sled::Db) -> Result<bool, StoreError> {
        let mut pairs = from.range(self.next.clone()..);
        for pair in pairs.by_ref().take(COPIED_AT_ONCE) {
            let (key, value) = pair?;
            self.next = [&key[..], &[0]].concat();
            self.copy.insert(key, value)?;
        }
        Ok(pairs.next().is_some())
    }

    /// Puts the copy in the place of `dir`, with the same `own_files`. On an error, `dir` is as it was.
    pub fn exchange(self, dir: &Path, own_files: &[&str]) -> Result<(), StoreError> {
        self.copy.flush()?;
        drop(self.copy);
        for name in own_files {
            fs::hard_link(dir.join(name), beside(dir).join(name))?;
        }
        let synced = rustix::fs::syncfs(File::open(dir)?);
        let exchanged =
            synced.and_then(|()| renameat_with(CWD, dir, CWD, beside(dir), RenameFlags::EXCHANGE));
        Ok(exchanged.map_err(std::io::Error::from)?)
    }
}
