//! A step whose tasks have been started: `srun`'s loop over what their servers report.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::streams::{InputFeed, OutputSink};
use crate::agent::step::{Order, Protocol, Report, Stream, TaskEnd, TaskExit, TaskUsage};
use crate::model::{Millis, printable};
use crate::report::remark;

/// A second Ctrl-C that comes this soon kills the step.
const DOUBLE_INTERRUPT: Duration = Duration::from_secs(1);
/// How long `srun` then waits for nodes that may be out of reach. Once every task has ended, it waits as long
/// for their servers to hear that their last messages have arrived.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// One node of the step.
pub struct StepNode {
    pub name: String,
    /// Absent once all its tasks have ended.
    pub orders: Option<mpsc::Sender<Order>>,
    pub tasks_left: usize,
}

/// A task that has not ended.
pub struct RunningTask {
    /// Its node's place among the step's.
    pub node: usize,
    pub input: InputFeed,
    pub output: OutputSink,
    pub errors: OutputSink,
}

/// When the step is ended though some of its tasks still run.
pub struct Terms {
    pub limit: Option<Millis>,
    pub kill_wait: Millis,
    pub kill_on_bad_exit: bool,
    /// `--wait`: how long the rest may outlast the first task to end.
    pub wait_after_first: Option<Millis>,
    pub needs_pmix: bool,
}

/// Each ends with its node's place, and with an error if that node's server can no longer be reached.
pub type Servers = JoinSet<(usize, Result<(), String>)>;

pub struct RunningStep {
    nodes: Vec<StepNode>,
    /// By rank.
    tasks: BTreeMap<u32, RunningTask>,
    terms: Terms,
    nodes_starting: usize,
    /// Told when the tasks of every node have started.
    all_started: Option<oneshot::Sender<()>>,
    terminate_at: Option<Instant>,
    kill_at: Option<Instant>,
    give_up_at: Option<Instant>,
    last_interrupt: Option<Instant>,
    mpi: MpiState,
    outcome: StepOutcome,
}

#[derive(Default)]
struct MpiState {
    has_started: bool,
    /// The first task that failed without having left MPI.
    deserter: Option<(u32, TaskEnd)>,
    /// The data of the nodes that have reached the present fence.
    fences: BTreeMap<Protocol, Vec<Vec<u8>>>,
    pmix_missing: Option<String>,
}

#[derive(Default)]
pub struct StepOutcome {
    /// What `srun` ended the step for. It stands in place of the ends of the tasks that it then killed.
    cause: Option<TaskEnd>,
    worst: Option<TaskEnd>,
    pub timed_out: bool,
    /// Some tasks may still be running, on a node that could not be reached.
    pub has_lost_tasks: bool,
    /// By rank.
    pub usage: BTreeMap<u32, TaskUsage>,
}

impl StepOutcome {
    pub fn of(end: TaskEnd) -> Self {
        Self { worst: Some(end), ..Self::default() }
    }

    pub fn end(&self) -> TaskEnd {
        self.cause.or(self.worst).unwrap_or(TaskEnd::Code(0))
    }
}

fn complain(what: impl std::fmt::Display) {
    remark(format_args!("srun: error: {what}"));
}

fn from_now(span: impl Into<Duration>) -> Instant {
    Instant::now() + span.into()
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}

impl RunningStep {
    pub fn new(
        nodes: Vec<StepNode>,
        tasks: BTreeMap<u32, RunningTask>,
        terms: Terms,
        all_started: oneshot::Sender<()>,
    ) -> Self {
        Self {
            nodes_starting: nodes.len(),
            all_started: Some(all_started),
            nodes,
            tasks,
            terminate_at: terms.limit.map(from_now),
            terms,
            kill_at: None,
            give_up_at: None,
            last_interrupt: None,
            mpi: MpiState::default(),
            outcome: StepOutcome::default(),
        }
    }

