//! What passes between `srun` and a step's server. The two may be of different releases, so a name here
//! must not change, and a new field needs `#[serde(default)]`.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// From `srun` to a server.
#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    /// It comes first, and once.
    Start(Box<StepLaunch>),
    /// It answers [`Report::InputWanted`]. With no bytes, the input has ended.
    Input { rank: u32, bytes: ByteBuf },
    /// Nobody reads this stream any more.
    CloseOutput { rank: u32, stream: Stream },
    /// For every task.
    Signal(i32),
    /// Every node has reached the fence. This is all their data, joined.
    FenceDone(Protocol, ByteBuf),
}

/// From a server to `srun`.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Each of the node's tasks has been started, or has failed to start.
    Started,
    Output {
        rank: u32,
        stream: Stream,
        bytes: ByteBuf,
    },
    InputWanted {
        rank: u32,
    },
    /// It follows all of the task's output.
    Exited(TaskExit),
    /// A task has called `MPI_Init`.
    MpiStarted,
    /// All of the node's tasks are at a fence, and have this data for the others.
    Fence(Protocol, ByteBuf),
    Abort {
        rank: u32,
        status: i32,
    },
    /// Open MPI cannot be served on the node, for this reason.
    PmixMissing(String),
    /// Something that the user should be told.
    Notice(String),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Output,
    Errors,
}

/// How an MPI library learns its rank and finds its peers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    /// MPICH and its descendants.
    Pmi1,
    /// Open MPI.
    Pmix,
}

/// The value of `--mpi`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum MpiChoice {
    /// Both protocols are served, if they can be.
    Any,
    /// The same, and the step does not run without PMIx.
    NeedsPmix,
    None,
}

/// What a server is to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct StepLaunch {
    /// A name that no other step has, and that nobody could guess.
    pub secret_name: String,
    pub directory: ByteBuf,
    /// Each is `NAME=VALUE`. The server adds those that describe its node.
    pub environment: Vec<ByteBuf>,
    /// Every node of the step.
    pub nodes: Vec<NodeTasks>,
    /// The server's own place among those.
    pub node: usize,
    /// The tasks of that node.
    pub tasks: Vec<TaskLaunch>,
    pub mpi: MpiChoice,
    pub pmix_library: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeTasks {
    pub name: String,
    pub ranks: Vec<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskLaunch {
    pub rank: u32,
    pub arguments: Vec<ByteBuf>,
    /// They come after the step's.
    pub variables: Vec<String>,
    /// Its places among the job's GPUs on the node. If there are none, it sees them all.
    pub gpus: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct TaskExit {
    pub rank: u32,
    pub end: TaskEnd,
    /// It had called `MPI_Finalize`, so no other rank waits for it.
    pub finalized: bool,
    pub usage: TaskUsage,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TaskEnd {
    Code(i32),
    Signal(i32),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TaskUsage {
    pub cpu_ms: u64,
    /// The part of that which was spent in the kernel.
    pub system_cpu_ms: u64,
    /// At its peak.
    pub resident_bytes: u64,
    pub major_faults: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

impl StepLaunch {
    /// How many tasks the step has, over all its nodes.
    pub fn size(&self) -> u32 {
        self.nodes.iter().map(|node| node.ranks.len() as u32).sum()
    }

    pub fn node_name(&self) -> &str {
        self.nodes.get(self.node).map_or("", |node| &node.name)
    }
}

impl TaskEnd {
    /// Slurm's exit code for a command that cannot be run.
    pub const NOT_RUN: Self = Self::Code(2);

    /// As a shell would report it.
    pub fn status(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(number) => 128 + number,
        }
    }
}
