//! One daemon to a state directory.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;

use crate::config::{paths, shown};
use crate::model::{Invalid, invalid};

/// Held until dropped, or until the process dies.
pub struct DirLock {
    _file: File,
}

impl DirLock {
    /// Creates the directory if need be. `daemon` names the kind of process, for the error.
    pub fn acquire(dir: &Path, daemon: &str) -> Result<Self, Invalid> {
        let unusable = |why: std::io::Error| {
            invalid!(
                "cannot use the state directory {}: {why}; choose another with --state-dir",
                shown(dir)
            )
        };
        let path = dir.join("lock");
        paths::create_public_dir(dir).map_err(unusable)?;
        let mut file = File::options().create(true).append(true).open(&path).map_err(unusable)?;
        match file.try_lock() {
            Ok(()) => {
                // The id only improves the next daemon's error, so a full disk need not stop us.
                _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
                Ok(Self { _file: file })
            }
            Err(TryLockError::Error(why)) => Err(unusable(why)),
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_to_string(&path).ok().and_then(|text| text.parse::<u32>().ok());
                let who = pid.map(|pid| format!(" (process {pid})")).unwrap_or_default();
                Err(invalid!(
                    "another {daemon}{who} is already running on the state directory {}: stop it, \
                     or choose another with --state-dir",
                    shown(dir)
                ))
            }
        }
    }
}
