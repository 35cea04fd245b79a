//! The settings that clients show, or need in order to build a request.

use crate::engine::Engine;
use crate::model::{Access, Account, Caller, Limits, Members, Name, Partition, QosClass, Settings};
use crate::rpc::proto;

pub fn config_view(engine: &Engine, caller: &Caller) -> proto::Config {
    let settings = engine.settings();
    let implicit = [Partition { name: Partition::IMPLICIT.into(), ..Partition::default() }];
    let partitions =
        if settings.partitions.is_empty() { &implicit[..] } else { &settings.partitions };
    let partition_view = |(position, partition): (usize, &Partition)| {
        let max_time = partition.max_time.into_iter().chain(settings.max_time).min();
        proto::Partition {
            name: partition.name.as_str().into(),
            is_default: position == 0,
            max_time_ms: max_time.map(|limit| limit.0),
            default_time_ms: partition.default_time.or(settings.default_time).map(|limit| limit.0),
            only_for: access_view(&partition.access),
            qos: partition.qos.as_deref().map(String::from),
        }
    };
    let accounts = settings.accounts.iter().filter(|(_, account)| account.is_declared);
    let usable_accounts =
        accounts.clone().filter(|(_, account)| caller.admin || account.members.include(caller));
    proto::Config {
        partitions: partitions.iter().enumerate().map(partition_view).collect(),
        max_array_size: settings.max_array_size,
        kill_wait_ms: settings.kill_wait.0,
        accounts: usable_accounts.map(|(name, _)| name.as_str().into()).collect(),
        user: caller.user.as_str().into(),
        admin: caller.admin,
        default_memory_per_cpu_mib: settings.default_mem_per_cpu.map(|size| size.0),
        default_millicores_per_gpu: settings.default_cpus_per_gpu.map(|cores| cores.0),
        classes: settings.classes.iter().map(class_view).collect(),
        default_class: settings.class(Settings::DEFAULT_CLASS).name.to_string(),
        declared_accounts: accounts.map(|(name, account)| account_view(name, account)).collect(),
        policy: engine.policy().name().into(),
    }
}

fn class_view(class: &QosClass) -> proto::QosClass {
    proto::QosClass {
        name: class.name.to_string(),
        weight: class.weight,
        preemptible: class.preemptible,
        usage_factor: class.usage_factor,
        max_time_ms: class.max_time.map(|limit| limit.0),
        user_limits: Some(limits_view(class.user_limits)),
        only_for: access_view(&class.access),
    }
}

fn account_view(name: &Name, account: &Account) -> proto::Account {
    proto::Account {
        name: name.as_str().into(),
        members: Some(members_view(&account.members, &[])),
        shares: account.quota.shares,
        limits: Some(limits_view(account.quota.limits)),
        gpu_hours: account.quota.budget.most.map(|hours| hours.0),
    }
}

fn limits_view(limits: Limits) -> proto::Limits {
    proto::Limits { jobs: limits.jobs, gpu_thousandths: limits.gpus.map(|gpus| gpus.0) }
}

fn access_view(access: &Access) -> Option<proto::Members> {
    match access {
        Access::Everyone => None,
        Access::Only { members, accounts } => Some(members_view(members, accounts)),
    }
}

fn members_view(members: &Members, accounts: &[Name]) -> proto::Members {
    let texts = |names: &[Name]| names.iter().map(|name| name.as_str().into()).collect();
    proto::Members {
        users: texts(&members.users),
        groups: texts(&members.groups),
        accounts: texts(accounts),
    }
}
