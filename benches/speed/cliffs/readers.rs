//! What those who only look cost everybody else.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{LINEAR, report_client};
use crate::cost::{Cost, cost_of, cost_to, tenfold};
use crate::daemon::Daemon;
use crate::measure::{Target, cpu_seconds, quantile, report, run, seconds};
use crate::site::{OPEN_CLUSTER, Site, small_job};

const WAITING: u64 = 200_000;
/// As long as a node waits for more output, so that each client is seen to ask again.
const FOLLOW_TIME: Duration = Duration::from_secs(21);

fn site_with_queue(jobs: u64) -> Site {
    let site = Site::with(OPEN_CLUSTER, 20);
    site.submit(0..jobs, small_job);
    site
}

/// Has `readers` run a command at once, and submits jobs until they are done. Returns the cost to the
/// controller, and how many milliseconds each submission took.
fn submit_beside(site: &Site, readers: usize, command: impl Fn() -> Command) -> (Cost, Vec<f64>) {
    let are_done = AtomicBool::new(false);
    let submit = || {
        let mut times = Vec::new();
        while times.is_empty() || !are_done.load(Ordering::Relaxed) {
            times.push(1e3 * seconds(|| drop(site.submit_one(small_job(0)))));
            std::thread::sleep(Duration::from_millis(10));
        }
        times
    };
    let read = || {
        let start = |_| command().stdout(Stdio::null()).spawn().unwrap();
        for mut reader in Vec::from_iter((0..readers).map(start)) {
            assert!(reader.wait().unwrap().success());
        }
    };
    std::thread::scope(|scope| {
        let submitter = scope.spawn(submit);
        let cost = cost_to(site.daemon.pid(), read);
        are_done.store(true, Ordering::Relaxed);
        (cost, submitter.join().unwrap())
    })
}

/// The share of a core that the controller, its agent and so many clients take between them.
fn follow_a_silent_job(clients: usize) -> f64 {
    let daemon = Daemon::start("[[node]]\nname = 'n1'\ncores = 1\n", &["--simulate"]);
    run(&mut daemon.ttctl("submit -- sleep 60"));
    let follow = |_| daemon.ttctl("logs -f 1").stdout(Stdio::null()).spawn().unwrap();
    let followers: Vec<Child> = (0..clients).map(follow).collect();
    std::thread::sleep(Duration::from_secs(3));
    let used = || {
        cpu_seconds(daemon.pid())
            + followers.iter().map(|child| cpu_seconds(child.id())).sum::<f64>()
    };
    let before = used();
    std::thread::sleep(FOLLOW_TIME);
    let share = (used() - before) / FOLLOW_TIME.as_secs_f64();
    run(&mut daemon.ttctl("cancel 1"));
    for mut follower in followers {
        assert!(follower.wait().unwrap().success());
    }
    share
}

pub fn measure() {
    let small = site_with_queue(WAITING / 10);
    let large = site_with_queue(WAITING);
    let site = |jobs| if jobs == WAITING { &large } else { &small };
    report_client(tenfold("`squeue`", WAITING, LINEAR, |jobs| {
        cost_of(&mut site(jobs).daemon.slurm("squeue"))
    }));
    report_client(tenfold("`ttctl queue`", WAITING, LINEAR, |jobs| {
        cost_of(&mut site(jobs).daemon.ttctl("queue"))
    }));
    for readers in [1, 8] {
        let mut times = Vec::new();
        tenfold(
            &format!("`squeue` from {readers} at once, beside submissions"),
            WAITING,
            LINEAR,
            |jobs| {
                let (cost, took) =
                    submit_beside(site(jobs), readers, || site(jobs).daemon.slurm("squeue"));
                times = took;
                cost
            },
        );
        report("  The slowest submission (ms)", quantile(&times, 1.0), Target::Under(100.0));
    }
    for words in ["why 1", "backup state.backup"] {
        let (_, times) = submit_beside(&large, 1, || large.daemon.ttctl(words));
        let what = format!("The slowest submission beside `ttctl {words}` (ms)");
        report(&what, quantile(&times, 1.0), Target::Under(100.0));
    }
    let cancel = |jobs| cost_of(&mut site_with_queue(jobs).daemon.slurm("scancel --state PENDING"));
    report_client(tenfold("`scancel` of a whole queue", WAITING, LINEAR, cancel));
    let [few, many] = [10, 100].map(follow_a_silent_job);
    report("100 clients in `ttctl logs -f` (% of a core)", 100.0 * many, Target::None);
    report("  Against 10 of them", many / few, Target::Under(LINEAR));
}
