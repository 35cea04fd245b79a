//! Results for people and for spreadsheets.

mod chart;
mod jobs;
mod output;
mod rows;
mod summary;
mod table;

pub use chart::{Chart, Marks, svg};
pub use jobs::write_jobs;
pub use output::{print, print_json, progress_bar, remark, write_out};
pub use rows::csv_of;
pub use summary::{comparison, describe_run, thousands};
pub use table::Table;