    pub async fn run(
        mut self,
        mut reports: mpsc::Receiver<Report>,
        mut servers: Servers,
        mut signals: mpsc::Receiver<Signal>,
    ) -> StepOutcome {
        while !self.tasks.is_empty() {
            // A server's end comes last, since its final reports may still be waiting.
            tokio::select! {
                biased;
                Some(signal) = signals.recv() => self.forward(signal),
                () = until(self.terminate_at) => self.time_out(),
                () = until(self.kill_at) => self.kill(),
                () = until(self.give_up_at) => return StepOutcome { has_lost_tasks: true, ..self.outcome },
                Some(report) = reports.recv() => self.take_in(report),
                Some(ended) = servers.join_next() => {
                    if let Ok((node, Err(why))) = ended {
                        self.lose(node, &why);
                    }
                }
            }
        }
        _ = tokio::time::timeout(LAST_WAIT, async { while servers.join_next().await.is_some() {} })
            .await;
        if let Some(why) = self
            .mpi
            .pmix_missing
            .filter(|_| self.outcome.end() != TaskEnd::Code(0) && self.outcome.usage.len() > 1)
        {
            remark(format_args!(
                "srun: if this is an Open MPI program, it needs libpmix 4.2 or later, which could not be used on {why}; \
                 ask an administrator to install libpmix2, or start it with mpirun"
            ));
        }
        self.outcome
    }

    fn take_in(&mut self, report: Report) {
        match report {
            Report::Started => self.node_started(),
            Report::Output { rank, stream, bytes } => self.write(rank, stream, &bytes),
            Report::InputWanted { rank } => {
                if let Some(task) = self.tasks.get(&rank) {
                    task.input.ask_for_more();
                }
            }
            Report::Exited(exit) => self.task_exited(&exit),
            Report::MpiStarted => {
                self.mpi.has_started = true;
                self.end_if_deserted();
            }
            Report::Fence(protocol, data) => self.reach_fence(protocol, data.into_vec()),
            Report::Abort { rank, status } => {
                // Only the low byte of an exit code gets through, and it must not turn a failure into success.
                let code = if status != 0 && status & 0xff == 0 { 1 } else { status & 0xff };
                self.end_for(
                    TaskEnd::Code(code),
                    &format!("task {rank} called MPI_Abort with {status}"),
                );
            }
            Report::PmixMissing(why) if self.terms.needs_pmix => {
                let why = format!(
                    "--mpi=pmix needs libpmix 4.2 or later, which could not be used on {why}; ask an administrator to install libpmix2"
                );
                self.end_for(TaskEnd::Code(1), &why);
            }
            Report::PmixMissing(why) => self.mpi.pmix_missing = Some(printable(&why).into()),
            Report::Notice(what) => complain(printable(&what)),
        }
    }

    fn node_started(&mut self) {
        self.nodes_starting = self.nodes_starting.saturating_sub(1);
        if let Some(waiter) = self.all_started.take_if(|_| self.nodes_starting == 0) {
            _ = waiter.send(());
        }
    }

    fn write(&mut self, rank: u32, stream: Stream, bytes: &[u8]) {
        let Some(task) = self.tasks.get_mut(&rank) else { return };
        let sink = if stream == Stream::Output { &mut task.output } else { &mut task.errors };
        if sink.write(bytes).is_err() {
            self.nodes[task.node].tell(Order::CloseOutput { rank, stream });
        }
    }

