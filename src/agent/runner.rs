//! Starting supervisors, passing them orders, and noticing when they have gone.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::mpsc::UnboundedSender;

use super::spool::{AttemptDir, Spool};
use super::{now, processes, supervisor};
use crate::config::shown;
use crate::model::{AttemptId, Exit, Invalid, Status, invalid};
use crate::rpc::proto::{Launch, Manner};

/// A variable in each job's environment by which its processes are found if its supervisor dies.
const MARKER: &str = "TTCC_ATTEMPT";

pub struct Runner {
    spool: Spool,
    server: PathBuf,
    controls: BTreeMap<AttemptId, Arc<pipe::Sender>>,
    ended: UnboundedSender<(AttemptId, Exit)>,
}

impl Runner {
    pub fn new(spool: Spool, server: PathBuf, ended: UnboundedSender<(AttemptId, Exit)>) -> Self {
        Self { spool, server, controls: BTreeMap::new(), ended }
    }

    pub fn identity(&self) -> &str {
        self.spool.identity()
    }

    /// Watches the attempts on record and returns them. One that never started is dropped, and
    /// the controller sends it again.
    pub fn recover(&mut self) -> Result<Vec<AttemptId>, Invalid> {
        let mut recovered = Vec::new();
        for attempt in self.spool.attempts()? {
            let dir = self.spool.dir(attempt);
            let outcome = dir.control().and_then(|control| {
                if control.is_none() && !dir.has_started() && dir.exit().is_none() {
                    return dir.remove();
                }
                recovered.push(attempt);
                self.watch(attempt, control)
            });
            outcome.map_err(|why| {
                invalid!("cannot take up {}: {why}; check its permissions", shown(&dir.0))
            })?;
        }
        Ok(recovered)
    }

    pub fn start(&mut self, attempt: AttemptId, mut launch: Launch) {
        launch.environment.push(self.marker(attempt));
        launch.environment.push([b"TTCC_SERVER=", self.server.as_os_str().as_bytes()].concat());
        if let Err(why) = self.spawn(attempt, &launch) {
            self.controls.remove(&attempt);
            let status =
                Status::NotStarted(format!("its node could not start a supervisor: {why}"));
            _ = self.ended.send((attempt, Exit { status, interruption: None, at: now() }));
        }
    }

    pub fn stop(&self, attempt: AttemptId, manner: Manner) {
        // The write fails only if the supervisor has gone, which `watch` reports.
        if let Some(control) = self.controls.get(&attempt) {
            _ = nix::unistd::write(control, &[manner as u8]);
        }
    }

    pub fn remove(&mut self, attempt: AttemptId) {
        self.controls.remove(&attempt);
        let dir = self.spool.dir(attempt);
        if let Err(why) = dir.remove() {
            tracing::warn!("cannot delete {}: {why}", shown(&dir.0));
        }
    }

    fn marker(&self, attempt: AttemptId) -> Vec<u8> {
        format!("{MARKER}={attempt}@{}", self.identity()).into()
    }

    /// Nothing can fail once the supervisor runs, so an error means that the job has not.
    fn spawn(&mut self, attempt: AttemptId, launch: &Launch) -> io::Result<()> {
        let dir = self.spool.dir(attempt);
        let orders = dir.create(launch)?;
        let control = dir.control()?.map(watchable).transpose()?;
        // This path names our own code even after an upgrade has replaced the file.
        let mut child = Command::new("/proc/self/exe")
            .arg0(supervisor::NAME)
            .arg(&dir.0)
            .current_dir("/")
            .stdin(orders)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        tokio::spawn(async move { child.wait().await });
        self.follow(attempt, control);
        Ok(())
    }

    fn watch(&mut self, attempt: AttemptId, control: Option<File>) -> io::Result<()> {
        self.follow(attempt, control.map(watchable).transpose()?);
        Ok(())
    }

    fn follow(&mut self, attempt: AttemptId, control: Option<Arc<pipe::Sender>>) {
        self.controls.extend(control.clone().map(|control| (attempt, control)));
        let (dir, marker, ended) =
            (self.spool.dir(attempt), self.marker(attempt), self.ended.clone());
        tokio::spawn(async move {
            if let Some(control) = control {
                // A pipe's writer sees an error once its last reader has gone.
                _ = control.ready(Interest::ERROR).await;
            }
            let exit = match dir.exit() {
                Some(exit) => exit,
                None => clear_up(&dir, &marker).await,
            };
            _ = ended.send((attempt, exit));
        });
    }
}

fn watchable(control: File) -> io::Result<Arc<pipe::Sender>> {
    pipe::Sender::from_file(control).map(Arc::new)
}

/// Ends what a supervisor that died left running, since its leases are about to go to others.
async fn clear_up(dir: &AttemptDir, marker: &[u8]) -> Exit {
    while processes::kill_marked(marker) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    dir.scratch().into_iter().for_each(|scratch| supervisor::remove_scratch(&scratch));
    let status = Status::Lost("its supervisor was killed, or its node restarted".into());
    Exit { status, interruption: None, at: now() }
}
