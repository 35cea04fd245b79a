//! Results for people and for spreadsheets.

mod chart;
pub mod efficiency;
mod history;
pub mod html;
pub mod job;
mod jobs;
mod output;
mod page;
mod rows;
pub mod shares;
mod sorter;
mod summary;
mod table;
mod trace;
pub mod usage;
mod users;
mod verdict;

pub use chart::{Chart, Marks, svg};
pub use history::History;
pub use jobs::{inert, write_attempts, write_jobs};
pub use output::{print, print_json, progress_bar, remark, save, write_out};
pub use page::{Page, PolicyRun};
pub use rows::csv_of;
pub use sorter::{SortKey, Sorter, StreamedList};
pub use summary::{comparison, comparison_table, counted, describe_run, describe_trace, thousands};
pub use table::{CellStyler, Columns, Row, Shrink, Table};
pub use trace::{TraceWriter, write_trace};
pub use users::write_users;
