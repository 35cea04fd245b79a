//! A transaction refuses bad leases, and undoes any run of steps without a trace.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::Index;

use super::{PassTxn, Plan};
use crate::model::{
    Allocation, Cores, Gpu, Gpus, Job, JobId, JobSpec, Label, Lease, Memory, Millis, NodeId,
    NodeSpec, Request, Settings, SlowdownCurve, Time,
};
use crate::sched::place::{NodeScorer, match_request};
use crate::sched::state::{ExpectedEnd, JobInfo, Outlook, PoolPolicy, Queued, SchedState};

type Spoil = fn(&mut Lease);

const NOW: Time = Time(0);
const NODES: u32 = 2;
const JOBS: u64 = 8;

/// Two nodes that share a pool, and eight waiting jobs of one GPU, of which the last is an array.
fn cluster() -> (SchedState, Vec<JobInfo>) {
    let settings = Settings { pools: [("pod".into(), Memory(8))].into(), ..Settings::default() };
    let mut state = SchedState::new(Arc::new(settings));
    for number in 0..NODES {
        let spec = NodeSpec {
            name: number.to_string()[..].into(),
            cores: Cores::whole(4),
            memory: Memory(4),
            gpus: ["a", "b"].map(|kind| Gpu::of_type(Label::literal(kind))).into(),
            pool: Some("pod".into()),
            ..NodeSpec::default()
        };
        let node = state.define_node(spec, false, match_request);
        state.set_open(node, true);
    }
    let mut jobs = Vec::new();
    for id in 1..=JOBS {
        let spec = JobSpec {
            request: Arc::new(Request {
                cores: Some(Cores::ONE),
                memory: Some(Memory(3)),
                gpus: Gpus::ONE,
                gpu_type: (id == 1).then(|| Label::literal("a")),
                ..Request::default()
            }),
            limit: Some(Millis::minutes(id as i64)),
            slowdown: Some(Box::new(SlowdownCurve::linear(1.5))),
            ..JobSpec::default()
        };
        let job = Job::new(JobId(id), Arc::new(spec), NOW);
        let job = state.register(&job, PoolPolicy::AS_NEEDED, match_request);
        let is_array = id == JOBS;
        state
            .enqueue(&job, Queued { count: if is_array { 3 } else { 1 }, is_array, evicted: None });
        jobs.push(job);
    }
    (state, jobs)
}

/// Runs `work` as one pass.
fn pass(state: &mut SchedState, work: impl FnOnce(&mut PassTxn)) -> Plan {
    let actual_free = cluster().0.free().clone();
    let mut txn = PassTxn::new(state, &actual_free, NodeScorer::FirstFit, NOW, JobId(JOBS + 1));
    work(&mut txn);
    txn.commit()
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Start,
    Evict,
    Move,
    Localize,
    Reserve,
    Unreserve,
    Announce,
}

fn steps() -> impl Strategy<Value = Vec<(Step, Index)>> {
    use Step::*;
    let step = prop::sample::select(
        &[Start, Start, Evict, Move, Localize, Reserve, Unreserve, Announce][..],
    );
    prop::collection::vec((step, any::<Index>()), 0..16)
}

fn take_steps(txn: &mut PassTxn, jobs: &[JobInfo], steps: &[(Step, Index)]) {
    for (step, pick) in steps {
        let job = pick.get(jobs);
        match step {
            Step::Start => {
                txn.unreserve(job.id);
                txn.start_one(job);
            }
            Step::Evict => _ = txn.evict(job.id),
            Step::Move => {
                let before = txn.savepoint();
                let Some(old) = txn.unassign(job.id) else { continue };
                let leases = txn.place(&old.info, NodeScorer::On(NodeId(NODES - 1)));
                if leases.is_some_and(|leases| txn.reassign(&old, leases, old.end)) {
                    txn.note_move(job.id);
                } else {
                    txn.undo_to(before);
                }
            }
            Step::Localize => _ = txn.localize_memory(job.id, NodeId(0), Memory(1)),
            Step::Reserve => _ = txn.is_waiting(job) && txn.reserve(job),
            Step::Unreserve => txn.unreserve(job.id),
            Step::Announce => txn.announce(job.id, None),
        }
    }
}

/// Everything in the state that a step can change, as text.
fn fingerprint(state: &SchedState) -> String {
    let assignments: Vec<_> = state
        .assignments()
        .iter()
        .map(|held| (held.info, &held.allocation, held.end, held.rebalanceable))
        .collect();
    let queue: Vec<_> = (1..=JOBS).map(|id| state.queue.get(JobId(id))).collect();
    format!("{assignments:?} {queue:?} {:?} {:?}", state.free(), state.tenants())
}

proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn steps_that_are_undone_leave_no_trace(before in steps(), undone in steps(), after in steps()) {
        let run = |undone: &[(Step, Index)]| {
            let (mut state, jobs) = cluster();
            // Job 3 runs partly on the pool, so it can be given local memory once job 2 has gone.
            pass(&mut state, |txn| assert!(txn.start_one(&jobs[1]) && txn.start_one(&jobs[2])));
            let end = ExpectedEnd::At(NOW + Millis::hours(1));
            state.set_outlook(JobId(3), Outlook { end, movable_from: None, preemptible: None, undisturbed: true });
            state.unassign(JobId(2));
            let plan = pass(&mut state, |txn| {
                take_steps(txn, &jobs, &before);
                let savepoint = txn.savepoint();
                take_steps(txn, &jobs, undone);
                txn.undo_to(savepoint);
                take_steps(txn, &jobs, &after);
            });
            (plan, fingerprint(&state))
        };
        prop_assert_eq!(run(&undone), run(&[]));
    }
}

#[test]
fn a_job_starts_only_on_what_it_asked_for_on_a_node_that_takes_work() {
    let (mut state, jobs) = cluster();
    state.set_open(NodeId(1), false);
    pass(&mut state, |txn| {
        let good = txn.place(&jobs[0], NodeScorer::FirstFit).unwrap();
        let spoilers: [(&str, Spoil); 7] = [
            ("a closed node", |lease| lease.node = NodeId(1)),
            ("too few cores", |lease| lease.cores = Cores(500)),
            ("too many cores", |lease| lease.cores = Cores::whole(2)),
            ("too little memory", |lease| lease.local_memory = Memory(1)),
            ("no GPU", |lease| lease.gpus.clear()),
            ("half a GPU", |lease| lease.gpus[0].thousandths = 500),
            ("another type of GPU", |lease| lease.gpus[0].card = 1),
        ];
        for (fault, spoil) in spoilers {
            let mut leases = good.clone();
            spoil(&mut leases[0]);
            assert_eq!(txn.start(&jobs[0], leases), None, "{fault}");
        }
        assert_eq!(txn.start(&jobs[0], Allocation::new()), None, "no node");
        assert_eq!(txn.start(&jobs[0], good.clone()), Some(jobs[0].id));
        assert_eq!(txn.start(&jobs[1], good), None, "leases that are taken");
    });
}
