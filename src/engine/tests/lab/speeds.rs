//! Jobs that say how fast they run on each type of GPU.

use super::*;

const FAST_AND_SLOW: &str = "[[node]]\nname = 'fast'\ncores = 8\nmemory = '64G'\ngpus = { a100 = 1 }\n\
                             [[node]]\nname = 'slow'\ncores = 8\nmemory = '64G'\ngpus = { t4 = 1 }\n";
const BOTH_IN_ONE_NODE: &str =
    "[[node]]\nname = 'n'\ncores = 8\nmemory = '64G'\ngpus = { a100 = 1, t4 = 1 }\n";
const MINUTE: f64 = 1.0 / 60.0;

impl Job {
    /// Its speed on an A100 is 1.
    fn on_t4(self, speed: f64) -> Self {
        self.asking(|request| request.speeds = format!("a100=1,t4={speed}").parse().unwrap())
    }
}

#[track_caller]
fn assert_finishes(ran: &Replayed, expected: &[f64]) {
    let finishes: Vec<_> = ran.jobs.iter().map(|job| job.finish).collect();
    let is_near = |(found, expected): (&f64, &f64)| (found - expected).abs() < 1e-4;
    assert!(finishes.iter().zip(expected).all(is_near), "{finishes:?} are not {expected:?}");
}

#[test]
fn runtimes_and_limits_follow_the_card() {
    let on_t4 = |runtime, speed| job("ann", 0.0, runtime, 2.0).on_t4(speed).only_on("t4");
    let ran = replay(FAST_AND_SLOW, &[on_t4(1.0, 0.25)]);
    assert_finishes(&ran, &[4.0]);
    let ran = replay(FAST_AND_SLOW, &[on_t4(3.0, 4.0)]);
    assert_finishes(&ran, &[0.5]);
    assert_eq!(ran.jobs[0].state, JobState::Timeout);

    let slower_than_it_says =
        on_t4(1.0, 1.0).with(|job| job.true_speeds = Some(Arc::new("t4=0.25".parse().unwrap())));
    let ran = replay(FAST_AND_SLOW, &[slower_than_it_says]);
    assert_eq!((ran.jobs[0].state, ran.jobs[0].finish), (JobState::Timeout, 2.0));
}

#[test]
fn the_sites_table_only_lengthens_limits() {
    let cluster = format!("[scheduler]\nspeeds = {{ t4 = 0.5, a100 = 3 }}\n{FAST_AND_SLOW}");
    let overrunning = |gpu_type| job("ann", 0.0, 9.0, 2.0).only_on(gpu_type);
    assert_finishes(&replay(&cluster, &[overrunning("t4"), overrunning("a100")]), &[4.0, 2.0]);
}

#[test]
fn a_long_job_waits_for_the_fast_card_and_one_that_hardly_minds_takes_the_slow_one() {
    for cluster in [FAST_AND_SLOW, BOTH_IN_ONE_NODE] {
        let jobs = [
            job("cy", 0.0, 1.0, 1.0).only_on("a100"),
            job("ann", 0.1, 10.0, 10.0).on_t4(0.2),
            job("bob", 0.2, 10.0, 10.0).on_t4(0.95),
        ];
        assert_eq!(replay(cluster, &jobs).starts(), [0.0, 1.0, 0.2]);
        let unpriced = format!("[scheduler]\nprice_gpu_types = false\n{cluster}");
        assert_eq!(replay(&unpriced, &jobs).starts(), [0.0, 0.1, 1.0]);
    }
}

#[test]
fn a_job_gives_up_on_a_card_that_keeps_being_about_to_come_free() {
    let mut jobs = vec![job("ann", 0.1, 1.0, 1.0).on_t4(0.5).qos("bronze")];
    jobs.extend(vec![job("cy", 0.0, 0.2, 0.2).only_on("a100").qos("gold"); 500]);
    let cluster = format!("[scheduler]\nfair_share_weight = 0\n{FAST_AND_SLOW}");
    assert!(replay(&cluster, &jobs).longest_wait("ann") < DAY);
}

