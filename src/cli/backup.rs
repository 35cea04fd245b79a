//! `ttctl backup`.

use std::io::{self, Write};
use std::path::Path;

use super::Failure;
use crate::config::shown;
use crate::model::invalid;
use crate::rpc::Client;
use crate::rpc::proto::frame::Frame;

/// The file is private, and replaces an earlier one only once it is whole and on disk.
pub(super) async fn save(mut client: Client, path: &Path) -> Result<(), Failure> {
    let unwritable =
        |why: io::Error| invalid!("cannot write {}: {why}; choose another file", shown(path));
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(unwritable(io::Error::other("it is not a plain file")).into());
    }
    let dir = std::path::absolute(path).map_err(unwritable)?.with_file_name("");
    let mut draft = tempfile::NamedTempFile::new_in(&dir).map_err(unwritable)?;
    let mut frames = client.backup().await?;
    while let Frame::Data(bytes) = client.frame(&mut frames).await? {
        draft.write_all(&bytes).map_err(unwritable)?;
    }
    draft.as_file().sync_all().map_err(unwritable)?;
    draft.persist(path).map_err(|failure| unwritable(failure.error))?;
    Ok(std::fs::File::open(dir).and_then(|dir| dir.sync_all()).map_err(unwritable)?)
}
