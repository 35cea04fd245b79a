//! Golden bytes: every kind of record, with every field and variant, exactly as it is stored.
//!
//! A failure here means that the stored format has changed. A new optional field needs a new sample
//! and its line in the fixture. Anything else needs a new format, and a migration.

use std::sync::Arc;

use uuid::Uuid;

use super::backend::{Backend, InMemory};
use super::{
    Member, NodeStatus, PassingFault, Spread, Step, StepPart, StepResult, StepUsage, Store,
    StoredAuthority, digest,
};
use crate::engine::{Archive, Change, Counters};
use crate::model::{
    AdvanceReservation, Allocation, Amendment, Array, Attempt, Cores, Dependency, Digest,
    ExitStatus, Gpu, GpuHours, GpuShare, Gpus, Job, JobId, JobOptions, JobRef, JobSpec, JobState,
    Label, Lease, MailRequest, Memory, Millis, NodeDefinition, NodeId, NodeSpec, PastAttempt,
    Program, Progress, Purpose, Rank, Request, ReservedPart, ResourceUsage, Satisfaction,
    SignalSpec, SlowdownCurve, SlowdownFactor, SlurmJob, Speed, Speeds, StopCause, Suspension,
    TaskEvent, TaskOf, TaskOutcome, TaskSet, Termination, Time, Trade, TradeKind, TradeStep,
    WorkRate,
};
use crate::sched::{Spending, Tenant, Usage};

/// A line for each record: its key and its value, in hexadecimal.
const GOLDEN: &str = include_str!("../../tests/fixtures/records-2.txt");
/// The same for the records that have something new in format 3, which stores the others as they were.
const NEW_IN_FORMAT_3: &str = include_str!("../../tests/fixtures/records-3.txt");
const HOSTS_IN_FORMAT_3: &str = include_str!("../../tests/fixtures/records-3-hosts.txt");
const STEPS_IN_FORMAT_3: &str = include_str!("../../tests/fixtures/records-3-steps.txt");
const INDEX_AND_AMENDMENTS: &str = include_str!("../../tests/fixtures/records-3-index.txt");

const COUNTERS: Counters =
    Counters { jobs: 40, cycles: 2, chains: 3, moves: 4, preemptions: 5, promotions: 6 };
const COMMIT_TIME: Time = Time(1_700_000_000_000);
const TOKEN: Uuid = Uuid::from_u128(7);

fn label(text: &'static str) -> Label {
    Label::literal(text)
}

fn full_request() -> Request {
    Request {
        nodes: 2,
        tasks_per_node: 3,
        cores: Some(Cores(4000)),
        min_cores: Some(Cores(500)),
        memory: Some(Memory(8192)),
        gpus: Gpus(2000),
        gpu_type: Some(label("a100")),
        gpu_memory: None,
        mix_gpus: true,
        devices: [(label("sdr"), 1)].into(),
        constraint: "a100|h100&fast".parse().unwrap(),
        prefer: "h100,a100=a40".parse().unwrap(),
        pool_memory: false,
        exclusive: true,
        all_memory: true,
        partitions: vec!["gpu".into()],
        only_nodes: vec!["n1".into()],
        excluded_nodes: vec!["n2".into()],
        speeds: Speeds::default(),
        rejected_nodes: vec![NodeId(1)],
    }
}

fn full_program() -> Program {
    Program {
        mail: None,
        script: Some(Digest([1; 32])),
        arguments: Some(Digest([2; 32])),
        environment: Digest([3; 32]),
        directory: "/run".into(),
        submit_directory: "/home".into(),
        output: Some("out".into()),
        error: Some("err".into()),
        umask: 0o22,
        signal: Some(SignalSpec { number: 10, lead: Millis(60_000), script_only: true }),
        interactive: true,
        append: true,
        input: Some("in".into()),
        slurm: Some(Box::new(SlurmJob {
            tasks: 6,
            cpus_per_task: Some(2),
            memory_per_cpu: Some(Memory(512)),
            comment: "comment".into(),
            command: "train.sh".into(),
            ..SlurmJob::default()
        })),
    }
}