#[test]
fn a_slow_card_does_not_let_a_backfilled_job_delay_a_reservation() {
    let two_t4s = "[[node]]\nname = 'a'\ncores = 8\nmemory = '64G'\ngpus = { a100 = 1 }\n\
                   [[node]]\nname = 't'\ncores = 8\nmemory = '64G'\ngpus = { t4 = 2 }\n";
    let start_of_wide_job = |speed| {
        let jobs = [
            job("cy", 0.0, 99.0, 99.0).only_on("a100"),
            job("cy", 0.0, 3.0, 3.0).only_on("t4"),
            job("ann", 0.1, 0.1, 0.1).gpus(2),
            job("bob", 0.2, 1.0, 1.0).on_t4(speed),
        ];
        replay(two_t4s, &jobs).starts()[2..].to_vec()
    };
    assert_eq!(start_of_wide_job(0.5), [3.0, 0.2]);
    assert_eq!(start_of_wide_job(0.25), [3.0, 3.1]);
}

#[test]
fn a_preemptible_job_is_moved_to_a_slower_card_for_one_that_gains_more() {
    let needs_it = job("ann", 1.0, 4.0, 4.0).on_t4(0.1);
    let hardly_minds = job("ann", 0.0, 10.0, 10.0).on_t4(0.9);
    let ran = replay(FAST_AND_SLOW, &[hardly_minds.clone().preemptible(), needs_it.clone()]);
    assert_finishes(&ran, &[1.0 + MINUTE + 9.0 / 0.9, 5.0]);

    // A job that is only movable never loses, and nor does any job if migration is off.
    let movable = hardly_minds.clone().with(|job| job.options.movable = true);
    assert_finishes(&replay(FAST_AND_SLOW, &[movable, needs_it.clone()]), &[10.0, 14.0]);
    let no_migration = format!("[scheduler]\nmigration = false\n{FAST_AND_SLOW}");
    assert_finishes(&replay(&no_migration, &[hardly_minds.preemptible(), needs_it]), &[10.0, 14.0]);
}

#[test]
fn a_preemptible_job_that_cannot_be_moved_waits_as_a_plain_one_does() {
    let on_half_a_card =
        job("ann", 0.1, 10.0, 10.0).on_t4(0.05).asking(|request| request.gpus = Gpus(500));
    let jobs = [job("cy", 0.0, 1.0, 1.0).only_on("a100"), on_half_a_card.preemptible()];
    assert_finishes(&replay(FAST_AND_SLOW, &jobs), &[1.0, 11.0]);
}

#[test]
fn a_guest_does_not_outbid_an_owner_on_its_own_node() {
    let cluster = format!(
        "[account.own]\nusers = ['ann']\n{}",
        FAST_AND_SLOW.replace("a100 = 1 }", "a100 = 1 }\nowner = 'own'")
    );
    let jobs = [
        job("ann", 0.0, 10.0, 10.0).on_t4(0.9).preemptible(),
        job("bob", 1.0, 4.0, 4.0).on_t4(0.1),
    ];
    assert_finishes(&replay(&cluster, &jobs), &[10.0, 14.0]);
}

#[test]
fn a_job_is_suspended_only_so_often() {
    let at_speed_one =
        |job: Job| job.asking(|request| request.speeds = "a100=1".parse().unwrap()).preemptible();
    let mut jobs = vec![at_speed_one(job("ann", 0.0, 500.0, 500.0))];
    jobs.extend((1..=20).map(|hour| at_speed_one(job("bob", hour.into(), 0.1, 0.1))));
    for most in [0, 3, 10] {
        let cluster = format!("[scheduler]\nmax_suspensions = {most}\n{}", nodes(1, 1));
        assert_eq!(replay(&cluster, &jobs).preemptions, most);
    }
}

#[test]
fn a_speed_on_a_type_that_a_job_cannot_get_does_not_make_it_look_short() {
    let on_t4 = |user, limit| job(user, 0.5, 1.0, limit).only_on("t4");
    let boaster =
        on_t4("bob", 8.0).asking(|request| request.speeds = "a100=100,t4=1".parse().unwrap());
    let jobs = [job("cy", 0.0, 1.0, 1.0).only_on("t4"), boaster, on_t4("ann", 4.0)];
    assert_eq!(replay(FAST_AND_SLOW, &jobs).starts(), [0.0, 2.0, 1.0]);
}

#[test]
fn a_users_history_tells_how_long_their_next_job_will_take() {
    let start_of_last = |past_runtime| {
        let mut jobs = vec![job("ann", 0.0, past_runtime, 20.0).only_on("t4"); 16];
        jobs.push(job("cy", 400.0, 10.0, 10.0).only_on("a100"));
        jobs.push(job("ann", 400.1, 1.0, 20.0).on_t4(0.2));
        replay(FAST_AND_SLOW, &jobs).starts()[17]
    };
    // It is worth waiting for the fast card only if the job is long.
    assert_eq!((start_of_last(20.0), start_of_last(0.1)), (410.0, 400.1));
}
