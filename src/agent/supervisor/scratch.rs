//! A supervisor's directory in `/tmp`, for its attempt's script and `TMPDIR`.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown,
};
use std::path::{Path, PathBuf};

use nix::unistd::Uid;

use crate::agent::user::Identity;
use crate::model::AttemptId;
use crate::rpc::proto::Launch;

/// The directory is removed when this is dropped. Only the supervisor can write to it, since
/// interpreters look for modules beside a script.
pub struct Scratch {
    pub dir: PathBuf,
    spare: Option<SpareTmp>,
}

/// The last attempt's `TMPDIR`, which it left empty. The same user's next attempt can have it.
struct SpareTmp {
    path: PathBuf,
    owner: Uid,
}

impl Scratch {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir, spare: None }
    }

    /// The directory in which to make one for `owner`. Our own `TMPDIR` may be closed to another user.
    pub fn base_for(owner: &Identity) -> PathBuf {
        let own = Some(std::env::temp_dir()).filter(|dir| {
            owner.uid().is_none()
                || dir.ancestors().all(|dir| dir.metadata().is_ok_and(|dir| dir.mode() & 1 == 1))
        });
        own.unwrap_or("/tmp".into())
    }

    /// Makes the attempt's `TMPDIR` and script, in the `last` attempt's directory if that is still usable.
    pub fn prepare(last: Option<Self>, launch: &Launch, owner: &Identity) -> io::Result<Self> {
        let base = Self::base_for(owner);
        let last = last.and_then(|last| match &last.spare {
            Some(spare) if spare.owner != owner.ids().0 => last.without_spare(),
            _ => Some(last),
        });
        let reusable = last.filter(|last| last.dir.parent() == Some(&base) && last.is_ours());
        let mut scratch = match reusable {
            Some(last) => last,
            None => {
                let dir = tempfile::Builder::new().prefix("ttcc-job-").tempdir_in(base)?;
                let new = Self::at(dir.keep());
                fs::set_permissions(&new.dir, Permissions::from_mode(0o711))?;
                new
            }
        };
        if let Some(spare) = scratch.spare.take() {
            fs::rename(spare.path, scratch.tmp(launch))?;
        } else {
            fs::DirBuilder::new().mode(0o700).create(scratch.tmp(launch))?;
            chown(scratch.tmp(launch), owner.uid(), None)?;
        }
        if let Some(script) = &launch.script {
            let mut file =
                File::options().write(true).create_new(true).mode(0o500).open(scratch.script())?;
            file.write_all(script)?;
            fchown(&file, owner.uid(), None)?;
        }
        Ok(scratch)
    }

    /// Keeps the directory for the next attempt, if this one left its `TMPDIR` as it found it. Otherwise
    /// removes the whole directory and returns `None`.
    pub fn emptied(mut self, launch: &Launch, owner: Uid) -> Option<Self> {
        let tmp = self.tmp(launch);
        let private = fs::symlink_metadata(&tmp)
            .is_ok_and(|found| found.mode() == nix::libc::S_IFDIR | 0o700);
        let empty = || fs::read_dir(&tmp).is_ok_and(|mut entries| entries.next().is_none());
        if !(self.is_ours() && private && empty()) {
            return None;
        }
        if launch.script.is_some() {
            fs::remove_file(self.script()).ok()?;
        }
        self.spare = Some(SpareTmp { path: tmp, owner });
        Some(self)
    }

    /// Removes the spare `TMPDIR`. If that fails, removes the whole directory and returns `None`.
    pub fn without_spare(mut self) -> Option<Self> {
        if let Some(spare) = self.spare.take() {
            fs::remove_dir(spare.path).ok()?;
        }
        Some(self)
    }

    /// After a reboot, or a sweep of `/tmp`, the name may be someone else's.
    fn is_ours(&self) -> bool {
        fs::symlink_metadata(&self.dir)
            .is_ok_and(|found| found.is_dir() && found.uid() == Uid::effective().as_raw())
    }

    pub fn script(&self) -> PathBuf {
        self.dir.join("script")
    }

    pub fn tmp(&self, launch: &Launch) -> PathBuf {
        self.dir.join(AttemptId::from(launch.attempt).to_string())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.is_ours() && fs::remove_dir_all(&self.dir).is_err() && !Uid::effective().is_root() {
            make_writable(&self.dir);
            _ = fs::remove_dir_all(&self.dir);
        }
    }
}

/// Some tools leave read-only directories, which only root can empty.
fn make_writable(top: &Path) {
    let mut dirs = vec![top.to_owned()];
    while let Some(dir) = dirs.pop() {
        _ = fs::set_permissions(&dir, Permissions::from_mode(0o700));
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        dirs.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
}
