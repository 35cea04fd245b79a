//! PMI-1, which MPICH speaks. Each request and each reply is one line of `key=value` words. Tasks put values
//! under keys, and after a barrier every task of the step can get them.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};

use super::mpi::{Finalized, lock};
use super::{NodeTasks, Protocol, Report, StepLaunch};
use crate::model::quoted;

const MAX_VALUE_BYTES: usize = 1024;
const MAX_LINE_BYTES: u64 = 4096;
/// The most that a node's tasks may put between two barriers.
const MAX_UNSHARED_BYTES: usize = 16 << 20;

pub struct PmiServer {
    name: String,
    size: u32,
    local_size: usize,
    values: Mutex<Values>,
    /// It changes as each barrier ends.
    barrier_ended: watch::Sender<()>,
    finalized: Finalized,
    reports: mpsc::Sender<Report>,
}

#[derive(Default)]
struct Values {
    by_key: HashMap<String, String>,
    /// What has been put since the last barrier, as lines of a key, a space and a value.
    unshared: String,
    tasks_at_barrier: usize,
}

/// A value is the last word of its line, and may have spaces.
fn word<'a>(line: &'a str, key: &str) -> &'a str {
    if key == "value" {
        return line.split_once(" value=").unwrap_or_default().1;
    }
    line.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('=')).unwrap_or_default()
}

impl PmiServer {
    pub fn new(launch: &StepLaunch, finalized: Finalized, reports: mpsc::Sender<Report>) -> Self {
        let mut values = Values::default();
        // Without the mapping, the ranks compare their host names.
        let mapping = process_mapping(&launch.nodes);
        if mapping.len() < MAX_VALUE_BYTES {
            values.by_key.insert("PMI_process_mapping".into(), mapping);
        }
        Self {
            name: launch.secret_name.clone(),
            size: launch.size(),
            local_size: launch.tasks.len(),
            values: values.into(),
            barrier_ended: watch::Sender::new(()),
            finalized,
            reports,
        }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub async fn serve_task(self: Arc<Self>, rank: u32, socket: UnixStream) {
        let mut socket = BufReader::with_capacity(MAX_VALUE_BYTES, socket);
        let mut line = String::new();
        while let Ok(1..) = (&mut socket).take(MAX_LINE_BYTES).read_line(&mut line).await
            && let reply = self.answer(rank, line.trim_end()).await
            && socket.write_all(format!("cmd={reply}\n").as_bytes()).await.is_ok()
        {
            line.clear();
        }
    }

    async fn answer(&self, rank: u32, line: &str) -> String {
        match word(line, "cmd") {
            "init" if word(line, "pmi_version") == "1" => {
                self.finalized.remove(rank);
                self.report(Report::MpiStarted).await;
                "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            "get_maxes" => {
                format!("maxes kvsname_max=256 keylen_max=64 vallen_max={MAX_VALUE_BYTES}")
            }
            "get_appnum" => "appnum appnum=0".into(),
            "get_universe_size" => format!("universe_size size={}", self.size),
            "get_my_kvsname" => format!("my_kvsname kvsname={}", self.name),
            "put" => self.put(word(line, "key"), word(line, "value")).into(),
            "get" => match lock(&self.values).by_key.get(word(line, "key")) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=no_such_key value=unknown".into(),
            },
            "barrier_in" => {
                self.wait_at_barrier().await;
                "barrier_out".into()
            }
            "finalize" => {
                self.finalized.insert(rank);
                "finalize_ack".into()
            }
            "abort" => {
                let status = word(line, "exitcode").parse().unwrap_or(1);
                self.abort(rank, status).await
            }
            _ => {
                let notice = format!(
                    "task {rank} asked for {}, which is beyond PMI-1 as srun serves it: start the program with mpirun",
                    quoted(line)
                );
                self.report(Report::Notice(notice)).await;
                self.abort(rank, 1).await
            }
        }
    }

    /// Never replies: MPICH returns from `MPI_Abort`, and runs on, if it is answered or hung up on.
    async fn abort(&self, rank: u32, status: i32) -> String {
        self.report(Report::Abort { rank, status }).await;
        std::future::pending().await
    }

    async fn report(&self, report: Report) {
        _ = self.reports.send(report).await;
    }

    fn put(&self, key: &str, value: &str) -> &'static str {
        let mut values = lock(&self.values);
        if values.unshared.len() > MAX_UNSHARED_BYTES {
            return "put_result rc=-1 msg=too_much_data";
        }
        _ = writeln!(values.unshared, "{key} {value}");
        values.by_key.insert(key.into(), value.into());
        "put_result rc=0 msg=success"
    }

    async fn wait_at_barrier(&self) {
        let mut ended = self.barrier_ended.subscribe();
        let to_share = {
            let mut values = lock(&self.values);
            values.tasks_at_barrier = (values.tasks_at_barrier + 1) % self.local_size;
            (values.tasks_at_barrier == 0).then(|| std::mem::take(&mut values.unshared))
        };
        if let Some(lines) = to_share {
            self.report(Report::Fence(Protocol::Pmi1, lines.into_bytes().into())).await;
        }
        _ = ended.changed().await;
    }

    /// `shared` is what every node has put.
    pub fn finish_barrier(&self, shared: &[u8]) {
        let shared = String::from_utf8_lossy(shared);
        let pairs = shared.lines().filter_map(|line| line.split_once(' '));
        lock(&self.values).by_key.extend(pairs.map(|(key, value)| (key.into(), value.into())));
        self.barrier_ended.send_replace(());
    }
}

/// Says which ranks share a node. Each `(first, nodes, each)` deals the next ranks to that many nodes.
fn process_mapping(nodes: &[NodeTasks]) -> String {
    let mut places = Vec::new();
    for (place, node) in nodes.iter().enumerate() {
        places.extend(node.ranks.iter().map(|&rank| (rank, place)));
    }
    places.sort_unstable();
    let runs =
        places.chunk_by(|a, b| a.1 == b.1).map(|run| Run { node: run[0].1, ranks: run.len() });
    let runs: Vec<_> = runs.collect();
    let blocks = runs.chunk_by(|a, b| a.node + 1 == b.node && a.ranks == b.ranks);
    let blocks =
        blocks.map(|block| format!(",({},{},{})", block[0].node, block.len(), block[0].ranks));
    format!("(vector{})", blocks.collect::<String>())
}

/// Adjacent ranks that share a node.
struct Run {
    node: usize,
    ranks: usize,
}

#[test]
fn the_mapping_follows_uneven_and_cyclic_layouts() {
    let mapping = |nodes: &[&[u32]]| {
        let node = |ranks: &&[u32]| NodeTasks { name: String::new(), ranks: ranks.to_vec() };
        process_mapping(&nodes.iter().map(node).collect::<Vec<_>>())
    };
    assert_eq!(mapping(&[&[0, 1], &[2, 3]]), "(vector,(0,2,2))");
    assert_eq!(mapping(&[&[0, 1], &[2], &[3]]), "(vector,(0,1,2),(1,2,1))");
    assert_eq!(mapping(&[&[0, 2], &[1]]), "(vector,(0,2,1),(0,1,1))");
}