fn full_spec() -> JobSpec {
    JobSpec {
        name: "train".into(),
        user: "user".into(),
        account: Some("vision".into()),
        qos: Some(label("gold")),
        request: Arc::new(full_request()),
        limit: Some(Millis(3_600_000)),
        estimate: Some(Millis(1_800_000)),
        deadline: Some(Time(9000)),
        not_before: Some(Time(8000)),
        options: JobOptions { movable: true, ..Default::default() },
        own_account: None,
        priority: 0,
        requeue: true,
        slowdown: Some(Box::new(SlowdownCurve([0.5, 0.1, 0.0]))),
        program: Some(Arc::new(full_program())),
        arguments: b"a\0b\0"[..].into(),
    }
}

fn two_leases() -> Allocation {
    let full = Lease {
        node: NodeId(0),
        cores: Cores(4000),
        local_memory: Memory(6144),
        pool_memory: Memory(2048),
        gpus: vec![GpuShare { card: 1, thousandths: 500, kind: label("a100") }],
        devices: vec![(label("sdr"), 1)],
    };
    [full, Lease::empty(NodeId(1))].into_iter().collect()
}

fn plain_attempt() -> Attempt {
    Attempt {
        allocation: [Lease::empty(NodeId(0))].into(),
        started: Time(100),
        rank: Rank(2),
        satisfaction: Satisfaction(900_000),
        rate: WorkRate::default(),
        stop: None,
        leases_reassigned: false,
        suspension: Default::default(),
        ended: None,
    }
}

fn full_array() -> Array {
    Array {
        all: (1..=9).collect(),
        throttle: Some(2),
        pending: [7, 8, 9].into(),
        dropped: [6].into(),
        started: [1, 2, 3, 4].into(),
        succeeded: [1].into(),
        cancelled: [2].into(),
        failed: [3].into(),
    }
}

fn full_dependency() -> Dependency {
    let text = "after:1+2?afterok:2_3?afternotok:3?afterany:4?aftercorr:5?singleton";
    let mut dependency: Dependency = text.parse().unwrap();
    dependency.set_progress(0, Progress::MetFrom(Time(50)));
    dependency.set_progress(1, Progress::Never);
    dependency
        .set_progress(4, Progress::PerTask { met: TaskSet::from([1]), never: TaskSet::from([2]) });
    dependency
}

fn trade(kind: TradeKind) -> Arc<Trade> {
    let steps = vec![
        TradeStep {
            job: JobRef { id: JobId(1), task: Some(4) },
            from: Some("t4:1 on n1".into()),
            to: Some("a100:1 on n2".into()),
            speed_before: None,
            speed_after: None,
        },
        TradeStep {
            job: JobId(2).into(),
            from: None,
            to: Some("t4:1 on n1".into()),
            speed_before: None,
            speed_after: None,
        },
    ];
    Arc::new(Trade { number: 5, kind, bidder: None, steps })
}

fn plain_job(id: u64) -> Job {
    Job::new(JobId(id), Arc::default(), Time(10))
}

/// It has every field, though no real job would.
fn full_job(id: u64) -> Job {
    let attempt = Attempt {
        allocation: two_leases(),
        rate: WorkRate { slowdown: SlowdownFactor::by(2.0), time_lost: Millis::ZERO }
            .changed(Millis(1000), SlowdownFactor::by(1.5)),
        stop: Some(StopCause::Cancel { by: "root".into() }),
        leases_reassigned: true,
        ended: Some(Time(200)),
        ..plain_attempt()
    };
    let usage = ResourceUsage {
        cpu: Millis(11),
        system_cpu: Millis::ZERO,
        peak_memory: Memory(12),
        gpu: Some(Millis(13)),
        gpu_sampled: None,
        peak_gpu_memory: Some(Memory(14)),
        overshoot: Some(Memory(15)),
    };
    Job {
        id: JobId(id),
        spec: Arc::new(full_spec()),
        submitted: Time(10),
        task: Some(TaskOf { array: JobId(1), index: 4 }),
        array: Some(Box::new(full_array())),
        dependency: Some(Box::new(full_dependency())),
        held: true,
        held_by_admin: true,
        eligible: Some(Time(20)),
        nominated: Some(Box::new(two_leases())),
        last_attempt: Some(Box::new(attempt)),
        attempts: 3,
        first_start: Some(Time(30)),
        elapsed: Millis(40),
        limit_used: Millis(-50),
        limit_extension: Millis(60),
        moves: 1,
        refusals: 2,
        retries: 4,
        usage: Some(Box::new(usage)),
        trade: Some(trade(TradeKind::Cycle)),
        termination: None,
        fills_gap: false,
    }
}

