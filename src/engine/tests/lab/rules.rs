//! The rules that hold over days of a busy cluster.

use super::{DAY, Job, Lab, at_most, holds, job, nodes, queued};
use crate::model::{Cores, Gpus, Memory};

/// Each GPU is given this many hours of work by each user, which outlasts the measured period.
const WORK: u32 = 450;
const EVEN: std::ops::Range<f64> = 0.4..0.6;
const SECOND: f64 = 1.0 / 3600.0;

#[test]
fn equal_jobs_run_in_order() {
    holds(&[(120, 2, 1.0), (400, 8, 1.0), (30, 1, 12.0)], |lab, (count, gpus, limit)| {
        let jobs: Vec<_> = (0..count)
            .map(|number| job("ann", f64::from(number) * SECOND, 0.95 * limit, limit))
            .collect();
        let starts = lab.replay(&nodes(1, gpus), &jobs).starts();
        (starts.windows(2).filter(|pair| pair[0] > pair[1]).count() as f64, at_most(0.0))
    });
}

#[test]
fn share_does_not_depend_on_length() {
    holds(&[(48, 1, 4), (168, 2, 3), (24, 1, 1)], |lab, (long, short, machines)| {
        let work = machines * 8 * WORK;
        let jobs = [
            lab.backlog(&queued("ann", long), work / long),
            lab.backlog(&queued("bob", short), work / short),
        ];
        (lab.replay(&nodes(machines, 8), &jobs.concat()).share_of_gpus("ann"), EVEN)
    });
}

#[test]
fn share_does_not_depend_on_width() {
    holds(&[(8, 4, 4), (4, 4, 1), (8, 12, 2)], |lab, (wide, limit, machines)| {
        let count = machines * 8 * WORK / limit;
        let jobs = [
            lab.backlog(&queued("ann", limit).gpus(wide), count / wide),
            lab.backlog(&queued("bob", limit), count),
        ];
        (lab.replay(&nodes(machines, 8), &jobs.concat()).share_of_gpus("ann"), EVEN)
    });
}

#[test]
fn accounts_get_their_shares() {
    holds(&[(3, 4), (1, 8), (9, 2)], |lab, (shares, rivals)| {
        let cluster = format!("[account.big]\nshares = {shares}\n[account.small]\n{}", nodes(4, 8));
        let jobs = [
            lab.backlog(&queued("ann", 4).account("big"), 3600),
            lab.backlogs(rivals, &queued("", 4).account("small"), 3600 / rivals),
        ];
        let due = f64::from(shares) / f64::from(shares + 1);
        (lab.replay(&cluster, &jobs.concat()).share_of_gpus("ann"), due - 0.07..due + 0.07)
    });
}

#[test]
fn users_get_their_shares_of_their_account_whatever_the_length_of_their_jobs() {
    holds(&[(3, 1, 4), (1, 5, 24), (2, 2, 48)], |lab, (shares, rivals, long)| {
        let cluster = format!("[account.lab]\n[user.ann]\nshares = {shares}\n{}", nodes(4, 8));
        let ours = lab.backlog(&queued("ann", long).account("lab"), 14_400 / long);
        let theirs = lab.backlogs(rivals, &queued("", 2).account("lab"), 7200 / rivals);
        let due = f64::from(shares) / f64::from(shares + rivals);
        (
            lab.replay(&cluster, &[ours, theirs].concat()).share_of_gpus("ann"),
            due - 0.08..due + 0.08,
        )
    });
}

#[test]
fn a_backlog_does_not_shut_out_a_newcomer() {
    holds(&[(5, 6.0), (1, 2.0), (20, 10.0)], |lab, (hogs, day)| {
        let mut jobs = lab.backlogs(hogs, &queued("", 4), 3600 / hogs);
        jobs.extend(vec![job("new", day * DAY, 3.5, 4.0); 4]);
        (lab.replay(&nodes(4, 8), &jobs).longest_wait("new"), at_most(2.0))
    });
}

