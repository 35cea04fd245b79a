//! Accepting or refusing a submission.

use std::sync::Arc;

use super::{Archive, Engine, Refusal, Submission};
use crate::model::{
    Array, Caller, Job, JobId, JobSpec, Name, Partition, Request, quoted, suggestion,
};
use crate::sched::diagnose;

impl Engine {
    /// The job runs as the caller, whatever user its spec names.
    pub fn submit(
        &mut self,
        caller: &Caller,
        submission: Submission,
        archive: &dyn Archive,
    ) -> Result<JobId, Refusal> {
        let Submission { mut spec, hold, array, dependency, slowdown } = submission;
        spec.request.validate().map_err(|why| Refusal::Invalid(why.0))?;
        spec.user = caller.user.clone();
        spec.account = self.account_for(caller, spec.account)?;
        self.apply_class(caller, &mut spec)?;
        self.apply_partitions(&mut spec)?;
        self.apply_limits(&mut spec)?;
        if spec.slowdown.is_none() {
            let curve = self.settings.curve(slowdown.as_ref(), self.counters.jobs);
            spec.slowdown = curve.map_err(|why| Refusal::Invalid(why.0))?.map(Box::new);
        }

        let (tasks, most) =
            (array.as_ref().map_or(1, |array| array.tasks.len()), self.settings.max_array_size);
        if tasks > most {
            return Err(Refusal::Invalid(format!(
                "an array of {tasks} tasks is over this cluster's max_array_size: split it into arrays of {most}"
            )));
        }

        let mut job = Job::new(JobId(self.counters.jobs).next(), Arc::new(spec), self.now);
        job.held = hold;
        job.array = array.map(|spec| Box::new(Array::new(spec)));
        job.dependency = dependency.map(Box::new);
        self.resolve_dependency(&mut job, archive)?;

        let info = self.sched.register(&job);
        Arc::make_mut(&mut job.spec).request = self.sched.state().shape(&info).request.clone();
        // A trace with no users is all one user's, so the limit is for real jobs only.
        let most = self.settings.max_jobs_per_user;
        let too_many = job.spec.program.is_some()
            && self.sched.state().tenants().registered_jobs(info.user) > most;
        let too_many = too_many.then(|| {
            Refusal::WrongState(format!(
                "{} has {most} unfinished jobs, which is this cluster's max_jobs_per_user: wait for some \
                 to end, or use an array",
                caller.user
            ))
        });
        if let Some(refusal) = too_many.or_else(|| {
            diagnose::infeasible(self.sched.state(), &info)
                .as_ref()
                .map(crate::explain::infeasible)
                .map(Refusal::NeverFits)
        }) {
            self.sched.unregister(&info);
            return Err(refusal);
        }
        let id = self.new_id();
        self.adopt(job, info);
        self.edit(id);
        self.process_dirty();
        Ok(id)
    }

    /// The account asked for, or else the first that the caller belongs to.
    fn account_for(&self, caller: &Caller, asked: Option<Name>) -> Result<Option<Name>, Refusal> {
        let accounts = &self.settings.accounts;
        let Some(name) = asked else {
            let own = accounts.iter().find(|(_, account)| account.members.include(caller));
            return Ok(own.map(|(name, _)| name.clone()));
        };
        match accounts.get(&name) {
            Some(account) if !caller.admin && !account.members.include(caller) => {
                Err(Refusal::Denied(format!(
                    "{} is not a member of account {name}: choose another, or ask an administrator \
                     to add you to [account.{name}]",
                    caller.user
                )))
            }
            _ => Ok(Some(name)),
        }
    }

    pub(super) fn apply_class(&self, caller: &Caller, spec: &mut JobSpec) -> Result<(), Refusal> {
        if let Some(name) =
            spec.qos.as_deref().filter(|name| self.settings.find_class(name).is_none())
        {
            let known = self.settings.classes.iter().map(|class| &*class.name);
            let remedy = suggestion(name, known);
            return Err(Refusal::Invalid(format!("{} is not a QoS class; {remedy}", quoted(name))));
        }
        let class = self.settings.class(self.settings.class_or_default(spec.qos.as_ref()));
        let by_account =
            spec.account.as_ref().is_some_and(|account| class.accounts.contains(account));
        if !(class.open || caller.admin || by_account || class.members.include(caller)) {
            return Err(Refusal::Denied(format!(
                "{} may not use QoS {name}: choose another class, or ask an administrator to add \
                 you or your account to [qos.{name}]",
                caller.user,
                name = class.name
            )));
        }
        if spec.request.prefer.is_empty() && !class.prefer.is_empty() {
            let prefer = class.prefer.clone();
            spec.request = Arc::new(Request { prefer, ..Request::clone(&spec.request) });
        }
        Ok(())
    }

    /// Checks the names of nodes and partitions, and gives a job that names none the default one.
    fn apply_partitions(&self, spec: &mut JobSpec) -> Result<(), Refusal> {
        let (request, declared) = (&spec.request, &self.settings.partitions);
        let mut nodes = request.only_nodes.iter().chain(&request.excluded_nodes);
        if let Some(name) = nodes.find(|name| self.cluster().find(name).is_none()) {
            return Err(Refusal::Invalid(format!(
                "there is no node {}: `ttctl nodes` lists them",
                quoted(name)
            )));
        }
        let implicit = declared.is_empty().then_some(Partition::IMPLICIT);
        let known = || declared.iter().map(|partition| &*partition.name).chain(implicit);
        if let Some(name) =
            request.partitions.iter().find(|name| known().all(|known| known != &***name))
        {
            let remedy = suggestion(name, known());
            return Err(Refusal::Invalid(format!("{} is not a partition; {remedy}", quoted(name))));
        }
        if request.partitions.is_empty() != declared.is_empty() {
            let default = declared.first().map(|partition| partition.name.clone());
            Arc::make_mut(&mut spec.request).partitions = default.into_iter().collect();
        }
        Ok(())
    }

    pub(super) fn apply_limits(&self, spec: &mut JobSpec) -> Result<(), Refusal> {
        let settings = &self.settings;
        let partitions =
            || spec.request.partitions.iter().filter_map(|name| settings.partition(name));
        let longest =
            partitions().filter_map(|partition| Some((partition.max_time?, &partition.name))).min();
        let default = partitions()
            .filter_map(|partition| partition.default_time)
            .min()
            .or(settings.default_time);
        let ceiling = longest.map(|longest| longest.0).into_iter().chain(settings.max_time).min();
        spec.limit = spec.limit.or(default.into_iter().chain(ceiling).min());
        if let Some((limit, (most, name))) =
            spec.limit.zip(longest).filter(|(limit, most)| *limit > most.0)
        {
            return Err(Refusal::Invalid(format!(
                "a time limit of {limit} is over that of partition {name}: ask for at most {most}"
            )));
        }
        if let (Some(limit), Some(most)) = (spec.limit, settings.max_time)
            && limit > most
        {
            return Err(Refusal::Invalid(format!(
                "a time limit of {limit} is over this cluster's max_time: ask for at most {most}"
            )));
        }
        let user = Some(("user", &spec.user, settings.limits_of_user(&spec.user)));
        let account =
            spec.account.as_ref().map(|name| ("account", name, settings.limits_of_account(name)));
        let gpus = spec.request.total_gpus();
        for (kind, name, limits) in user.into_iter().chain(account) {
            if let Some(most) = limits.gpus.filter(|&most| gpus > most) {
                return Err(Refusal::NeverFits(format!(
                    "it asks for {gpus} GPUs, and {kind} {name} may hold at most {most}"
                )));
            }
        }
        Ok(())
    }
}
