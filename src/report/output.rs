//! Results to standard output, everything else to standard error. Neither panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::model::{Invalid, invalid};

/// A reader that has seen enough, as `head` has, is no failure.
pub fn write_out(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Invalid> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => {
            Err(invalid!("cannot write the output: {why}"))
        }
        _ => Ok(()),
    }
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

/// Shown only if standard error is a terminal.
pub fn progress_bar(doing: &'static str, steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(steps).with_message(doing).with_style(style)
}

/// One line on standard error.
pub fn remark(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}
