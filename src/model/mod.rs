//! The vocabulary: quantities, requests, nodes, leases, jobs and settings. No behaviour beyond
//! parsing and arithmetic lives here.
//!
//! Only plain numbers, texts and lists derive `Serialize`. The stored form of everything else is in
//! `store/schema/`, so a field here can be renamed freely.

mod advance_reservation;
mod amendment;
mod array;
mod attempt;
mod budget;
mod caller;
mod condition;
mod curve;
mod dependency;
mod epoch;
mod gpu;
mod guests;
mod hostlist;
mod ids;
mod job;
mod job_map;
mod lease;
mod mail;
mod node;
mod options;
mod partition;
mod process_limits;
mod program;
mod qos;
mod quota;
mod ranking;
mod request;
mod settings;
mod slowdown;
mod speeds;
mod termination;
mod text;
mod time;
mod trade;
mod units;
mod work_rate;

pub use advance_reservation::{AdvanceReservation, Purpose, ReservedPart};
pub use amendment::Amendment;
pub use array::{
    Array, ArraySpec, MAX_TASKS, TaskEvent, TaskOutcome, TaskSet, format_ranges, format_tasks,
};
pub use attempt::{
    Attempt, Exit, ExitStatus, Interruption, PastAttempt, ResourceUsage, StopCause, Suspension,
};
pub use budget::{Budget, BudgetPeriod, GpuHours};
pub use caller::{Access, Caller, Members};
pub use condition::{Condition, Progress, Trigger};
pub use curve::SlowdownCurve;
pub use dependency::{Dependency, Verdict};
pub use epoch::{Epoch, LogId};
pub use gpu::{DetectedGpu, DetectedGpus, Gpu, GpuRole};
pub use guests::{GuestRule, Guests};
pub use hostlist::{compress_hosts, expand_hosts, list_of_hosts, one_host, split_host_list};
pub use ids::{AttemptId, JobId, JobRef, NodeId, StepId};
pub use job::{Job, JobSpec, JobState, TaskOf};
pub use job_map::JobMap;
pub use lease::{
    Allocation, GpuShare, Lease, describe_gpus, describe_leases, describe_memory_split,
    pooled_share,
};
pub use mail::{Addresses, MailEvent, MailEvents, MailRequest};
pub use node::{
    DetectedNode, MAX_CARDS, MAX_NODES, MAX_NUMA_NODE, NodeDecl, NodeDefinition, NodeSpec,
};
pub use options::{JobOptions, parse_nice};
pub use partition::Partition;
pub use process_limits::{LIMITS_VARIABLE, Propagate, read_limits};
pub use program::{
    Digest, Program, SignalSpec, SlurmJob, TASKS_ASKED, describes_node, expand_pattern,
    name_of_command, repeats, task_gpu_variables,
};
pub use qos::{QosClass, QosId};
pub use quota::{Account, Limits, Quota};
pub use ranking::{Constraint, Rank, RankRange, Ranking, Satisfaction};
pub use request::{Request, parse_device, parse_gpu_request};
pub use settings::{GpuSettings, Hooks, LyapunovWeight, MailSettings, PlacementSetting, Settings};
pub use slowdown::Slowdown;
pub use speeds::{Speed, Speeds};
pub use termination::{EndReason, Termination};
pub(crate) use text::invalid;
pub use text::{Invalid, Label, Name, parse_flag, printable, quoted, suggestion};
pub use time::{Millis, Time};
pub use trade::{Trade, TradeKind, TradeStep};
pub use units::{Cores, Gpus, Memory, scale_decimal};
pub use work_rate::{SlowdownFactor, WorkRate};
