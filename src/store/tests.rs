use std::sync::Arc;

use super::*;
use crate::model::{Ending, JobSpec, JobState};

fn job(id: u64, name: &str) -> Job {
    Job::new(JobId(id), Arc::new(JobSpec { name: name.into(), ..JobSpec::default() }), Time(5))
}

fn commit(store: &mut Store) {
    store.commit(Counters { jobs: 300, ..Counters::default() }, Time(9)).unwrap();
}

#[test]
fn what_is_committed_is_there_on_reopening_and_nothing_else_is() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    let ending = Ending { state: JobState::Completed, at: Time(7), status: None, reason: None };
    let ended = Job { ending: Some(ending.into()), ..job(2, "ended") };
    for job in [&job(256, "late"), &job(1, "early"), &job(2, "ended"), &ended] {
        store.record(&Change::Job(job));
    }
    commit(&mut store);
    store.record(&Change::Job(&job(3, "never committed")));
    drop(store);

    let mut store = Store::open(dir.path()).unwrap();
    let (snapshot, time) = store.load().unwrap();
    assert_eq!(snapshot.jobs, [job(1, "early"), job(256, "late")]);
    assert_eq!((snapshot.counters.jobs, time), (300, Time(9)));
    assert_eq!(store.history_from(JobId::FIRST, 10), [ended]);
}

#[test]
fn large_values_stay_in_the_log_which_is_the_only_file_that_is_synced() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    let sizes = [0, 3996, 3997, 4 << 20];
    let blobs = sizes.map(|size| (0..size).map(|at: u32| (at % 251) as u8).collect::<Vec<_>>());
    blobs.iter().for_each(|blob| store.put_blob(digest(blob), blob));
    commit(&mut store);
    assert_eq!(std::fs::read_dir(dir.path().join("store/blobs")).unwrap().count(), 0);
    drop(store);

    let store = Store::open(dir.path()).unwrap();
    assert!(blobs.iter().all(|blob| store.blob(digest(blob)).as_ref() == Some(blob)));
}

#[test]
fn a_record_that_shrinks_leaves_no_chunks_behind() {
    let mut store = Store::in_memory().unwrap();
    for name in ["x".repeat(20_000), "short".into()] {
        store.record(&Change::Job(&job(1, &name)));
        commit(&mut store);
    }
    assert_eq!(store.load().unwrap().0.jobs, [job(1, "short")]);
    assert_eq!(store.records.scan(b"c", usize::MAX).unwrap().len(), 0);
}

#[test]
fn a_newer_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    store.put(Table::Format.key([]), &(FORMAT + 1));
    commit(&mut store);
    drop(store);
    assert!(matches!(Store::open(dir.path()), Err(StoreError::Newer(2))));
}

#[test]
fn a_failed_read_fails_the_next_commit() {
    let mut store = Store::in_memory().unwrap();
    store.put(Table::History.job_key(JobId(1)), &"not a job");
    assert_eq!(store.job(JobId(1)), None);
    assert!(matches!(store.commit(Counters::default(), Time(0)), Err(StoreError::Damaged(_))));
}
