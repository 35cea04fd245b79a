use std::sync::Arc;

use super::backend::Backend;
use super::*;
use crate::model::{JobSpec, JobState, Termination};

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
    let ending =
        Termination { state: JobState::Completed, at: Time(7), status: None, reason: None };
    let ended = Job { termination: Some(ending.into()), ..job(2, "ended") };
    for job in [&job(256, "late"), &job(1, "early"), &job(2, "ended"), &ended] {
        store.record(&Change::Job(job), crate::explain::end_reason);
    }
    commit(&mut store);
    store.record(&Change::Job(&job(3, "never committed")), crate::explain::end_reason);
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
    let mut store = Store::in_memory();
    for name in ["x".repeat(20_000), "short".into()] {
        store.record(&Change::Job(&job(1, &name)), crate::explain::end_reason);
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
    assert!(
        matches!(Store::open(dir.path()), Err(StoreError::Newer(found)) if found == FORMAT + 1)
    );
}

#[test]
fn a_failed_read_fails_the_next_commit() {
    let mut store = Store::in_memory();
    store.put(Table::History.job_key(JobId(1)), &"not a job");
    assert_eq!(store.job(JobId(1)), None);
    assert!(matches!(store.commit(Counters::default(), Time(0)), Err(StoreError::Damaged(_))));
}

#[test]
fn a_sweep_leaves_nothing_of_expired_jobs_and_all_that_the_others_need() {
    use crate::model::{Array, Program, TaskOf};

    let mut store = Store::in_memory();
    let add = |store: &mut Store,
               id,
               environment: &[u8],
               ended: Option<i64>,
               change: &dyn Fn(&mut Job)| {
        let mut job = job(id, "");
        let program = Program { environment: digest(environment), ..Program::default() };
        Arc::make_mut(&mut job.spec).program = Some(program.into());
        job.termination = ended.map(|at| {
            Termination { state: JobState::Completed, at: Time(at), status: None, reason: None }
                .into()
        });
        change(&mut job);
        store.put_blob(digest(environment), environment);
        store.put_submission(Uuid::from_u128(id.into()), job.id);
        store.record(&Change::Job(&job), crate::explain::end_reason);
        commit(store);
    };
    let (large, array) =
        (vec![7; 9000], |job: &mut Job| job.array = Some(Array::new("1".parse().unwrap()).into()));
    let task_of =
        |array| move |job: &mut Job| job.task = Some(TaskOf { array: JobId(array), index: 1 });
    add(&mut store, 1, &large, Some(5), &|_| {});
    add(&mut store, 2, b"shared", Some(5), &|_| {});
    add(&mut store, 3, b"shared", Some(10), &|_| {});
    add(&mut store, 4, b"old array", Some(5), &array);
    add(&mut store, 5, b"old array", Some(4), &task_of(4));
    add(&mut store, 6, b"unfinished array", None, &array);
    add(&mut store, 7, b"unfinished array", Some(4), &task_of(6));
    add(&mut store, 8, b"wanted again", Some(5), &|_| {});

    store.begin_sweep(Time(10));
    for page in 0.. {
        store.sweep_a_page();
        commit(&mut store);
        match page {
            // The sweep has been through the jobs by now.
            3 => add(&mut store, 9, b"wanted again", None, &|_| {}),
            _ if !store.is_sweeping() => break,
            _ => {}
        }
    }
    let ids = |table: &[u8]| -> Vec<u64> {
        let records: Vec<schema::Job> = store.scan(table, 99);
        records.into_iter().map(|record| Job::from(record).id.0).collect()
    };
    assert_eq!((ids(b"a"), ids(b"h")), (vec![6, 9], vec![3, 7]));
    assert_eq!(
        [b"b", b"c", b"t", b"u"].map(|table| store.records.scan(table, 99).unwrap().len()),
        [3, 0, 1, 4]
    );
    assert!(
        [&b"shared"[..], b"unfinished array", b"wanted again"]
            .iter()
            .all(|blob| store.blob(digest(blob)).is_some())
    );
}

