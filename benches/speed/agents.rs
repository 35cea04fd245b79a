//! Users and agents that speak the real protocol, and run no processes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use hyper_util::rt::TokioIo;
use proto::agent_message::Message as Report;
use proto::controller_message::Message as Order;
use proto::scheduler_client::SchedulerClient;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};

#[allow(clippy::all, dead_code, missing_docs, reason = "generated")]
pub mod proto {
    tonic::include_proto!("ttcc.v1");
}

pub const USERS: u64 = 100;
pub const FIRST_UID: u32 = 70_000;

/// The kernel tells the controller who connected, so a thread becomes that user first.
pub async fn connect(socket: &Path, uid: Option<u32>) -> Channel {
    let open = || {
        uid.inspect(|&uid| {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(uid)).unwrap()
        });
        std::os::unix::net::UnixStream::connect(socket).unwrap()
    };
    let stream = std::thread::scope(|scope| scope.spawn(open).join().unwrap());
    stream.set_nonblocking(true).unwrap();
    let mut stream = Some(TokioIo::new(tokio::net::UnixStream::from_std(stream).unwrap()));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or("the controller has gone"))
    });
    Endpoint::from_static("http://ttccd").connect_with_connector(once).await.unwrap()
}

/// Without root they are all one user.
pub async fn users(socket: &Path, count: u64) -> Vec<SchedulerClient<Channel>> {
    let mut clients = Vec::new();
    for uid in (FIRST_UID..).take(count as usize) {
        clients.push(SchedulerClient::new(
            connect(socket, nix::unistd::geteuid().is_root().then_some(uid)).await,
        ));
    }
    clients
}

/// A number that looks random, and is the same on every run.
pub fn scatter(number: u64) -> u64 {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32
}

/// Each has its own name, arguments and limit, and one of `shapes` shapes.
fn job(number: u64, shapes: u64) -> proto::SubmitRequest {
    let shape = scatter(number) % shapes;
    let (cores, gpus, gib_per_core) =
        (1 << (shape % 5), [0, 1, 1, 2, 4][shape as usize / 5 % 5], 1 << (shape / 25));
    let prefer = if shape / 5 == 2 || gpus > 1 { "a100,t4" } else { "" };
    let variable = |at| format!("VARIABLE_{at}=/opt/software/version-{at}/bin").into_bytes();
    proto::SubmitRequest {
        token: uuid::Uuid::now_v7().into(),
        name: format!("train-{number}"),
        resources: Some(proto::Resources {
            millicores: Some(1000 * cores),
            memory_mib: Some(1024 * cores * gib_per_core),
            gpu_thousandths: 1000 * gpus,
            prefer: prefer.into(),
            ..Default::default()
        }),
        program: Some(proto::Program {
            arguments: vec!["./train".into(), format!("--seed={number}").into()],
            environment: (0..40).map(variable).collect(),
            directory: "/home/someone/project".into(),
            submit_directory: "/home/someone/project".into(),
            ..Default::default()
        }),
        time_limit_ms: Some(60_000 * (10 + scatter(!number) % 1430) as i64),
        ..Default::default()
    }
}

/// Returns once all are acknowledged. `in_flight` are sent at a time, by each user in turn.
pub async fn submit(
    users: &[SchedulerClient<Channel>],
    numbers: std::ops::Range<u64>,
    shapes: u64,
    in_flight: usize,
) {
    let (next, mut senders) =
        (Arc::new(AtomicU64::new(numbers.start)), tokio::task::JoinSet::new());
    for mut client in users.iter().cycle().take(in_flight).cloned() {
        let next = next.clone();
        senders.spawn(async move {
            while let Some(number) =
                Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&it| it < numbers.end)
            {
                client.submit(job(number, shapes)).await.unwrap();
            }
        });
    }
    senders.join_all().await;
}

/// An attempt that an agent has been given.
pub struct Running {
    pub attempt: proto::Attempt,
    pub limit_ms: i64,
    reports: UnboundedSender<proto::AgentMessage>,
}

impl Running {
    pub fn end(self) {
        let at_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        let (attempt, status) = (Some(self.attempt), Some(proto::exited::Status::Code(0)));
        let exited = Report::Exited(proto::Exited { attempt, status, at_ms, ..Default::default() });
        _ = self.reports.send(proto::AgentMessage { message: Some(exited) });
    }
}

pub enum Event {
    Launched(Running),
    /// An attempt's end is on the controller's disk.
    Stored,
}

/// Attaches that many nodes of 32 cores, 256 GiB and four GPUs, and calls `on` with what they are told.
pub async fn attach(
    socket: &Path,
    nodes: usize,
    to_a_connection: usize,
    on: impl Fn(Event) + Clone + Send + 'static,
) {
    for group in (0..nodes).collect::<Vec<_>>().chunks(to_a_connection) {
        let (channel, mut attaching) = (connect(socket, None).await, tokio::task::JoinSet::new());
        group
            .iter()
            .for_each(|&node| _ = attaching.spawn(serve(channel.clone(), node, on.clone())));
        attaching.join_all().await;
    }
}

async fn serve(channel: Channel, node: usize, on: impl Fn(Event) + Send + 'static) {
    let gpus = vec![
        proto::Card {
            r#type: ["a100", "t4"][node % 2].into(),
            uuid: None,
            ..Default::default()
        };
        4
    ];
    let inventory = Some(proto::Inventory {
        millicores: 32_000,
        memory_mib: 256 << 10,
        gpus,
        ..Default::default()
    });
    let (reports, outbound) = mpsc::unbounded_channel();
    let message = |report| proto::AgentMessage { message: Some(report) };
    let hello = proto::Hello {
        node: format!("n{node}"),
        identity: node.to_string(),
        inventory,
        ..Default::default()
    };
    reports.send(message(Report::Hello(hello))).unwrap();
    let mut client = proto::agents_client::AgentsClient::new(channel);
    let mut orders =
        client.attach(UnboundedReceiverStream::new(outbound)).await.unwrap().into_inner();
    let Some(Order::Welcome(welcome)) =
        orders.message().await.unwrap().and_then(|order| order.message)
    else {
        panic!("no welcome");
    };
    let mut beats = tokio::time::interval(Duration::from_millis(welcome.heartbeat_ms as u64));
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = beats.tick() => drop(reports.send(message(Report::Heartbeat(Default::default())))),
                order = orders.message() => match order.ok().flatten().map(|order| order.message) {
                    Some(Some(Order::Launch(launch))) => on(Event::Launched(Running {
                        attempt: launch.attempt.unwrap(),
                        limit_ms: launch.time_limit_ms.unwrap(),
                        reports: reports.clone(),
                    })),
                    Some(Some(Order::Forget(_))) => on(Event::Stored),
                    Some(_) => {}
                    None => return,
                },
            }
        }
    });
}
