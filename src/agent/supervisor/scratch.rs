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

/// Removed when dropped. Only we can write to it, since interpreters look for modules beside a script.
pub struct Scratch {
    pub dir: PathBuf,
    /// The last attempt's `TMPDIR`, which it left as it found it, and whose that is.
    spare: Option<(PathBuf, Uid)>,
}

impl Scratch {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir, spare: None }
    }

    /// `last` is used again if it will do.
    pub fn prepare(last: Option<Self>, launch: &Launch, owner: &Identity) -> io::Result<Self> {
        // Our own TMPDIR may be closed to another user.
        let own = Some(std::env::temp_dir()).filter(|dir| {
            owner.uid().is_none()
                || dir.ancestors().all(|dir| dir.metadata().is_ok_and(|dir| dir.mode() & 1 == 1))
        });
        let base = own.unwrap_or("/tmp".into());
        let last = last.and_then(|last| match &last.spare {
            Some((_, uid)) if *uid != owner.ids().0 => last.without_spare(),
            _ => Some(last),
        });
        let mut scratch = match last
            .filter(|last| last.dir.parent() == Some(&base) && last.is_ours())
        {
            Some(last) => last,
            None => {
                let new =
                    Self::at(tempfile::Builder::new().prefix("ttcc-job-").tempdir_in(base)?.keep());
                fs::set_permissions(&new.dir, Permissions::from_mode(0o711)).map(|()| new)?
            }
        };
        if let Some((spare, _)) = scratch.spare.take() {
            fs::rename(spare, scratch.tmp(launch))?;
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

    /// Absent, and removed whole, unless the attempt left its `TMPDIR` as it found it.
    pub fn emptied(mut self, launch: &Launch, owner: Uid) -> Option<Self> {
        let (tmp, script_gone) = (self.tmp(launch), || {
            launch.script.is_none() || fs::remove_file(self.script()).is_ok()
        });
        let private = fs::symlink_metadata(&tmp)
            .is_ok_and(|found| found.mode() == nix::libc::S_IFDIR | 0o700);
        let empty = || fs::read_dir(&tmp).is_ok_and(|mut entries| entries.next().is_none());
        (self.is_ours() && private && empty() && script_gone()).then_some(())?;
        self.spare = Some((tmp, owner));
        Some(self)
    }

    pub fn without_spare(mut self) -> Option<Self> {
        self.spare.take().is_none_or(|(spare, _)| fs::remove_dir(spare).is_ok()).then_some(self)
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
