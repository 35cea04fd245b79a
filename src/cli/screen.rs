//! Tables on a terminal: fitted to it, in colour, and drawn again and again.

use std::io::{self, IsTerminal};
use std::time::Duration;

use super::Failure;
use crate::model::{Invalid, Millis, invalid};
use crate::report::{CellStyler, Columns, Row, Shrink, Table, print, thousands, write_out};

// The options that say how a listing is shown. A doc comment here would become help text.
#[derive(clap::Args, Default)]
pub struct DisplayOptions {
    /// Show it afresh every 2s, or as often as this says, until interrupted
    #[arg(long, short, value_name = "EVERY", num_args = 0..=1, default_missing_value = "2s", value_parser = interval)]
    watch: Option<Millis>,
    /// On a terminal, keep every column whole
    #[arg(long)]
    wide: bool,
}

/// A table whose rows are read while it is printed.
pub struct Listing {
    pub columns: Columns,
    pub length: usize,
    pub rows: Box<dyn Iterator<Item = io::Result<Row>>>,
}

impl From<Table> for Listing {
    fn from(table: Table) -> Self {
        let (columns, rows) = table.into_parts();
        Self { columns, length: rows.len(), rows: Box::new(rows.into_iter().map(Ok)) }
    }
}

fn interval(text: &str) -> Result<Millis, Invalid> {
    let every = Millis::parse_in(text, Millis::secs(1))?;
    if every < Millis(100) {
        return Err(invalid!("that is too often: use 0.1s or more"));
    }
    Ok(every)
}

/// Returns the terminal's columns and rows, if standard output is a terminal that knows its size.
fn size() -> Option<(usize, usize)> {
    let size =
        rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_col > 0)?;
    Some((size.ws_col.into(), size.ws_row.into()))
}

/// Whether standard output is a terminal that understands escape codes.
fn is_capable() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}

fn by_state(heading: &str, cell: &str) -> Option<&'static str> {
    match cell {
        _ if heading != "STATE" => None,
        "RUNNING" | "UP" => Some("32"),
        "PENDING" | "DRAINING" | "DRAINED" => Some("33"),
        "COMPLETED" | "CANCELLED" => Some("2"),
        _ => Some("31"),
    }
}

impl DisplayOptions {
    /// Prints the table that `draw` returns, once or, with `--watch`, until interrupted. `draw`
    /// returns `None` if it has printed its own output.
    pub async fn show<T: Into<Listing>>(
        &self,
        shrink: &[Shrink],
        mut draw: impl AsyncFnMut() -> Result<Option<T>, Failure>,
    ) -> Result<(), Failure> {
        let colour =
            is_capable() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        loop {
            match draw().await {
                Ok(Some(table)) => self.print(table.into(), colour.then_some(by_state), shrink)?,
                Ok(None) => {}
                Err(Failure::Client(why)) if self.watch.is_some() => {
                    print(format_args!("{}{why}\n", self.clear()))?
                }
                Err(other) => return Err(other),
            }
            let Some(every) = self.watch.filter(|_| !reader_has_gone()) else { return Ok(()) };
            tokio::time::sleep(Duration::from(every)).await;
        }
    }

    fn clear(&self) -> &'static str {
        if self.watch.is_some() && is_capable() { "\x1b[H\x1b[J" } else { "" }
    }

    fn print(
        &self,
        listing: Listing,
        paint: Option<CellStyler>,
        shrink: &[Shrink],
    ) -> Result<(), Invalid> {
        let Listing { mut columns, length, mut rows } = listing;
        write_out(|out| {
            let mut more = 0;
            if let Some((width, height)) = size() {
                if self.watch.is_some() {
                    let first: Vec<_> =
                        rows.take(height.saturating_sub(3).max(1)).collect::<io::Result<_>>()?;
                    more = length - first.len();
                    columns = columns.for_only(&first);
                    rows = Box::new(first.into_iter().map(Ok));
                }
                if !self.wide {
                    columns = columns.fitted(width, shrink);
                }
            }
            let columns = columns.painted(paint);
            writeln!(out, "{}{}", self.clear(), columns.heading_line())?;
            for row in rows {
                writeln!(out, "{}", columns.line(&row?))?;
            }
            if more > 0 {
                writeln!(out, "and {} more", thousands(more as u64))?;
            }
            Ok(())
        })
    }
}

/// Whether standard output has been closed at its other end, as when `head` has seen enough.
fn reader_has_gone() -> bool {
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    use std::os::fd::AsFd;
    poll(&mut [PollFd::new(std::io::stdout().as_fd(), PollFlags::empty())], PollTimeout::ZERO)
        != Ok(0)
}
