//! The whole store as one file, whatever its backend.
//!
//! The file is gzip, which brings a checksum. In it are a line that names it, and then each key and
//! value, both after a two-byte length.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::backend::{Backend, Batch, MAX_VALUE};
use super::disk::Sled;
use super::{NodeStatus, Store, StoreError, StoreSnapshot};
use crate::config::shown;
use crate::model::{Invalid, Name, NodeId, invalid};

const MAGIC: &[u8] = b"ttcc backup 1\n";
/// A name, and a few bytes beside it.
const MAX_KEY: usize = Name::MAX_BYTES + 16;
const READ_AT_ONCE: usize = 256;
const PAGE: usize = 4096;
/// Ids given out after the backup was made are not in it, so a restored store leaves room for them.
const SKIPPED_IDS: u64 = 1_000_000;

impl StoreSnapshot {
    pub fn back_up(&self, out: impl Write) -> Result<(), StoreError> {
        let mut out = io::BufWriter::new(GzEncoder::new(out, flate2::Compression::fast()));
        out.write_all(MAGIC)?;
        let mut pairs = self.scan_tables(None, READ_AT_ONCE)?;
        while let Some((last, _)) = pairs.last() {
            for bytes in pairs.iter().flat_map(|(key, value)| [key, value]) {
                out.write_all(&(bytes.len() as u16).to_be_bytes())?;
                out.write_all(bytes)?;
            }
            pairs = self.scan_tables(Some(last), READ_AT_ONCE)?;
        }
        out.into_inner().map_err(io::Error::from)?.finish()?;
        Ok(())
    }
}

/// Makes the directory `store` from a backup. The caller holds the lock on the state directory that it is in.
pub fn restore(backup: &Path, store: &Path) -> Result<(), Invalid> {
    let draft = store.with_file_name("restoring");
    let from = shown(backup);
    let to = shown(store.parent().unwrap_or(store));
    if store.exists() {
        return Err(invalid!(
            "{to} has a store already: leave --restore out, or move {} aside",
            shown(store)
        ));
    }
    let mut file = File::open(backup)
        .map(|file| BufReader::new(GzDecoder::new(file)))
        .map_err(|why| invalid!("cannot read {from}: {why}; check --restore"))?;
    _ = fs::remove_dir_all(&draft);
    let built = build(&mut file, &draft).and_then(|()| Ok(fs::rename(&draft, store)?));
    _ = fs::remove_dir_all(&draft);
    built.map_err(|why| match why {
        StoreError::Damaged(why) => invalid!("{from} is not a whole backup ({why}): use another"),
        other => invalid!("cannot restore {from} to {to}: {other}"),
    })
}

fn build(file: &mut impl BufRead, dir: &Path) -> Result<(), StoreError> {
    let damaged = |why: io::Error| StoreError::Damaged(why.to_string());
    if take(file, MAGIC.len()).map_err(damaged)? != MAGIC {
        return Err(StoreError::Damaged("`ttctl backup` did not write it".into()));
    }
    let (mut sled, mut batch) = (Sled::open(dir)?, Batch::new());
    while !file.fill_buf().map_err(damaged)?.is_empty() {
        batch.insert(
            field(file, MAX_KEY).map_err(damaged)?,
            Some(field(file, MAX_VALUE).map_err(damaged)?),
        );
        if batch.len() == PAGE {
            sled.commit(std::mem::take(&mut batch))?;
        }
    }
    sled.commit(batch)?;

    // An attempt that its node has forgotten since the backup has ended, and must not run again.
    let mut store = Store::over(Box::new(sled))?;
    let (mut snapshot, time) = store.load()?;
    for node in (0..snapshot.nodes.len() as u32).map(NodeId) {
        store.put_node_status(node, &NodeStatus { agent: None, ..store.node_status(node) });
    }
    snapshot.counters.jobs += SKIPPED_IDS;
    store.commit(snapshot.counters, time)
}

fn take(file: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    file.read_exact(&mut bytes).map(|()| bytes)
}

fn field(file: &mut impl Read, most: usize) -> io::Result<Vec<u8>> {
    let length = take(file, 2)?;
    match u16::from_be_bytes([length[0], length[1]]).into() {
        length if length <= most => take(file, length),
        _ => Err(io::Error::other("a record is too long")),
    }
}
