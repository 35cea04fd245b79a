//! What the engine returns for a command, and work that it did not order.

use super::{Rig, Running};
use crate::engine::{Action, Command, Conflict, Effect, NoArchive, Refusal, Submission};
use crate::model::{
    Allocation, AttemptId, Cores, EndReason, ExitStatus, Gpu, GpuShare, Gpus, JobId, JobSpec,
    JobState, Label, Lease, Memory, Millis, NodeId, NodeSpec, Request, Settings,
};
use crate::sched::PolicyKind;

fn one_node_of_one_core(policy: PolicyKind) -> Rig {
    let node = NodeSpec {
        name: "n".into(),
        cores: Cores::ONE,
        memory: Memory::GIB,
        ..NodeSpec::default()
    };
    Rig::new(Settings::default(), policy, vec![node])
}

fn one_core_for_an_hour() -> JobSpec {
    let request =
        Request { cores: Some(Cores::ONE), memory: Some(Memory::GIB), ..Request::default() };
    JobSpec { request: request.into(), limit: Some(Millis::hours(1)), ..JobSpec::default() }
}

fn started_elsewhere(job: JobId) -> Command {
    let lease = Lease { cores: Cores::ONE, local_memory: Memory::GIB, ..Lease::empty(NodeId(0)) };
    Command::AttemptStarted { job, allocation: [lease].into() }
}

#[test]
fn changes_and_effects_come_once_with_the_end_of_their_batch() {
    let mut rig = one_node_of_one_core(PolicyKind::default());
    let runs = rig.submit(one_core_for_an_hour()).unwrap();
    let cancelled = rig.submit(one_core_for_an_hour()).unwrap();
    rig.control(cancelled, Action::Cancel).unwrap();
    let now = rig.engine.now();

    let output = rig.engine.apply(now, Command::Tick, &NoArchive);
    assert_eq!(output.changes.iter().count(), 0);
    assert_eq!(output.next_wake, Some(now));

    let output = rig.engine.apply(now, Command::Schedule, &NoArchive);
    assert!(output.ran_pass);
    assert_eq!(output.effects, [Effect::Launch(AttemptId { job: runs, number: 1 })]);
    let jobs: Vec<_> = output.changes.jobs().collect();
    assert_eq!(jobs.iter().map(|job| job.id).collect::<Vec<_>>(), [runs, cancelled]);
    let reason = &jobs[1].termination.as_ref().unwrap().reason;
    assert_eq!(*reason, Some(EndReason::CancelledBy("root".into())));
    assert!(output.engine.job(cancelled).is_none());

    let output = rig.engine.apply(now, Command::Schedule, &NoArchive);
    assert_eq!(output.changes.iter().count(), 0);
    assert_eq!(output.effects, []);
}

#[test]
fn a_refused_submission_takes_no_id_and_changes_nothing() {
    let mut rig = one_node_of_one_core(PolicyKind::default());
    rig.step();
    let dependency = Some("afterok:99".parse().unwrap());
    let submission = Submission { spec: one_core_for_an_hour(), dependency, ..Default::default() };
    assert!(matches!(rig.submit_whole(submission), Err(Refusal::BadRequest(_))));
    assert_eq!(rig.engine.next_job_id(), JobId(1));
    let output = rig.engine.apply(rig.engine.now(), Command::Schedule, &NoArchive);
    assert_eq!(output.changes.iter().count(), 0);
}

#[test]
fn under_any_policy_an_attempt_that_was_not_ordered_holds_its_leases_until_it_ends() {
    for policy in PolicyKind::all() {
        let mut rig = one_node_of_one_core(policy);
        let first = rig.submit(one_core_for_an_hour()).unwrap();
        let second = rig.submit(one_core_for_an_hour()).unwrap();
        rig.command(started_elsewhere(second)).unwrap();
        rig.step();
        assert!(rig.running.is_empty(), "{policy:?} ordered a launch");
        assert_eq!(rig.engine.job(second).unwrap().state(), JobState::Running);

        let twice = rig.command(started_elsewhere(second));
        assert_eq!(twice, Err(Conflict::NotWaiting(second.into()).into()));
        let on_top = rig.command(started_elsewhere(first));
        assert_eq!(on_top, Err(Conflict::LeasesNotFree(first.into()).into()));

        let attempt = AttemptId { job: second, number: 1 };
        rig.running.insert(attempt, Running { reaches_limit: None, told_to_stop: false });
        rig.exit(attempt, ExitStatus::Code(0));
        rig.run_until(rig.engine.now() + Millis::minutes(1), |_| {});
        assert_eq!(rig.engine.job(first).unwrap().state(), JobState::Running, "{policy:?}");
    }
}

#[test]
fn an_attempt_that_was_not_ordered_lifts_its_hold_and_frees_only_its_own_withheld_card() {
    let kind = Label::literal("t4");
    let gpus = vec![Gpu::of_type(kind.clone()); 2];
    let node = NodeSpec { name: "n".into(), cores: Cores::ONE, gpus, ..NodeSpec::default() };
    let mut rig = Rig::new(Settings::default(), PolicyKind::default(), vec![node]);
    rig.withhold(NodeId(0), &[0, 1]);
    let request = Request { gpus: Gpus::ONE, ..Request::default() };
    let spec = JobSpec { request: request.into(), ..JobSpec::default() };
    let job = rig.submit_whole(Submission { spec, hold: true, ..Submission::default() }).unwrap();

    let nowhere = rig.command(Command::AttemptStarted { job, allocation: Allocation::new() });
    assert_eq!(nowhere, Err(Conflict::LeasesNotFree(job.into()).into()));

    let card = GpuShare { card: 0, thousandths: 1000, kind };
    let lease = Lease { gpus: vec![card], ..Lease::empty(NodeId(0)) };
    rig.command(Command::AttemptStarted { job, allocation: [lease].into() }).unwrap();
    rig.step();
    assert!(!rig.engine.job(job).unwrap().held);
    let withheld = rig.engine.planned().withheld_on(NodeId(0));
    assert_eq!(withheld.iter().map(|share| share.card).collect::<Vec<_>>(), [1]);
}
