//! An agent's state directory, which it shares with its supervisors. `docs/architecture.md` gives
//! the layout.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use prost::Message;
use uuid::Uuid;

use crate::config::shown;
use crate::model::{AttemptId, Exit, Invalid, Memory, invalid};
use crate::rpc::{self, proto};
use crate::store::DirLock;

const ATTEMPTS: &str = "attempts";

pub struct Spool {
    attempts: PathBuf,
    identity: String,
    _lock: DirLock,
}

/// The record of one attempt.
#[derive(Clone)]
pub struct AttemptDir(pub PathBuf);

/// Whether the agent whose state is in `dir` left any attempts behind.
pub fn has_attempts(dir: &Path) -> bool {
    fs::read_dir(dir.join(ATTEMPTS)).is_ok_and(|mut entries| entries.next().is_some())
}

fn unusable(dir: &Path, why: &io::Error) -> Invalid {
    invalid!("cannot use {}: {why}; choose another directory with --state-dir", shown(dir))
}

impl Spool {
    pub fn open(dir: &Path) -> Result<Self, Invalid> {
        let lock = DirLock::acquire(dir, "agent")?;
        let open = || {
            let attempts = std::path::absolute(dir.join(ATTEMPTS))?;
            let path = dir.join("identity");
            // The identity vouches for the records, so it does not outlive them.
            let stored = fs::read_to_string(&path).ok().filter(|_| attempts.is_dir());
            let identity = match stored.filter(|text| Uuid::try_parse(text).is_ok()) {
                Some(identity) => identity,
                None => {
                    let fresh = Uuid::new_v4().to_string();
                    fs::write(&path, &fresh)?;
                    File::open(&path)?.sync_all().map(|()| fresh)?
                }
            };
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&attempts)?;
            Ok(Self { attempts, identity, _lock: lock })
        };
        open().map_err(|why| unusable(dir, &why))
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn attempts(&self) -> Result<Vec<AttemptId>, Invalid> {
        let entries =
            fs::read_dir(&self.attempts).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|why| unusable(&self.attempts, &why))?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    pub fn dir(&self, attempt: AttemptId) -> AttemptDir {
        AttemptDir(self.attempts.join(attempt.to_string()))
    }
}

impl AttemptDir {
    /// Returns the supervisor's end of the control pipe. That is open before the supervisor
    /// exists, so a pipe with no reader always means that it is gone.
    pub fn create(&self, launch: &proto::Launch) -> io::Result<File> {
        fs::create_dir(&self.0)?;
        fs::write(self.0.join("launch"), launch.encode_to_vec())?;
        let control = self.0.join("control");
        nix::unistd::mkfifo(&control, Mode::S_IRUSR | Mode::S_IWUSR)?;
        File::options().read(true).write(true).open(control)
    }

    /// The agent's end of the control pipe. Absent if the supervisor is gone.
    pub fn control(&self) -> io::Result<Option<File>> {
        let mut options = File::options();
        match options
            .write(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(self.0.join("control"))
        {
            Err(why) if why.raw_os_error() == Some(nix::libc::ENXIO) => Ok(None),
            Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub fn launch(&self) -> io::Result<proto::Launch> {
        Ok(proto::Launch::decode(&fs::read(self.0.join("launch"))?[..])?)
    }

    /// Records, through a power cut, that the attempt may have run. Fails if it already has.
    /// `scratch` is a directory to delete once it has ended.
    pub fn mark_started(&self, scratch: &Path) -> io::Result<()> {
        let mut marker = File::create_new(self.0.join("started"))?;
        marker.write_all(scratch.as_os_str().as_bytes())?;
        self.0.ancestors().take(2).try_for_each(|dir| File::open(dir)?.sync_all())
    }

    pub fn has_started(&self) -> bool {
        self.0.join("started").exists()
    }

    pub fn scratch(&self) -> Option<PathBuf> {
        let bytes = fs::read(self.0.join("started")).ok().filter(|bytes| !bytes.is_empty())?;
        Some(std::ffi::OsString::from_vec(bytes).into())
    }

    /// What the attempt has been granted of its pool, and has not yet given back.
    pub fn pooled(&self, launch: &proto::Launch) -> Memory {
        let left = fs::read_to_string(self.0.join("pooled")).map(|text| text.parse().unwrap_or(0));
        Memory(left.unwrap_or(launch.lease.as_ref().map_or(0, |lease| lease.pool_memory_mib)))
    }

    pub fn set_pooled(&self, left: Memory) -> io::Result<()> {
        fs::write(self.0.join("pooled"), left.0.to_string())
    }

    pub fn write_exit(&self, attempt: AttemptId, exit: Exit) -> io::Result<()> {
        let draft = self.0.join("exit.new");
        let mut file = File::create(&draft)?;
        file.write_all(&rpc::exited(attempt, exit).encode_to_vec())?;
        file.sync_data()?;
        fs::rename(draft, self.0.join("exit"))?;
        File::open(&self.0)?.sync_all()
    }

    pub fn exit(&self) -> Option<Exit> {
        let bytes = fs::read(self.0.join("exit")).ok()?;
        Some(rpc::read_exited(proto::Exited::decode(&bytes[..]).ok()?).1)
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.0).or_else(|why| match why.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(why),
        })
    }
}
