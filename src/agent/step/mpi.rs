//! Serving MPI libraries on one node. Each task is offered both protocols, and uses the one that it knows.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::pmi::PmiServer;
use super::{MpiChoice, Protocol, Report, StepLaunch};
use crate::agent::sys::pmix::{self, Event, PendingFence};

pub const PMIX_LIBRARY: &str = "libpmix.so.2";

/// With no PMIx server, Open MPI 5 would run each task as rank 0 of 1. Told to use a component that does
/// not exist, it stops in `MPI_Init` and prints this name. No other program reads the variable.
const STOP_OPEN_MPI: &str = "OMPI_MCA_pml=none_since_srun_found_no_libpmix_on_this_node";

pub struct MpiService {
    pmi: Option<Arc<PmiServer>>,
    pmix: Option<PmixService>,
    /// Whether PMIx was wanted for several tasks, and could not be started.
    must_stop_open_mpi: bool,
    /// Whether PMIx was asked for by name, and could not be started.
    is_unusable: bool,
    finalized: Finalized,
    /// Dropping the service ends these.
    workers: Mutex<JoinSet<()>>,
}

struct PmixService {
    server: pmix::Server,
    fences: Arc<Mutex<VecDeque<PendingFence>>>,
    _files: TempDir,
}

/// What a task needs in order to reach the service.
#[derive(Default)]
pub struct TaskAccess {
    pub variables: Vec<Vec<u8>>,
    pub socket: Option<OwnedFd>,
}

/// The ranks on this node that have called `MPI_Finalize`.
#[derive(Clone, Default)]
pub struct Finalized(Arc<Mutex<BTreeSet<u32>>>);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Finalized {
    pub fn contains(&self, rank: u32) -> bool {
        lock(&self.0).contains(&rank)
    }

    pub fn insert(&self, rank: u32) {
        lock(&self.0).insert(rank);
    }

    /// A task may run one MPI program after another.
    pub fn remove(&self, rank: u32) {
        lock(&self.0).remove(&rank);
    }
}

impl MpiService {
    pub async fn start(launch: &StepLaunch, reports: &mpsc::Sender<Report>) -> Self {
        let finalized = Finalized::default();
        let is_wanted = launch.mpi != MpiChoice::None;
        let pmi = is_wanted.then(|| PmiServer::new(launch, finalized.clone(), reports.clone()));
        let mut workers = JoinSet::new();
        let mut pmix = None;
        if is_wanted {
            let (news, mut to_report) = mpsc::unbounded_channel();
            match PmixService::start(launch, finalized.clone(), news) {
                Ok(service) => pmix = Some(service),
                Err(why) => {
                    _ = reports
                        .send(Report::PmixMissing(format!("{}: {why}", launch.node_name())))
                        .await
                }
            }
            let reports = reports.clone();
            workers.spawn(async move {
                while let Some(report) = to_report.recv().await {
                    _ = reports.send(report).await;
                }
            });
        }
        Self {
            must_stop_open_mpi: is_wanted && pmix.is_none() && launch.size() > 1,
            is_unusable: launch.mpi == MpiChoice::NeedsPmix && pmix.is_none(),
            pmi: pmi.map(Arc::new),
            pmix,
            finalized,
            workers: workers.into(),
        }
    }

    pub fn finalized(&self) -> Finalized {
        self.finalized.clone()
    }

    pub fn admit(&self, rank: u32) -> io::Result<TaskAccess> {
        if self.is_unusable {
            return Err(io::Error::other("there is no PMIx"));
        }
        let mut access = TaskAccess::default();
        if let Some(pmi) = &self.pmi {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            lock(&self.workers)
                .spawn(pmi.clone().serve_task(rank, tokio::net::UnixStream::from_std(ours)?));
            let variables = [
                format!("PMI_FD={}", theirs.as_raw_fd()),
                format!("PMI_RANK={rank}"),
                format!("PMI_SIZE={}", pmi.size()),
                // MPICH 5 would otherwise try PMIx, and abort.
                "MPIR_CVAR_PMI_VERSION=1".into(),
            ];
            access.variables.extend(variables.map(Vec::from));
            access.socket = Some(theirs.into());
        }
        if let Some(pmix) = &self.pmix {
            access.variables.extend(pmix.server.admit(rank).map_err(io::Error::other)?);
        }
        if self.must_stop_open_mpi {
            access.variables.push(STOP_OPEN_MPI.into());
        }
        Ok(access)
    }

    pub fn finish_fence(&self, protocol: Protocol, data: Vec<u8>) {
        match (protocol, &self.pmi, &self.pmix) {
            (Protocol::Pmi1, Some(pmi), _) => pmi.finish_barrier(&data),
            (Protocol::Pmix, _, Some(pmix)) => {
                let oldest = lock(&pmix.fences).pop_front();
                if let Some(fence) = oldest {
                    fence.complete(data);
                }
            }
            _ => {}
        }
    }
}

impl PmixService {
    fn start(
        launch: &StepLaunch,
        finalized: Finalized,
        news: mpsc::UnboundedSender<Report>,
    ) -> Result<Self, String> {
        let files =
            tempfile::Builder::new().prefix(".pmix").tempdir().map_err(|why| why.to_string())?;
        let fences: Arc<Mutex<VecDeque<_>>> = Arc::default();
        let waiting = fences.clone();
        let handler = move |event| match event {
            Event::Connected { rank } => {
                finalized.remove(rank);
                _ = news.send(Report::MpiStarted);
            }
            Event::Finalized { rank } => finalized.insert(rank),
            Event::Abort { rank, status } => _ = news.send(Report::Abort { rank, status }),
            Event::Fence(data, fence) => {
                lock(&waiting).push_back(fence);
                _ = news.send(Report::Fence(Protocol::Pmix, data.into()));
            }
        };
        let names: Vec<_> = launch.nodes.iter().map(|node| &*node.name).collect();
        let list = |ranks: &[u32]| ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let ranks: Vec<_> = launch.nodes.iter().map(|node| list(&node.ranks)).collect();
        let job = pmix::Job {
            namespace: &launch.secret_name,
            size: launch.size(),
            local_size: launch.tasks.len() as u32,
            this_node: launch.node_name(),
            nodes: &names.join(","),
            ranks: &ranks.join(";"),
            temporary_directory: files.path().as_os_str().as_bytes(),
        };
        let server = pmix::Server::start(&launch.pmix_library, &job, Box::new(handler))?;
        Ok(Self { server, fences, _files: files })
    }
}
