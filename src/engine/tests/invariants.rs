//! What must always hold, worked out from the jobs and the nodes' specs and not from the engine's own counts.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::model::{Cores, Gpus, Job, JobId, Lease, Memory, NodeId};

/// Panics if any resource is over-leased, or a job holds other than it asked for.
pub fn check(engine: &Engine) {
    let jobs = || engine.jobs_from(JobId::FIRST);
    let running = || jobs().filter_map(|job| Some((job, &job.running()?.allocation[..])));
    check_capacity(engine, running().flat_map(|(_, leases)| leases).collect());
    running().for_each(|(job, leases)| check_request(job, leases));

    // The planned state runs ahead: it is what will be held once every nominated job is launched.
    let planned = jobs().filter_map(|job| engine.planned().assignments().get(job.id));
    check_capacity(engine, planned.flat_map(|assignment| &assignment.allocation).collect());

    for node in engine.cluster().members() {
        let leases = running().flat_map(|(_, leases)| leases);
        let held: Cores = leases.filter(|lease| lease.node == node).map(|l| l.cores).sum();
        assert_eq!(
            engine.free_resources().node(node).cores + held,
            engine.cluster().node(node).spec.cores
        );
        let leases = running().flat_map(|(_, leases)| leases).filter(|lease| lease.node == node);
        let held: Memory = leases.map(|lease| lease.local_memory).sum();
        assert_eq!(
            engine.free_resources().node(node).memory + held,
            engine.cluster().node(node).spec.memory
        );
    }
}

fn check_capacity(engine: &Engine, leases: Vec<&Lease>) {
    let mut pools = BTreeMap::<_, Memory>::new();
    for node in (0..engine.cluster().len() as u32).map(NodeId) {
        let spec = &engine.cluster().node(node).spec;
        let here = || leases.iter().filter(|lease| lease.node == node);
        assert!(here().map(|lease| lease.cores).sum::<Cores>() <= spec.cores);
        assert!(here().map(|lease| lease.local_memory).sum::<Memory>() <= spec.memory);
        *pools.entry(&spec.pool).or_default() += here().map(|lease| lease.pool_memory).sum();

        let mut cards = vec![Gpus::ZERO; spec.gpus.len()];
        for share in here().flat_map(|lease| &lease.gpus) {
            cards[usize::from(share.card)] += share.amount();
            assert_eq!(share.kind, spec.gpus[usize::from(share.card)].kind);
        }
        assert!(cards.iter().all(|&held| held <= Gpus::ONE), "{cards:?}");

        let mut devices = spec.devices.clone();
        for (name, count) in here().flat_map(|lease| &lease.devices) {
            let left = devices[name].checked_sub(*count).expect("a device is over-leased");
            devices.insert(name.clone(), left);
        }
    }
    for (pool, used) in pools {
        assert!(used <= pool.as_ref().map_or(Memory::ZERO, |name| engine.settings.pools[name]));
    }
}

fn check_request(job: &Job, leases: &[Lease]) {
    let asked = &job.spec.request;
    assert_eq!(leases.len(), asked.nodes as usize);
    for (at, lease) in leases.iter().enumerate() {
        assert!(leases[..at].iter().all(|other| other.node != lease.node));
        assert!(asked.cores.is_none_or(|most| {
            (asked.min_cores.unwrap_or(most)..=most).contains(&lease.cores)
        }));
        assert!(asked.memory.is_none_or(|all| all == lease.local_memory + lease.pool_memory));
        assert!(asked.pool_memory || lease.pool_memory == Memory::ZERO);
        assert_eq!((lease.gpu_total(), lease.gpus.len() as u64), (asked.gpus, asked.gpus.cards()));
        assert!(lease.devices.iter().cloned().eq(asked.devices.clone()));
        for share in &lease.gpus {
            assert!(asked.gpu_type.as_ref().is_none_or(|kind| *kind == share.kind));
            assert!(asked.mix_gpus || share.kind == leases[0].gpus[0].kind);
        }
    }
}
