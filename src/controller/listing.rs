//! Listing jobs, a page at a time. History is searched and decoded off the controller's thread, which only
//! describes the jobs that were found.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::{Controller, Handle};
use crate::engine::Engine;
use crate::engine::query::{self, Forecast, QueuePositions};
use crate::model::{Caller, Invalid, Job, JobId, Name, Time, invalid};
use crate::rpc::{CallError, proto};
use crate::store::{HistoryPage, JobSearch};

const PAGE_JOBS: usize = 256;
/// A page also ends after this long on the controller's thread, since some reasons are slow to find.
const PAGE_TIME: Duration = Duration::from_millis(2);
/// Passing over this many jobs takes well under that.
const MAX_EXAMINED: usize = 4096;
const MAX_NAMES: usize = 1000;

/// What one client has asked to be shown.
pub struct JobListing {
    pub caller: Caller,
    pub search: JobSearch,
    pub with_history: bool,
    pub forecast: Arc<Forecast>,
    pub positions: Arc<QueuePositions>,
}

/// Some of the unfinished jobs that a search admits.
pub struct LivePage {
    pub ids: Vec<JobId>,
    /// The first id that has not been looked at, if there are more.
    pub next: Option<JobId>,
}

/// `what` is for the error, as in "users".
pub fn read_names(names: &[String], what: &str) -> Result<Vec<Name>, Invalid> {
    if names.len() > MAX_NAMES {
        return Err(invalid!("name at most {MAX_NAMES} {what}"));
    }
    let mut names: Vec<_> = names.iter().map(|name| Name::from(&**name)).collect();
    names.sort();
    names.dedup();
    Ok(names)
}

pub fn read_search(request: &proto::ListJobsRequest) -> Result<JobSearch, Invalid> {
    Ok(JobSearch {
        users: read_names(&request.users, "users")?,
        names: read_names(&request.names, "jobs")?,
        array: request.array.map(JobId),
        ended_since: request.ended_since_ms.map(Time),
    })
}

/// The next page of the search, from `first` on.
pub fn live_page(engine: &Engine, search: &JobSearch, first: JobId) -> LivePage {
    let mut examined = candidates(engine, search, first).peekable();
    let admitted = examined.by_ref().take(MAX_EXAMINED).filter(|job| search.admits(job));
    let ids = admitted.take(PAGE_JOBS).map(|job| job.id).collect();
    LivePage { ids, next: examined.peek().map(|job| job.id) }
}

/// By id, from the narrowest index that has all the jobs that the search admits.
fn candidates<'a>(
    engine: &'a Engine,
    search: &JobSearch,
    first: JobId,
) -> Box<dyn Iterator<Item = &'a Job> + 'a> {
    if let Some(array) = search.array {
        let itself = engine.job(array).filter(|_| array >= first);
        return Box::new(itself.into_iter().chain(engine.tasks_of(array, first)));
    }
    if search.users.is_empty() {
        return Box::new(engine.jobs_from(first));
    }
    let of_each = search.users.iter().map(|user| engine.jobs_of_user(user, first));
    Box::new(of_each.kmerge_by(|a, b| a.id < b.id))
}

impl Handle {
    /// The jobs from `first` on, and where the next page starts if there is one.
    pub(super) async fn job_page(
        self,
        listing: Arc<JobListing>,
        first: JobId,
    ) -> Result<(proto::JobPage, Option<JobId>), CallError> {
        if !listing.with_history {
            let page = move |controller: &Controller| {
                let live = live_page(&controller.engine, &listing.search, first);
                Ok(controller.describe(&listing, &live.ids, &[], live.next))
            };
            return self.read(page).await;
        }

        // Both are of the same moment, so a job that ends or is requeued meanwhile is in one or the other.
        let turn = self.turn_to_read_store().await?;
        let own = listing.clone();
        let (live, store) = self
            .read(move |controller| {
                Ok((live_page(&controller.engine, &own.search, first), controller.store.snapshot()))
            })
            .await?;
        let own = listing.clone();
        let ids = first..live.next.unwrap_or(JobId::MAX);
        let history = turn.run(move || store.search_history(&own.search, ids, PAGE_JOBS)).await?;
        let HistoryPage { jobs: ended, next } =
            history.map_err(|why| CallError::aborted(format!("cannot read history: {why}")))?;

        let next = next.into_iter().chain(live.next).min();
        let mut ids = live.ids;
        ids.retain(|&id| next.is_none_or(|next| id < next));
        self.read(move |controller| Ok(controller.describe(&listing, &ids, &ended, next))).await
    }
}

impl Controller {
    /// Those with the `live` ids may have ended since they were chosen. The next page starts at `next`, unless
    /// this one runs out of time.
    fn describe(
        &self,
        listing: &JobListing,
        live: &[JobId],
        ended: &[Job],
        next: Option<JobId>,
    ) -> (proto::JobPage, Option<JobId>) {
        let began = Instant::now();
        let jobs = Vec::with_capacity(live.len() + ended.len());
        let mut page = proto::JobPage { jobs, clock: Some(self.clock()) };
        let live = live.iter().filter_map(|&id| query::find(&self.engine, id.into(), &self.store));
        for job in live.merge_by(ended.iter().map(Cow::Borrowed), |a, b| a.id < b.id) {
            if !page.jobs.is_empty() && began.elapsed() > PAGE_TIME {
                return (page, Some(job.id));
            }
            page.jobs.push(proto::Job {
                queue_position: listing.positions.get(&job.id).copied(),
                ..self.listed_job(&listing.caller, &job, &listing.forecast)
            });
        }
        (page, next)
    }
}
