//! Large arrays and long dependencies, whose records are amended and not written again.

use std::sync::Arc;

use super::Rig;
use crate::engine::{Action, Archive, Change, Command, Submission};
use crate::model::{
    Cores, ExitStatus, JobId, JobSpec, JobState, Memory, Millis, NodeSpec, Request, Settings,
};

fn rig() -> Rig {
    let node = NodeSpec {
        name: "n1".into(),
        cores: Cores::whole(8),
        memory: Memory(8 << 10),
        ..NodeSpec::default()
    };
    Rig::new(Settings::default(), "ttcc".parse().unwrap(), vec![node])
}

fn submit(rig: &mut Rig, array: Option<&str>, dependency: Option<&str>) -> JobId {
    let request =
        Request { cores: Some(Cores::whole(1)), memory: Some(Memory(1)), ..Request::default() };
    let submission = Submission {
        spec: JobSpec {
            request: Arc::new(request),
            limit: Some(Millis::hours(1)),
            ..JobSpec::default()
        },
        array: array.map(|tasks| tasks.parse().unwrap()),
        dependency: dependency.map(|conditions| conditions.parse().unwrap()),
        ..Submission::default()
    };
    rig.submit_whole(submission).unwrap()
}

fn success_of(jobs: &[JobId]) -> String {
    jobs.iter().fold("afterok".into(), |list, job| format!("{list}:{job}"))
}

fn end_first_attempt(rig: &mut Rig, code: i32) {
    let attempt = *rig.running.keys().next().unwrap();
    rig.exit(attempt, ExitStatus::Code(code));
}

#[test]
fn amended_records_are_loaded_as_the_engine_has_them() {
    let mut rig = rig();
    let first: Vec<_> = (0..80).map(|_| submit(&mut rig, None, None)).collect();
    let sweep = submit(&mut rig, Some("1-3000:3"), Some(&success_of(&first)));
    let follower = submit(&mut rig, Some("1-3000:3"), Some(&format!("aftercorr:{sweep}")));
    rig.step();

    for ended in 0..400 {
        end_first_attempt(&mut rig, i32::from(ended > 80 && ended % 7 == 0));
        rig.step();
        let stored = rig.store.load().unwrap().0.jobs;
        assert!(stored.iter().eq(rig.engine.jobs_from(JobId::FIRST)), "after {ended} jobs");
        if ended % 90 == 45 {
            rig.restart();
            rig.step();
        }
    }

    let tasks = |array| rig.engine.job(array).unwrap().array.clone().unwrap();
    assert!(!tasks(sweep).failed.is_empty());
    assert_eq!(tasks(follower).dropped, tasks(sweep).failed);
    assert!(tasks(follower).started.is_subset(&tasks(sweep).succeeded));
}

#[test]
fn a_tasks_end_changes_only_its_array_and_the_job_that_waits_for_that_task() {
    let mut rig = rig();
    let array = submit(&mut rig, Some("1-50"), None);
    let whole = submit(&mut rig, None, Some(&format!("afterok:{array}")));
    let each: Vec<_> = (1..=50)
        .map(|task| submit(&mut rig, None, Some(&format!("afterok:{array}_{task}"))))
        .collect();
    rig.step();

    end_first_attempt(&mut rig, 0);
    let output = rig.engine.apply(rig.engine.now(), Command::Schedule, &rig.store);

    let changed: Vec<_> = output
        .changes
        .jobs()
        .map(|job| job.id)
        .filter(|&id| id == whole || each.contains(&id))
        .collect();
    assert_eq!(changed, [each[0]]);
    assert!(
        output
            .changes
            .iter()
            .any(|change| matches!(change, Change::AmendedJob(job, _) if job.id == array))
    );
}

#[test]
fn a_task_leaves_its_dependency_with_its_array_and_waits_for_it_again_when_requeued() {
    let mut rig = rig();
    let first = submit(&mut rig, None, None);
    let array = submit(&mut rig, Some("1-2"), Some(&success_of(&[first])));
    for _ in 0..3 {
        rig.step();
        end_first_attempt(&mut rig, 0);
    }
    rig.step();
    let task = rig.store.task(array, 1).unwrap();
    assert_eq!(rig.store.job(task).unwrap().dependency, None);

    for requeued in [task, array] {
        rig.control(first, Action::Requeue).unwrap();
        rig.control(requeued, Action::Requeue).unwrap();
        rig.step();
        assert_eq!(rig.engine.job(task).unwrap().state(), JobState::Pending);
        end_first_attempt(&mut rig, 0);
        rig.step();
        assert_eq!(rig.engine.job(task).unwrap().state(), JobState::Running);
        while !rig.running.is_empty() {
            end_first_attempt(&mut rig, 0);
        }
        rig.step();
    }
}