    fn task_exited(&mut self, exit: &TaskExit) {
        let rank = exit.rank;
        let Some(mut task) = self.tasks.remove(&rank) else { return };
        task.output.finish();
        task.errors.finish();
        let node = &mut self.nodes[task.node];
        node.tasks_left -= 1;
        if node.tasks_left == 0 {
            node.orders = None;
        }
        match exit.end {
            TaskEnd::Code(0) => {}
            TaskEnd::Code(code) => {
                complain(format_args!("{}: task {rank}: Exited with exit code {code}", node.name))
            }
            TaskEnd::Signal(_) if self.outcome.cause.is_some() => {}
            TaskEnd::Signal(number) => {
                let name = Signal::try_from(number)
                    .map_or(format!("signal {number}"), |signal| signal.to_string());
                complain(format_args!("{}: task {rank}: Killed by {name}", node.name));
            }
        }
        self.outcome.usage.insert(rank, exit.usage);
        self.outcome.worst =
            self.outcome.worst.into_iter().chain([exit.end]).max_by_key(|end| end.status());

        let has_failed = exit.end != TaskEnd::Code(0);
        if has_failed && !exit.finalized {
            self.mpi.deserter.get_or_insert((rank, exit.end));
            self.end_if_deserted();
        }
        if has_failed && self.terms.kill_on_bad_exit {
            self.kill();
        } else if let Some(wait) = self.terms.wait_after_first.take() {
            self.kill_no_later_than(from_now(wait));
        }
    }

    /// The other ranks would wait for ever for one that has died.
    fn end_if_deserted(&mut self) {
        if self.mpi.has_started
            && !self.tasks.is_empty()
            && let Some((rank, end)) = self.mpi.deserter
            && self.outcome.cause.is_none()
        {
            complain(format_args!("task {rank} failed before MPI_Finalize, so the step is ended"));
            self.outcome.cause = Some(end);
            // The others may have had the same signal, and be saving their work.
            self.terminate();
        }
    }

    fn reach_fence(&mut self, protocol: Protocol, data: Vec<u8>) {
        let arrived = self.mpi.fences.entry(protocol).or_default();
        arrived.push(data);
        if arrived.len() == self.nodes.len() {
            let joined = std::mem::take(arrived).concat();
            self.tell_all(&Order::FenceDone(protocol, joined.into()));
        }
    }

    fn lose(&mut self, node: usize, why: &str) {
        if self.nodes[node].orders.take().is_none() {
            return;
        }
        self.outcome.has_lost_tasks = true;
        self.tasks.retain(|_, task| task.node != node);
        complain(format_args!("{}: lost touch with its tasks: {why}", self.nodes[node].name));
        self.outcome.cause.get_or_insert(TaskEnd::Code(1));
        self.terminate();
    }

    fn forward(&mut self, signal: Signal) {
        self.tell_all(&Order::Signal(signal as i32));
        if signal == Signal::SIGINT
            && let Some(last) = self.last_interrupt.replace(Instant::now())
            && last.elapsed() < DOUBLE_INTERRUPT
        {
            self.end_for(TaskEnd::Signal(signal as i32), "interrupted twice");
            self.give_up_at = Some(from_now(LAST_WAIT));
        }
    }

    fn time_out(&mut self) {
        complain(format_args!(
            "the step has reached its time limit of {}",
            self.terms.limit.unwrap_or_default()
        ));
        self.terminate_at = None;
        self.outcome.timed_out = true;
        self.terminate();
    }

    fn end_for(&mut self, cause: TaskEnd, why: &str) {
        if self.outcome.cause.is_none() {
            complain(format_args!("{}, so the step is ended", printable(why)));
            self.outcome.cause = Some(cause);
        }
        self.kill();
    }

    fn terminate(&mut self) {
        self.tell_all(&Order::Signal(Signal::SIGTERM as i32));
        self.kill_no_later_than(from_now(self.terms.kill_wait));
    }

    fn kill_no_later_than(&mut self, time: Instant) {
        self.kill_at = Some(self.kill_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn kill(&mut self) {
        self.kill_at = None;
        self.tell_all(&Order::Signal(Signal::SIGKILL as i32));
    }

    fn tell_all(&self, order: &Order) {
        self.nodes.iter().for_each(|node| node.tell(order.clone()));
    }
}

impl StepNode {
    /// More than three orders for each task, which is the most that can be waiting, apart from signals.
    pub const QUEUED_ORDERS: usize = 4096;

    fn tell(&self, order: Order) {
        if let Some(orders) = &self.orders {
            _ = orders.try_send(order);
        }
    }
}
