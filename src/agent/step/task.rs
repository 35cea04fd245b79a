//! One task of a step, from its start to its exit.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore, mpsc};

use super::mpi::{Finalized, MpiService};
use super::{Report, StepLaunch, Stream, TaskEnd, TaskExit, TaskLaunch, TaskUsage};
use crate::agent::exec_steps::{self, Search};
use crate::agent::sys::{self, Call, Reaped, SpawnStep};
use crate::model::{describes_node, task_gpu_variables};

const CHUNK_BYTES: usize = 64 << 10;
/// A process that a task leaves behind may hold its pipes open. Once the task has ended, reading stops
/// after a silence this long.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// Files to which tasks, named by rank, write without going through the server.
pub type DirectOutput = BTreeMap<(u32, Stream), OwnedFd>;

/// The server's hold on a task.
pub struct TaskHandle {
    pid: Pid,
    input: mpsc::Sender<Vec<u8>>,
    state: Arc<TaskState>,
}

struct TaskState {
    /// It has no permits, and is closed when the task has ended.
    ended: Semaphore,
    close_output: Notify,
    close_errors: Notify,
}

/// A task that has been started, with our ends of its pipes.
pub struct TaskProcess {
    rank: u32,
    pid: Pid,
    has_executed: bool,
    input: pipe::Sender,
    chunks_of_input: mpsc::Receiver<Vec<u8>>,
    output: Option<pipe::Receiver>,
    errors: Option<pipe::Receiver>,
    state: Arc<TaskState>,
    finalized: Finalized,
    child_ended: tokio::signal::unix::Signal,
}

pub fn start(
    launch: &StepLaunch,
    task: &TaskLaunch,
    mpi: &MpiService,
    direct: &mut DirectOutput,
) -> io::Result<(TaskHandle, TaskProcess)> {
    let mut output_pipe = |stream| match direct.remove(&(task.rank, stream)) {
        Some(file) => io::Result::Ok((None, file)),
        None => {
            let (ours, theirs) = io::pipe()?;
            Ok((Some(pipe::Receiver::from_owned_fd(ours.into())?), theirs.into()))
        }
    };
    let (output, stdout) = output_pipe(Stream::Output)?;
    let (errors, stderr) = output_pipe(Stream::Errors)?;
    let (stdin, input) = io::pipe()?;
    let input = pipe::Sender::from_owned_fd(input.into())?;
    let for_mpi = mpi.admit(task.rank)?;

    let streams =
        [Call::Redirect(0, stdin.into()), Call::Redirect(1, stdout), Call::Redirect(2, stderr)];
    let calls =
        [Call::NewSession].into_iter().chain(streams).chain(for_mpi.socket.map(Call::Inherit));
    let mut steps: Vec<_> = calls
        .map(|call| SpawnStep { call, what: "set up the task".into(), remedy: "try again" })
        .collect();
    steps.push(exec_steps::enter(&launch.directory)?);
    let own_variables = variables_of(task);
    let variables = launch.environment.iter().map(|variable| &variable[..]);
    let variables =
        variables.chain(own_variables.iter().chain(&for_mpi.variables).map(Vec::as_slice));
    let words: Vec<_> = task.arguments.iter().map(|word| &word[..]).collect();
    steps.push(exec_steps::execute(&words, variables.collect(), Search::PathThenDirectory)?);

    let child_ended = signal(SignalKind::child())?;
    let mut child = sys::spawn(steps, true)?;
    let (to_input, chunks_of_input) = mpsc::channel(1);
    let state = Arc::new(TaskState {
        ended: Semaphore::new(0),
        close_output: Notify::new(),
        close_errors: Notify::new(),
    });
    let process = TaskProcess {
        rank: task.rank,
        pid: child.pid,
        // If not, the child has said why on its standard error.
        has_executed: child.failure().is_none(),
        input,
        chunks_of_input,
        output,
        errors,
        state: state.clone(),
        finalized: mpi.finalized(),
        child_ended,
    };
    Ok((TaskHandle { pid: child.pid, input: to_input, state }, process))
}

