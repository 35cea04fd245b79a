//! A controller in a directory of its own.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const START_TIME: Duration = Duration::from_secs(300);

pub struct Daemon {
    child: Child,
    arguments: Vec<String>,
    pub dir: TempDir,
}

pub struct Pass {
    pub ms: f64,
    /// How many jobs it started.
    pub starts: usize,
}

/// One of this build's programs, or of the build in the directory that `TTCC_PROGRAMS` names.
pub fn program(name: &str) -> PathBuf {
    let ours = Path::new(env!("CARGO_BIN_EXE_ttccd")).with_file_name(name);
    std::env::var_os("TTCC_PROGRAMS").map_or(ours, |dir| Path::new(&dir).join(name))
}

/// One that every user can enter.
pub fn scratch() -> TempDir {
    tempfile::Builder::new()
        .prefix("ttcc-bench")
        .permissions(Permissions::from_mode(0o755))
        .tempdir()
        .unwrap()
}

fn spawn(dir: &TempDir, arguments: &[String]) -> Child {
    let mut command = Command::new(program("ttccd"));
    command
        .args("--config cluster.toml --state-dir state --socket ttccd.sock".split(' '))
        .args(arguments);
    let log = File::options().create(true).append(true).open(dir.path().join("log")).unwrap();
    command.current_dir(dir).stdout(Stdio::null()).stderr(log).spawn().unwrap()
}

impl Daemon {
    pub fn start(cluster: &str, arguments: &[&str]) -> Self {
        let arguments: Vec<_> = arguments.iter().map(|&word| word.into()).collect();
        let dir = scratch();
        fs::write(dir.path().join("cluster.toml"), cluster).unwrap();
        let mut daemon = Self { child: spawn(&dir, &arguments), arguments, dir };
        daemon.await_socket();
        daemon
    }

    pub fn await_socket(&mut self) {
        let began = Instant::now();
        while std::os::unix::net::UnixStream::connect(self.socket()).is_err() {
            let alive = self.child.try_wait().unwrap().is_none();
            assert!(alive && began.elapsed() < START_TIME, "ttccd did not start: {}", self.log());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    pub fn start_again(&mut self) {
        self.spawn_again();
        self.await_socket();
    }

    pub fn spawn_again(&mut self) {
        self.child = spawn(&self.dir, &self.arguments);
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("ttccd.sock")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    /// The passes that `--verbose` has logged after the first `logged` bytes.
    pub fn passes(&self, logged: usize) -> Vec<Pass> {
        let pass = |text: &str| {
            let (micros, events) = text.split_once(" µs").unwrap();
            Pass {
                ms: micros.parse::<f64>().unwrap() / 1e3,
                starts: events.matches(" starts: ").count(),
            }
        };
        self.log()[logged..].split("a pass took ").skip(1).map(pass).collect()
    }

    /// How long each of them took.
    pub fn passes_ms(&self, logged: usize) -> Vec<f64> {
        self.passes(logged).iter().map(|pass| pass.ms).collect()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn resident_mib(&self) -> f64 {
        crate::measure::mib(self.pid(), "VmRSS").expect("ttccd runs")
    }

    pub fn ttctl(&self, arguments: &str) -> Command {
        let mut command = Command::new(program("ttctl"));
        command.args(arguments.split(' ')).env("TTCC_SERVER", self.socket()).current_dir(&self.dir);
        command
    }

    /// One of Slurm's commands, once they are installed in `bin`.
    pub fn slurm(&self, words: &str) -> Command {
        let mut words = words.split(' ');
        let mut command = Command::new(self.dir.path().join("bin").join(words.next().unwrap()));
        command.args(words).env("TTCC_SERVER", self.socket());
        command
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}
