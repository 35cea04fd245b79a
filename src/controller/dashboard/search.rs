//! Finding jobs by their user, account, name, state and time of ending.

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;
use memchr::memmem::Finder;

use super::Dashboard;
use super::summaries::{Coverage, Profile, Summaries, Summary};
use crate::controller::Controller;
use crate::engine::query::{self, QueuePositions};
use crate::model::{Caller, JobId, JobRef, JobState, Settings, Time};
use crate::rpc::{CallError, proto};

/// On one page of a list.
pub const JOBS_SHOWN: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Waiting,
    Running,
    Ended,
}

/// Which jobs are wanted. What is empty or absent admits all, and letter case never matters.
#[derive(Clone, Default)]
pub struct Filter {
    /// Its user, or a part of its name.
    pub text: String,
    pub user: String,
    /// The one that it names, or the one that it counts against.
    pub account: String,
    pub states: Vec<JobState>,
    pub ended: Option<Range<Time>>,
}

/// One page of the jobs that a filter admits.
pub struct Found {
    /// Those that have ended come latest first, and those that wait in the order that they are considered.
    pub jobs: Vec<proto::Job>,
    /// On all the pages.
    pub count: usize,
    pub coverage: Coverage,
}

/// What a filter makes of all the jobs of one profile.
#[derive(Clone, Copy)]
enum Verdict {
    None,
    ThoseWithTheName,
    All,
}

impl Stage {
    fn of(job: &Summary) -> Self {
        match job.state {
            JobState::Pending => Self::Waiting,
            JobState::Running => Self::Running,
            _ => Self::Ended,
        }
    }
}

impl Filter {
    fn verdict(&self, profile: &Profile, settings: &Settings) -> Verdict {
        let is = |name: &str, wanted: &str| name.to_lowercase() == wanted.to_lowercase();
        let mut accounts = profile.account.iter().chain(profile.charged_account(settings));
        let is_admitted = (self.user.is_empty() || is(&profile.user, &self.user))
            && (self.account.is_empty() || accounts.any(|name| is(name, &self.account)));
        if !is_admitted {
            Verdict::None
        } else if self.text.is_empty() || is(&profile.user, &self.text) {
            Verdict::All
        } else {
            Verdict::ThoseWithTheName
        }
    }

    fn jobs<'a>(
        &'a self,
        stage: Stage,
        summaries: &'a Summaries,
        settings: &Settings,
    ) -> impl Iterator<Item = &'a Summary> + use<'a> {
        let verdicts =
            summaries.profiles().iter().map(|it| self.verdict(it, settings)).collect_vec();
        let part_of_name = Finder::new(&self.text.to_lowercase()).into_owned();
        summaries.iter().filter(move |job| {
            Stage::of(job) == stage
                && (self.states.is_empty() || self.states.contains(&job.state))
                && self.ended.as_ref().is_none_or(|period| period.contains(&job.ended))
                && match verdicts[job.profile as usize] {
                    Verdict::None => false,
                    Verdict::ThoseWithTheName => part_of_name.find(&job.name).is_some(),
                    Verdict::All => true,
                }
        })
    }
}

impl Dashboard {
    /// The page that comes after the first `skipped` jobs.
    pub async fn search(
        &self,
        stage: Stage,
        filter: Filter,
        skipped: usize,
    ) -> Result<Found, CallError> {
        let settings = self.controller().settings.borrow().clone();
        let (positions, forecast) = if stage == Stage::Waiting {
            let positions = self.controller().read(|controller| Ok(controller.queue_positions()));
            (positions.await?, self.forecaster.forecast().await?)
        } else {
            Default::default()
        };
        let search = move |summaries: &Summaries| {
            let jobs = filter.jobs(stage, summaries, &settings);
            let places = jobs.map(|job| Place::of(job, &positions)).collect_vec();
            let count = places.len();
            (page_after(skipped, places), count, summaries.coverage())
        };
        let (ids, count, coverage) = self.with_summaries(search).await?;
        let describe = move |controller: &Controller| {
            Ok(ids
                .into_iter()
                .filter_map(|id| controller.public_job(id.into(), &forecast))
                .collect())
        };
        Ok(Found { jobs: self.controller().read(describe).await?, count, coverage })
    }

    pub async fn find(&self, job: JobRef) -> Result<Option<proto::Job>, CallError> {
        let forecast = self.forecaster.last_forecast();
        self.controller().read(move |controller| Ok(controller.public_job(job, &forecast))).await
    }
}

/// Orders a list, by these fields in turn.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    ended: Reverse<Time>,
    in_queue: u32,
    id: JobId,
}

impl Place {
    fn of(job: &Summary, positions: &QueuePositions) -> Self {
        let in_queue = positions.get(&job.id).copied().unwrap_or(u32::MAX);
        Self { ended: Reverse(job.ended), in_queue, id: job.id }
    }
}

/// The jobs that are skipped are only set apart, so a late page costs no more than the first.
fn page_after(skipped: usize, mut places: Vec<Place>) -> Vec<JobId> {
    if skipped < places.len() {
        places.select_nth_unstable(skipped);
    }
    let rest = places.into_iter().skip(skipped);
    rest.k_smallest_relaxed(JOBS_SHOWN).map(|place| place.id).collect()
}

impl Controller {
    /// As any user may see it.
    pub(super) fn public_job(&self, job: JobRef, forecast: &query::Forecast) -> Option<proto::Job> {
        let job = query::find(&self.engine, job, &self.store)?;
        Some(self.listed_job(&Caller::nobody(), &job, forecast))
    }
}
