//! A job's page. It shows what every user may see, which is neither its script nor its files.

use maud::html;

use super::frame::{Frame, Tab, job_link, with_code};
use super::query::Query;
use crate::controller::dashboard::{Dashboard, JobAnswer};
use crate::model::{Invalid, JobRef, printable};
use crate::report::efficiency::Efficiency;
use crate::report::html::{facts, numbers};
use crate::report::job::{details, expected_start};
use crate::rpc::proto::JobState;
use crate::rpc::{CallError, CallErrorKind};

const MAX_HOLDERS: usize = 50;

pub async fn page(dashboard: &Dashboard, query: &Query) -> Result<String, CallError> {
    let no_such_job = |Invalid(why)| CallError::new(CallErrorKind::NotFound, why);
    let id: JobRef = query.get("id").parse().map_err(no_such_job)?;
    let JobAnswer { explanation: mut answer, is_incomplete } = dashboard.job(id).await?;
    let job = answer.job.unwrap_or_default();
    let clock = answer.clock.unwrap_or_default();
    if is_incomplete {
        answer.outlook.extend(
            expected_start(&job, clock)
                .map(|start| format!("The queue lists it as starting {start}.")),
        );
        answer.outlook.push("The rest is being worked out, and appears here in a moment.".into());
    }
    let remedies: Vec<_> = answer.remedies.into_iter().map(|remedy| remedy.sentence).collect();
    let parts = [
        ("why", "Why it waits", answer.findings),
        ("when", "When it starts", answer.outlook),
        ("sooner", "What would start it sooner", remedies),
    ];
    let mut used = Efficiency::default();
    used.add(&job);
    let content = html! {
        section {
            h1 {
                "Job " (job.id) ": " (printable(&job.name)) " "
                span class=(job.state_name()) { (job.state_name()) }
            }
        }
        @for (id, title, sentences) in parts.iter().filter(|(.., sentences)| !sentences.is_empty()) {
            section id=(id) {
                h2 { (title) }
                ul { @for sentence in sentences { li { (with_code(&printable(sentence))) } } }
            }
        }
        @if !answer.holders.is_empty() {
            section #holders {
                h2 { "In its way" }
                p { @for holder in answer.holders.iter().take(MAX_HOLDERS) { a href=(job_link(holder)) { (holder) } " " } }
            }
        }
        div.pair #record {
            section #details { (facts(&details(&job, clock))) }
            @if used.jobs > 0 {
                section #efficiency {
                    h2 { "How well it used its lease" }
                    (numbers(&used.table(), 1))
                    @for advice in used.advice(job.state() == JobState::Completed) { p { (advice) } }
                }
            }
        }
    };
    Ok(Frame::new(Tab::None, &format!("Job {id} · ttcc")).around(content))
}
