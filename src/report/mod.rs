//! Results for people and for spreadsheets.

mod jobs;
mod output;
mod summary;
mod table;

pub use jobs::write_jobs;
pub use output::{print, print_json, remark, write_out};
pub use summary::{comparison, describe_run};
pub use table::Table;
