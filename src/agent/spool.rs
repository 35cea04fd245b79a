//! An agent's state directory, which it shares with its supervisors. `docs/architecture.md` gives
//! the layout.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use prost::Message;
use uuid::Uuid;

use super::record::AttemptRecord;
use crate::config::shown;
use crate::model::{Epoch, Invalid, invalid};
use crate::rpc::proto::JobSample;
use crate::store::DirLock;

const SUPERVISORS_DIR: &str = "supervisors";
const EPOCH_FILE: &str = "epoch";

pub struct Spool {
    supervisors: PathBuf,
    identity: String,
    _lock: DirLock,
}

/// The directory of one supervisor.
#[derive(Clone)]
pub struct SupervisorDir(pub PathBuf);

/// Whether the agent whose state is in `dir` left any attempts behind.
pub fn has_attempts(dir: &Path) -> bool {
    let mut supervisors = fs::read_dir(dir.join(SUPERVISORS_DIR)).into_iter().flatten().flatten();
    supervisors.any(|entry| {
        SupervisorDir(entry.path())
            .record()
            .and_then(|record| record.read())
            .is_ok_and(|read| read.is_some())
    })
}

fn unusable(dir: &Path, why: &io::Error) -> Invalid {
    invalid!("cannot use {}: {why}; choose another directory with --state-dir", shown(dir))
}

impl Spool {
    pub fn open(dir: &Path) -> Result<Self, Invalid> {
        let lock = DirLock::acquire(dir, "agent")?;
        let open = || {
            let supervisors = std::path::absolute(dir.join(SUPERVISORS_DIR))?;
            let path = dir.join("identity");
            // The controller takes a known identity to mean that the agent still has its records. So
            // if they have been deleted, the agent gets a new identity.
            let stored = fs::read_to_string(&path).ok().filter(|_| supervisors.is_dir());
            let identity = match stored.filter(|text| Uuid::try_parse(text).is_ok()) {
                Some(identity) => identity,
                None => {
                    let fresh = Uuid::new_v4().to_string();
                    fs::write(&path, &fresh)?;
                    File::open(&path)?.sync_all()?;
                    fresh
                }
            };
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&supervisors)?;
            File::open(dir)?.sync_all()?;
            Ok(Self { supervisors, identity, _lock: lock })
        };
        open().map_err(|why| unusable(dir, &why))
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The latest under which a controller has welcomed this agent.
    pub fn epoch(&self) -> Option<Epoch> {
        serde_json::from_slice(&fs::read(self.supervisors.with_file_name(EPOCH_FILE)).ok()?).ok()
    }

    pub fn write_epoch(&self, epoch: Epoch) -> io::Result<()> {
        let path = self.supervisors.with_file_name(EPOCH_FILE);
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&epoch)?)?;
        file.sync_all()?;
        fs::rename(draft, path)
    }

    /// The directory that holds every supervisor's.
    pub fn dir(&self) -> &Path {
        &self.supervisors
    }

    pub fn supervisor_dirs(&self) -> Result<Vec<SupervisorDir>, Invalid> {
        let entries =
            fs::read_dir(&self.supervisors).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|why| unusable(&self.supervisors, &why))?;
        let ours = entries
            .iter()
            .filter(|entry| Uuid::try_parse_ascii(entry.file_name().as_encoded_bytes()).is_ok());
        Ok(ours.map(|entry| SupervisorDir(entry.path())).collect())
    }

    /// Chooses a path for a new supervisor's directory, without creating it.
    pub fn new_supervisor_dir(&self) -> SupervisorDir {
        SupervisorDir(self.supervisors.join(Uuid::new_v4().simple().to_string()))
    }
}

impl SupervisorDir {
    /// Creates the directory, and returns its record and the supervisor's end of the control pipe. That
    /// end is opened before the supervisor exists, so a pipe with no reader always means that it is gone.
    pub fn create(&self) -> io::Result<(AttemptRecord, File)> {
        fs::create_dir(&self.0)?;
        let control = self.0.join("control");
        nix::unistd::mkfifo(&control, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let record = AttemptRecord::create(&self.0.join("record"))?;
        let orders = File::options().read(true).write(true).open(control)?;
        Ok((record, orders))
    }

    /// Syncs the directory and its parent, so that the record can be found after a power cut.
    pub fn sync(&self) -> io::Result<()> {
        for dir in self.0.ancestors().take(2) {
            File::open(dir)?.sync_all()?;
        }
        Ok(())
    }

    pub fn record(&self) -> io::Result<AttemptRecord> {
        AttemptRecord::open(&self.0.join("record"))
    }

    /// Opens the agent's end of the control pipe. Returns `None` if the supervisor is gone.
    pub fn control(&self) -> io::Result<Option<File>> {
        let path = self.0.join("control");
        match File::options().write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path) {
            Err(why) if why.raw_os_error() == Some(nix::libc::ENXIO) => Ok(None),
            Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub fn write_pid(&self, pid: Pid) -> io::Result<()> {
        fs::write(self.0.join("pid"), pid.to_string())
    }

    /// Absent once the supervisor has gone, since its id may then be another process's.
    pub fn pid(&self) -> Option<Pid> {
        let pid = fs::read_to_string(self.0.join("pid")).ok()?.parse().ok()?;
        self.control().ok()?.map(|_| Pid::from_raw(pid))
    }

    /// The sample is written over the last, since to replace a file would cost a write to the directory.
    pub fn write_sample(&self, sample: &JobSample) -> io::Result<()> {
        let file =
            File::options().write(true).create(true).truncate(false).open(self.0.join("sample"))?;
        file.write_all_at(&sample.encode_length_delimited_to_vec(), 0)
    }

    /// It may be that of an earlier attempt.
    pub fn read_sample(&self) -> Option<JobSample> {
        JobSample::decode_length_delimited(&fs::read(self.0.join("sample")).ok()?[..]).ok()
    }

    pub fn remove(&self) -> io::Result<()> {
        match fs::remove_dir_all(&self.0) {
            Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}
