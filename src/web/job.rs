//! A job's page. It shows what every user may see, which is neither its script nor its files.

use std::time::Duration;

use maud::{Markup, html};

use super::{frame, job_link, parameter};
use crate::controller::{Forecaster, Subject};
use crate::model::{Caller, printable};
use crate::report::html::facts;
use crate::report::job::details;
use crate::rpc::CallError;

/// A page must come quickly, so it looks less far ahead than `ttctl why`.
const EXPLAIN_TIME: Duration = Duration::from_millis(500);

pub async fn page(forecaster: &Forecaster, query: &str) -> Result<String, CallError> {
    let id = parameter(query, "id").unwrap_or_default().parse()?;
    let answer = forecaster.explain(Caller::nobody(), Subject::Job(id), EXPLAIN_TIME).await?;
    let job = answer.job.unwrap_or_default();
    let remedies: Vec<_> = answer.remedies.into_iter().map(|remedy| remedy.sentence).collect();
    let parts = [
        ("Why it waits", answer.findings),
        ("When it starts", answer.outlook),
        ("What would start it sooner", remedies),
    ];
    let content = html! {
        section {
            h1 {
                "Job " (job.id) ": " (printable(&job.name)) " "
                span class=(job.state_name()) { (job.state_name()) }
            }
        }
        @for (title, sentences) in parts.iter().filter(|(_, sentences)| !sentences.is_empty()) {
            section {
                h2 { (title) }
                ul { @for sentence in sentences { li { (with_code(&printable(sentence))) } } }
            }
        }
        @if !answer.holders.is_empty() {
            section {
                h2 { "In its way" }
                p {
                    @for holder in answer.holders.iter().take(50) {
                        a href=(job_link(holder)) { (holder) } " "
                    }
                }
            }
        }
        section { (facts(&details(&job, answer.clock.unwrap_or_default()))) }
    };
    Ok(frame(&format!("Job {id} · ttcc"), "", content))
}

/// Renders the parts of a sentence that are between backticks as code.
fn with_code(sentence: &str) -> Markup {
    html! {
        @for (index, part) in sentence.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
