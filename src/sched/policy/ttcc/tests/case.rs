//! Small cases, one pass over each, and a model of them that shares no code with the scheduler.

use std::sync::Arc;

use proptest::prelude::*;

use crate::model::{
    Account, Allocation, Cores, Gpu, GpuShare, Gpus, Job, JobId, JobSpec, Label, Lease, Memory,
    Millis, Name, NodeId, NodeSpec, Request, Settings, Time,
};

use crate::sched::pass::Plan;
use crate::sched::{Decision, ExpectedEnd, FreeResources, PolicyKind, Scheduler};

const TYPES: [&str; 3] = ["a", "b", "c"];
const ACCOUNTS: [&str; 2] = ["x", "y"];

#[derive(Debug, Clone)]
pub struct Node {
    pub cards: [u8; 3],
    pub cores: u8,
    pub radios: u8,
    pub owner: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Want {
    pub gpus: u8,
    pub mix: bool,
    pub cores: u8,
    pub radios: u8,
    /// By type; less is better.
    pub tiers: [u8; 3],
    pub allowed: [bool; 3],
    pub minutes: i64,
    pub class: usize,
    pub account: Option<usize>,
    /// Which of the bundles still free it is running on, and whether it may move.
    pub running: Option<(usize, bool)>,
}

#[derive(Debug, Clone)]
pub struct Case {
    pub nodes: Vec<Node>,
    pub jobs: Vec<Want>,
    pub max_chain: usize,
    pub move_minutes: i64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bundle {
    node: usize,
    cards: [u8; 3],
}

/// Who holds what, by job.
pub type State = Vec<Option<Bundle>>;

#[derive(Debug)]
pub struct Outcome {
    pub before: State,
    pub after: State,
    pub moved: Vec<usize>,
    /// Each job that gave up a bundle in a trade, and that bundle.
    pub gave_up: Vec<(usize, Bundle)>,
    pub reserved: Vec<(usize, i64)>,
}

/// Gangs, ties, constraints, scarce cores and devices, owners, and costly moves.
pub fn any_case() -> impl Strategy<Value = Case> {
    let cards = prop::array::uniform3(prop_oneof![Just(0), 1..=2u8]);
    let account = || prop::option::weighted(0.3, 0..ACCOUNTS.len());
    let node = (cards, 2..=6u8, 0..=1u8, account())
        .prop_map(|(cards, cores, radios, owner)| Node { cards, cores, radios, owner });
    let size = (prop_oneof![Just(1), 1..=3u8], any::<bool>(), 0..=2u8, prop::bool::weighted(0.15));
    let taste = (prop::array::uniform3(0..3u8), prop::array::uniform3(prop::bool::weighted(0.8)));
    let running = prop::option::of((0..8usize, prop::bool::weighted(0.8)));
    let want = (size, taste, 1..=4i64, 0..3usize, account(), running).prop_map(
        |((gpus, mix, cores, radio), (tiers, allowed), tens, class, account, running)| {
            let (radios, minutes) = (radio.into(), 10 * tens);
            Want { gpus, mix, cores, radios, tiers, allowed, minutes, class, account, running }
        },
    );
    (prop::collection::vec(node, 1..=3), prop::collection::vec(want, 2..=7), 1..=4usize, 0..=1i64)
        .prop_map(|(nodes, jobs, max_chain, move_minutes)| Case {
            nodes,
            jobs,
            max_chain,
            move_minutes,
        })
}

/// Every job wants one GPU and nothing else. All end together, so no reservation binds.
pub fn unit_case() -> impl Strategy<Value = Case> {
    any_case().prop_map(|mut case| {
        for want in &mut case.jobs {
            *want = Want { gpus: 1, cores: 0, radios: 0, minutes: 10, ..want.clone() };
        }
        Case { max_chain: 32, move_minutes: 0, ..case }
    })
}

impl Want {
    pub fn is_movable(&self) -> bool {
        self.running.is_some_and(|(_, movable)| movable)
    }

