//! The settings that a client needs in order to build a request.

use crate::model::{Caller, Partition, Settings};
use crate::rpc::proto;

pub fn config_view(settings: &Settings, caller: &Caller) -> proto::Config {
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
        }
    };
    let accounts = settings.accounts.iter();
    let usable_accounts = accounts.filter(|(_, account)| {
        account.is_declared && (caller.admin || account.members.include(caller))
    });
    proto::Config {
        partitions: partitions.iter().enumerate().map(partition_view).collect(),
        max_array_size: settings.max_array_size,
        kill_wait_ms: settings.kill_wait.0,
        accounts: usable_accounts.map(|(name, _)| name.as_str().into()).collect(),
        user: caller.user.as_str().into(),
        admin: caller.admin,
        default_memory_per_cpu_mib: settings.default_mem_per_cpu.map(|size| size.0),
        default_millicores_per_gpu: settings.default_cpus_per_gpu.map(|cores| cores.0),
    }
}
