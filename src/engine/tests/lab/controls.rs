//! Each control by which a cluster is shared, in a small case with exact times.

use super::{DAY, Job, hours, job, nodes, replay};
use crate::model::{JobState, Time};

/// One job that takes a one-GPU cluster for the first hour, so that those after it queue.
fn blocker() -> Job {
    job("cy", 0.0, 1.0, 1.0)
}

fn owned_node(terms: &str) -> String {
    format!("[account.own]\nusers = ['ann']\n{}owner = 'own'\n{terms}\n", nodes(1, 2))
}

#[test]
fn a_users_own_jobs_go_by_nice_then_deadline_then_length() {
    let waiting = |limit| job("ann", 0.5, 1.0, limit);
    let due = |at| {
        move |job: &mut crate::trace::TraceJob| job.deadline = Some(Time::default() + hours(at))
    };
    let jobs = [
        blocker(),
        waiting(1.0).with(|job| job.options.nice = Some(5)),
        waiting(3.0),
        waiting(2.0),
        waiting(4.0).with(due(90.0)),
        waiting(8.0).with(due(50.0)),
        waiting(9.0).with(|job| job.options.nice = Some(-1)),
    ];
    assert_eq!(replay(&nodes(1, 1), &jobs).starts(), [0.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0]);
}

#[test]
fn a_short_job_backfills_though_its_user_put_a_long_one_first() {
    let long_first = job("ann", 0.2, 9.0, 9.0).with(|job| job.options.nice = Some(-1));
    let jobs =
        [blocker(), job("bob", 0.1, 1.0, 1.0).gpus(2), long_first, job("ann", 0.2, 0.5, 0.5)];
    assert_eq!(replay(&nodes(1, 2), &jobs).starts(), [0.0, 1.0, 2.0, 0.2]);
}

#[test]
fn an_owner_takes_its_node_back_from_as_few_guests_as_will_do() {
    let guest = |submit| job("bob", submit, 10.0, 10.0).preemptible();
    let ran = replay(
        &owned_node("guests = 'preemptible'"),
        &[guest(0.0), guest(1.0), job("ann", 2.0, 1.0, 1.0)],
    );
    assert_eq!(ran.starts(), [0.0, 1.0, 2.0]);
    // The guest that has the least to lose is the one that goes.
    assert_eq!((ran.preemptions, ran.jobs[0].finish, ran.jobs[1].finish), (1, 10.0, 12.0));
}

#[test]
fn an_owner_leaves_its_guests_alone_while_as_good_a_gpu_is_idle() {
    let cluster = owned_node("")
        + "[[node]]\nname = 'common'\ncores = 8\nmemory = '64G'\ngpus = { t4 = 1 }\n";
    let guest = job("bob", 0.0, 10.0, 10.0).gpus(2).preemptible();
    let owner = job("ann", 2.0, 1.0, 1.0);
    let choosy = owner.clone().asking(|request| request.prefer = "a100,t4".parse().unwrap());
    assert_eq!(replay(&cluster, &[guest.clone(), owner]).preemptions, 0);
    assert_eq!(replay(&cluster, &[guest, choosy]).preemptions, 1);
}

#[test]
fn a_job_that_asked_not_to_be_requeued_ends_as_preempted() {
    let guest =
        job("bob", 0.0, 10.0, 10.0).gpus(2).preemptible().with(|job| job.options.no_requeue = true);
    let ran = replay(&owned_node(""), &[guest, job("ann", 2.0, 1.0, 1.0)]);
    assert_eq!((ran.jobs[0].state, ran.jobs[0].finish), (JobState::Preempted, 2.0));
}

#[test]
fn guests_keep_to_the_owners_terms() {
    let common = "[[node]]\nname = 'common'\ncores = 8\nmemory = '64G'\ngpus = { t4 = 1 }\n";
    let start_of = |terms: &str, guest: Job| {
        replay(&(owned_node(terms) + common), &[blocker().only_on("t4"), guest]).jobs[1].start
    };
    let guest = || job("bob", 0.5, 1.0, 4.0);
    assert_eq!(start_of("guests = 'any'", guest()), 0.5);
    assert_eq!(start_of("guests = 'none'", guest().preemptible()), 1.0);
    assert_eq!(start_of("guests = 'none'", job("ann", 0.5, 1.0, 4.0)), 0.5);
    assert_eq!(start_of("guests = 'preemptible'", guest()), 1.0);
    assert_eq!(start_of("guests = 'preemptible'", guest().preemptible()), 0.5);
    assert_eq!(start_of("guest_max_time = '4h'", guest()), 0.5);
    assert_eq!(start_of("guest_max_time = '3h'", guest()), 1.0);
    assert_eq!(start_of("guest_max_time = '4h'", guest().no_limit()), 1.0);
}

