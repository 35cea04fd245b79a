use std::sync::Arc;
use std::time::Duration;

use super::etcd::EtcdError;
use super::layout::LEADER;
use super::testing::{Fate, ModelClient, ModelEtcd};
use super::{Progress, Replica, Tenure};
use crate::engine::Counters;
use crate::model::{Digest, Time};
use crate::store::backend::InMemory;
use crate::store::{Store, StoreError, digest};

const PAST_THE_LEASE: Duration = Duration::from_secs(6);

struct Peer {
    client: Arc<ModelClient>,
    replica: Replica,
}

impl Peer {
    fn of(etcd: &ModelEtcd) -> Self {
        let client = etcd.client();
        Self { replica: Replica::over(client.clone(), Box::<InMemory>::default()), client }
    }

    fn lead(&self) -> (Arc<Tenure>, Store) {
        let tenure = self.replica.campaign("here:1").unwrap().expect("nobody else leads");
        (tenure.clone(), self.replica.take_office(tenure).unwrap())
    }

    fn catch_up(&self) -> Result<(), StoreError> {
        while self.replica.follow()? == Progress::Behind {}
        Ok(())
    }
}

fn commit(store: &mut Store, blob: &[u8]) -> Result<Digest, StoreError> {
    store.put_blob(digest(blob), blob);
    store.commit(Counters::default(), Time(0)).map(|()| digest(blob))
}

/// These bytes do not compress.
fn noise(mib: u32, seed: u32) -> Vec<u8> {
    (0..mib << 15).flat_map(|at| digest(&[at, seed].map(u32::to_be_bytes).concat()).0).collect()
}

fn count(etcd: &ModelEtcd, prefix: &str) -> usize {
    etcd.server().keys.keys().filter(|key| key.starts_with(prefix)).count()
}

#[test]
fn a_commit_of_many_parts_reaches_an_empty_replica_whole_or_not_at_all() {
    let etcd = ModelEtcd::default();
    let first = Peer::of(&etcd);
    let (_, mut store) = first.lead();
    let kept = commit(&mut store, &noise(3, 1)).unwrap();
    assert_eq!((count(&etcd, "log/"), count(&etcd, "part/")), (1, 6));

    // Its first part lands, and then the lease runs out.
    first.client.link().fates = [Fate::Applied; 9].into();
    assert!(matches!(commit(&mut store, &noise(3, 2)), Err(StoreError::NotLeading)));
    assert_eq!(count(&etcd, "part/"), 7);

    let (_, mut store) = Peer::of(&etcd).lead();
    let later = commit(&mut store, &noise(1, 3)).unwrap();
    etcd.server().pass_time(PAST_THE_LEASE);
    let (_, store) = Peer::of(&etcd).lead();
    assert!(store.blob(kept) == Some(noise(3, 1)) && store.blob(later) == Some(noise(1, 3)));
    assert!(store.blob(digest(&noise(3, 2))).is_none());
}

#[test]
fn a_commit_that_had_no_answer_is_made_once_whatever_became_of_it() {
    let etcd = ModelEtcd::default();
    let peer = Peer::of(&etcd);
    let (tenure, mut store) = peer.lead();
    for (made, fate) in (1..).zip([Fate::Lost, Fate::Applied, Fate::InFlight]) {
        peer.client.link().fates.push_back(fate);
        commit(&mut store, &[made]).unwrap();
        etcd.server().land_late_writes();
        assert_eq!(count(&etcd, "log/"), usize::from(made));
        tenure.renew().unwrap();
    }
}

#[test]
fn a_leader_whose_lease_is_in_doubt_fails_even_an_empty_commit() {
    let etcd = ModelEtcd::default();
    let (_, mut store) = Peer::of(&etcd).lead();
    commit(&mut store, b"a").unwrap();
    etcd.server().pass_time(Duration::from_millis(4600));
    assert_eq!(count(&etcd, LEADER), 1);
    assert!(matches!(store.commit(Counters::default(), Time(0)), Err(StoreError::NotLeading)));
}

#[test]
fn etcd_refuses_a_deposed_leader_whose_clock_stood_still() {
    let etcd = ModelEtcd::default();
    let peer = Peer::of(&etcd);
    let (tenure, mut deposed) = peer.lead();
    etcd.server().pass_time(PAST_THE_LEASE);
    peer.client.link().clock_lost = PAST_THE_LEASE;
    let (_, successor) = Peer::of(&etcd).lead();

    assert!(tenure.confirm().is_ok());
    assert!(matches!(commit(&mut deposed, b"a"), Err(StoreError::NotLeading)));
    assert_eq!(count(&etcd, "log/"), 0);
    assert!(deposed.epoch().unwrap().is_before(successor.epoch().unwrap()));
}

#[test]
fn a_leader_whose_key_is_deleted_finds_out_at_its_next_renewal() {
    let etcd = ModelEtcd::default();
    let (tenure, _) = Peer::of(&etcd).lead();
    etcd.server().keys.remove(LEADER);
    tenure.renew().unwrap();
    assert!(tenure.confirm().is_err());
}

