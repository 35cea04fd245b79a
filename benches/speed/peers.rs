//! ttcc beside Slurm and HyperQueue, on one node of 16 slots, with output discarded.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use tempfile::TempDir;

use crate::daemon::{Daemon, scratch};
use crate::hyperqueue;
use crate::measure::{Target, figure, median, mib, report, run, seconds};

pub const SLOTS: u32 = 16;
const WAITING: usize = 10_000;
pub const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed");

const ROWS: [(&str, Target); 5] = [
    ("Array of /bin/true, against xargs -P2 -n1", Target::None),
    ("Submission to start, idle (ms)", Target::None),
    ("One submission from the command line (ms)", Target::Under(4.0)),
    ("Listing 10,000 waiting jobs (ms)", Target::Under(60.0)),
    ("Controller memory with 10,000 waiting (MiB)", Target::Under(26.0)),
];

pub trait Scheduler {
    /// Runs that many copies of `/bin/true`, and returns the seconds taken.
    fn array(&mut self, tasks: usize) -> f64;
    /// Submits `script`, calls `started` and waits for the job. Returns the seconds until `started` returned.
    fn start(&mut self, script: &str, started: &dyn Fn()) -> f64;
    /// Absent if it has no command line.
    fn commands(&self) -> Option<Commands>;
}

pub struct Commands {
    pub submit_held: Command,
    pub list: Command,
    pub controller: u32,
}

impl Scheduler for Daemon {
    fn array(&mut self, tasks: usize) -> f64 {
        seconds(|| {
            let id = run(&mut self
                .ttctl(&format!("submit --output /dev/null --array 1-{tasks} -- /bin/true")));
            run(&mut self.ttctl(&format!("wait {}", id.trim())));
        })
    }

    fn start(&mut self, script: &str, started: &dyn Fn()) -> f64 {
        let (id, time) =
            race(self.ttctl("submit --output /dev/null -- /bin/sh -c").arg(script), started);
        run(&mut self.ttctl(&format!("wait {}", id.trim())));
        time
    }

    fn commands(&self) -> Option<Commands> {
        let (submit_held, list) = (self.ttctl("submit --hold -- /bin/true"), self.ttctl("queue"));
        Some(Commands { submit_held, list, controller: self.pid() })
    }
}

/// What the command printed, and the seconds from its start until `started` returned.
pub fn race(command: &mut Command, started: &dyn Fn()) -> (String, f64) {
    let began = Instant::now();
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    started();
    let time = began.elapsed().as_secs_f64();
    (String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(), time)
}

struct Slurm(TempDir);

impl Slurm {
    fn launcher(&self, verb: &str) -> Command {
        let mut command = Command::new(format!("{HERE}/../../tests/slurm/slurm-local"));
        command.arg(verb).arg(self.0.path());
        command
    }

    fn up() -> Option<Self> {
        let slurm = Path::new("/usr/sbin/slurmctld").exists().then(|| Self(scratch()))?;
        run(slurm.launcher("up").arg(SLOTS.to_string()));
        Some(slurm)
    }

    fn command(&self, words: &str) -> Command {
        let mut words = words.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .env("SLURM_CONF", self.0.path().join("slurm.conf"))
            .current_dir(&self.0);
        command
    }

    /// `sbatch --wait` looks too seldom to time by.
    fn await_idle(&self) {
        while !run(&mut self.command("squeue -h")).is_empty() {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        _ = self.launcher("down").output();
    }
}

impl Scheduler for Slurm {
    fn array(&mut self, tasks: usize) -> f64 {
        seconds(|| {
            run(&mut self
                .command(&format!("sbatch -o /dev/null --array 1-{tasks} --wrap /bin/true")));
            self.await_idle();
        })
    }

    fn start(&mut self, script: &str, started: &dyn Fn()) -> f64 {
        let (_, time) = race(self.command("sbatch -o /dev/null --wrap").arg(script), started);
        self.await_idle();
        time
    }

