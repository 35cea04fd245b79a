//! The options that reach the scheduler just as the user gave them.
//!
//! [`JobOptions`] is the one declaration for `ttctl submit`, `#TTCC` lines under `sbatch`, trace
//! columns and `--json`. A field's doc comment is its help text, and its name is its JSON key.
//! `docs/architecture.md` lists the steps for adding one.

use super::{Invalid, parse_flag};

// This has no doc comment, since clap would print one as the description of `ttctl submit`.
#[derive(Debug, Clone, Default, PartialEq, clap::Args, serde::Serialize)]
#[group(skip)]
pub struct JobOptions {
    /// It checkpoints on its signal, so it may be restarted on hardware that it prefers
    #[arg(long, help_heading = "Scheduling")]
    pub movable: bool,
}

/// An option's column in a native trace.
pub struct OptionColumn {
    pub heading: &'static str,
    /// Sets the option from a cell that is not empty.
    pub read: fn(&mut JobOptions, &str) -> Result<(), Invalid>,
    /// The cell, which is absent where the option has its default.
    pub write: fn(&JobOptions) -> Option<String>,
}

impl JobOptions {
    pub const COLUMNS: &[OptionColumn] = &[OptionColumn {
        heading: "movable",
        read: |options, cell| {
            options.movable = parse_flag(cell)?;
            Ok(())
        },
        write: |options| options.movable.then(|| "true".into()),
    }];

    /// These options, with the value from `base` for each that is not given here.
    pub fn over(self, base: Self) -> Self {
        Self { movable: self.movable || base.movable }
    }
}
