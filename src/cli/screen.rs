//! Tables on a terminal: fitted to it, in colour, and drawn again and again.

use std::io::IsTerminal;
use std::time::Duration;

use super::Failure;
use crate::model::{Invalid, Millis, invalid};
use crate::report::{CellStyler, Shrink, Table, print, thousands};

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
    pub async fn show(
        &self,
        shrink: &[Shrink],
        mut draw: impl AsyncFnMut() -> Result<Option<Table>, Failure>,
    ) -> Result<(), Failure> {
        let colour =
            is_capable() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        loop {
            match draw().await {
                Ok(Some(table)) => {
                    self.print(table.painted(colour.then_some(by_state as CellStyler)), shrink)?
                }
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

    fn print(&self, mut table: Table, shrink: &[Shrink]) -> Result<(), Invalid> {
        let mut more = 0;
        if let Some((columns, rows)) = size() {
            if self.watch.is_some() {
                more = table.truncate(rows.saturating_sub(3).max(1));
            }
            if !self.wide {
                table = table.fitted(columns, shrink);
            }
        }
        let more =
            if more > 0 { format!("and {} more\n", thousands(more as u64)) } else { String::new() };
        print(format_args!("{}{table}{more}", self.clear()))
    }
}

/// Whether standard output has been closed at its other end, as when `head` has seen enough.
fn reader_has_gone() -> bool {
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    use std::os::fd::AsFd;
    poll(&mut [PollFd::new(std::io::stdout().as_fd(), PollFlags::empty())], PollTimeout::ZERO)
        != Ok(0)
}
