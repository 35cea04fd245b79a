//! How a job's steps share its CPUs and GPUs: each locks a byte of one file for each that it takes.
//! The kernel lets go of the locks however a step ends.

use std::fs::{self, File};
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::slurm::{Outcome, Quit};

/// Says which resource a slot is one unit of.
#[derive(Clone, Copy)]
pub enum SlotKind {
    Cpu,
    Gpu,
}

/// One step's handle on the lock file, through which it claims CPUs and GPUs of its job.
pub struct StepSlots {
    /// A step that may overlap the others locks nothing, and so has no file.
    file: Option<File>,
}

impl StepSlots {
    /// These are always free, as if the job had no other step.
    pub const UNLIMITED: Self = Self { file: None };

    /// With no directory, the step may overlap the others.
    pub fn open(dir: Option<&Path>) -> Outcome<Self> {
        let Some(dir) = dir else { return Ok(Self::UNLIMITED) };
        let open = || -> std::io::Result<Self> {
            fs::create_dir_all(dir)?;
            let file =
                File::options().create(true).truncate(false).write(true).open(dir.join("slots"))?;
            Ok(Self { file: Some(file) })
        };
        open().map_err(|why| Quit::error(format!("cannot write to the job's TMPDIR: {why}")))
    }

    /// Runs `choose` while no other step does. If it finds nothing, what it took is given back.
    pub fn choosing<T>(&self, choose: impl FnOnce(&Self) -> Option<T>) -> Option<T> {
        if let Some(file) = &self.file {
            _ = file.lock();
        }
        let chosen = choose(self);
        if chosen.is_none() {
            self.set(libc::F_UNLCK, 0, 0);
        }
        if let Some(file) = &self.file {
            _ = file.unlock();
        }
        chosen
    }

    /// Takes `count` of the node's `total` slots and returns their indexes. If too few are free, it
    /// takes none.
    pub fn take(&self, node: usize, kind: SlotKind, count: u32, total: u32) -> Option<Vec<u32>> {
        let byte = |place: u32| (2 * node as i64 + kind as i64) << 32 | i64::from(place);
        let free = (0..total).filter(|&place| self.set(libc::F_WRLCK, byte(place), 1));
        let taken: Vec<_> = free.take(count as usize).collect();
        if taken.len() < count as usize {
            self.give_back(node, kind);
            return None;
        }
        Some(taken)
    }

    pub fn give_back(&self, node: usize, kind: SlotKind) {
        self.set(libc::F_UNLCK, (2 * node as i64 + kind as i64) << 32, 1 << 32);
    }

    fn set(&self, how: i32, start: i64, length: i64) -> bool {
        let lock = libc::flock {
            l_type: how as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: start,
            l_len: length,
            l_pid: 0,
        };
        self.file.as_ref().is_none_or(|file| fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).is_ok())
    }
}
