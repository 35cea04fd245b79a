//! A step's standard streams: where each task's output goes, and its input comes from.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::sync::mpsc;

use crate::agent::step::Order;
use crate::config::shown;
use crate::model::expand_pattern;
use crate::report::remark;
use crate::rpc::proto::Job;
use crate::slurm::getopt::ParsedArgs;
use crate::slurm::sbatch::appends;
use crate::slurm::{Outcome, Quit};

/// A longer line is passed on in pieces.
const MAX_LINE: usize = 64 << 10;

/// Receives the standard output or standard error of one task, and writes it to its file.
pub struct OutputSink {
    /// Tasks that write to one file share its descriptor.
    file: Rc<File>,
    /// If this is set, output is written in whole lines, each of which starts with it.
    label: Option<String>,
    pending: Vec<u8>,
    has_failed: bool,
}

impl OutputSink {
    /// The file, if a task on this node can be left to write to it.
    pub fn for_direct_use(&self) -> Option<OwnedFd> {
        self.label.is_none().then(|| self.file.try_clone().ok())?.map(OwnedFd::from)
    }

    /// Only the first failure is returned. What comes after it is dropped.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.has_failed {
            return Ok(());
        }
        self.pass_on(bytes).inspect_err(|why| {
            self.has_failed = true;
            if why.kind() != io::ErrorKind::BrokenPipe {
                remark(format_args!("srun: error: cannot write a task's output: {why}"));
            }
        })
    }

    fn pass_on(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(label) = &self.label else { return (&*self.file).write_all(bytes) };
        self.pending.extend(bytes);
        let whole = self.pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let done = if self.pending.len() - whole > MAX_LINE || bytes.is_empty() {
            self.pending.len()
        } else {
            whole
        };
        let lines = self.pending[..done].split_inclusive(|&byte| byte == b'\n');
        let text: Vec<u8> =
            lines.flat_map(|line| label.as_bytes().iter().chain(line)).copied().collect();
        self.pending.drain(..done);
        (&*self.file).write_all(&text)
    }

    pub fn finish(&mut self) {
        let is_labelled = self.label.as_ref().is_some_and(|label| !label.is_empty());
        _ = self.write(if is_labelled && !self.pending.is_empty() { b"\n" } else { b"" });
    }
}

/// Says where a task's standard input comes from.
pub enum TaskInput {
    Empty,
    /// The task reads a file of its own.
    File(File),
    /// The task is sent a copy of `srun`'s standard input.
    Shared(mpsc::Receiver<Vec<u8>>),
}

/// Holds the three standard streams of one task.
pub struct TaskStreams {
    pub input: TaskInput,
    pub output: OutputSink,
    pub errors: OutputSink,
}

/// Opens the streams of each task of a step, as `--input`, `--output` and `--error` direct.
pub struct StepStreams<'a> {
    args: &'a ParsedArgs,
    job: &'a Job,
    step: u32,
    tasks: usize,
    directory: &'a Path,
    append: bool,
    own_output: Rc<File>,
    own_errors: Rc<File>,
    opened: BTreeMap<PathBuf, Rc<File>>,
    readers: Vec<mpsc::Sender<Vec<u8>>>,
}

impl<'a> StepStreams<'a> {
    pub fn new(
        args: &'a ParsedArgs,
        job: &'a Job,
        step: u32,
        tasks: usize,
        directory: &'a Path,
    ) -> Outcome<Self> {
        let append = appends(args)?.unwrap_or(job.append || job.restarts > 0);
        let own = |stream: std::os::fd::BorrowedFd| {
            stream.try_clone_to_owned().map(|file| Rc::new(file.into())).map_err(Quit::error)
        };
        Ok(Self {
            own_output: own(io::stdout().as_fd())?,
            own_errors: own(io::stderr().as_fd())?,
            args,
            job,
            step,
            tasks,
            directory,
            append,
            opened: BTreeMap::new(),
            readers: Vec::new(),
        })
    }