#[test]
fn snapshots_trim_the_log_and_a_replica_that_is_left_behind_loads_one() {
    let etcd = ModelEtcd::default();
    let [leader, laggard] = [(); 2].map(|()| Peer::of(&etcd));
    let (tenure, mut store) = leader.lead();
    store.put_submission(uuid::Uuid::nil(), crate::model::JobId(1));
    commit(&mut store, b"a").unwrap();
    laggard.catch_up().unwrap();
    assert!(!leader.replica.needs_snapshot().unwrap());

    store.delete(&crate::store::Table::Submission.key(uuid::Uuid::nil()));
    let large = commit(&mut store, &noise(17, 1)).unwrap();
    assert!(leader.replica.needs_snapshot().unwrap());
    leader.replica.write_snapshot(&tenure).unwrap();
    assert!(!leader.replica.needs_snapshot().unwrap());
    let pages = count(&etcd, "page/");
    let last = commit(&mut store, b"b").unwrap();
    leader.replica.write_snapshot(&tenure).unwrap();
    assert_eq!(["log/", "part/", "page/"].map(|prefix| count(&etcd, prefix)), [1, 0, pages]);

    tenure.resign();
    let (_, store) = laggard.lead();
    assert!(store.blob(large).is_some() && store.blob(last).is_some());
    assert_eq!(store.submission(uuid::Uuid::nil()), None);
}

#[test]
fn the_pages_of_a_snapshot_that_failed_go_as_soon_as_the_next_is_begun() {
    let etcd = ModelEtcd::default();
    let mut pages_left = Vec::new();
    for seed in 0..3 {
        let peer = Peer::of(&etcd);
        let (tenure, mut store) = peer.lead();
        commit(&mut store, &noise(2, seed)).unwrap();
        if seed == 0 {
            peer.replica.write_snapshot(&tenure).unwrap();
            commit(&mut store, b"later").unwrap();
        }
        // The first page lands, and then the lease runs out.
        peer.client.link().fates = [Fate::Applied; 9].into();
        assert!(peer.replica.write_snapshot(&tenure).is_err());
        pages_left.push(count(&etcd, "page/"));
    }
    assert_eq!(pages_left, [pages_left[0]; 3]);
    assert!(Peer::of(&etcd).lead().1.blob(digest(&noise(2, 0))).is_some());
}

#[test]
fn a_standby_catches_up_over_a_link_that_is_slow_and_loses_reads() {
    let etcd = ModelEtcd::default();
    let leader = Peer::of(&etcd);
    let (tenure, mut store) = leader.lead();
    commit(&mut store, &noise(3, 0)).unwrap();
    leader.replica.write_snapshot(&tenure).unwrap();
    for seed in 1..5 {
        commit(&mut store, &noise(1, seed)[..400_000]).unwrap();
    }
    let standby = Peer::of(&etcd);
    standby.client.link().most_bytes_read = Some(1 << 20);
    standby.client.link().read_failures = [false, false, true, true, false, true].into();
    standby.catch_up().unwrap();
    assert_eq!(standby.replica.commits().unwrap(), 5);
}

#[test]
fn a_cache_is_never_discarded_for_an_etcd_that_is_empty_older_or_anothers() {
    let etcd = ModelEtcd::default();
    let peer = Peer::of(&etcd);
    let (tenure, mut store) = peer.lead();
    commit(&mut store, b"a").unwrap();
    tenure.resign();
    let refusal = |result: Result<(), StoreError>| result.unwrap_err().to_string();

    etcd.server().keys.retain(|key, _| !key.starts_with("log/"));
    let tenure = peer.replica.campaign("here:1").unwrap().unwrap();
    assert!(refusal(peer.replica.take_office(tenure).map(drop)).contains("lost commits"));
    etcd.server().keys.clear();
    assert!(refusal(peer.catch_up()).contains("no cluster"));
    Peer::of(&etcd).lead();
    assert!(refusal(peer.catch_up()).contains("another cluster"));
    assert_eq!(peer.replica.commits().unwrap(), 1);
}

#[test]
fn a_gap_in_the_log_is_reported_and_not_skipped() {
    let etcd = ModelEtcd::default();
    let (_, mut store) = Peer::of(&etcd).lead();
    commit(&mut store, b"a").unwrap();
    commit(&mut store, b"b").unwrap();
    etcd.server().keys.remove("log/0000000000000001");
    assert!(matches!(Peer::of(&etcd).catch_up(), Err(StoreError::DamagedLog(_))));
}

#[test]
fn a_full_etcd_fails_a_commit_at_once() {
    let etcd = ModelEtcd::default();
    let (tenure, mut store) = Peer::of(&etcd).lead();
    etcd.server().is_full = true;
    assert!(matches!(commit(&mut store, b"a"), Err(StoreError::Etcd(EtcdError::Full))));
    assert!(tenure.confirm().is_ok());
}

#[test]
fn a_log_that_an_earlier_release_wrote_still_opens() {
    let etcd = ModelEtcd::default();
    for line in include_str!("../../../tests/fixtures/log-format-3.txt").lines() {
        let (key, value) = line.split_once(' ').unwrap();
        let value = hex::decode(value).unwrap();
        let put = super::etcd::Transaction { key: key.into(), value, ..Default::default() };
        super::etcd::Etcd::transact(&*etcd.client(), &put).unwrap();
    }
    let (_, store) = Peer::of(&etcd).lead();
    for blob in [&b"in the snapshot"[..], b"in the log"] {
        assert_eq!(store.blob(digest(blob)).as_deref(), Some(blob));
    }
}