fn unfinished_jobs() -> Vec<Job> {
    let sparse = Job {
        spec: Arc::new(JobSpec { program: Some(Arc::default()), ..JobSpec::default() }),
        usage: Some(Box::default()),
        trade: Some(trade(TradeKind::Chain)),
        ..plain_job(3)
    };
    let stops = [
        None,
        Some(StopCause::Requeue),
        Some(StopCause::Preempt),
        Some(StopCause::Move),
        Some(StopCause::NodeFail("why".into())),
    ];
    let running = (4..).zip(stops).map(|(id, stop)| Job {
        last_attempt: Some(Box::new(Attempt { stop, ..plain_attempt() })),
        ..plain_job(id)
    });
    [plain_job(1), full_job(2), sparse].into_iter().chain(running).collect()
}

fn ended_jobs() -> Vec<Job> {
    let ends = [
        (JobState::Completed, Some(ExitStatus::Code(0))),
        (JobState::Cancelled, None),
        (JobState::Timeout, Some(ExitStatus::Signal(15))),
        (JobState::OutOfMemory, Some(ExitStatus::Signal(9))),
        (JobState::NodeFail, Some(ExitStatus::Lost("why".into()))),
        (JobState::Failed, Some(ExitStatus::NotStarted("why".into()))),
        (JobState::Failed, Some(ExitStatus::Refused("why".into()))),
        (JobState::Failed, Some(ExitStatus::UserUnavailable("why".into()))),
    ];
    let job = |(id, (state, status))| {
        let reason = (state != JobState::Completed)
            .then(|| crate::model::EndReason::Recorded("reason".into()));
        let ending = Termination { state, at: Time(300), status, reason };
        Job { termination: Some(Box::new(ending)), ..plain_job(id) }
    };
    (20..).zip(ends).map(job).collect()
}

fn nodes() -> Vec<NodeDefinition> {
    let full = NodeSpec {
        name: "n1".into(),
        cores: Cores(8000),
        memory: Memory(65_536),
        gpus: vec![
            Gpu { uuid: Some("GPU-1".into()), ..Gpu::of_type(label("t4")) },
            Gpu::of_type(label("a100")),
        ],
        devices: [(label("sdr"), 2)].into(),
        tags: [label("fast")].into(),
        pool: Some("pod".into()),
        owner: Some("vision".into()),
    };
    vec![
        NodeDefinition { spec: full, retired: false },
        NodeDefinition { spec: NodeSpec::default(), retired: true },
    ]
}

fn advance_reservations() -> Vec<AdvanceReservation> {
    let whole = AdvanceReservation {
        name: "demo".into(),
        purpose: Purpose::Account("vision".into()),
        by: "root".into(),
        nodes: vec![NodeId(0), NodeId(1)],
        part: None,
        from: Time(1000),
        until: Time(2000),
    };
    let part = ReservedPart { cores: Cores(1000), devices: [(label("sdr"), 1)].into() };
    vec![whole.clone(), AdvanceReservation { part: Some(part), ..whole }]
}

fn usage() -> Vec<(Tenant, Usage)> {
    vec![
        (Tenant::Account("vision".into()), Usage::recorded(0.1, Time(70), Spending::default())),
        (Tenant::User("user".into()), Usage::recorded(0.25, Time(80), Spending::default())),
    ]
}

fn node_status() -> NodeStatus {
    NodeStatus {
        agent: Some("agent".into()),
        boot: "boot".into(),
        drained: Some("why".into()),
        ..NodeStatus::default()
    }
}

fn member() -> Member {
    Member { node: "n1".into(), key: Digest([4; 32]), only_user: Some("user".into()) }
}

fn authority() -> StoredAuthority {
    StoredAuthority { key: vec![5], certificate: vec![6] }
}