/// Some thousands of jobs, over several segments of the index, with gaps in their ids.
fn varied_history() -> Vec<Job> {
    let ended = |id: u64| {
        let mut job = job(id, ["a", "b", "c"][id as usize % 3]);
        Arc::make_mut(&mut job.spec).user = ["ann", "bo"][id as usize / 700 % 2].into();
        job.task = id
            .is_multiple_of(50)
            .then_some(crate::model::TaskOf { array: JobId(1), index: id as u32 });
        let at = Time((id * 7 % 1000) as i64);
        job.termination =
            Some(Termination { state: JobState::Completed, at, status: None, reason: None }.into());
        job
    };
    (2..1500).chain(5000..6200).map(ended).collect()
}

fn store_with(jobs: &[Job]) -> Store {
    let mut store = Store::in_memory();
    for job in jobs {
        store.record(&Change::Job(job), crate::explain::end_reason);
    }
    commit(&mut store);
    store
}

fn found(store: &Store, search: &JobSearch) -> Vec<JobId> {
    let mut ids = Vec::new();
    let mut next = Some(JobId::FIRST);
    while let Some(first) = next {
        let page = store.snapshot().search_history(search, first..JobId::MAX, 300).unwrap();
        ids.extend(page.jobs.iter().map(|job| job.id));
        next = page.next;
    }
    ids
}

#[test]
fn the_index_finds_what_a_look_at_all_of_history_does() {
    let mut jobs = varied_history();
    let mut store = store_with(&jobs);
    // One is requeued, and another ends again under a new name. Their old entries stay.
    jobs[10].termination = None;
    Arc::make_mut(&mut jobs[11].spec).name = "renamed".into();
    for job in &jobs[10..12] {
        store.record(&Change::Job(job), crate::explain::end_reason);
    }
    commit(&mut store);
    jobs.remove(10);

    let names = |list: &[&str]| list.iter().map(|&name| name.into()).collect();
    let searches = [
        JobSearch::default(),
        JobSearch { users: names(&["bo"]), ..JobSearch::default() },
        JobSearch { names: names(&["renamed", "b"]), ..JobSearch::default() },
        JobSearch { array: Some(JobId(1)), ..JobSearch::default() },
        JobSearch { ended_since: Some(Time(994)), ..JobSearch::default() },
        JobSearch {
            users: names(&["ann", "nobody"]),
            names: names(&["a"]),
            array: Some(JobId(1)),
            ended_since: Some(Time(300)),
        },
    ];
    for search in searches {
        let expected: Vec<_> =
            jobs.iter().filter(|job| search.admits(job)).map(|job| job.id).collect();
        assert!(!expected.is_empty());
        assert_eq!(found(&store, &search), expected);
    }
}

#[test]
fn history_that_has_no_index_gets_one_on_opening_and_loses_it_on_expiring() {
    let jobs: Vec<_> = varied_history().into_iter().filter(|job| job.task.is_none()).collect();
    let pairs = store_with(&jobs).snapshot().scan(b"a", b"z", usize::MAX).unwrap();
    let unindexed = pairs.into_iter().filter(|(key, _)| key[0] != Table::HistoryIndex as u8);
    let mut backend = backend::InMemory::default();
    backend.commit(unindexed.map(|(key, value)| (key, Some(value))).collect()).unwrap();

    let mut store = Store::over(Box::new(backend)).unwrap();
    commit(&mut store);
    assert_eq!(found(&store, &JobSearch::default()).len(), jobs.len());

    store.begin_sweep(Time(999));
    while store.is_sweeping() {
        store.sweep_a_page();
        commit(&mut store);
    }
    assert_eq!(found(&store, &JobSearch::default()), [JobId(857), JobId(5857)]);
    // Each has a user, a name and a time, and one more key marks the index as complete.
    assert_eq!(store.records.scan(b"f", 99).unwrap().len(), 7);
}
