//! Lists of jobs. On a phone each row becomes a few lines, with the columns' names in them.

use maud::{Markup, html};

use super::frame::{job_link, with_code};
use crate::controller::dashboard::Stage;
use crate::model::{Millis, Time, printable};
use crate::report::efficiency::{Efficiency, percent};
use crate::report::job::{self as text, brief_moment, shortened};
use crate::rpc::proto::{Clock, Job};

struct Column {
    title: &'static str,
    /// For the style sheet. A cell of the class `labelled` has its title beside it on a phone.
    class: &'static str,
    cell: fn(&Job, Clock) -> Markup,
}

const fn labelled(title: &'static str, cell: fn(&Job, Clock) -> Markup) -> Column {
    Column { title, class: "labelled", cell }
}

fn plain(text: impl ToString) -> Markup {
    html! { (printable(&text.to_string())) }
}

const JOB: Column = Column {
    title: "Job",
    class: "id",
    cell: |job, _| {
        let tasks =
            job.array.as_ref().map(|it| if job.has_ended() { &it.dropped } else { &it.pending });
        html! { a href=(job_link(&job.id)) {
            (job.id) @if let Some(tasks) = tasks { "_[" (shortened(tasks)) "]" }
        } }
    },
};
const NAME: Column = Column { title: "Name", class: "name", cell: |job, _| plain(&job.name) };
const USER: Column = labelled("User", |job, _| plain(&job.user));
const ACCOUNT: Column =
    labelled("Account", |job, _| plain(job.charged_account.as_deref().unwrap_or(job.account())));
const GPUS: Column = labelled("GPUs", |job, _| plain(text::gpus(job)));
const LIMIT: Column = labelled("Limit", |job, _| {
    let limit = job.attempt_limit_ms.or(job.time_limit_ms);
    limit.map_or(plain("none"), |limit| plain(Millis(limit)))
});
const START: Column =
    labelled("Start", |job, clock| plain(text::expected_start(job, clock).unwrap_or_default()));
const RAN: Column =
    labelled("Ran for", |job, clock| text::ran(job, clock).map(plain).unwrap_or_default());
const NODES: Column = labelled("Nodes", |job, _| plain(shortened(&text::nodes(job))));
const STATE: Column = Column {
    title: "State",
    class: "state",
    cell: |job, _| html! { span class=(job.state_name()) { (job.state_name()) } },
};
const ENDED: Column = labelled("Ended", |job, clock| {
    job.finished_ms.map(|end| plain(brief_moment(Time(end), clock))).unwrap_or_default()
});
const USED: Column = labelled("Used", |job, _| {
    let mut used = Efficiency::default();
    used.add(job);
    let shares = [
        ("GPU", used.gpu_efficiency),
        ("CPU", used.cpu_efficiency),
        ("memory", used.memory_efficiency),
    ];
    let known =
        shares.into_iter().filter_map(|(what, share)| Some(format!("{what} {}", percent(share?))));
    plain(known.collect::<Vec<_>>().join(", "))
});
const REASON: Column =
    Column { title: "Reason", class: "reason", cell: |job, _| with_code(&printable(job.reason())) };

/// `list` is the name of the list on its page. With it each row gets an id, by which an update keeps the row.
/// A column that would be empty is left out.
pub fn job_table(list: &str, stage: Stage, jobs: &[Job], clock: Clock) -> Markup {
    let columns: &[Column] = match stage {
        Stage::Waiting => &[JOB, NAME, USER, GPUS, LIMIT, START, REASON],
        Stage::Running => &[JOB, NAME, USER, GPUS, LIMIT, RAN, NODES, USED, REASON],
        Stage::Ended => &[JOB, NAME, STATE, USER, ACCOUNT, GPUS, ENDED, RAN, USED, REASON],
    };
    let has_values =
        |column: &&Column| jobs.iter().any(|job| !(column.cell)(job, clock).0.is_empty());
    let columns: Vec<_> = columns.iter().filter(has_values).collect();
    html! {
        @if jobs.is_empty() {
            p.soft { "None." }
        } @else {
            div.scroll { table.jobs {
                thead { tr { @for column in &columns { th { (column.title) } } } }
                tbody { @for job in jobs {
                    tr id={ (list) "-" (job.id) } { @for column in &columns {
                        td class=(column.class) data-title=(column.title) { ((column.cell)(job, clock)) }
                    } }
                } }
            } }
        }
    }
}
