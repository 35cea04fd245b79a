//! Cancelling every job that a filter admits. It goes a page at a time, so other calls are served meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::listing::{LivePage, live_page, read_names};
use super::{Controller, Handle};
use crate::engine::{Action, Engine, query};
use crate::model::{Caller, Invalid, Job, JobId, JobRef, Name, list_of_hosts};
use crate::rpc::{CallError, proto};
use crate::store::JobSearch;

const MAX_REFUSALS_REPORTED: usize = 100;

/// An empty list admits every job.
pub struct JobFilter {
    search: JobSearch,
    accounts: Vec<Name>,
    partitions: Vec<Name>,
    classes: Vec<Name>,
    reservations: Vec<Name>,
    nodes: Option<BTreeSet<Name>>,
    /// In the order in which they are cancelled.
    stages: Vec<Stage>,
}

/// Waiting jobs come first, or each running one that ended would let another start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Waiting,
    Suspended,
    Running,
}

impl Stage {
    /// An array counts for its tasks that have no record, and has no stage if there are none.
    fn of(job: &Job) -> Option<Self> {
        if job.termination.is_some()
            || job.array.as_ref().is_some_and(|array| array.pending.is_empty())
        {
            None
        } else if job.is_suspended() {
            Some(Self::Suspended)
        } else if job.running().is_some() {
            Some(Self::Running)
        } else {
            Some(Self::Waiting)
        }
    }
}

impl TryFrom<&proto::CancelJobsRequest> for JobFilter {
    type Error = Invalid;

    fn try_from(request: &proto::CancelJobsRequest) -> Result<Self, Invalid> {
        let stages = [
            (Stage::Waiting, request.waiting),
            (Stage::Suspended, request.suspended),
            (Stage::Running, request.running),
        ];
        Ok(Self {
            search: JobSearch {
                users: read_names(&request.users, "users")?,
                names: read_names(&request.names, "jobs")?,
                ..JobSearch::default()
            },
            accounts: read_names(&request.accounts, "accounts")?,
            partitions: read_names(&request.partitions, "partitions")?,
            classes: read_names(&request.classes, "classes")?,
            reservations: read_names(&request.reservations, "reservations")?,
            nodes: request
                .nodes
                .as_deref()
                .map(list_of_hosts)
                .transpose()?
                .map(BTreeSet::from_iter),
            stages: stages
                .into_iter()
                .filter(|(_, is_wanted)| *is_wanted)
                .map(|(stage, _)| stage)
                .collect(),
        })
    }
}

fn admits<'a>(wanted: &[Name], values: impl IntoIterator<Item = &'a str>) -> bool {
    wanted.is_empty() || values.into_iter().any(|value| wanted.iter().any(|name| **name == *value))
}

impl JobFilter {
    fn admits(&self, engine: &Engine, job: &Job) -> bool {
        let spec = &job.spec;
        let slurm = spec.program.as_ref().and_then(|program| program.slurm.as_ref());
        let leases = job.running().into_iter().flat_map(|attempt| &attempt.allocation);
        let mut nodes = leases.map(|lease| engine.cluster().name(lease.node));
        self.search.admits(job)
            && admits(&self.accounts, spec.account.as_deref())
            && admits(&self.partitions, query::partition_of(engine, job, job.running()).split(','))
            && admits(
                &self.classes,
                [&**spec.qos.as_ref().unwrap_or(&engine.settings().class_of(spec).name)],
            )
            && admits(&self.reservations, slurm.map(|slurm| &*slurm.reservation))
            && self.nodes.as_ref().is_none_or(|wanted| nodes.any(|node| wanted.contains(node)))
    }
}

/// One call's progress.
struct Cancellation {
    caller: Caller,
    filter: JobFilter,
    /// The one job, array or task to which the filter is applied, if any.
    target: Option<JobRef>,
    /// Jobs that are submitted after the call are left alone.
    first_spared: JobId,
}

impl Handle {
    pub(super) async fn cancel_jobs(
        &self,
        caller: Caller,
        request: &proto::CancelJobsRequest,
    ) -> Result<proto::CancelJobsReply, CallError> {
        let mut filter = JobFilter::try_from(request)?;
        let target = request.id.as_deref().map(str::parse::<JobRef>).transpose()?;
        if target.is_none() && filter.search.users.is_empty() && !caller.admin {
            filter.search.users.push(caller.user.clone());
        }
        let is_array = move |engine: &Engine, target: &JobRef| {
            target.task.is_none() && engine.job(target.id).is_some_and(|job| job.array.is_some())
        };
        let (first_spared, array) = self
            .read(move |Controller { engine, .. }| {
                Ok((engine.next_job_id(), target.filter(|target| is_array(engine, target))))
            })
            .await?;
        filter.search.array = array.map(|array| array.id);
        let call = Arc::new(Cancellation {
            caller,
            filter,
            target: target.filter(|_| array.is_none()),
            first_spared,
        });

        let mut reply = proto::CancelJobsReply::default();
        for &stage in &call.filter.stages {
            let mut next = Some(JobId::FIRST);
            while let Some(first) = next {
                let call = call.clone();
                let page = move |controller: &mut Controller| {
                    let next = controller.cancel_page(&call, stage, first, &mut reply);
                    Ok((reply, next))
                };
                (reply, next) = self.change(page).await?;
            }
        }
        Ok(reply)
    }
}

impl Controller {
    /// Returns where the next page starts, if there is one.
    fn cancel_page(
        &mut self,
        call: &Cancellation,
        stage: Stage,
        first: JobId,
        reply: &mut proto::CancelJobsReply,
    ) -> Option<JobId> {
        let (targets, next) = match call.target {
            Some(target) => (vec![target], None),
            None => {
                let LivePage { ids, next } = live_page(&self.engine, &call.filter.search, first);
                (ids.into_iter().map(JobRef::from).collect(), next)
            }
        };
        for target in targets {
            let Some(job) = query::find(&self.engine, target, &self.store) else { continue };
            let reference = job.reference();
            if reference.id >= call.first_spared
                || Stage::of(&job) != Some(stage)
                || !call.filter.admits(&self.engine, &job)
            {
                continue;
            }
            match self.control(call.caller.clone(), reference, Action::CancelUnstarted) {
                Ok(()) => {}
                Err(why) if reply.refusals.len() < MAX_REFUSALS_REPORTED => {
                    reply
                        .refusals
                        .push(proto::JobRefusal { id: reference.to_string(), why: why.message });
                }
                Err(_) => reply.more_refusals += 1,
            }
        }
        next
    }
}
