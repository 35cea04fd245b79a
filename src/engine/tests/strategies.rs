//! Random clusters and jobs, using every kind of resource.

use proptest::prelude::*;
use proptest::{collection, option, sample};

use crate::model::{
    Account, AdvanceReservation, Cores, Gpu, Gpus, JobSpec, Label, Memory, Millis, Name, NodeId,
    NodeSpec, Purpose, Request, ReservedPart, Settings, SlowdownCurve, Speeds, Time,
};

const POOL: &str = "pod";

fn kind() -> impl Strategy<Value = Label> {
    sample::select(&["a", "b", "c"][..]).prop_map(Label::literal)
}

fn account() -> impl Strategy<Value = Option<Name>> {
    option::weighted(0.3, sample::select(&["x", "y"][..]).prop_map(Name::from))
}

pub fn settings() -> impl Strategy<Value = Settings> {
    (0..3i64, 1..=4usize, sample::select(&[0, 20, 1440][..])).prop_map(|(cost, max_chain, wait)| {
        Settings {
            move_cost: Millis::minutes(cost),
            move_interval: Millis::minutes(cost),
            max_chain,
            max_wait: Millis::minutes(wait),
            pools: [(POOL.into(), Memory(6))].into(),
            accounts: ["x", "y"].map(|name| (name.into(), Account::default())).into(),
            ..Settings::default()
        }
    })
}

/// It has no name yet.
pub fn node() -> impl Strategy<Value = NodeSpec> {
    let parts =
        (2..=8u64, 4..=8u64, collection::vec(kind(), 0..=4), 0..=2u32, any::<bool>(), account());
    parts.prop_map(|(cores, memory, kinds, radios, pooled, owner)| NodeSpec {
        cores: Cores::whole(cores),
        memory: Memory(memory),
        gpus: kinds.into_iter().map(Gpu::of_type).collect(),
        devices: (radios > 0).then(|| (Label::literal("sdr"), radios)).into_iter().collect(),
        pool: pooled.then(|| POOL.into()),
        owner,
        ..NodeSpec::default()
    })
}

pub fn nodes() -> impl Strategy<Value = Vec<NodeSpec>> {
    collection::vec(node(), 1..=4).prop_map(|nodes| {
        let named = |(at, node): (usize, _)| NodeSpec { name: at.to_string()[..].into(), ..node };
        nodes.into_iter().enumerate().map(named).collect()
    })
}

fn request() -> impl Strategy<Value = Request> {
    let gpus = sample::select(&[0, 0, 300, 500, 1000, 1000, 1000, 2000, 3000][..]);
    let prefer = sample::select(&["", "a,b,c", "c,b", "b=c,a", "b"][..]);
    let size =
        (sample::select(&[1, 1, 1, 2][..]), option::of(1..=3u64), option::of(1..=9u64), gpus);
    let rest = (option::weighted(0.15, kind()), prop::bool::weighted(0.15), any::<[bool; 2]>());
    let speeds = sample::select(&["", "", "", "*=1", "a=2,*=0.5", "b=0.3,*=1.5"][..]);
    (size, prefer, speeds, rest).prop_map(
        |(size, prefer, speeds, (gpu_type, radio, [mix_gpus, pool_memory]))| {
            let (nodes, cores, memory, gpus) = size;
            Request {
                nodes,
                cores: cores.map(Cores::whole),
                min_cores: cores.filter(|_| mix_gpus).map(|_| Cores(500)),
                memory: memory.map(Memory),
                gpus: Gpus(gpus),
                gpu_type: gpu_type.filter(|_| gpus > 0),
                mix_gpus,
                devices: radio.then(|| (Label::literal("sdr"), 1)).into_iter().collect(),
                prefer: prefer.parse().unwrap(),
                speeds: if gpus > 0 { speeds.parse().unwrap() } else { Speeds::default() },
                pool_memory,
                ..Request::default()
            }
        },
    )
}

/// `limited` is the chance that it has a time limit.
pub fn job(limited: f64) -> impl Strategy<Value = JobSpec> {
    let who = (sample::select(&["ann", "bo"][..]), account());
    let qos = sample::select(&["gold", "silver", "bronze"][..]);
    let slowdown = option::weighted(0.8, sample::select(&[1.0, 1.005, 1.1, 1.5, 4.0][..]));
    let sharing = (prop::bool::weighted(0.3), option::weighted(0.2, -1..=1i32));
    (request(), who, qos, (0.0..1.0, 1..=60i64), any::<[bool; 2]>(), slowdown, sharing).prop_map(
        move |(
            request,
            (user, account),
            qos,
            (draw, minutes),
            [movable, requeue],
            slowdown,
            (preemptible, nice),
        )| {
            JobSpec {
                slowdown: slowdown.map(SlowdownCurve::linear).map(Box::new),
                user: user.into(),
                account,
                qos: Some(Label::literal(qos)),
                request: request.into(),
                limit: (draw < limited).then(|| Millis::minutes(minutes)),
                options: crate::model::JobOptions { movable, preemptible, nice, no_requeue: false },
                requeue,
                ..JobSpec::default()
            }
        },
    )
}

/// Of the first node, which every cluster has, or of its radio.
pub fn reservation() -> impl Strategy<Value = AdvanceReservation> {
    (sample::select(&["x", "y"][..]), any::<bool>(), 0..120i64, 1..90i64).prop_map(
        |(account, whole, from, length)| AdvanceReservation {
            name: format!("{account}{from}")[..].into(),
            purpose: Purpose::Account(account.into()),
            by: "root".into(),
            nodes: vec![NodeId(0)],
            part: (!whole).then(|| ReservedPart {
                cores: Cores::ONE,
                devices: [(Label::literal("sdr"), 1)].into(),
            }),
            from: Time::default() + Millis::minutes(from),
            until: Time::default() + Millis::minutes(from + length),
        },
    )
}
