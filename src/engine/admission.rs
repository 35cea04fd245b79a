//! The cluster file's rules for what a job may ask for, and its defaults for what a job leaves out.

use std::sync::Arc;

use super::{BadRequest, Denial, NeverFits, Refusal};
use crate::model::{Caller, JobSpec, Name, Partition, Request, Settings};
use crate::sched::{Cluster, Tenant};

/// Checks the account that the job names. A job that names none gets the caller's first.
pub fn apply_account(
    settings: &Settings,
    caller: &Caller,
    spec: &mut JobSpec,
) -> Result<(), Denial> {
    let Some(name) = &spec.account else {
        let own = settings.accounts.iter().find(|(_, account)| account.members.include(caller));
        spec.account = own.map(|(name, _)| name.clone());
        return Ok(());
    };
    match settings.accounts.get(name) {
        Some(account) if !caller.admin && !account.members.include(caller) => {
            Err(Denial::NotInAccount { user: caller.user.clone(), account: name.clone() })
        }
        _ => Ok(()),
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
    let by_account = spec.account.as_ref().is_some_and(|account| class.accounts.contains(account));
    if !(class.open || caller.admin || by_account || class.members.include(caller)) {
        let denial = Denial::QosNotAllowed { user: caller.user.clone(), qos: class.name.clone() };
        return Err(denial.into());
    }
    if spec.request.prefer.is_empty() && !class.prefer.is_empty() {
        Arc::make_mut(&mut spec.request).prefer = class.prefer.clone();
    }
    Ok(())
}

pub fn check_node_names(cluster: &Cluster, request: &Request) -> Result<(), BadRequest> {
    let mut names = request.only_nodes.iter().chain(&request.excluded_nodes);
    match names.find(|name| cluster.find(name).is_none()) {
        Some(name) => Err(BadRequest::UnknownNode(name.clone())),
        None => Ok(()),
    }
}

/// Checks the partitions that the job names. A job that names none gets the first.
pub fn apply_partitions(settings: &Settings, spec: &mut JobSpec) -> Result<(), BadRequest> {
    let declared = &settings.partitions;
    let implicit = declared.is_empty().then_some(Partition::IMPLICIT);
    let known = || declared.iter().map(|partition| partition.name.as_str()).chain(implicit);
    let asked = &spec.request.partitions;
    if let Some(name) = asked.iter().find(|name| known().all(|known| known != name.as_str())) {
        let known = known().map(Name::from).collect();
        return Err(BadRequest::UnknownPartition { name: name.clone(), known });
    }
    match declared.first() {
        Some(default) if asked.is_empty() => {
            Arc::make_mut(&mut spec.request).partitions = vec![default.name.clone()];
        }
        // The implicit partition has every node, so naming it restricts nothing.
        None if !asked.is_empty() => Arc::make_mut(&mut spec.request).partitions.clear(),
        _ => {}
    }
    Ok(())
}

/// Checks the job against the limits on time and on GPUs. A job with no time limit gets the default.
pub fn apply_limits(settings: &Settings, spec: &mut JobSpec) -> Result<(), Refusal> {
    apply_time_limit(settings, spec)?;
    let wanted = spec.request.total_gpus();
    if let Some(most) = settings.limits_of_user(&spec.user).gpus
        && wanted > most
    {
        let tenant = Tenant::User(spec.user.clone());
        return Err(NeverFits::OverGpuLimit { wanted, tenant, most }.into());
    }
    if let Some(account) = &spec.account
        && let Some(most) = settings.limits_of_account(account).gpus
        && wanted > most
    {
        let tenant = Tenant::Account(account.clone());
        return Err(NeverFits::OverGpuLimit { wanted, tenant, most }.into());
    }
    Ok(())
}

/// A job in several partitions keeps to the strictest.
fn apply_time_limit(settings: &Settings, spec: &mut JobSpec) -> Result<(), BadRequest> {
    let partitions = || spec.request.partitions.iter().filter_map(|name| settings.partition(name));
    let strictest =
        partitions().filter_map(|partition| Some((partition.max_time?, &partition.name))).min();
    if spec.limit.is_none() {
        let partition_default = partitions().filter_map(|partition| partition.default_time).min();
        let default = partition_default.or(settings.default_time);
        let partition_max = strictest.map(|(most, _)| most);
        spec.limit = [default, partition_max, settings.max_time].into_iter().flatten().min();
    }
    let Some(limit) = spec.limit else { return Ok(()) };
    if let Some((most, partition)) = strictest
        && limit > most
    {
        return Err(BadRequest::OverPartitionTime { limit, partition: partition.clone(), most });
    }
    match settings.max_time {
        Some(most) if limit > most => Err(BadRequest::OverClusterTime { limit, most }),
        _ => Ok(()),
    }
}
