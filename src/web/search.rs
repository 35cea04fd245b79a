//! The jobs that have an id, a user, or some text in their names.

use maud::html;

use super::frame::{Frame, Tab, coverage_note};
use super::job_table::job_table;
use super::query::Query;
use crate::controller::dashboard::{Dashboard, Filter, JOBS_SHOWN, Stage};
use crate::report::thousands;
use crate::rpc::CallError;
use crate::rpc::proto::{Job, JobState};

const LISTS: [(Stage, &str, &str); 3] = [
    (Stage::Running, "running", "Running"),
    (Stage::Waiting, "waiting", "Waiting"),
    (Stage::Ended, "ended", "Ended"),
];

fn stage_of(job: &Job) -> Stage {
    match job.state() {
        JobState::Pending => Stage::Waiting,
        JobState::Running => Stage::Running,
        _ => Stage::Ended,
    }
}

pub async fn page(dashboard: &Dashboard, text: &str, query: &Query) -> Result<String, CallError> {
    let clock = dashboard.clock().await?;
    let with_the_id = match text.parse() {
        Ok(id) => dashboard.find(id).await?,
        Err(_) => None,
    };
    let mut lists = Vec::new();
    for (stage, list, _) in LISTS {
        let filter = Filter { text: text.into(), ..Filter::default() };
        lists.push(dashboard.search(stage, filter, query.skipped(list)).await?);
    }
    let content = html! {
        (coverage_note(lists[0].coverage))
        @if let Some(job) = with_the_id {
            section #exact { h2 { "The job with that id" } (job_table("exact", stage_of(&job), &[job], clock)) }
        }
        @for ((stage, list, title), found) in LISTS.into_iter().zip(&lists) {
            section id=(list) {
                h2 { (title) " " small { (thousands(found.count as u64)) " of that user or name" } }
                (job_table(list, stage, &found.jobs, clock))
                (query.page_links(list, JOBS_SHOWN, found.count.saturating_sub(query.skipped(list)) > JOBS_SHOWN))
            }
        }
    };
    Ok(Frame::new(Tab::None, &format!("{text} · ttcc")).searching(text).around(content))
}
