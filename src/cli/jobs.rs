//! The commands that list, show, await and change jobs.

use itertools::{Either, Itertools};
use prost::Message;
use serde::{Serialize, Serializer};
use serde_bytes::ByteBuf;

use super::{Failure, json};
use crate::model::{Invalid, JobRef, printable};
use crate::report::job as text;
use crate::report::{Sorter, StreamedList, print, print_json, remark};
use crate::rpc::proto::{self, Action, JobState};
use crate::rpc::{Client, ClientError};

/// Prints encoded jobs as JSON, in which each task of an array is a job and the array itself is left out.
pub fn print_each_task(jobs: Sorter<ByteBuf>) -> Result<(), Invalid> {
    let decoded = jobs.sorted().map(|bytes| Ok(proto::Job::decode(&bytes?[..])?));
    print_json(&StreamedList::new(decoded.map_ok(each_task).flatten_ok()))
}

/// The job itself, or those of the array's tasks that have no record of their own.
fn each_task(mut job: proto::Job) -> impl Iterator<Item = JobAsJson> {
    let Some(array) = job.array.take() else {
        return Either::Left(std::iter::once(JobAsJson(job)));
    };
    let pending = text::tasks(&array.pending);
    let like = proto::Job { number: None, started_ms: None, finished_ms: None, ..job };
    let first = pending.min();
    Either::Right((&pending | text::tasks(&array.dropped)).into_iter().map(move |index| {
        let mut task = proto::Job { id: format!("{}_{index}", like.id), ..like.clone() };
        task.set_state(JobState::Pending);
        if !pending.contains(index) {
            task.set_state(JobState::Cancelled);
            task.reason = Some(text::DROPPED.into());
            task.reserved_start_ms = None;
        }
        // An array's forecast is for its next task, and says nothing of the others.
        if Some(index) != first {
            task.expected_start_ms = None;
            task.guaranteed_start_ms = None;
        }
        JobAsJson(task)
    }))
}

/// Serializes a job with the keys of [`json::Job`].
struct JobAsJson(proto::Job);

impl Serialize for JobAsJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json::Job::from(&self.0).serialize(serializer)
    }
}

pub async fn show(mut client: Client, id: JobRef, as_json: bool) -> Result<(), Failure> {
    let reply = client.job(id).await?;
    let job = reply.job.unwrap_or_default();
    if as_json {
        print_json(&JobAsJson(job))?;
    } else {
        print(text::details(&job, reply.clock.unwrap_or_default()))?;
    }
    Ok(())
}

pub async fn wait(mut client: Client, ids: &[JobRef], as_json: bool) -> Result<(), Failure> {
    // A mistyped id is reported now, and not after hours.
    for &id in ids.iter().skip(1) {
        client.job(id).await?;
    }
    let mut ended = Vec::new();
    for &id in ids {
        let job = client.wait(id).await?.job.unwrap_or_default();
        if job.state() != JobState::Completed {
            remark(format_args!(
                "ttctl: job {id} ended as {}: {}",
                job.state_name(),
                printable(job.reason())
            ));
        }
        ended.push(JobAsJson(job));
    }
    if as_json {
        print_json(&ended)?;
    }
    let all_completed = ended.iter().all(|job| job.0.state() == JobState::Completed);
    if all_completed { Ok(()) } else { Err(Failure::Reported) }
}

pub async fn control(
    mut client: Client,
    action: Action,
    ids: &[JobRef],
    as_json: bool,
) -> Result<(), Failure> {
    apply_to_each(ids, "id", as_json, async |&id| client.control(id, action).await).await
}

/// Applies a change to each target, and goes on to the others if one is refused. With `as_json`, it
/// prints the targets that were accepted, each under `key`.
pub async fn apply_to_each<T: ToString>(
    targets: &[T],
    key: &str,
    as_json: bool,
    mut apply: impl AsyncFnMut(&T) -> Result<(), ClientError>,
) -> Result<(), Failure> {
    let mut accepted = Vec::new();
    for target in targets {
        match apply(target).await {
            Ok(()) => accepted.push(serde_json::json!({ key: target.to_string() })),
            Err(ClientError::Refused(why)) => remark(format_args!("ttctl: {why}")),
            Err(other) => return Err(other.into()),
        }
    }
    if as_json {
        print_json(&accepted)?;
    }
    if accepted.len() == targets.len() { Ok(()) } else { Err(Failure::Reported) }
}
