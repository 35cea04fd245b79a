//! `ttctl efficiency`.

use serde::Serialize;

use super::Failure;
use crate::model::{JobRef, printable};
use crate::report::efficiency::Efficiency;
use crate::report::{print, print_json};
use crate::rpc::Client;
use crate::rpc::proto::{JobState, ListJobsRequest};

#[derive(Serialize)]
struct EfficiencyAsJson<'a> {
    id: &'a str,
    state: &'static str,
    #[serde(flatten)]
    efficiency: &'a Efficiency,
    advice: &'a [String],
}

pub async fn show(mut client: Client, id: JobRef, as_json: bool) -> Result<(), Failure> {
    let job = client.job(id).await?.job.unwrap_or_default();
    let mut efficiency = Efficiency::default();
    if job.array.is_some() {
        let request = ListJobsRequest { all: true, array: job.number, ..Default::default() };
        client
            .each_page(request, |page| page.jobs.iter().for_each(|task| efficiency.add(task)))
            .await?;
    } else {
        efficiency.add(&job);
    }
    let advice = efficiency.advice(job.state() == JobState::Completed);
    let state = job.state_name();
    if as_json {
        let json =
            EfficiencyAsJson { id: &job.id, state, efficiency: &efficiency, advice: &advice };
        return Ok(print_json(&json)?);
    }

    let mut text = format!("Job {id} ({}) is {state}.", printable(&job.name));
    match efficiency.jobs {
        0 => text += " Nothing has been measured of it.\n",
        tasks if job.array.is_some() => {
            text += &format!(" This is over {tasks} of its tasks.\n\n{}", efficiency.table());
        }
        _ => text += &format!("\n\n{}", efficiency.table()),
    }
    if job.idle_cards() > 0 {
        text += &format!("\nJust now, {}.\n", printable(job.reason()));
    }
    if !advice.is_empty() {
        text += &format!("\n{}\n", advice.join("\n"));
    }
    Ok(print(text)?)
}
