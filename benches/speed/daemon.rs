//! A controller in a directory of its own.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub const TTCCD: &str = env!("CARGO_BIN_EXE_ttccd");
const START_TIME: Duration = Duration::from_secs(300);

pub struct Daemon {
    child: Child,
    arguments: &'static [&'static str],
    pub dir: TempDir,
}

/// One that every user can enter.
pub fn scratch() -> TempDir {
    tempfile::Builder::new()
        .prefix("ttcc-bench")
        .permissions(Permissions::from_mode(0o755))
        .tempdir()
        .unwrap()
}

fn spawn(dir: &TempDir, arguments: &[&str]) -> Child {
    let mut command = Command::new(TTCCD);
    command
        .args("--config cluster.toml --state-dir state --socket ttccd.sock".split(' '))
        .args(arguments);
    let log = File::options().create(true).append(true).open(dir.path().join("log")).unwrap();
    command.current_dir(dir).stderr(log).spawn().unwrap()
}

impl Daemon {
    pub fn start(cluster: &str, arguments: &'static [&'static str]) -> Self {
        let dir = scratch();
        fs::write(dir.path().join("cluster.toml"), cluster).unwrap();
        let mut daemon = Self { child: spawn(&dir, arguments), arguments, dir };
        daemon.await_socket();
        daemon
    }

    fn await_socket(&mut self) {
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
        self.child = spawn(&self.dir, self.arguments);
        self.await_socket();
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("ttccd.sock")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn resident_mib(&self) -> f64 {
        crate::measure::mib(self.pid(), "VmRSS").expect("ttccd runs")
    }

    pub fn ttctl(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ttctl"));
        command.args(arguments.split(' ')).env("TTCC_SERVER", self.socket()).current_dir(&self.dir);
        command
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}
