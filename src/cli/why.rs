//! `ttctl why`, and `ttctl submit --dry-run`.

use serde_json::json;

use super::json::Decimal;
use crate::model::{Invalid, Time, printable, quoted};
use crate::report::job::moment;
use crate::report::{print, print_json};
use crate::rpc::proto::{Explanation, Job, JobState};

pub fn tell(answer: &Explanation, dry_run: bool, as_json: bool) -> Result<(), Invalid> {
    let job = answer.job.clone().unwrap_or_default();
    let clock = answer.clock.unwrap_or_default();
    super::warn(&answer.warnings);
    if as_json {
        let remedies = answer.remedies.iter().map(
            |it| json!({ "option": it.option, "start": Decimal(it.start_ms), "text": it.sentence }),
        );
        return print_json(&json!({
            "id": (!dry_run).then_some(&job.id),
            "state": (!dry_run).then(|| job.state_name()),
            "cause": answer.cause,
            "reason": job.reason.as_ref().filter(|_| !dry_run || answer.cause.is_some()),
            "findings": answer.findings,
            "holders": answer.holders,
            "jobs_ahead": answer.jobs_ahead,
            "standing": answer.standing,
            "standing_in_account": answer.standing_in_account,
            "expected_start": job.expected_start_ms.map(Decimal),
            "guaranteed_start": job.guaranteed_start_ms.map(Decimal),
            "outlook": answer.outlook,
            "remedies": remedies.collect::<Vec<_>>(),
        }));
    }
    let mut text = printable(&heading(answer, &job, dry_run)).into_owned() + "\n";
    let start = job
        .expected_start_ms
        .filter(|&start| start > clock.now_ms)
        .map(|start| format!("Start: {}", moment(Time(start), clock)));
    let remedies: Vec<_> = answer.remedies.iter().map(|remedy| remedy.sentence.clone()).collect();
    let parts =
        [(None, &answer.findings), (start, &answer.outlook), (Some("Sooner:".into()), &remedies)];
    for (title, sentences) in parts.into_iter().filter(|(_, sentences)| !sentences.is_empty()) {
        if let Some(title) = title {
            text += &format!("{title}\n");
        }
        for sentence in sentences {
            text += &format!("  {}\n", printable(sentence));
        }
    }
    print(text)
}

fn heading(answer: &Explanation, job: &Job, dry_run: bool) -> String {
    let subject = format!("Job {} {}", job.id, quoted(&job.name));
    let reason = job.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    match job.state() {
        _ if dry_run && job.has_ended() => {
            format!("Nothing was submitted. The job would be cancelled{reason}.")
        }
        _ if dry_run => {
            let what = if job.array.is_some() { "Its first task" } else { "The job" };
            let fate = if answer.cause.is_some() { "wait" } else { "not have to wait" };
            format!("Nothing was submitted. {what} would {fate}.")
        }
        _ if answer.cause.is_some() && job.array.is_some() => {
            format!("{subject} has tasks waiting. Of the next:")
        }
        _ if answer.cause.is_some() => format!("{subject} is waiting."),
        JobState::Pending | JobState::Running if job.array.is_some() => {
            format!("{subject} has no tasks left but those that `ttctl queue` lists one by one.")
        }
        JobState::Running => {
            format!("{subject} is running on {}{reason}.", crate::report::job::nodes(job))
        }
        _ => format!("{subject} has ended as {}{reason}.", job.state_name()),
    }
}
