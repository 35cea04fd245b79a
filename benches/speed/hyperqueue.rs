//! HyperQueue as a peer: the `hq` program if it is on the `PATH`, and otherwise the Python package.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use tempfile::TempDir;

use crate::daemon::scratch;
use crate::measure::{run, seconds};
use crate::peers::{Commands, HERE, SLOTS, Scheduler, race};

const SUBMIT: &str = "submit --stdout=none --stderr=none";

/// A server with its journal on, and one worker.
pub struct Program {
    daemons: Vec<Child>,
    dir: TempDir,
}

fn hq(dir: &Path, words: &str) -> Command {
    let mut command = Command::new("hq");
    command.args(words.split(' ')).env("HQ_SERVER_DIR", dir).current_dir(dir);
    command
}

impl Program {
    /// Absent if there is no `hq`.
    pub fn version() -> Option<String> {
        let output = Command::new("hq").arg("--version").output().ok()?;
        Some(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    /// It needs version 0.24 or later.
    pub fn up() -> Self {
        let mut cluster = Self { daemons: Vec::new(), dir: scratch() };
        let worker = format!("worker start --cpus={SLOTS}");
        for (start, wait) in [
            ("server start --host=localhost --journal=journal", "server wait"),
            (&worker, "worker wait 1"),
        ] {
            let mut daemon = hq(cluster.dir.path(), start);
            cluster
                .daemons
                .push(daemon.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
            run(&mut hq(cluster.dir.path(), wait));
        }
        cluster
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        for daemon in &mut self.daemons {
            _ = daemon.kill();
            _ = daemon.wait();
        }
    }
}

impl Scheduler for Program {
    fn array(&mut self, tasks: usize) -> f64 {
        let words = format!("{SUBMIT} --wait --array=1-{tasks} /bin/true");
        seconds(|| drop(run(&mut hq(self.dir.path(), &words))))
    }

    fn start(&mut self, script: &str, started: &dyn Fn()) -> f64 {
        race(hq(self.dir.path(), &format!("{SUBMIT} --wait -- /bin/sh -c")).arg(script), started).1
    }

    fn commands(&self) -> Option<Commands> {
        Some(Commands {
            // It cannot hold a job, but one that no worker is large enough for waits.
            submit_held: hq(self.dir.path(), &format!("{SUBMIT} --cpus={} /bin/true", SLOTS + 1)),
            list: hq(self.dir.path(), "job list"),
            controller: self.daemons[0].id(),
        })
    }
}

/// It has neither the journal nor the command line.
pub struct PythonPackage {
    python: Child,
    answers: BufReader<ChildStdout>,
    _dir: TempDir,
}

impl PythonPackage {
    pub fn up() -> Option<Self> {
        let python =
            || Command::new(std::env::var("TTCC_BENCH_PYTHON").unwrap_or("python3".into()));
        python()
            .args(["-c", "import hyperqueue"])
            .output()
            .ok()
            .filter(|found| found.status.success())?;
        let (dir, mut command) = (scratch(), python());
        command
            .arg(format!("{HERE}/hq.py"))
            .arg(dir.path())
            .arg(SLOTS.to_string())
            .current_dir(&dir);
        let mut python = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Some(Self { answers: BufReader::new(python.stdout.take().unwrap()), python, _dir: dir })
    }

    fn submit(&mut self, line: &str) {
        writeln!(self.python.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.await_line();
    }

    fn await_line(&mut self) {
        assert!(self.answers.read_line(&mut String::new()).unwrap() > 0, "hq.py has failed");
    }
}

impl Drop for PythonPackage {
    fn drop(&mut self) {
        _ = self.python.wait();
    }
}

impl Scheduler for PythonPackage {
    fn array(&mut self, tasks: usize) -> f64 {
        self.submit(&format!("{tasks}\t/bin/true"));
        seconds(|| self.await_line())
    }

    fn start(&mut self, script: &str, started: &dyn Fn()) -> f64 {
        self.submit(&format!("1\t/bin/sh\t-c\t{script}"));
        let time = seconds(started);
        self.await_line();
        time
    }

    fn commands(&self) -> Option<Commands> {
        None
    }
}