    /// Greater is better, and anything beats waiting.
    pub fn worth(&self, bundle: Option<Bundle>) -> u32 {
        let above = |kind: usize| (0..self.tiers[kind]).filter(|t| self.tiers.contains(t)).count();
        let each = |kind: usize| [100, 90, 81][above(kind)];
        bundle
            .map_or(0, |bundle| (0..3).map(|kind| u32::from(bundle.cards[kind]) * each(kind)).sum())
    }

    fn request(&self) -> Request {
        let named = |wanted: &dyn Fn(usize) -> bool, between| {
            (0..3)
                .filter(|&kind| wanted(kind))
                .map(|kind| TYPES[kind])
                .collect::<Vec<_>>()
                .join(between)
        };
        let tiers = (0..3).map(|tier| named(&|kind| self.tiers[kind] == tier, "="));
        let prefer = tiers.filter(|tier| !tier.is_empty()).collect::<Vec<_>>().join(",");
        let allowed = named(&|kind| self.allowed[kind], "|");
        Request {
            cores: Some(Cores::whole(self.cores.into())),
            memory: Some(Memory::ZERO),
            gpus: Gpus::whole(self.gpus.into()),
            mix_gpus: self.mix,
            devices: radios(self.radios).collect(),
            prefer: prefer.parse().unwrap(),
            constraint: if allowed.is_empty() { "none" } else { &allowed }.parse().unwrap(),
            ..Request::default()
        }
    }
}

fn radios(count: u8) -> impl Iterator<Item = (Label, u32)> {
    (count > 0).then(|| (Label::literal("sdr"), count.into())).into_iter()
}

fn account(at: Option<usize>) -> Option<Name> {
    at.map(|at| ACCOUNTS[at].into())
}

impl Node {
    /// The type of each card.
    fn kinds(&self) -> impl Iterator<Item = usize> {
        (0..3).flat_map(|kind| std::iter::repeat_n(kind, self.cards[kind].into()))
    }

    fn spec(&self, index: usize) -> NodeSpec {
        NodeSpec {
            name: index.to_string()[..].into(),
            cores: Cores::whole(self.cores.into()),
            gpus: self.kinds().map(|at| Gpu::of_type(Label::literal(TYPES[at]))).collect(),
            devices: radios(self.radios).collect(),
            owner: account(self.owner),
            ..NodeSpec::default()
        }
    }
}

impl Case {
    /// Every bundle that the job could hold beside what the others hold in `state`.
    pub fn options(&self, job: usize, state: &State) -> Vec<Bundle> {
        let want = &self.jobs[job];
        let splits = (0..64u8).map(|digits| [digits % 4, digits / 4 % 4, digits / 16]);
        let splits = splits.filter(|cards| {
            cards.iter().sum::<u8>() == want.gpus
                && (want.mix || cards.contains(&want.gpus))
                && (0..3).all(|kind| want.allowed[kind] || cards[kind] == 0)
        });
        let all =
            splits.flat_map(|cards| (0..self.nodes.len()).map(move |node| Bundle { node, cards }));
        let fits = |bundle: &Bundle| {
            let others = state.iter().enumerate().filter(|&(other, _)| other != job);
            let others = others.filter_map(|(other, held)| Some((&self.jobs[other], (*held)?)));
            let there =
                others.filter(|(_, held)| held.node == bundle.node).chain([(want, *bundle)]);
            let sum = |of: &dyn Fn((&Want, Bundle)) -> u8| there.clone().map(of).sum::<u8>();
            let node = &self.nodes[bundle.node];
            sum(&|(want, _)| want.cores) <= node.cores
                && sum(&|(want, _)| want.radios) <= node.radios
                && (0..3).all(|kind| sum(&|(_, held)| held.cards[kind]) <= node.cards[kind])
        };
        all.filter(fits).collect()
    }