#[test]
fn wide_jobs_do_not_shut_out_a_newcomer() {
    holds(&[(5, 16), (1, 40), (10, 4), (3, 8), (2, 10)], |lab, (hogs, each)| {
        let mut jobs = lab.backlogs(hogs, &queued("", 4).gpus(8), each);
        jobs.push(job("new", 2.0 * DAY, 3.5, 4.0));
        (lab.replay(&nodes(1, 8), &jobs).longest_wait("new"), at_most(4.0))
    });
}

#[test]
fn a_user_within_their_share_hardly_waits() {
    holds(&[(4, 8.0), (3, 4.0), (5, 2.0)], |lab, (machines, limit)| {
        let mut jobs = lab.backlog(&queued("hog", 1), machines * 3000);
        jobs.extend(lab.stream(1, 0.8 * f64::from(machines) * 4.0, 14.0, limit));
        (lab.replay(&nodes(machines, 8), &jobs).mean_wait("u0"), at_most(1.0))
    });
}

#[test]
fn a_wide_job_gets_past_a_heavy_user() {
    holds(&[(8, 4.0), (4, 24.0), (16, 72.0)], |lab, (gpus, limit)| {
        let ten_minutes = |number| {
            job("bob", f64::from(number) / f64::from(gpus) / 6.0, 590.0 * SECOND, 1.0 / 6.0)
        };
        let mut jobs: Vec<_> = (0..gpus * 6 * 36).map(ten_minutes).collect();
        jobs.push(job("ann", 3.0, limit, limit).gpus(gpus));
        (lab.replay(&nodes(1, gpus), &jobs).longest_wait("ann"), at_most(4.0))
    });
}

#[test]
fn a_long_gold_job_gets_past_bronze_sweeps() {
    holds(
        &[(6, 24.0, 1), (2, 72.0, 1), (20, 24.0, 1), (6, 24.0, 2)],
        |lab, (users, limit, width)| {
            let mut jobs =
                lab.backlogs(users, &queued("", 1).qos("bronze").gpus(width), 480 / users / width);
            jobs.push(job("ann", 3.0, limit, limit).gpus(8).qos("gold"));
            (lab.replay(&nodes(1, 8), &jobs).longest_wait("ann"), at_most(4.0))
        },
    );
}

/// The owner has used more than anyone, so fair share alone would put them last.
fn owners_wait(lab: &mut Lab, hogs: u32, day: f64, claim: &[Job]) -> f64 {
    let own_node = "[[node]]\nname = 'mine'\ncores = 64\nmemory = '512G'\ngpus = { h100 = 8 }\nowner = 'own'\n";
    let cluster = format!("[account.own]\nusers = ['ann']\n{}{own_node}", nodes(3, 8));
    let mut jobs = vec![job("ann", -SECOND, day * DAY, day * DAY).gpus(8).only_on("a100")];
    jobs.extend(lab.backlogs(hogs, &queued("", 4), 3600 / hogs));
    jobs.extend_from_slice(claim);
    lab.replay(&cluster, &jobs).longest_wait("ann")
}

#[test]
fn an_owner_has_first_claim_under_a_backlog() {
    holds(&[(20, 3.0), (2, 8.0), (50, 1.0)], |lab, (hogs, day)| {
        let claim = vec![job("ann", day * DAY, 3.5, 4.0).only_on("h100"); 8];
        (owners_wait(lab, hogs, day, &claim), at_most(4.0))
    });
}

#[test]
fn an_owners_wide_job_drains_its_own_node() {
    holds(&[(20, 3.0), (3, 6.0)], |lab, (hogs, day)| {
        (owners_wait(lab, hogs, day, &[job("ann", day * DAY, 20.0, 24.0).gpus(8)]), at_most(4.0))
    });
}