#[test]
fn every_record_is_written_as_the_golden_bytes() {
    let mut store = Store::in_memory();
    for job in unfinished_jobs().iter().chain(&ended_jobs()) {
        store.record(&Change::Job(job), crate::explain::end_reason);
    }
    for (id, NodeDefinition { spec, retired }) in (0..).zip(&nodes()) {
        store.record(
            &Change::Node { id: NodeId(id), spec, retired: *retired },
            crate::explain::end_reason,
        );
    }
    for (tenant, usage) in &usage() {
        store.record(&Change::Usage(tenant, *usage), crate::explain::end_reason);
    }
    store.record(&Change::AdvanceReservations(&advance_reservations()), crate::explain::end_reason);
    store.put_node_status(NodeId(0), &node_status());
    store.put_member(&member());
    store.put_submission(TOKEN, JobId(2));
    store.put_blob(digest(b"script"), b"script");
    store.commit(COUNTERS, COMMIT_TIME).unwrap();
    store.put_authority(&authority()).unwrap();

    let format_2 = GOLDEN.lines().filter(|line| !is_format_number(line));
    assert_eq!(lines_of(&store), format_2.collect::<Vec<_>>());
}

fn is_format_number(line: &str) -> bool {
    line.starts_with("76 ")
}

fn is_of_history_index(line: &str) -> bool {
    line.starts_with("66")
}

/// Every record but the number of the format, and the index of history.
fn lines_of(store: &Store) -> Vec<String> {
    all_lines_of(store).into_iter().filter(|line| !is_of_history_index(line)).collect()
}

fn all_lines_of(store: &Store) -> Vec<String> {
    let pairs = store.snapshot().scan(b"a", b"z", usize::MAX).unwrap();
    let lines =
        pairs.iter().map(|(key, value)| format!("{} {}", hex::encode(key), hex::encode(value)));
    lines.filter(|line| !is_format_number(line)).collect()
}

fn store_of(lines: &str) -> Store {
    let pair = |line: &str| {
        let (key, value) = line.split_once(' ').unwrap();
        (hex::decode(key).unwrap(), Some(hex::decode(value).unwrap()))
    };
    let mut backend = InMemory::default();
    backend.commit(lines.lines().map(pair).collect()).unwrap();
    Store::over(Box::new(backend)).unwrap()
}

#[test]
fn what_format_3_adds_is_written_as_its_golden_bytes_and_read_back() {
    let options =
        JobOptions { movable: false, preemptible: true, no_requeue: true, nice: Some(-3) };
    let request =
        Arc::new(Request { speeds: "a100=2,*=0.5".parse().unwrap(), ..Request::default() });
    let spec = JobSpec {
        own_account: Some("vision".into()),
        priority: 7,
        options,
        request,
        ..JobSpec::default()
    };
    let suspension = TradeStep {
        job: JobId(1).into(),
        from: Some("a100:1 on n1".into()),
        to: None,
        speed_before: Some(Speed::near(2.0)),
        speed_after: Some(Speed::near(0.5)),
    };
    let trade = Trade {
        number: 1,
        kind: TradeKind::Chain,
        bidder: Some(JobId(2).into()),
        steps: vec![suspension],
    };
    let filler =
        Job { spec: Arc::new(spec), fills_gap: true, trade: Some(Arc::new(trade)), ..plain_job(1) };
    let termination =
        Termination { state: JobState::Preempted, at: Time(300), status: None, reason: None };
    let preempted = Job { termination: Some(Box::new(termination)), ..plain_job(2) };
    let association = Tenant::Association { account: "vision".into(), user: "user".into() };
    let spending = Spending { gpu_hours: GpuHours(1.5), from: Time(10), until: Time(90) };
    let usage = Usage::recorded(0.5, Time(80), spending);
    let purpose = Purpose::Maintenance { reason: "why".into() };
    let windows = [AdvanceReservation { purpose, ..advance_reservations().remove(0) }];

    let mut store = Store::in_memory();
    for change in [
        Change::Job(&filler),
        Change::Job(&preempted),
        Change::Usage(&association, usage),
        Change::AdvanceReservations(&windows),
    ] {
        store.record(&change, crate::explain::end_reason);
    }
    store.commit(COUNTERS, COMMIT_TIME).unwrap();
    assert_eq!(lines_of(&store), NEW_IN_FORMAT_3.lines().collect::<Vec<_>>());

    let mut store = store_of(NEW_IN_FORMAT_3);
    let (snapshot, _) = store.load().unwrap();
    assert_eq!(snapshot.jobs, [filler]);
    assert_eq!(snapshot.usage, [(association, usage)]);
    assert_eq!(snapshot.advance_reservations, windows);
    assert_eq!(store.history_from(JobId::FIRST, usize::MAX), [preempted]);
}

