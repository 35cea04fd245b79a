//! An attempt's directory in `/tmp`: its script, and its own `TMPDIR`.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown,
};
use std::path::{Path, PathBuf};

use nix::unistd::Uid;

use crate::agent::user::Identity;

/// Removed when dropped. Only we can write to it, since interpreters look for modules beside a script.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn create(script: Option<&[u8]>, owner: &Identity) -> io::Result<Self> {
        // Our own TMPDIR may be closed to another user.
        let own = Some(std::env::temp_dir()).filter(|dir| {
            owner.uid().is_none()
                || dir.ancestors().all(|dir| dir.metadata().is_ok_and(|dir| dir.mode() & 1 == 1))
        });
        let base = own.unwrap_or("/tmp".into());
        let scratch = Self(tempfile::Builder::new().prefix("ttcc-job-").tempdir_in(base)?.keep());
        fs::DirBuilder::new().mode(0o700).create(scratch.tmp())?;
        chown(scratch.tmp(), owner.uid(), None)?;
        if let Some(script) = script {
            let mut file =
                File::options().write(true).create_new(true).mode(0o500).open(scratch.script())?;
            file.write_all(script)?;
            fchown(&file, owner.uid(), None)?;
        }
        fs::set_permissions(&scratch.0, Permissions::from_mode(0o711))?;
        Ok(scratch)
    }

    pub fn script(&self) -> PathBuf {
        self.0.join("script")
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // After a reboot the name may be someone else's.
        let ours = fs::symlink_metadata(&self.0)
            .is_ok_and(|found| found.uid() == Uid::effective().as_raw());
        if ours && fs::remove_dir_all(&self.0).is_err() && !Uid::effective().is_root() {
            open_up(&self.0);
            _ = fs::remove_dir_all(&self.0);
        }
    }
}

/// Some tools leave read-only directories, which only root can empty.
fn open_up(top: &Path) {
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