#[test]
fn a_scavenger_gives_way_to_any_other_class_and_goes_after_it() {
    let cluster = format!("[qos.scavenger]\npreemptible = true\n{}", nodes(1, 1));
    let scavenger = |user, submit| job(user, submit, 2.0, 2.0).qos("scavenger");
    let jobs = [
        scavenger("ann", 0.0),
        job("ann", 1.0, 5.0, 9.0).qos("bronze"),
        scavenger("new", 1.5),
        job("ann", 2.0, 1.0, 9.0),
    ];
    let ran = replay(&cluster, &jobs);
    assert_eq!((ran.starts(), ran.preemptions), (vec![0.0, 1.0, 7.0, 6.0], 1));
}

#[test]
fn a_preemptible_job_yields_to_a_higher_class_or_a_user_who_is_owed_and_to_nobody_else() {
    let preemptions = |waiting: Job| {
        replay(&nodes(1, 1), &[job("bob", 0.0, 9.0, 9.0).preemptible(), waiting]).preemptions
    };
    let later = |user| job(user, 1.0, 0.1, 0.1);
    assert_eq!(preemptions(later("ann")), 1);
    assert_eq!(preemptions(later("bob").qos("gold")), 1);
    assert_eq!(preemptions(later("bob")), 0);
    assert_eq!(preemptions(later("ann").preemptible()), 0);
}

#[test]
fn a_preemptible_job_fills_the_gap_before_a_reserved_one_and_does_not_delay_it() {
    let long = job("cy", 0.2, 9.0, 9.0);
    let run = |last: Job| {
        replay(&nodes(1, 2), &[blocker(), job("bob", 0.1, 1.0, 1.0).gpus(2).preemptible(), last])
    };
    assert_eq!(run(long.clone()).starts(), [0.0, 1.0, 2.0]);
    let filled = run(long.preemptible());
    assert_eq!((filled.starts(), filled.preemptions), (vec![0.0, 1.0, 0.2], 1));
}

#[test]
fn a_label_counts_against_its_users_own_account() {
    let cluster = format!("[account.lab]\nusers = ['ann']\nmax_gpus = 1\n{}", nodes(1, 8));
    let jobs = [job("ann", 0.0, 1.0, 1.0), job("ann", 0.0, 1.0, 1.0).account("made-up")];
    assert_eq!(replay(&cluster, &jobs).starts(), [0.0, 1.0]);
}

#[test]
fn a_class_limits_each_users_jobs_in_that_class_alone() {
    let cluster = format!(
        "[qos.debug]\nmax_running_jobs_per_user = 1\n[qos.bronze]\nmax_gpus_per_user = 2\n{}",
        nodes(1, 8)
    );
    let of = |user, class| job(user, 0.0, 1.0, 1.0).qos(class);
    let jobs = [
        of("ann", "debug"),
        of("ann", "debug"),
        of("bob", "debug"),
        of("ann", "silver"),
        of("ann", "bronze").gpus(2),
        of("ann", "bronze").gpus(2),
    ];
    assert_eq!(replay(&cluster, &jobs).starts(), [0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
}

#[test]
fn at_its_limit_of_one_type_an_account_takes_another_and_keeps_nobody_off_the_first() {
    let cluster = format!(
        "[account.lab]\nusers = ['ann']\nmax_gpus_by_type = {{ h100 = 1 }}\n{}[[node]]\nname = 'h'\ncores = 64\nmemory = '512G'\ngpus = {{ h100 = 2 }}\n",
        nodes(1, 1)
    );
    let ours =
        job("ann", 0.0, 2.0, 2.0).asking(|request| request.prefer = "h100,a100".parse().unwrap());
    let jobs = [ours.clone(), ours.clone(), ours, job("bob", 1.0, 9.0, 9.0)];
    assert_eq!(replay(&cluster, &jobs).starts(), [0.0, 0.0, 2.0, 1.0]);
}

#[test]
fn a_budget_counts_the_limits_of_running_jobs_and_is_renewed_each_period() {
    let cluster = format!(
        "[scheduler]\ngpu_cost = {{ a100 = 2 }}\n[account.lab]\nusers = ['ann']\ngpu_hours = 20\n{}",
        nodes(1, 8)
    );
    // Each commits 12 of the 20, and then spends 6. The replay's clock starts on the first of January.
    let jobs = vec![job("ann", 0.0, 3.0, 6.0); 3];
    assert_eq!(replay(&cluster, &jobs).starts(), [0.0, 3.0, 31.0 * DAY]);
    let at_half_price: Vec<_> = jobs.into_iter().map(Job::preemptible).collect();
    assert_eq!(replay(&cluster, &at_half_price).starts(), [0.0; 3]);
}

#[test]
fn a_job_with_no_limit_cannot_overdraw_a_budget() {
    let cluster = format!("[user.ann]\ngpu_hours = 30\n{}", nodes(1, 8));
    let ran = replay(&cluster, &[job("ann", 0.0, 100.0, 0.0).no_limit(), blocker()]);
    assert_eq!((ran.jobs[0].state, ran.jobs[0].finish), (JobState::Timeout, DAY));
}
