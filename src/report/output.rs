//! Results to standard output, everything else to standard error. Neither panics on a closed pipe.

use std::fmt::Display;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::config::shown;
use crate::model::{Invalid, invalid};

/// Writes to standard output. A reader that has closed the pipe, as `head` does, is not a failure.
pub fn write_out(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Invalid> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => {
            Err(invalid!("cannot write the output: {why}"))
        }
        _ => Ok(()),
    }
}

/// Writes a file whole or not at all, gzipped if its name ends in `.gz`. `-` is standard output.
pub fn save(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Invalid> {
    if path == Path::new("-") {
        return write_out(write);
    }
    let fill = |file: &File| {
        let mut out = BufWriter::new(file);
        if path.extension().is_some_and(|extension| extension == "gz") {
            let mut zipped = BufWriter::new(GzEncoder::new(&mut out, Compression::fast()));
            write(&mut zipped)?;
            zipped.into_inner()?.finish()?;
        } else {
            write(&mut out)?;
        }
        out.flush()
    };
    let save = || {
        // A device, a pipe or a link is written through, and not replaced.
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return fill(&File::create(path)?);
        }
        let dir = std::path::absolute(path)?.with_file_name("");
        let draft =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(dir);
        let draft = draft.map_err(|why| match why.kind() {
            io::ErrorKind::NotFound => io::Error::other("its directory does not exist"),
            kind => kind.into(),
        })?;
        fill(draft.as_file())?;
        draft.persist(path)?;
        Ok(())
    };
    save().map_err(|why| invalid!("cannot write {}: {why}; choose another file", shown(path)))
}

pub fn print(text: impl Display) -> Result<(), Invalid> {
    write_out(|out| write!(out, "{text}"))
}

pub fn print_json(value: &impl Serialize) -> Result<(), Invalid> {
    write_out(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Makes a progress bar, which is shown only if standard error is a terminal.
pub fn progress_bar(doing: &'static str, steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(steps).with_message(doing).with_style(style)
}

/// Prints one line on standard error.
pub fn remark(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}
