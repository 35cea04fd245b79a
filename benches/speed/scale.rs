//! A real controller, with a million jobs or a thousand agents.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Semaphore, mpsc};

use crate::agents::{Event, attach};
use crate::clients::{Client, FIRST_UID, USERS, job, submit_each, users};
use crate::daemon::Daemon;
use crate::measure::{Target, quantile, report, run, scatter, seconds};
use crate::proto;

const MILLION: u64 = 1_000_000;
/// The controller takes its nodes as they come.
const OPEN_CLUSTER: &str = "[scheduler]\n";

fn block_on(work: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work);
}

async fn submit(users: &[Client], numbers: std::ops::Range<u64>, shapes: u64) {
    submit_each(users, numbers, move |number| job(number, shapes)).await;
}

/// Twenty accounts of five users each. Ten of them own 500 nodes each, which is half of the cluster.
fn shared_cluster() -> String {
    let mut file = "[[node]]\nname = 'n[5000-9999]'\n".to_owned();
    for account in 0..20 {
        let users: Vec<_> =
            (0..5).map(|member| (FIRST_UID + 5 * account + member).to_string()).collect();
        file += &format!("[account.a{account}]\nusers = {users:?}\nshares = {}\n", 1 + account % 3);
        if account < 10 {
            let first = 500 * account;
            file +=
                &format!("[[node]]\nname = 'n[{first}-{}]'\nowner = 'a{account}'\n", first + 499);
        }
    }
    file
}

pub fn long_queue() {
    const COMPLETIONS: usize = 5000;
    let mut daemon = Daemon::start(&shared_cluster(), &["--no-agent", "--verbose"]);
    // Enough to fill the nodes.
    let mut submitted = 100_000;
    block_on(async {
        let (sender, mut events) = mpsc::unbounded_channel();
        attach(&daemon.socket(), 10_000, 100, move |event| _ = sender.send(event)).await;
        let mut users = users(&daemon.socket(), USERS).await;
        submit(&users, 0..submitted, 100).await;
        let (waiting, before) = (submitted - events.len() as u64, daemon.resident_mib());
        if !nix::unistd::geteuid().is_root() {
            println!("without root, all the jobs are one user's");
        }
        while let missing @ 1.. = MILLION.saturating_sub(submitted - events.len() as u64) {
            submit(&users, submitted..submitted + missing, 100).await;
            submitted += missing;
        }
        println!("{submitted} jobs, of which {} run, on 10,000 nodes", events.len());
        let after = daemon.resident_mib();
        let each =
            (after - before) * 1048576.0 / (submitted - events.len() as u64 - waiting) as f64;
        report("Memory for each waiting job (bytes)", each, Target::Under(1024.0));
        report("Memory in all (MiB)", after, Target::None);

        // One job ends at a time, each after a part of its limit, while another is asked about.
        let (logged, mut running, mut now) = (daemon.log().len(), BTreeMap::new(), 0);
        let mut queries = Vec::new();
        for number in 0..=COMPLETIONS as u64 {
            while let Some(event) =
                if number == 0 { events.try_recv().ok() } else { events.recv().await }
            {
                let Event::Launched(job) = event else { break };
                running.insert(
                    (now + scatter(job.attempt.job) % job.limit_ms as u64, job.attempt.job),
                    job,
                );
            }
            let ((end, _), job) = running.pop_first().unwrap();
            now = end;
            job.end();
            let (id, began) = ((submitted - number).to_string(), Instant::now());
            users[0].get_job(proto::GetJobRequest { id, ..Default::default() }).await.unwrap();
            queries.push(began.elapsed().as_secs_f64() * 1e3);
        }
        let log = daemon.log();
        let passes = daemon.passes_ms(logged);
        println!(
            "{} passes started {} jobs",
            passes.len(),
            log[logged..].matches(" starts: ").count()
        );
        report("A completion's pass, median (ms)", quantile(&passes, 0.5), Target::Under(1.0));
        report(
            "A completion's pass, 99th percentile (ms)",
            quantile(&passes, 0.99),
            Target::Under(10.0),
        );
        report("A query meanwhile, median (ms)", quantile(&queries, 0.5), Target::None);
        report("A query meanwhile, longest (ms)", quantile(&queries, 1.0), Target::None);
        daemon.kill();
    });
    let restart = seconds(|| {
        daemon.start_again();
        run(&mut daemon.ttctl(&format!("show {submitted}")));
    });
    report("From a start after kill -9 to the first answer (s)", restart, Target::Under(10.0));
    report("Memory after that, nodes and all (MiB)", daemon.resident_mib(), Target::None);
}

/// Runs `rounds` of 100,000 jobs on 1,000 agents. Returns each one's jobs a second, and the MiB after it.
fn run_jobs(cluster: &str, rounds: u64) -> Vec<(f64, f64)> {
    const JOBS: u64 = 100_000;
    let (daemon, mut figures) = (Daemon::start(cluster, &["--no-agent"]), Vec::new());
    block_on(async {
        let stored = Arc::new(Semaphore::new(0));
        let count = stored.clone();
        let end_at_once = move |event| match event {
            Event::Launched(job) => job.end(),
            Event::Stored => count.add_permits(1),
        };
        attach(&daemon.socket(), 1000, 1, end_at_once).await;
        let users = users(&daemon.socket(), 16).await;
        for round in 0..rounds {
            let began = Instant::now();
            submit(&users, round * JOBS..(round + 1) * JOBS, 1).await;
            stored.acquire_many(JOBS as u32).await.unwrap().forget();
            figures.push((JOBS as f64 / began.elapsed().as_secs_f64(), daemon.resident_mib()));
        }
    });
    figures
}

pub fn rates() {
    report(
        "Jobs a second, submitted to stored, on 1,000 agents",
        run_jobs(OPEN_CLUSTER, 1)[0].0,
        Target::AtLeast(5000.0),
    );
    const JOBS: u64 = 200_000;
    let daemon =
        Daemon::start("[[node]]\nname = 'away'\ncores = 32\nmemory = '256G'\n", &["--no-agent"]);
    block_on(async {
        let (users, began) = (users(&daemon.socket(), 16).await, Instant::now());
        submit(&users, 0..JOBS, 1).await;
        report(
            "Durable submissions a second",
            JOBS as f64 / began.elapsed().as_secs_f64(),
            Target::AtLeast(10_000.0),
        );
    });
}

fn a_million_jobs(cluster: &str) {
    let rounds = run_jobs(cluster, 10);
    let row = |part: fn(&(f64, f64)) -> f64| {
        rounds.iter().map(|round| format!("{:>7.0}", part(round))).collect::<String>()
    };
    println!(
        "By 100,000 jobs\n  jobs a second{}\n  MiB          {}",
        row(|round| round.0),
        row(|round| round.1)
    );
    report("The last rate against the first", rounds[9].0 / rounds[0].0, Target::None);
    report("The last memory against the first", rounds[9].1 / rounds[0].1, Target::None);
}

pub fn history() {
    a_million_jobs(OPEN_CLUSTER);
}

pub fn expiring_history() {
    a_million_jobs("[scheduler]\nkeep_history = '15s'\n");
}
