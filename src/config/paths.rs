//! Where things are kept when nobody says otherwise.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

const SYSTEM_STATE: &str = "/var/lib/ttcc";
const SYSTEM_SOCKET: &str = "/run/ttcc/ttccd.sock";

/// The state directory of a daemon that this user runs.
pub fn state_dir() -> PathBuf {
    user_state_dir().unwrap_or_else(|| SYSTEM_STATE.into())
}

/// The sockets that a client tries, in order. A daemon that this user runs listens on the first.
///
/// A user's socket is not under `XDG_RUNTIME_DIR`, which is removed when they log out.
pub fn sockets() -> Vec<PathBuf> {
    let own = user_state_dir().map(|dir| dir.join("ttccd.sock"));
    own.into_iter().chain([SYSTEM_SOCKET.into()]).collect()
}

/// Creates a directory that others can pass through, whatever the umask, to reach a socket in it.
/// One that exists is left as it is.
pub fn create_public_dir(dir: &Path) -> io::Result<()> {
    if dir.as_os_str().is_empty() || dir.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(dir)?;
    fs::set_permissions(dir, Permissions::from_mode(0o755))
}

/// Returns this user's own state directory. Root has none, and uses the system's.
fn user_state_dir() -> Option<PathBuf> {
    let uid = Some(Uid::effective()).filter(|uid| !uid.is_root())?;
    let absolute =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || absolute("HOME").or_else(|| Some(User::from_uid(uid).ok()??.dir));
    let base = absolute("XDG_STATE_HOME").or_else(|| Some(home()?.join(".local/state")))?;
    Some(base.join("ttcc"))
}

/// Opens a file to read it, unless it is a pipe, a device or the like. Those are not even opened: a
/// job that waits for its pipe to have a reader would go on, and die of SIGPIPE when we closed it.
pub fn open_plain_file(path: &Path) -> io::Result<std::fs::File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    std::fs::File::open(path)
}
