//! A private cluster in a temporary directory, and ways to wait for it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const TTCCD: &str = env!("CARGO_BIN_EXE_ttccd");
pub const TTAGENT: &str = env!("CARGO_BIN_EXE_ttagent");
pub const TTCTL: &str = env!("CARGO_BIN_EXE_ttctl");

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// The same for one command, which may be a long replay.
const COMMAND_PATIENCE: Duration = Duration::from_secs(600);

/// Runs until the file `$0` exists. It gives up when its directory goes, or after two minutes.
const GATE: &str = r#"echo "start $TTCC_RESTART_COUNT on $TTCC_GPUS"; n=0
until [ -e "$0" ]; do [ -d "$PWD" ] && [ $((n += 1)) -lt 2400 ] || exit 99; sleep 0.05; done"#;

pub const ONE_GPU: &str = r#"
[scheduler]
kill_wait = "1s"
[[node]]
name = "n1"
cores = 4
memory = "8G"
gpus = { t4 = 1 }
"#;

/// A file of the repository.
pub fn repo(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn has_all(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

pub fn is_alive(pid: i32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

/// Gives this thread, and so all that it starts, a network with only loopback. It needs root.
pub fn leave_the_network() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    run(Command::new("ip").args(["link", "set", "lo", "up"])).ok();
    // To getaddrinfo, a machine whose only address is 127.0.0.1 has no IPv4.
    run(Command::new("ip").args(["address", "add", "127.0.0.2/8", "dev", "lo"])).ok();
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub fn run(command: &mut Command) -> Ran {
    let mut files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let (mut child, start) = (Daemon::start(command), Instant::now());
    let status = loop {
        if let Some(status) = child.0.try_wait().unwrap() {
            break status;
        }
        assert!(start.elapsed() < COMMAND_PATIENCE, "{command:?} hangs");
        std::thread::sleep(Duration::from_millis(2));
    };
    let [out, err] = files.each_mut().map(|file| {
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    });
    Ran { code: status.code(), out, err }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// It exited with `code`, printed no result, and its message has all of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) {
        assert_eq!((self.code, &*self.out), (Some(code), ""), "{self:?}");
        has_all(&self.err, words);
    }
}

/// A process that does not outlive its test.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, how: Signal) {
        signal(self.0.id() as i32, how);
    }

    /// Returns its exit code once it has gone.
    pub fn wait(mut self) -> Option<i32> {
        until("the daemon exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }

    pub fn stop(self, how: Signal) -> Option<i32> {
        self.signal(how);
        self.wait()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The rows of a CSV file, by column name.
pub fn read_rows(bytes: impl Read) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(bytes).deserialize().map(Result::unwrap).collect()
}

/// The paths of one build's three programs.
#[derive(Clone)]
pub struct Programs {
    pub ttccd: String,
    pub ttagent: String,
    pub ttctl: String,
}

impl Programs {
    /// The programs that were built from this tree. To see that a test fails on an earlier build, name that
    /// build's directory in `TTCC_PROGRAMS`.
    pub fn current() -> Self {
        if let Ok(dir) = std::env::var("TTCC_PROGRAMS") {
            let path = |program| format!("{dir}/{program}");
            return Self { ttccd: path("ttccd"), ttagent: path("ttagent"), ttctl: path("ttctl") };
        }
        Self { ttccd: TTCCD.into(), ttagent: TTAGENT.into(), ttctl: TTCTL.into() }
    }
}

pub struct Lab {
    /// What the lab runs from now on. A daemon that is already running is not affected.
    pub programs: Programs,
    /// Added to the environment of each controller that it starts.
    pub controller_variables: Vec<(String, String)>,
    controller: Option<Daemon>,
    arguments: Vec<String>,
    /// What agents dial.
    address: String,
    dir: TempDir,
}

impl Lab {
    /// A directory with no controller in it.
    pub fn empty() -> Self {
        // A socket's path must be short, which one under $TMPDIR may not be.
        let dir = tempfile::Builder::new().prefix("ttcc-test").tempdir_in("/tmp").unwrap();
        let address = dir.path().join("ttccd.sock").to_str().unwrap().into();
        Self {
            programs: Programs::current(),
            controller_variables: Vec::new(),
            controller: None,
            arguments: Vec::new(),
            address,
            dir,
        }
    }

    /// A directory with no controller in it, for another build's programs.
    pub fn using(programs: Programs) -> Self {
        let mut lab = Self::empty();
        lab.programs = programs;
        lab
    }

    /// Whether the agent whose state is in `dir` has any on record.
    pub fn has_attempts(&self, dir: &str) -> bool {
        let berths = fs::read_dir(self.path(dir).join("supervisors")).unwrap().flatten();
        let mut records = berths.filter_map(|berth| fs::read(berth.path().join("record")).ok());
        records.any(|bytes| !bytes.starts_with(&[0; 4]))
    }

    /// A controller with an agent for each node of `config`.
    pub fn simulate(config: &str) -> Self {
        Self::with(config, &["--simulate"])
    }

    pub fn with(config: &str, arguments: &[&str]) -> Self {
        let mut lab = Self::empty();
        lab.write("cluster.toml", config);
        lab.launch(&[&["--config", "cluster.toml"], arguments].concat());
        lab
    }

    /// A paused virtual clock, on which jobs run to their limits. The trace's one job has ended.
    pub fn paused(config: &str, more: &[&str]) -> Self {
        let mut lab = Self::empty();
        lab.write("cluster.toml", config);
        lab.write("first.csv", "submit,runtime,cores\n0,1,1\n");
        lab.launch(
            &[
                &["--virtual-clock", "--serve", "--trace", "first.csv", "--config", "cluster.toml"],
                more,
            ]
            .concat(),
        );
        lab.advance("1h");
        lab
    }

    pub fn advance(&self, by: &str) {
        self.tell(&format!("clock advance {by}"));
    }

    /// What `ttctl` prints. `words` are split at spaces.
    #[track_caller]
    pub fn tell(&self, words: &str) -> String {
        self.ask(words).ok()
    }

    pub fn ask(&self, words: &str) -> Ran {
        self.ctl(&words.split(' ').collect::<Vec<_>>())
    }

    /// Writes the cluster file, and waits for the controller to take it or leave it. Returns what that logged.
    pub fn reload(&self, config: &str) -> String {
        let before = self.read("log").len();
        self.write("cluster.toml", config);
        self.signal_controller(Signal::SIGHUP);
        let news = || self.read("log")[before..].to_owned();
        until("the file is read", || {
            ["is reloaded", "old settings stay"].iter().any(|end| news().contains(end))
        });
        news()
    }

    /// Runs a program of `tests/clients`, or of `examples`, with the packages that they need.
    pub fn python(&self, program: &str) -> Command {
        let venv = std::env::var("TTCC_CLIENTS").expect("TTCC_CLIENTS: see .ci/run");
        let mut command = self.command(&format!("{venv}/bin/python"));
        command.args(["-B", &repo(program)]);
        command
    }

    /// A controller with no agents, on a port of its own that it keeps when restarted.
    pub fn listening(config: &str) -> Self {
        let mut lab = Self::empty();
        lab.listen(config, &[]);
        lab
    }

    /// Starts the controller of [`Self::listening`], with `more` options.
    pub fn listen(&mut self, config: &str, more: &[&str]) {
        self.write("cluster.toml", config);
        let options = ["--config", "cluster.toml", "--no-agent", "--listen", "127.0.0.1:0"];
        self.launch(&[more, &options].concat());
        self.address = self.read("stdout").split(' ').nth(2).unwrap().into();
        *self.arguments.last_mut().unwrap() = self.address.clone();
    }

    pub fn token(&self, ttl: &str) -> String {
        self.ctl(&["token", "--json", "--ttl", ttl]).json()["token"].as_str().unwrap().into()
    }

    /// Its state is in the directory `name`. Later options override these.
    pub fn ttagent(&self, name: &str) -> Command {
        let mut command = self.command(&self.programs.ttagent);
        command.args(["--controller", &self.address, "--name", name, "--state-dir", name]);
        command
    }

    pub fn join(&self, name: &str, more: &[&str]) -> Daemon {
        self.spawn(self.ttagent(name).args(["--token", &self.token("1h")]).args(more))
    }

    /// Waits for the node to be in `state`, and returns it.
    #[track_caller]
    pub fn node_reaches(&self, name: &str, state: &str) -> Value {
        let mut found = None;
        until(&format!("node {name} is {state}"), || {
            let is_it = |node: &&Value| node["name"] == name && node["state"] == state;
            found = self.nodes().as_array().unwrap().iter().find(is_it).cloned();
            found.is_some()
        });
        found.unwrap()
    }

    /// Writes an executable shell script, and returns its path.
    pub fn program(&self, name: &str, body: &str) -> String {
        // By another process: a file that we held open for writing during a fork could not be run.
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0"; chmod +x "$0""#;
        run(self.command("sh").args(["-c", write, name, body])).ok();
        self.path(name).to_str().unwrap().into()
    }

    pub fn launch(&mut self, arguments: &[&str]) {
        self.arguments = arguments.iter().map(|&word| word.into()).collect();
        self.start();
    }

    /// Starts the controller as it was last started, and waits for it and its own agents.
    pub fn start(&mut self) {
        self.start_with(&[]);
    }

    /// As [`Self::start`], with `more` options for this one start.
    pub fn start_with(&mut self, more: &[&str]) {
        let mut command = self.ttccd();
        self.controller = Some(self.spawn(command.args(&self.arguments).args(more)));
        let has_agents = !self.arguments.iter().any(|word| word == "--no-agent");
        until("the controller is up", || {
            let nodes = self.ctl(&["nodes", "--json"]);
            let all_up = |out: &str| out.contains("state") && !out.contains("\"DOWN\"");
            nodes.code == Some(0) && (!has_agents || all_up(&nodes.out))
        });
    }

    pub fn stop(&mut self, how: Signal) -> Option<i32> {
        self.controller.take().unwrap().stop(how)
    }

    pub fn signal_controller(&self, how: Signal) {
        self.controller.as_ref().unwrap().signal(how);
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command.env("TTCC_SERVER", self.path("ttccd.sock"));
        command
    }

    pub fn ttccd(&self) -> Command {
        let mut command = self.command(&self.programs.ttccd);
        command.args(["--state-dir", "state", "--socket"]).arg(self.path("ttccd.sock"));
        command.envs(self.controller_variables.clone());
        command
    }

    /// One of Slurm's commands.
    pub fn slurm(&self, name: &str) -> Command {
        let link = self.path("slurm").join(name);
        if !link.exists() {
            self.tell("slurm install slurm");
        }
        self.command(link.to_str().unwrap())
    }

    /// Starts a daemon. What it logs is shown if the test fails.
    pub fn spawn(&self, command: &mut Command) -> Daemon {
        let append = |name| File::options().create(true).append(true).open(self.path(name));
        command.stdout(append("stdout").unwrap()).stderr(append("log").unwrap());
        Daemon::start(command)
    }

    pub fn replay(&self, arguments: &[&str]) -> Ran {
        run(self.command(&self.programs.ttccd).arg("--virtual-clock").args(arguments))
    }

    pub fn ctl(&self, arguments: &[&str]) -> Ran {
        run(self.command(&self.programs.ttctl).args(arguments))
    }

    /// `options` are split at spaces. Returns the job's id.
    #[track_caller]
    pub fn submit(&self, options: &str, command: &[&str]) -> String {
        self.try_submit(options, command).ok().trim().into()
    }

    pub fn try_submit(&self, options: &str, command: &[&str]) -> Ran {
        let options: Vec<_> = options.split_whitespace().collect();
        self.ctl(&[&["submit"], &options[..], &["--"], command].concat())
    }

    #[track_caller]
    pub fn sh(&self, options: &str, script: &str) -> String {
        self.submit(options, &["sh", "-c", script])
    }

    /// Submits a job that runs until [`Self::open`] is called on `gate`.
    #[track_caller]
    pub fn gated(&self, options: &str, gate: &str) -> String {
        self.gated_after("", options, gate)
    }

    #[track_caller]
    pub fn gated_after(&self, prelude: &str, options: &str, gate: &str) -> String {
        self.submit(options, &["sh", "-c", &format!("{prelude}\n{GATE}"), gate])
    }

    pub fn open(&self, gate: &str) {
        self.write(gate, "");
    }

    #[track_caller]
    pub fn job(&self, id: &str) -> Value {
        self.ctl(&["show", id, "--json"]).json()
    }

    #[track_caller]
    pub fn state(&self, id: &str) -> String {
        self.job(id)["state"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn reason(&self, id: &str) -> String {
        self.job(id)["reason"].as_str().unwrap_or_default().into()
    }

    /// Waits for the job to be in `state`, and returns it.
    #[track_caller]
    pub fn reach(&self, id: &str, state: &str) -> Value {
        until(&format!("job {id} is {state}"), || self.state(id) == state);
        self.job(id)
    }

    /// Waits for the job's default output file to have `text`.
    #[track_caller]
    pub fn says(&self, id: &str, text: &str) {
        until(&format!("job {id} prints {text:?}"), || self.output(id).contains(text));
    }

    pub fn output(&self, id: &str) -> String {
        self.read(&format!("ttcc-{id}.out"))
    }

    pub fn nodes(&self) -> Value {
        self.ctl(&["nodes", "--json"]).json()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn rows(&self, name: &str) -> Vec<BTreeMap<String, String>> {
        read_rows(File::open(self.path(name)).unwrap())
    }

    /// Waits for a job to write a process id to the file.
    pub fn pid(&self, name: &str) -> i32 {
        until(&format!("{name} is written"), || self.read(name).ends_with('\n'));
        self.read(name).trim().parse().unwrap()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the daemons' log:\n{}", self.read("log"));
        }
    }
}
