//! The cluster file's rules for what a job may ask for, and its defaults for what a job leaves out.

use std::sync::Arc;

use super::{BadRequest, Denial, MaxTimeOf, NeverFits, Refusal};
use crate::model::{
    Budget, Caller, Gpus, JobSpec, Label, Name, Partition, Quota, Request, Settings,
};
use crate::sched::{Cluster, Tenant};

/// Checks the job's request, partitions and class, and fills in their defaults. Its account has been
/// settled already.
pub fn apply_access(
    settings: &Settings,
    cluster: &Cluster,
    caller: &Caller,
    spec: &mut JobSpec,
) -> Result<(), Refusal> {
    spec.request.validate().map_err(BadRequest::Malformed)?;
    check_node_names(cluster, &spec.request)?;
    check_speeds(cluster, &spec.request)?;
    apply_partitions(settings, caller, spec)?;
    apply_qos(settings, caller, spec)
}

/// Checks the account that the job names. A job that names none gets the caller's first, and one
/// that names only a label counts against that.
pub fn apply_account(
    settings: &Settings,
    caller: &Caller,
    spec: &mut JobSpec,
) -> Result<(), Refusal> {
    let own_account = || {
        let own = settings.accounts.iter().find(|(_, account)| account.members.include(caller));
        own.map(|(name, _)| name.clone())
    };
    let Some(name) = &spec.account else {
        spec.account = own_account();
        return Ok(());
    };
    match settings.accounts.get(name).filter(|account| account.is_declared) {
        Some(account) if caller.admin || account.members.include(caller) => Ok(()),
        Some(_) => {
            Err(Denial::NotInAccount { user: caller.user.clone(), account: name.clone() }.into())
        }
        None if settings.strict_accounts => {
            let usable = settings.accounts.iter().filter(|(_, account)| {
                account.is_declared && (caller.admin || account.members.include(caller))
            });
            let usable = usable.map(|(name, _)| name.clone()).collect();
            Err(BadRequest::UnknownAccount { name: name.clone(), usable }.into())
        }
        None => {
            spec.own_account = own_account();
            Ok(())
        }
    }
}

/// Checks the job's QoS class. A job with no ranking of hardware gets that of its class.
pub fn apply_qos(settings: &Settings, caller: &Caller, spec: &mut JobSpec) -> Result<(), Refusal> {
    if let Some(name) = &spec.qos
        && settings.find_class(name).is_none()
    {
        let known = settings.classes.iter().map(|class| class.name.clone()).collect();
        return Err(BadRequest::UnknownQos { name: name.clone(), known }.into());
    }
    let class = settings.class_of(spec);
    // Whoever may use a partition may use the class that it gives its jobs.
    let comes_with_partition = partition_class(settings, spec).as_ref() == Some(&class.name);
    if !comes_with_partition && !class.access.allows(caller, settings.accounts_of(spec)) {
        let denial = Denial::QosNotAllowed { user: caller.user.clone(), qos: class.name.clone() };
        return Err(denial.into());
    }
    if spec.request.prefer.is_empty() && spec.request.speeds.is_empty() && !class.prefer.is_empty()
    {
        Arc::make_mut(&mut spec.request).prefer = class.prefer.clone();
    }
    Ok(())
}

/// The class that the job's partitions give to jobs that name none. They must agree on it.
pub fn partition_class(settings: &Settings, spec: &JobSpec) -> Option<Label> {
    let mut partitions = spec.request.partitions.iter().filter_map(|name| settings.partition(name));
    let class = partitions.next()?.qos.as_ref()?;
    partitions.all(|other| other.qos.as_ref() == Some(class)).then(|| class.clone())
}

/// A misspelt type would otherwise leave the job off the cards that it was meant for.
fn check_speeds(cluster: &Cluster, request: &Request) -> Result<(), BadRequest> {
    let groups = || cluster.classes().iter().flat_map(|class| &class.groups);
    let mut named = request.speeds.listed().iter().map(|(gpu_type, _)| gpu_type);
    if let Some(name) = named.find(|&name| groups().all(|group| group.kind != *name)) {
        let known = groups().map(|group| group.kind.clone()).collect();
        return Err(BadRequest::SpeedOfUnknownType { name: name.clone(), known });
    }
    match request.gpu_type.as_ref().filter(|wanted| request.speeds.on(wanted).is_none()) {
        Some(wanted) => Err(BadRequest::NoSpeedForType(wanted.clone())),
        None => Ok(()),
    }
}

fn check_node_names(cluster: &Cluster, request: &Request) -> Result<(), BadRequest> {
    let mut names = request.only_nodes.iter().chain(&request.excluded_nodes);
    match names.find(|name| cluster.find(name).is_none()) {
        Some(name) => Err(BadRequest::UnknownNode(name.clone())),
        None => Ok(()),
    }
}