/// The task's own variables, then those that describe this node, and then those that narrow its GPUs.
fn variables_of(task: &TaskLaunch) -> Vec<Vec<u8>> {
    let ours =
        std::env::vars_os().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
    let gpus = task_gpu_variables(|name| std::env::var(name).ok(), &task.gpus);
    let own = task.variables.iter().map(|variable| variable.as_bytes().into());
    own.chain(ours.filter(|variable| describes_node(variable)))
        .chain(gpus.into_iter().map(|(name, value)| format!("{name}={value}").into()))
        .collect()
}

impl TaskHandle {
    /// There is room, since input is sent only when the task has asked for it.
    pub fn give_input(&self, bytes: &[u8]) {
        _ = self.input.try_send(bytes.into());
    }

    pub fn close(&self, stream: Stream) {
        self.state.closing(stream).notify_one();
    }

    pub fn signal(&self, number: i32) {
        // Once the task has been reaped, its id may be another process's.
        if !self.state.ended.is_closed() {
            _ = killpg(self.pid, Signal::try_from(number).ok());
        }
    }
}

impl TaskState {
    fn closing(&self, stream: Stream) -> &Notify {
        match stream {
            Stream::Output => &self.close_output,
            Stream::Errors => &self.close_errors,
        }
    }

    async fn until_ended(&self) {
        _ = self.ended.acquire().await;
    }
}

impl TaskProcess {
    /// Carries the task's streams until it has ended, and then reports that.
    pub async fn run(mut self, reports: mpsc::Sender<Report>) {
        let rank = self.rank;
        let state = &*self.state;
        let reap = async {
            let reaped = loop {
                match sys::reap_child(Some(self.pid)) {
                    Ok(None) => _ = self.child_ended.recv().await,
                    done => break done.ok().flatten(),
                }
            };
            state.ended.close();
            reaped
        };
        let feed = async {
            tokio::select! {
                () = feed_input(rank, self.input, self.chunks_of_input, &reports) => {}
                () = state.until_ended() => {}
            }
        };
        let (reaped, ..) = tokio::join!(
            reap,
            feed,
            carry_output(rank, Stream::Output, self.output, state, &reports),
            carry_output(rank, Stream::Errors, self.errors, state, &reports),
        );
        let reaped = reaped.filter(|_| self.has_executed);
        let exit = TaskExit {
            rank,
            end: reaped.as_ref().map_or(TaskEnd::NOT_RUN, end_of),
            finalized: self.finalized.contains(rank),
            usage: reaped.as_ref().map(usage_of).unwrap_or_default(),
        };
        _ = reports.send(Report::Exited(exit)).await;
    }
}

async fn feed_input(
    rank: u32,
    mut pipe: pipe::Sender,
    mut chunks: mpsc::Receiver<Vec<u8>>,
    reports: &mpsc::Sender<Report>,
) {
    while reports.send(Report::InputWanted { rank }).await.is_ok()
        && let Some(bytes) = chunks.recv().await.filter(|bytes| !bytes.is_empty())
        && pipe.write_all(&bytes).await.is_ok()
    {}
}

async fn carry_output(
    rank: u32,
    stream: Stream,
    pipe: Option<pipe::Receiver>,
    state: &TaskState,
    reports: &mpsc::Sender<Report>,
) {
    let Some(pipe) = pipe else { return };
    loop {
        let silence = async {
            state.until_ended().await;
            tokio::time::sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            () = state.closing(stream).notified() => return,
            _ = pipe.readable() => {}
            () = silence => return,
        }
        // The buffer is made only now, since a thousand silent tasks would otherwise hold two each.
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        match pipe.try_read_buf(&mut bytes) {
            Ok(1..) => _ = reports.send(Report::Output { rank, stream, bytes: bytes.into() }).await,
            Err(why) if why.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return,
        }
    }
}

fn end_of(child: &Reaped) -> TaskEnd {
    child.status.code().map_or(TaskEnd::Signal(child.status.signal().unwrap_or(0)), TaskEnd::Code)
}

fn usage_of(child: &Reaped) -> TaskUsage {
    TaskUsage {
        cpu_ms: (child.user_cpu + child.system_cpu).as_millis() as u64,
        system_cpu_ms: child.system_cpu.as_millis() as u64,
        resident_bytes: child.peak_resident_bytes,
        major_faults: child.major_faults,
        read_bytes: child.read_bytes,
        written_bytes: child.written_bytes,
    }
}