#[test]
fn a_job_that_must_wait_for_weeks_holds_up_nobody() {
    holds(&[(4, 3.0), (2, 2.0), (6, 4.0)], |lab, (machines, weeks)| {
        let mut jobs = vec![
            job("cy", 0.0, weeks * 7.0 * DAY, weeks * 7.0 * DAY),
            job("ann", 100.0 * SECOND, 1.0 / 6.0, 1.0).gpus(8).nodes(machines),
            job("bob", 4.0 * DAY, 1.0, 4.0).gpus(8),
        ];
        jobs.extend(lab.stream(10, 1.03 * f64::from(machines * 8 - 1), 20.0, 4.0));
        (lab.replay(&nodes(machines, 8), &jobs).longest_wait("bob"), at_most(16.0))
    });
}

#[test]
fn gpus_do_not_idle_behind_a_job_with_no_limit() {
    holds(&[(4, 4, 4.0), (2, 2, 4.0), (4, 2, 12.0)], |lab, (machines, wide, limit)| {
        let mut jobs = vec![
            job("cy", 0.0, 20.0 * DAY, 0.0).no_limit().nodes(machines),
            job("ann", 60.0 * SECOND, 1.0, 2.0).gpus(8).nodes(wide),
        ];
        jobs.extend(lab.stream(10, 0.6 * f64::from(machines * 8), 30.0, limit));
        let ran = lab.replay(&nodes(machines, 8), &jobs);
        let late = ran.longest_wait("ann") - 20.0 * DAY;
        assert!(late <= DAY, "the blocked job starts {late} h after it could");
        let others = &ran.jobs[2..];
        (others.iter().map(|job| job.wait).sum::<f64>() / others.len() as f64, at_most(2.0))
    });
}

/// One user's mean wait when they change each of their jobs, over what it is when they do not.
fn wait_after(
    lab: &mut Lab,
    limit: f64,
    change: impl Fn(Job, usize) -> Job,
) -> (f64, std::ops::Range<f64>) {
    let cluster = format!("[account.lab]\nusers = ['u0', 'u1', 'u2']\n{}", nodes(2, 8));
    let honest: Vec<_> =
        lab.stream(3, 1.3 * 16.0, 8.0, limit).into_iter().map(|job| job.account("lab")).collect();
    let change = |(number, job): (usize, &Job)| {
        if job.is_of("u1") { change(job.clone(), number) } else { job.clone() }
    };
    let changed: Vec<_> = honest.iter().enumerate().map(change).collect();
    let ratio = lab.replay(&cluster, &changed).mean_wait("u1")
        / lab.replay(&cluster, &honest).mean_wait("u1");
    (ratio, 0.9..f64::INFINITY)
}

#[test]
fn leaving_out_the_limit_does_not_pay() {
    holds(&[10.0, 1.0, 48.0], |lab, limit| wait_after(lab, limit, |job, _| job.no_limit()));
}

#[test]
fn inventing_accounts_does_not_pay() {
    holds(&[10.0, 2.0], |lab, limit| {
        wait_after(lab, limit, |job, number| job.account(&format!("label{number}")))
    });
}

#[test]
fn nice_and_deadlines_gain_nothing_over_other_users() {
    holds(&[10.0, 2.0], |lab, limit| {
        wait_after(lab, limit, |job, _| job.with(|job| job.options.nice = Some(-1000)))
    });
    holds(&[10.0, 2.0], |lab, limit| {
        wait_after(lab, limit, |job, _| job.with(|job| job.deadline = Some(job.submit)))
    });
}

