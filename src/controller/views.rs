//! Jobs and nodes as clients see them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use tonic::Status;

use super::launch::files;
use super::{Controller, World};
use crate::engine::query;
use crate::engine::query::{Forecast, WaitReason};
use crate::engine::{Engine, Refusal};
use crate::explain;
use crate::model::{
    self, Array, Attempt, Caller, Gpus, Job, JobId, JobRef, Lease, Millis, Name, NodeId, Partition,
    format_tasks,
};
use crate::rpc::proto::{self, Amount};

/// A listing takes the controller's thread for this many rows at a time.
const PAGE: usize = 500;

impl Controller {
    pub(super) fn clock(&self) -> proto::Clock {
        proto::Clock {
            now_ms: self.engine.now().0,
            is_virtual: matches!(self.world, World::Virtual { .. }),
        }
    }

    pub(super) fn job_reply(
        &self,
        caller: &Caller,
        target: JobRef,
    ) -> Result<proto::JobReply, Status> {
        let job =
            query::find(&self.engine, target, &self.store).ok_or(Refusal::UnknownJob(target))?;
        Ok(proto::JobReply {
            job: Some(job_view(&self.engine, caller, &job)),
            clock: Some(self.clock()),
        })
    }

    /// The jobs from `first` on, and where the next page starts if there is one.
    pub(super) fn job_page(
        &self,
        caller: &Caller,
        first: JobId,
        which: &proto::ListJobsRequest,
        forecast: &Forecast,
    ) -> (proto::JobPage, Option<JobId>) {
        let mut jobs: Vec<_> =
            self.engine.jobs_from(first).take(PAGE + 1).map(Cow::Borrowed).collect();
        if which.all {
            jobs.extend(self.store.history_from(first, PAGE + 1).into_iter().map(Cow::Owned));
            jobs.sort_by_key(|job| job.id);
        }
        let next = jobs.get(PAGE).map(|job| job.id);
        let wanted = |job: &&Cow<Job>| {
            (which.users.is_empty() || which.users.iter().any(|user| **user == *job.spec.user))
                && which.array.is_none_or(|array| job.reference().id.0 == array)
                && job
                    .termination
                    .as_ref()
                    .is_none_or(|ending| Some(ending.at.0) >= which.ended_since_ms)
        };
        let jobs = jobs
            .iter()
            .take(PAGE)
            .filter(wanted)
            .map(|job| self.foreseen_view(caller, job, forecast))
            .collect();
        (proto::JobPage { jobs, clock: Some(self.clock()) }, next)
    }

    pub(super) fn foreseen_view(
        &self,
        caller: &Caller,
        job: &Job,
        forecast: &Forecast,
    ) -> proto::Job {
        let start = forecast
            .first_of(job.id)
            .filter(|_| job.running().is_none() && job.termination.is_none() && !job.held);
        proto::Job {
            expected_start_ms: start.map(|start| start.at.max(self.engine.now()).0),
            ..job_view(&self.engine, caller, job)
        }
    }

    pub(super) fn node_page(&self, first: NodeId) -> (proto::NodePage, Option<NodeId>) {
        let mut members = self.engine.cluster().members().skip_while(|&node| node < first);
        let nodes = members.by_ref().take(PAGE).map(|node| self.node_view(node)).collect();
        (proto::NodePage { nodes }, members.next())
    }

    pub(super) fn config_view(&self, caller: &Caller) -> proto::Config {
        let settings = self.engine.settings();
        let implicit = settings
            .partitions
            .is_empty()
            .then(|| Partition { name: Partition::IMPLICIT.into(), ..Partition::default() });
        let partition = |(at, each): (usize, &Partition)| proto::Partition {
            name: each.name.as_str().into(),
            is_default: at == 0,
            max_time_ms: each
                .max_time
                .into_iter()
                .chain(settings.max_time)
                .min()
                .map(|limit| limit.0),
            default_time_ms: each.default_time.or(settings.default_time).map(|limit| limit.0),
        };
        let accounts = settings
            .accounts
            .iter()
            .filter(|(_, account)| caller.admin || account.members.include(caller));
        proto::Config {
            partitions: settings
                .partitions
                .iter()
                .chain(&implicit)
                .enumerate()
                .map(partition)
                .collect(),
            max_array_size: settings.max_array_size,
            kill_wait_ms: settings.kill_wait.0,
            accounts: accounts.map(|(name, _)| name.as_str().into()).collect(),
            user: caller.user.as_str().into(),
            admin: caller.admin,
            default_memory_per_cpu_mib: settings.default_mem_per_cpu.map(|size| size.0),
            default_millicores_per_gpu: settings.default_cpus_per_gpu.map(|cores| cores.0),
        }
    }