#[test]
fn what_format_3_adds_about_hosts_is_written_as_its_golden_bytes_and_read_back() {
    let mail =
        MailRequest { to: "a@b,c".parse().unwrap(), events: "ALL,TIME_LIMIT_90".parse().unwrap() };
    let spec = JobSpec {
        request: Arc::new(Request { gpu_memory: Some(Memory(40 << 10)), ..Request::default() }),
        program: Some(Arc::new(Program { mail: Some(Box::new(mail)), ..Program::default() })),
        ..JobSpec::default()
    };
    let attempt = Attempt { stop: Some(StopCause::IdleGpus(Millis(9))), ..plain_attempt() };
    let job = Job {
        spec: Arc::new(spec),
        last_attempt: Some(Box::new(attempt)),
        usage: Some(Box::new(ResourceUsage { gpu_sampled: Some(Millis(8)), ..Default::default() })),
        ..plain_job(1)
    };
    let card =
        Gpu { memory: Some(Memory(80 << 10)), link_group: Some(2), ..Gpu::of_type(label("a100")) };
    let spec = NodeSpec { gpus: vec![card], ..NodeSpec::default() };
    let statuses = [PassingFault::RefusesLaunches, PassingFault::FailsHealthHook]
        .map(|fault| NodeStatus { passing_fault: Some(fault), ..node_status() });

    let mut store = Store::in_memory();
    for change in [Change::Job(&job), Change::Node { id: NodeId(0), spec: &spec, retired: false }] {
        store.record(&change, crate::explain::end_reason);
    }
    for (id, status) in (0..).zip(&statuses) {
        store.put_node_status(NodeId(id), status);
    }
    store.commit(COUNTERS, COMMIT_TIME).unwrap();
    assert_eq!(lines_of(&store), HOSTS_IN_FORMAT_3.lines().collect::<Vec<_>>());

    let mut store = store_of(HOSTS_IN_FORMAT_3);
    let (snapshot, _) = store.load().unwrap();
    assert_eq!(snapshot.jobs, [job]);
    assert_eq!(snapshot.nodes, [NodeDefinition { spec, retired: false }]);
    assert_eq!([0, 1].map(|id| store.node_status(NodeId(id))), statuses);
}

fn full_step() -> Step {
    let spread = |total| Spread { total, least: 1, least_rank: 2, most: 3, most_rank: 4 };
    let usage = StepUsage {
        cpu_ms: spread(5),
        system_cpu_ms: 6,
        resident_bytes: spread(7),
        major_faults: spread(8),
        read_bytes: spread(9),
        written_bytes: spread(10),
    };
    Step {
        job: JobId(1),
        attempt: 2,
        number: 3,
        name: "train".into(),
        submit_line: "srun train".into(),
        host: "n1".into(),
        pid: 4,
        limit: Some(Millis(5)),
        parts: vec![StepPart { node: "n2".into(), tasks: 6, cpus: 7, gpus: 8 }],
        cyclic: true,
        started: Time(9),
        cancelled: Some(Time(10)),
        result: Some(StepResult {
            exit_code: 11,
            signal: 12,
            timed_out: true,
            ran: Millis(13),
            usage: Some(usage),
        }),
    }
}

