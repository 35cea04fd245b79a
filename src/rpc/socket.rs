//! The Unix socket on which a daemon meets its local users.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Uid;
use tokio::net::UnixListener;
use tokio::sync::mpsc::Sender;

use super::Connection;
use crate::config::{paths, shown};
use crate::model::{Invalid, invalid};

/// The size of `sun_path`, less its NUL.
const MAX_PATH_BYTES: usize = 107;

/// Reads a socket's address: a path, with or without `unix:`.
pub fn socket_path(text: &str) -> Result<PathBuf, Invalid> {
    let path = text.strip_prefix("unix://").or(text.strip_prefix("unix:")).unwrap_or(text);
    match path.len() {
        1..=MAX_PATH_BYTES => Ok(path.into()),
        _ => Err(invalid!("a socket's path has 1 to {MAX_PATH_BYTES} bytes: choose another")),
    }
}

/// A bound Unix socket. Dropping it removes the socket's file.
pub struct Listener {
    listener: UnixListener,
    path: PathBuf,
}

impl Listener {
    /// Checks that `path` can be bound, and clears away a dead daemon's socket.
    pub fn prepare(path: &Path) -> Result<(), Invalid> {
        let Ok(found) = fs::symlink_metadata(path) else {
            let parent = path.parent().unwrap_or(path);
            return paths::create_public_dir(parent).map_err(|why| unusable(path, why));
        };
        if !found.file_type().is_socket() {
            return Err(unusable(path, "something that is not a socket is there"));
        }
        match std::os::unix::net::UnixStream::connect(path) {
            Ok(_) => Err(unusable(path, "another daemon is listening there")),
            Err(why) if why.kind() != io::ErrorKind::ConnectionRefused => Err(unusable(path, why)),
            Err(_) => fs::remove_file(path).map_err(|why| unusable(path, why)),
        }
    }

    /// Root's socket is open to every local user. Anyone else can run only their own jobs, so
    /// theirs is private.
    pub fn bind(path: &Path) -> Result<Self, Invalid> {
        let listener = UnixListener::bind(path).map_err(|why| unusable(path, why))?;
        let bound = Self { listener, path: path.into() };
        let mode = if Uid::effective().is_root() { 0o666 } else { 0o600 };
        fs::set_permissions(path, Permissions::from_mode(mode))
            .map_err(|why| unusable(path, why))?;
        Ok(bound)
    }

    /// Hands each connection to `serve`, for ever.
    pub async fn run(&self, serve: &Sender<Connection>) -> Infallible {
        loop {
            match self.listener.accept().await.and_then(|(stream, _)| Connection::local(stream)) {
                Ok(connection) => _ = serve.send(connection).await,
                Err(why) => {
                    tracing::warn!("cannot accept a connection: {why}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Invalid {
    invalid!("cannot listen on {}: {why}; choose another path with --socket", shown(path))
}