    fn commands(&self) -> Option<Commands> {
        let pid = fs::read_to_string(self.0.path().join("slurmctld.pid"))
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        Some(Commands {
            submit_held: self.command("sbatch --hold --wrap /bin/true"),
            list: self.command("squeue"),
            controller: pid,
        })
    }
}

pub fn against_xargs(tasks: usize, mut work: impl FnMut() -> f64) -> f64 {
    let mut xargs = Command::new("sh");
    xargs.args(["-c", &format!("seq {tasks} | xargs -P2 -n1 /bin/true")]);
    median(5, || seconds(|| drop(run(&mut xargs))) / work())
}

/// The median, in milliseconds, of what `start` returns after an idle moment. See [`Scheduler::start`].
pub fn time_to_start(starts: usize, mut start: impl FnMut(&str, &dyn Fn()) -> f64) -> f64 {
    let dir = scratch();
    let pipe = dir.path().join("started");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    median(starts, || {
        std::thread::sleep(Duration::from_millis(50));
        1e3 * start(&format!(": >{}", pipe.display()), &|| drop(File::open(&pipe).unwrap()))
    })
}

/// By row. The queue is filled on a controller that has run nothing.
fn measure<S: Scheduler>(
    up: impl Fn() -> Option<S>,
    tasks: usize,
    starts: usize,
) -> Option<Vec<f64>> {
    let mut scheduler = up()?;
    let mut figures = vec![against_xargs(tasks, || scheduler.array(tasks))];
    figures.push(time_to_start(starts, |script, started| scheduler.start(script, started)));
    drop(scheduler);
    let scheduler = up()?;
    if let Some(Commands { mut submit_held, mut list, controller }) = scheduler.commands() {
        figures.push(median(WAITING, || 1e3 * seconds(|| drop(run(&mut submit_held)))));
        assert!(run(&mut list).lines().count() > WAITING);
        figures.push(median(11, || 1e3 * seconds(|| drop(run(&mut list)))));
        std::thread::sleep(Duration::from_secs(5));
        figures.extend(mib(controller, "VmRSS"));
    }
    Some(figures)
}

fn ttcc(fenced: bool) -> Daemon {
    let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let cluster =
        format!("[[node]]\nname = {:?}\ncores = {SLOTS}\n", host.split('.').next().unwrap());
    Daemon::start(&cluster, if fenced { &["--leases", "auto"] } else { &["--leases", "simulate"] })
}

fn say_what_is_enforced(daemon: &Daemon) {
    let nodes: serde_json::Value =
        serde_json::from_str(&run(&mut daemon.ttctl("nodes --json"))).unwrap();
    println!("fenced means {}", nodes[0]["enforces"]);
}

/// The peers listen on every address, so they run only where there is none but loopback.
pub fn isolate() -> bool {
    let ip = |words: &str| {
        Command::new("ip").args(words.split(' ')).status().is_ok_and(|it| it.success())
    };
    unshare(CloneFlags::CLONE_NEWNET).is_ok()
        && ip("link set lo up")
        && ip("addr add 127.0.0.2/8 dev lo")
}

pub fn compare() {
    say_what_is_enforced(&ttcc(true));
    let mut columns = Vec::new();
    let mut add =
        |name, figures: Option<_>| columns.extend(figures.map(|figures: Vec<_>| (name, figures)));
    add("ttcc", measure(|| Some(ttcc(false)), 4000, 41));
    add("fenced", measure(|| Some(ttcc(true)), 4000, 41));
    if isolate() {
        if let Some(version) = hyperqueue::Program::version() {
            println!("hq is {version}, with its journal on");
            add("hq", measure(|| Some(hyperqueue::Program::up()), 4000, 41));
        } else {
            println!(
                "there is no hq on the PATH; its Python package stores nothing, and is slower"
            );
            add("hq (Python)", measure(hyperqueue::PythonPackage::up, 4000, 41));
        }
        add("Slurm", measure(Slurm::up, 200, 11));
    }
    if columns.len() < 4 {
        println!(
            "a peer needs root, iproute2, and Debian's slurm-wlm, hq or `pip install hyperqueue`"
        );
    }
    let line =
        |cells: Vec<String>| cells.iter().map(|cell| format!("{cell:>12}")).collect::<String>();
    println!("{:<44}{}", "", line(columns.iter().map(|column| column.0.into()).collect()));
    for (at, (what, target)) in ROWS.into_iter().enumerate() {
        let cells =
            columns.iter().map(|(_, figures)| figures.get(at).copied().map_or("-".into(), figure));
        println!("{what:<44}{}  {}", line(cells.collect()), target.verdict(columns[0].1[at]));
    }
    crate::floor::measure(4000, 41);
}

/// Small enough for an emulated guest, where there are cgroups to fence with.
pub fn array_alone() {
    const TASKS: usize = 200;
    for fenced in [false, true] {
        let mut daemon = ttcc(fenced);
        fenced.then(|| say_what_is_enforced(&daemon));
        let ratio = against_xargs(TASKS, || daemon.array(TASKS));
        report(
            &format!("{}{}", ROWS[0].0, if fenced { ", fenced" } else { "" }),
            ratio,
            Target::None,
        );
    }
}