#[test]
fn cores_are_shared_where_there_are_no_gpus() {
    holds(&[(48, 4), (4, 32), (24, 16)], |lab, (long, cores)| {
        let cpu_only = |job: Job, cores| {
            job.gpus(0).asking(|request| request.cores = Some(Cores::ONE * cores))
        };
        let ours = lab.backlog(&cpu_only(queued("ann", long), cores), 128 * WORK / long / cores);
        let theirs = lab.backlog(&cpu_only(queued("bob", 2), 4), 128 * WORK / 2 / 4);
        let cluster = "[[node]]\nname = 'c[1-2]'\ncores = 64\nmemory = '512G'\n";
        (lab.replay(cluster, &[ours, theirs].concat()).share_of("ann", |held| held.cores.0), EVEN)
    });
}

#[test]
fn a_flood_of_cpu_jobs_does_not_keep_gpu_jobs_from_their_cores() {
    holds(&[(8, 2), (32, 4)], |lab, (cores, limit)| {
        let cpu_only =
            queued("hog", limit).gpus(0).asking(|request| request.cores = Some(Cores::ONE * cores));
        let mut jobs = lab.backlog(&cpu_only, 128 * 200 / cores / limit);
        jobs.extend(lab.stream(1, 4.0, 6.0, 4.0));
        (lab.replay(&nodes(2, 8), &jobs).mean_wait("u0"), at_most(1.0))
    });
}

/// The other user's jobs take an eighth of a node each, so their share of GPUs is their share of nodes.
#[test]
fn a_job_pays_for_the_gpus_that_its_memory_strands() {
    holds(&[128, 256], |lab, gib| {
        let hungry = queued("ann", 4).asking(|request| request.memory = Some(Memory::GIB * gib));
        let in_proportion =
            queued("bob", 4).asking(|request| request.memory = Some(Memory::GIB * 64));
        let jobs = [lab.backlog(&hungry, 3600 * 64 / gib), lab.backlog(&in_proportion, 3600)];
        (lab.replay(&nodes(4, 8), &jobs.concat()).share_of("ann", |held| held.memory.0), EVEN)
    });
}

#[test]
fn shares_of_a_card_get_no_more_and_no_less_than_whole_cards() {
    holds(&[2, 4], |lab, parts| {
        let sliver = queued("ann", 4).asking(|request| {
            request.gpus = Gpus(Gpus::ONE.0 / u64::from(parts));
            request.cores = Some(Cores::ONE);
            request.memory = Some(Memory::GIB);
        });
        let jobs = [
            lab.backlog(&sliver, 8 * WORK / 4 * parts),
            lab.backlog(&queued("bob", 4), 8 * WORK / 4),
        ];
        (lab.replay(&nodes(1, 8), &jobs.concat()).share_of_gpus("ann"), EVEN)
    });
}

#[test]
fn an_hour_of_a_dearer_type_counts_for_more() {
    let cluster = format!(
        "[scheduler]\ngpu_cost = {{ h100 = 3 }}\n{}[[node]]\nname = 'h'\ncores = 64\nmemory = '512G'\ngpus = {{ h100 = 4 }}\n",
        nodes(4, 8)
    );
    // The four H100s count for twelve of the 44, so their user is left ten of the A100s.
    holds(&[4], |lab, limit| {
        let dear = lab.backlog(
            &queued("ann", limit).only_on("h100").with(|job| job.options.nice = Some(-1)),
            500,
        );
        let rest =
            ["ann", "bob"].map(|user| lab.backlog(&queued(user, limit).only_on("a100"), 3600));
        (
            lab.replay(&cluster, &[dear, rest.concat()].concat()).share_of_gpus("ann") * 36.0,
            12.5..15.5,
        )
    });
}

#[test]
fn a_long_job_starts_behind_its_users_own_endless_short_ones() {
    holds(&[1, 8], |lab, gpus| {
        let mut jobs = vec![job("u0", 2.0, 20.0, 24.0).gpus(gpus)];
        jobs.extend(lab.stream(1, 12.0, 12.0, 2.0));
        jobs.extend(lab.backlog(&queued("u0", 2), 40));
        (lab.replay(&nodes(1, 8), &jobs).jobs[0].wait, at_most(8.0 * DAY))
    });
}