    pub fn of_task(&mut self, rank: usize, place: usize, node: &str) -> Outcome<TaskStreams> {
        let Self { args, job, step, tasks, .. } = *self;
        let (array, index) = job.id.split_once('_').unwrap_or((&job.id, "4294967294"));
        let field = |letter| match letter {
            'j' => Some(job.number?.to_string()),
            'J' => Some(format!("{}.{step}", job.number?)),
            'A' => Some(array.into()),
            'a' => Some(index.into()),
            's' => Some(step.to_string()),
            't' => Some(rank.to_string()),
            'n' => Some(place.to_string()),
            'N' => Some(node.into()),
            'u' => Some(job.user.clone()),
            'x' => Some(job.name.replace('/', "_")),
            _ => None,
        };
        let directory = self.directory;
        let path = |option| match args.last(option)? {
            "all" => None,
            "none" => Some("/dev/null".into()),
            pattern => Some(directory.join(expand_pattern(pattern, field))),
        };
        let reader = args.last("input").and_then(|text| text.parse::<usize>().ok());
        let input = match path("input") {
            _ if reader.is_some_and(|reader| reader != rank) => TaskInput::Empty,
            Some(path) if reader.is_none() => TaskInput::File(
                File::open(&path)
                    .map_err(|why| Quit::error(format!("cannot read {}: {why}", shown(&path))))?,
            ),
            _ => {
                let (reader, chunks) = mpsc::channel(4);
                self.readers.push(reader);
                TaskInput::Shared(chunks)
            }
        };
        let width = (tasks - 1).to_string().len();
        let own_output = self.own_output.clone();
        let own_errors = self.own_errors.clone();
        let mut sink = |path: Option<PathBuf>, ours: Rc<File>| -> Outcome<OutputSink> {
            let whole_lines = tasks > 1 && path.is_none() && !args.has("unbuffered");
            let label = if args.has("label") {
                Some(format!("{rank:width$}: "))
            } else {
                whole_lines.then(String::new)
            };
            let file = path.map_or(Ok(ours), |path| self.open(path))?;
            Ok(OutputSink { file, label, pending: Vec::new(), has_failed: false })
        };
        let output = sink(path("output"), own_output)?;
        Ok(TaskStreams {
            input,
            output,
            errors: sink(path("error").or(path("output")), own_errors)?,
        })
    }

    fn open(&mut self, path: PathBuf) -> Outcome<Rc<File>> {
        if let Some(file) = self.opened.get(&path) {
            return Ok(file.clone());
        }
        if let Some(dir) = path.parent() {
            _ = std::fs::create_dir_all(dir);
        }
        let flags = if self.append { 0 } else { nix::libc::O_TRUNC };
        let file = File::options()
            .create(true)
            .append(true)
            .custom_flags(flags)
            .open(&path)
            .map_err(|why| {
                Quit::error(format!("cannot write to {}: {why}; choose another file", shown(&path)))
            })?;
        Ok(self.opened.entry(path).or_insert(file.into()).clone())
    }

    /// Copies our standard input to every task that shares it.
    pub fn start_input(self) {
        let mut readers = self.readers;
        // A read of standard input cannot be cancelled, so nobody waits for its thread.
        std::thread::spawn(move || {
            let mut buffer = vec![0; MAX_LINE];
            while !readers.is_empty()
                && let Ok(count @ 1..) = io::stdin().read(&mut buffer)
            {
                readers.retain(|reader| reader.blocking_send(buffer[..count].into()).is_ok());
            }
        });
    }
}

/// Sends a task its input, a chunk at a time, until this is dropped.
pub struct InputFeed {
    wanted: mpsc::Sender<()>,
    sender: tokio::task::JoinHandle<()>,
}

impl InputFeed {
    pub fn ask_for_more(&self) {
        _ = self.wanted.try_send(());
    }
}

impl Drop for InputFeed {
    fn drop(&mut self) {
        self.sender.abort();
    }
}

impl TaskInput {
    pub fn feed(mut self, rank: u32, orders: mpsc::WeakSender<Order>) -> InputFeed {
        let (wanted, mut requests) = mpsc::channel(1);
        let sender = tokio::spawn(async move {
            while requests.recv().await.is_some() {
                let bytes = self.next().await.into();
                let Some(orders) = orders.upgrade() else { return };
                _ = orders.send(Order::Input { rank, bytes }).await;
            }
        });
        InputFeed { wanted, sender }
    }

    /// Returns the next chunk of input, which is empty at the end.
    async fn next(&mut self) -> Vec<u8> {
        match self {
            Self::Empty => Vec::new(),
            Self::Shared(chunks) => chunks.recv().await.unwrap_or_default(),
            Self::File(file) => {
                let mut chunk = Vec::new();
                _ = file.take(MAX_LINE as u64).read_to_end(&mut chunk);
                chunk
            }
        }
    }
}