/// Checks the partitions that the job names. A job that names none gets the first.
fn apply_partitions(
    settings: &Settings,
    caller: &Caller,
    spec: &mut JobSpec,
) -> Result<(), Refusal> {
    let declared = &settings.partitions;
    let implicit = declared.is_empty().then_some(Partition::IMPLICIT);
    let known = || declared.iter().map(|partition| partition.name.as_str()).chain(implicit);
    let asked = &spec.request.partitions;
    if let Some(name) = asked.iter().find(|name| known().all(|known| known != name.as_str())) {
        let known = known().map(Name::from).collect();
        return Err(BadRequest::UnknownPartition { name: name.clone(), known }.into());
    }
    match declared.first() {
        Some(default) if asked.is_empty() => {
            Arc::make_mut(&mut spec.request).partitions = vec![default.name.clone()];
        }
        // The implicit partition has every node, so naming it restricts nothing.
        None if !asked.is_empty() => Arc::make_mut(&mut spec.request).partitions.clear(),
        _ => {}
    }
    for partition in spec.request.partitions.iter().filter_map(|name| settings.partition(name)) {
        if !partition.access.allows(caller, settings.accounts_of(spec)) {
            return Err(Denial::PartitionNotAllowed {
                user: caller.user.clone(),
                partition: partition.name.clone(),
                accounts: partition.access.accounts().to_vec(),
            }
            .into());
        }
    }
    if spec.qos.is_none() {
        spec.qos = partition_class(settings, spec);
    }
    Ok(())
}

/// Checks the job against the limits on time and on GPUs. A job with no time limit gets the default.
pub fn apply_limits(settings: &Settings, spec: &mut JobSpec) -> Result<(), Refusal> {
    apply_time_limit(settings, spec)?;
    check_gpu_limits(settings, spec)
}

/// Refuses a job that is wider than its user, account or class may ever hold.
pub fn check_gpu_limits(settings: &Settings, spec: &JobSpec) -> Result<(), Refusal> {
    let wanted = spec.request.total_gpus();
    let refuse = |tenant, most, class, gpu_type| {
        Err(NeverFits::OverGpuLimit { wanted, tenant, class, gpu_type, most }.into())
    };
    for (tenant, quota) in quotas(settings, spec) {
        if let Some(most) = quota.limits.gpus.filter(|&most| wanted > most) {
            return refuse(tenant, most, None, None);
        }
        if let Some(gpu_type) = &spec.request.gpu_type
            && let Some(&most) = quota.gpus_by_type.get(gpu_type).filter(|&&most| wanted > most)
        {
            return refuse(tenant, most, None, Some(gpu_type.clone()));
        }
    }
    let class = settings.class_of(spec);
    match class.user_limits.gpus.filter(|&most| wanted > most) {
        Some(most) => refuse(Tenant::User(spec.user.clone()), most, Some(class.name.clone()), None),
        None => Ok(()),
    }
}

/// The quotas of the job's user and account.
fn quotas<'a>(
    settings: &'a Settings,
    spec: &JobSpec,
) -> impl Iterator<Item = (Tenant, &'a Quota)> + use<'a> {
    let of_user = (Tenant::User(spec.user.clone()), settings.quota_of_user(&spec.user));
    let of_account = settings.charged_account(spec).and_then(|name| {
        Some((Tenant::Account(name.clone()), &settings.accounts.get(name)?.quota))
    });
    std::iter::once(of_user).chain(of_account)
}

/// A job in several partitions keeps to the strictest. The cluster's limits are on the time that really
/// passes, so a job with speeds must keep to them on its slowest type.
fn apply_time_limit(settings: &Settings, spec: &mut JobSpec) -> Result<(), BadRequest> {
    let partitions = || spec.request.partitions.iter().filter_map(|name| settings.partition(name));
    let class = settings.class_of(spec);
    let of_partitions = partitions().filter_map(|partition| {
        Some((partition.max_time?, MaxTimeOf::Partition(partition.name.clone())))
    });
    let of_class = class.max_time.map(|most| (most, MaxTimeOf::Qos(class.name.clone())));
    let of_cluster = settings.max_time.map(|most| (most, MaxTimeOf::Cluster));
    let strictest = of_partitions.chain(of_class).chain(of_cluster).min_by_key(|&(most, _)| most);
    let slowest = spec.request.slowest_speed();
    let most = strictest.as_ref().map(|&(most, _)| slowest.work_in(most));
    if spec.limit.is_none() {
        let partition_default = partitions().filter_map(|partition| partition.default_time).min();
        spec.limit = partition_default.or(settings.default_time).into_iter().chain(most).min();
    }
    // A job with no limit could overdraw any budget.
    let is_unbounded = spec.limit.or(spec.estimate).is_none() && spec.request.gpus > Gpus::ZERO;
    if is_unbounded && quotas(settings, spec).any(|(_, quota)| quota.budget.most.is_some()) {
        spec.limit = Some(Budget::DEFAULT_LIMIT);
    }
    match (spec.limit, most, strictest) {
        (Some(limit), Some(most), Some((_, of))) if limit > most => {
            Err(BadRequest::OverMaxTime { limit, slowest, of, most })
        }
        _ => Ok(()),
    }
}