    pub(super) fn node_view(&self, id: NodeId) -> proto::Node {
        let (engine, node) = (&self.engine, self.engine.cluster().node(id));
        let (spec, free) = (&node.spec, engine.free_resources().node(id));
        let mut gpus = BTreeMap::<String, Amount>::new();
        for (card, &left) in spec.gpus.iter().zip(&free.cards) {
            let amount = gpus.entry(card.kind.to_string()).or_default();
            (amount.total, amount.free) =
                (amount.total + Gpus::ONE.0, amount.free + u64::from(left));
        }
        let devices = spec.devices.iter().zip(&free.devices);
        let agents = if let World::Live(agents) = &self.world { Some(agents) } else { None };
        let absence = agents.filter(|_| !engine.nodes().is_up(id)).map(|agents| agents.absence(id));
        let changing =
            engine.nodes().is_changing(id).then_some("it changes once its jobs have ended");
        let reasons: Vec<_> =
            [absence, engine.nodes().drain_reason(id), changing].into_iter().flatten().collect();
        let state = match (engine.nodes().is_up(id), reasons.is_empty(), engine.jobs_on(id).next())
        {
            (false, ..) => proto::NodeState::Down,
            (true, true, _) => proto::NodeState::Up,
            (true, false, Some(_)) => proto::NodeState::Draining,
            (true, false, None) => proto::NodeState::Drained,
        };
        let foreign = engine.planned().withheld_on(id);
        for share in foreign {
            gpus.entry(share.kind.to_string())
                .and_modify(|amount| amount.free = amount.free.saturating_sub(Gpus::ONE.0));
        }
        proto::Node {
            name: spec.name.as_str().into(),
            state: state.into(),
            millicores: Some(Amount { total: spec.cores.0, free: free.cores.0 }),
            memory_mib: Some(Amount { total: spec.memory.0, free: free.memory.0 }),
            gpu_thousandths: gpus,
            devices: devices
                .map(|((name, &total), &free)| {
                    (name.to_string(), Amount { total: total.into(), free: free.into() })
                })
                .collect(),
            tags: spec.tags.iter().map(ToString::to_string).collect(),
            pool: spec.pool.as_deref().map(String::from),
            pool_memory_mib: node.pool.map(|pool| {
                let size = engine.cluster().pool(pool).size;
                Amount { total: size.0, free: (size - engine.free_resources().pool_in_use(pool)).0 }
            }),
            owner: spec.owner.as_deref().map(String::from),
            jobs: engine.jobs_on(id).map(|job| job.reference().to_string()).collect(),
            reason: (!reasons.is_empty()).then(|| reasons.join("; ")),
            enforces: agents.map(|agents| agents.enforces(id)).unwrap_or_default(),
            far_nodes: agents.map(|agents| agents.far_nodes(id).to_vec()).unwrap_or_default(),
            partitions: match &engine.settings().partitions[..] {
                [] => vec![Partition::IMPLICIT.into()],
                declared => declared
                    .iter()
                    .filter(|each| each.has(&spec.name))
                    .map(|each| each.name.as_str().into())
                    .collect(),
            },
            users: engine
                .jobs_on(id)
                .map(|job| job.spec.user.as_str())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .map(String::from)
                .collect(),
            foreign_gpus: foreign.iter().map(|share| share.card.into()).collect(),
        }
    }
}

