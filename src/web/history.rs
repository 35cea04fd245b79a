//! The jobs that have ended.

use maud::html;

use super::frame::{Frame, Tab, coverage_note};
use super::job_table::job_table;
use super::period::{Period, date_inputs, preset_links};
use super::query::{MAX_VALUE_CHARS, Query};
use crate::controller::dashboard::{Dashboard, Filter, JOBS_SHOWN, Stage};
use crate::model::{Invalid, JobState, Time, invalid, quoted, suggestion};
use crate::report::counted;
use crate::rpc::CallError;

const LIST: &str = "ended";
/// It stands for every state but the first.
const UNSUCCESSFUL: &str = "unsuccessful";
const STATES: [JobState; 7] = [
    JobState::Completed,
    JobState::Failed,
    JobState::Cancelled,
    JobState::Timeout,
    JobState::OutOfMemory,
    JobState::NodeFail,
    JobState::Preempted,
];

fn key_of(state: JobState) -> String {
    state.to_string().to_lowercase()
}

fn states_called(key: &str) -> Result<Vec<JobState>, Invalid> {
    let keys = STATES.map(key_of);
    match (key, keys.iter().position(|known| known == key)) {
        ("", _) => Ok(Vec::new()),
        (UNSUCCESSFUL, _) => Ok(STATES[1..].into()),
        (_, Some(at)) => Ok(vec![STATES[at]]),
        _ => {
            let remedy = suggestion(key, keys.iter().map(String::as_str).chain([UNSUCCESSFUL]));
            Err(invalid!("{} is not a state in which a job ends: {remedy}", quoted(key)))
        }
    }
}

pub async fn page(dashboard: &Dashboard, query: &Query) -> Result<String, CallError> {
    let clock = dashboard.clock().await?;
    let period = Period::read(query, "", Time(clock.now_ms))?;
    let state = query.get("state").to_lowercase();
    let filter = Filter {
        text: query.get("name").into(),
        user: query.get("user").into(),
        account: query.get("account").into(),
        states: states_called(&state)?,
        ended: period.as_ref().map(|period| period.times.clone()),
    };
    let skipped = query.skipped(LIST);
    let found = dashboard.search(Stage::Ended, filter, skipped).await?;
    let content = html! {
        section #filters {
            (preset_links(query, ""))
            form.filters action="history" {
                @for (name, title) in [("user", "User"), ("account", "Account"), ("name", "Name")] {
                    label { (title) input name=(name) value=(query.get(name)) maxlength=(MAX_VALUE_CHARS) autocapitalize="none"; }
                }
                label { "State" select name="state" {
                    option value="" { "any" }
                    @for key in [UNSUCCESSFUL.into()].into_iter().chain(STATES.map(key_of)) {
                        option value=(key) selected[key == state] { (key.replace('_', " ")) }
                    }
                } }
                (date_inputs(period.as_ref()))
                button { "Show" }
            }
        }
        section id=(LIST) {
            h2 {
                (counted(found.count as u64, "job")) " ended"
                @if let Some(period) = &period { " " (period.in_words()) }
                " " small { "The latest is first. Used is the part of its lease that a job kept busy." }
            }
            (coverage_note(found.coverage))
            (job_table(LIST, Stage::Ended, &found.jobs, clock))
            (query.page_links(LIST, JOBS_SHOWN, found.count.saturating_sub(skipped) > JOBS_SHOWN))
        }
    };
    Ok(Frame::new(Tab::History, "History · ttcc").around(content))
}
