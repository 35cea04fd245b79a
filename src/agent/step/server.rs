//! The server's loop. It never waits on `srun`, so that a signal gets through while output is held up.

use std::collections::BTreeMap;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::mpi::MpiService;
use super::task::{self, DirectOutput, TaskHandle};
use super::{Order, Report, TaskEnd, TaskExit, TaskUsage};

/// Its three streams, its PMI socket, and its connection to PMIx.
const FILES_PER_TASK: u64 = 5;
const SPARE_FILES: u64 = 256;

/// Runs the tasks that the first order names, and returns once each one's exit has been reported.
pub async fn serve(
    mut orders: mpsc::Receiver<Order>,
    reports: mpsc::Sender<Report>,
    mut direct: DirectOutput,
) {
    let Some(Order::Start(launch)) = orders.recv().await else { return };
    make_room_for_files(launch.tasks.len() as u64);
    let mpi = MpiService::start(&launch, &reports).await;
    let mut tasks: BTreeMap<u32, TaskHandle> = BTreeMap::new();
    let mut running = JoinSet::new();
    for task in &launch.tasks {
        let rank = task.rank;
        match task::start(&launch, task, &mpi, &mut direct) {
            Ok((handle, process)) => {
                tasks.insert(rank, handle);
                running.spawn(process.run(reports.clone()));
            }
            Err(why) => {
                let reports = reports.clone();
                let notice = format!("{}: cannot start task {rank}: {why}", launch.node_name());
                let exit = TaskExit {
                    rank,
                    end: TaskEnd::NOT_RUN,
                    finalized: false,
                    usage: TaskUsage::default(),
                };
                running.spawn(async move {
                    _ = reports.send(Report::Notice(notice)).await;
                    _ = reports.send(Report::Exited(exit)).await;
                });
            }
        }
    }
    let to_srun = reports.clone();
    running.spawn(async move { _ = to_srun.send(Report::Started).await });

    while !running.is_empty() {
        let order = tokio::select! {
            _ = running.join_next() => continue,
            Some(order) = orders.recv() => order,
        };
        match order {
            Order::Input { rank, bytes } => {
                tasks.get(&rank).into_iter().for_each(|task| task.give_input(&bytes))
            }
            Order::CloseOutput { rank, stream } => {
                tasks.get(&rank).into_iter().for_each(|task| task.close(stream))
            }
            Order::Signal(number) => tasks.values().for_each(|task| task.signal(number)),
            Order::FenceDone(protocol, data) => mpi.finish_fence(protocol, data.into_vec()),
            Order::Start(_) => {}
        }
    }
}

/// Raises our limit on open files, if so many tasks need that. They inherit it.
fn make_room_for_files(tasks: u64) {
    let needed = tasks * FILES_PER_TASK + SPARE_FILES;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < needed
    {
        _ = setrlimit(Resource::RLIMIT_NOFILE, needed.min(hard), hard);
    }
}
