//! The virtual clock.

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::daemon::{program, scratch};
use crate::measure::{Target, median, mib, report, run, scatter, seconds};

const POLICIES: &str = "ttcc ttcc-paper fcfs sjf easy conservative qos-preempt qos-share epvm epvm-far \
    tetris tetris-far lyapunov drf filter-score";

fn ttccd(dir: &Path, words: &str) -> Command {
    let mut command = Command::new(program("ttccd"));
    command.args(words.split(' ')).current_dir(dir);
    command
}

fn replay(dir: &Path, words: &str) -> f64 {
    seconds(|| drop(run(&mut ttccd(dir, &format!("--virtual-clock {words}")))))
}

fn real_traces() -> Option<std::path::PathBuf> {
    let data = std::env::var_os("TTCC_DATA").map(|data| Path::new(&data).join("azure"));
    data.is_none()
        .then(|| println!("for the Azure slice, set TTCC_DATA to the directory of real traces"));
    data
}

pub fn large_traces() {
    for policy in ["fcfs", "ttcc"] {
        let Some(data) = real_traces() else { break };
        let time = median(3, || {
            replay(&data, &format!("--trace azure17-derived.csv.gz --policy {policy}"))
        });
        report(&format!("The Azure slice under {policy} (s)"), time, Target::None);
    }
    let dir = scratch();
    run(&mut ttccd(dir.path(), "--generate azure --jobs 2000000 --out vms.csv"));
    let mut command = ttccd(dir.path(), "--virtual-clock --trace vms.csv");
    let (began, mut child, mut peak) =
        (Instant::now(), command.stdout(Stdio::piped()).spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        peak = mib(child.id(), "VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(10));
    }
    let (time, output) = (began.elapsed().as_secs_f64(), child.wait_with_output().unwrap());
    assert!(output.status.success());
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter(|line| line.contains("machines"))
        .for_each(|line| println!("{line}"));
    report("Two million synthetic VMs under ttcc (s)", time, Target::None);
    report("Their peak memory (MiB)", peak, Target::Under(1024.0));
}

pub fn growth() {
    let dir = scratch();
    let (dir, cluster) = (
        dir.path(),
        "[[node]]\nname = 'n[1-4]'\ncores = 96\nmemory = '384G'\ngpus = { a100 = 8 }\n",
    );
    std::fs::write(dir.join("cluster.toml"), cluster).unwrap();
    for jobs in [2_000, 20_000, 200_000] {
        run(&mut ttccd(dir, &format!("--generate bursty --jobs {jobs} --out steady{jobs}")));
        let mut all_at_once = "submit,runtime,cores,gpus,user\n".to_owned();
        for draw in (0..jobs).map(scatter) {
            let (runtime, gpus, user) =
                (60 + draw % 3600, 1 << (draw / 3600 % 4), draw / 14_400 % 10);
            writeln!(all_at_once, "0,{runtime},{},{gpus},user{user}", 8 * gpus).unwrap();
        }
        std::fs::write(dir.join(format!("deep{jobs}")), all_at_once).unwrap();
    }
    let tenfold = |trace: &str, jobs: u32, policy: &str| {
        let time = |size| {
            replay(dir, &format!("--config cluster.toml --trace {trace}{size} --policy {policy}"))
        };
        time(10 * jobs) / time(jobs)
    };
    for policy in POLICIES.split(' ') {
        let ratio = median(3, || tenfold("steady", 20_000, policy));
        report(&format!("Ten times the jobs, under {policy}"), ratio, Target::Under(12.0));
    }
    for jobs in [2_000, 20_000] {
        report(
            &format!("A queue ten times as deep as {jobs}, under ttcc"),
            tenfold("deep", jobs, "ttcc"),
            Target::Under(15.0),
        );
    }
}

pub fn experiment() {
    let [alone, all] = [" --policy fcfs", ""]
        .map(|only| replay(".".as_ref(), &format!("--experiment ttcc{only}")));
    report("The TTCC experiment (s)", all, Target::Under(120.0));
    report("That against its fcfs row alone", all / alone, Target::None);
}

pub fn bede() {
    let Some(data) = real_traces() else { return };
    let time = replay(&data, "--experiment bede --trace azure17-derived.csv.gz");
    report("The Bede experiment (s)", time, Target::Under(600.0));
}