    /// Whether each reserved job that still waits in `state` fits at its time.
    pub fn is_safe(&self, state: &State, outcome: &Outcome) -> bool {
        let end = |job: usize| {
            let moved = outcome.moved.contains(&job) || state[job] != outcome.before[job];
            let moved = moved && outcome.before[job].is_some();
            self.jobs[job].minutes + if moved { self.move_minutes } else { 0 }
        };
        outcome.reserved.iter().all(|&(job, minute)| {
            let left = (0..state.len()).map(|other| state[other].filter(|_| end(other) > minute));
            state[job].is_some() || !self.options(job, &left.collect()).is_empty()
        })
    }

    /// Runs one `ttcc` pass at time zero.
    pub fn run(&self) -> Outcome {
        let (max_chain, move_cost) = (self.max_chain, Millis::minutes(self.move_minutes));
        let settings = Arc::new(Settings {
            max_chain,
            move_cost,
            accounts: ACCOUNTS.map(|name| (name.into(), Account::default())).into(),
            ..Settings::default()
        });
        let mut scheduler = Scheduler::new(settings.clone(), PolicyKind::default());
        for (index, node) in self.nodes.iter().enumerate() {
            let id = scheduler.define_node(node.spec(index), false);
            scheduler.set_open(id, true);
        }
        let (now, mut before) = (Time::default(), vec![None; self.jobs.len()]);
        for (job, want) in self.jobs.iter().enumerate() {
            let spec = JobSpec {
                account: account(want.account),
                qos: Some(settings.classes[want.class].name.clone()),
                request: want.request().into(),
                limit: Some(Millis::minutes(want.minutes)),
                ..JobSpec::default()
            };
            let info = scheduler.register(&Job::new(JobId(job as u64), spec.into(), now));
            let free = self.options(job, &before);
            before[job] = want.running.and_then(|(pick, _)| free.iter().cycle().nth(pick).copied());
            let Some(bundle) = before[job] else {
                scheduler.set_queued(&info, 1, false);
                continue;
            };
            let end = ExpectedEnd::after(now, info.estimate);
            assert!(scheduler.assign(&info, &self.lease(want, bundle, &scheduler), now));
            scheduler.set_running(info.id, end, want.is_movable().then_some(now), None);
        }

        let Plan { decisions, trades, reserved, .. } =
            scheduler.plan(now, JobId(99), &FreeResources::default());
        let held = |job| {
            scheduler
                .state()
                .assignments()
                .get(JobId(job as u64))
                .map(|held| bundle(&held.allocation))
        };
        let moves = decisions.iter().filter_map(|step| match step {
            Decision::Move(job) => Some(job.0 as usize),
            _ => None,
        });
        let parties = trades.into_iter().flat_map(|exchange| exchange.parties);
        let minute = |start: Option<Time>| start.unwrap().0 / Millis::minutes(1).0;
        Outcome {
            before,
            after: (0..self.jobs.len()).map(held).collect(),
            moved: moves.collect(),
            gave_up: parties
                .filter_map(|(job, old)| Some((job.0 as usize, bundle(&old?))))
                .collect(),
            reserved: reserved
                .iter()
                .map(|held| (held.job.0 as usize, minute(held.start)))
                .collect(),
        }
    }

    fn lease(&self, want: &Want, bundle: Bundle, scheduler: &Scheduler) -> Allocation {
        let (node, mut left, mut gpus) = (NodeId(bundle.node as u32), bundle.cards, Vec::new());
        for (card, kind) in self.nodes[bundle.node].kinds().enumerate() {
            if left[kind] > 0 && scheduler.state().free().node(node).cards[card] > 0 {
                left[kind] -= 1;
                let kind = Label::literal(TYPES[kind]);
                gpus.push(GpuShare { card: card as u16, thousandths: 1000, kind });
            }
        }
        let (cores, devices) = (Cores::whole(want.cores.into()), radios(want.radios).collect());
        let (local_memory, pool_memory) = Default::default();
        [Lease { node, cores, local_memory, pool_memory, gpus, devices }].into()
    }
}

fn bundle(leases: &[Lease]) -> Bundle {
    let count = |kind| leases[0].gpus.iter().filter(|share| &*share.kind == kind).count() as u8;
    Bundle { node: leases[0].node.index(), cards: TYPES.map(count) }
}