pub(super) fn job_view(engine: &Engine, caller: &Caller, job: &Job) -> proto::Job {
    let (spec, settings) = (&job.spec, engine.settings());
    let waiting = query::wait_reason(engine, job);
    let run =
        job.last_attempt.as_deref().filter(|run| run.ended.is_none() || job.termination.is_some());
    let status = job.termination.as_ref().and_then(|ending| ending.status.as_ref());
    let may_see_files = caller.admin || caller.user == spec.user;
    proto::Job {
        id: job.reference().to_string(),
        number: job.task.is_none_or(|task| task.array != job.id).then_some(job.id.0),
        name: spec.name.as_str().into(),
        user: spec.user.as_str().into(),
        account: spec.account.as_deref().map(String::from),
        qos: spec
            .qos
            .as_ref()
            .unwrap_or(&settings.class(settings.class_or_default(None)).name)
            .to_string(),
        state: proto::JobState::from(job.state()).into(),
        reason: explain::status_note(engine, job, waiting.as_ref()),
        exit_code: status.and_then(|status| {
            if let model::ExitStatus::Code(code) = status { Some(*code) } else { None }
        }),
        signal: status.and_then(|status| {
            if let model::ExitStatus::Signal(number) = status { Some(*number) } else { None }
        }),
        resources: Some((&*spec.request).into()),
        time_limit_ms: spec.limit.map(|limit| limit.0),
        submitted_ms: job.submitted.0,
        started_ms: run
            .map(|run| run.started)
            .or(job.first_start.filter(|_| job.array.is_some()))
            .map(|time| time.0),
        finished_ms: job.termination.as_ref().map(|ending| ending.at.0),
        reserved_start_ms: if let Some(WaitReason::Reserved(Some(start))) = waiting {
            Some(start.0)
        } else {
            None
        },
        leases: run
            .iter()
            .flat_map(|run| &run.allocation)
            .map(|lease| lease_view(lease, engine))
            .collect(),
        rank: run.map(|run| run.rank.0.into()),
        trade: job.trade.as_deref().map(explain::trade),
        restarts: job.restarts(),
        moves: job.moves,
        dependency: job.dependency.as_ref().map(|dependency| dependency.to_string()),
        array: job.array.as_deref().map(array_view),
        files: spec
            .program
            .as_ref()
            .filter(|program| may_see_files && !program.interactive)
            .map(|program| files(job, program, engine)),
        movable: spec.movable,
        deadline_ms: spec.deadline.map(|deadline| deadline.0),
        used: job.usage.as_deref().copied().map(Into::into),
        begin_ms: spec.not_before.map(|time| time.0),
        slowdown: spec.slowdown.as_ref().map(|curve| curve.to_string()),
        partition: partition_of(job, run, engine),
        slurm_reason: waiting.as_ref().map(|why| explain::slurm_reason(job, why).into()),
        slurm: spec.program.as_ref().and_then(|program| program.slurm.clone()).map(|slurm| {
            let command = if may_see_files { slurm.command.clone() } else { String::new() };
            proto::SlurmJob { command, ..(*slurm).into() }
        }),
        requeue: spec.requeue,
        stopping: job.running().is_some_and(|run| run.stop.is_some()),
        append: spec.program.as_ref().is_some_and(|program| program.append),
        eligible_ms: job.eligible.map(|time| time.0),
        first_started_ms: job.first_start.map(|time| time.0),
        worked_ms: run.map(|run| {
            let ran = run.ended.unwrap_or(engine.now()) - run.started;
            (job.limit_used + run.rate.work_in(ran)).0.max(0)
        }),
        stretch: run.map(|run| run.rate.slowdown.factor()),
        expected_start_ms: None,
        guaranteed_start_ms: waiting
            .as_ref()
            .and_then(|_| query::guaranteed_start(engine, job.id))
            .map(|time| time.0),
        ran_ms: (job.elapsed
            + job.running().map_or(Millis::ZERO, |run| engine.now() - run.started))
        .0,
        attempt_limit_ms: job.attempt_limit().map(|limit| limit.0),
    }
}

pub(super) fn partition_of(job: &Job, run: Option<&Attempt>, engine: &Engine) -> String {
    let (asked, first) = (&job.spec.request.partitions, run.and_then(|run| run.allocation.first()));
    let holds = |name: &&Name| {
        let node = first.map(|lease| engine.cluster().name(lease.node));
        engine
            .settings()
            .partition(name)
            .zip(node)
            .is_some_and(|(partition, node)| partition.has(node))
    };
    match asked.iter().find(holds) {
        Some(name) => name.as_str().into(),
        None if asked.is_empty() => Partition::IMPLICIT.into(),
        None => asked.join(","),
    }
}

fn array_view(array: &Array) -> proto::Array {
    proto::Array {
        all: format_tasks(&array.all),
        pending: format_tasks(&array.pending),
        dropped: format_tasks(&array.dropped),
        started: format_tasks(&array.started),
        completed: format_tasks(&array.succeeded),
        failed: format_tasks(&array.failed),
        cancelled: format_tasks(&(&array.cancelled | &array.dropped)),
        throttle: array.throttle,
    }
}

pub(super) fn lease_view(lease: &Lease, engine: &Engine) -> proto::Lease {
    let share = |share: &model::GpuShare| proto::GpuShare {
        index: share.card.into(),
        r#type: share.kind.to_string(),
        thousandths: share.thousandths.into(),
    };
    proto::Lease {
        node: engine.cluster().name(lease.node).as_str().into(),
        millicores: lease.cores.0,
        local_memory_mib: lease.local_memory.0,
        pool_memory_mib: lease.pool_memory.0,
        gpus: lease.gpus.iter().map(share).collect(),
        devices: lease.devices.iter().map(|(name, count)| (name.to_string(), *count)).collect(),
    }
}