#[test]
fn what_format_3_adds_about_steps_is_written_as_its_golden_bytes_and_read_back() {
    let suspension = Suspension { since: Some(Time(7)), past: Millis(8) };
    let job = Job {
        last_attempt: Some(Box::new(Attempt { suspension, ..plain_attempt() })),
        ..plain_job(1)
    };
    let past = PastAttempt {
        id: job.attempt_id(),
        state: Some(JobState::NodeFail),
        eligible: Some(Time(1)),
        started: Time(2),
        ended: Time(3),
        status: ExitStatus::Code(4),
        allocation: two_leases(),
        used_so_far: Some(ResourceUsage::default()),
    };
    let step = full_step();

    let mut store = Store::in_memory();
    for change in [Change::Job(&job), Change::PastAttempt(&past)] {
        store.record(&change, crate::explain::end_reason);
    }
    store.take_step_number(step.id(), TOKEN);
    store.put_step(&step);
    store.commit(COUNTERS, COMMIT_TIME).unwrap();
    assert_eq!(lines_of(&store), STEPS_IN_FORMAT_3.lines().collect::<Vec<_>>());

    let mut store = store_of(STEPS_IN_FORMAT_3);
    assert_eq!(store.load().unwrap().0.jobs, [job]);
    assert_eq!(store.past_attempts(JobId(1)), [past]);
    assert_eq!(store.step_count(step.id().attempt), 4);
    assert_eq!(store.step_started_by(step.id().attempt, TOKEN), Some(3));
    assert_eq!(store.step(step.id()), Some(step));
}

#[test]
fn amendments_and_the_index_of_history_are_written_as_their_golden_bytes_and_read_back() {
    let events = [
        TaskEvent::Split,
        TaskEvent::Dropped,
        TaskEvent::Started,
        TaskEvent::Ended(JobState::Failed),
        TaskEvent::Revived,
    ];
    let outcomes = [TaskOutcome::Unfinished, TaskOutcome::Succeeded, TaskOutcome::Unsuccessful];
    let mut amendments = vec![
        Amendment::Condition { position: 2, progress: Progress::Never },
        Amendment::Eligible(Some(Time(6))),
    ];
    amendments.extend((1..).zip(events).map(|(index, event)| Amendment::Task { index, event }));
    amendments.extend((1..).zip(outcomes).map(|(index, outcome)| Amendment::CorrespondingTask {
        position: 4,
        index,
        outcome,
    }));
    let mut array = Job {
        array: Some(Array::new("1-2000:2".parse().unwrap()).into()),
        dependency: Some(full_dependency().into()),
        ..plain_job(1)
    };
    let termination =
        Termination { state: JobState::Completed, at: Time(300), status: None, reason: None };
    let task = Job { termination: Some(termination.into()), ..array.as_ready_task(1, JobId(1030)) };

    let mut store = Store::in_memory();
    for job in [&array, &task] {
        store.record(&Change::Job(job), crate::explain::end_reason);
    }
    amendments.iter().for_each(|amendment| array.amend(amendment));
    store.record(&Change::AmendedJob(&array, &amendments), crate::explain::end_reason);
    store.commit(COUNTERS, COMMIT_TIME).unwrap();

    let mut lines = all_lines_of(&store);
    lines.retain(|line| is_of_history_index(line) || line.starts_with("64"));
    assert_eq!(lines, INDEX_AND_AMENDMENTS.lines().collect::<Vec<_>>());
    assert_eq!(store.load().unwrap().0.jobs, [array]);
}

#[test]
fn the_golden_bytes_are_read_as_every_record() {
    let mut store = store_of(GOLDEN);

    let (snapshot, time) = store.load().unwrap();
    assert_eq!(time, COMMIT_TIME);
    assert_eq!(snapshot.counters, COUNTERS);
    assert_eq!(snapshot.jobs, unfinished_jobs());
    assert_eq!(snapshot.nodes, nodes());
    assert_eq!(snapshot.usage, usage());
    assert_eq!(snapshot.advance_reservations, advance_reservations());
    assert_eq!(store.history_from(JobId::FIRST, usize::MAX), ended_jobs());
    assert_eq!(store.task(JobId(1), 4), Some(JobId(2)));
    assert_eq!(store.node_status(NodeId(0)), node_status());
    assert_eq!(store.members(), [member()]);
    assert_eq!(store.authority(), Some(authority()));
    assert_eq!(store.submission(TOKEN), Some(JobId(2)));
    assert_eq!(store.blob(digest(b"script")).unwrap(), b"script");
}
