//! Users who speak the real protocol.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};

use crate::measure::scatter;
use crate::proto::scheduler_client::SchedulerClient;
use crate::proto::{self, SubmitRequest};

pub type Client = SchedulerClient<Channel>;

/// How many submissions are sent at a time.
const IN_FLIGHT: usize = 512;
const HOUR_MS: i64 = 3_600_000;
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
    channel_over(tokio::net::UnixStream::from_std(stream).unwrap()).await.unwrap()
}

pub async fn channel_over(
    stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin + 'static,
) -> Result<Channel, tonic::transport::Error> {
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or("the controller has gone"))
    });
    Endpoint::from_static("http://ttccd").connect_with_connector(once).await
}

/// Without root they are all one user.
pub async fn users(socket: &Path, count: u64) -> Vec<Client> {
    let mut clients = Vec::new();
    for uid in (FIRST_UID..).take(count as usize) {
        clients.push(SchedulerClient::new(
            connect(socket, nix::unistd::geteuid().is_root().then_some(uid)).await,
        ));
    }
    clients
}

/// Each has its own name, arguments and limit, and one of `shapes` shapes.
pub fn job(number: u64, shapes: u64) -> SubmitRequest {
    let shape = scatter(number) % shapes;
    let (cores, gpus, gib_per_core) =
        (1 << (shape % 5), [0, 1, 1, 2, 4][shape as usize / 5 % 5], 1 << (shape / 25));
    let prefer = if shape / 5 == 2 || gpus > 1 { "a100,t4" } else { "" };
    let variable = |at| format!("VARIABLE_{at}=/opt/software/version-{at}/bin").into_bytes();
    SubmitRequest {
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

/// The name by which the controller knows one of the [`users`].
pub fn user_name(index: u32) -> String {
    let own = nix::unistd::geteuid();
    if own.is_root() { FIRST_UID + index } else { own.as_raw() }.to_string()
}

/// Submits a job for each number, from each user in turn, and returns once all are acknowledged.
pub async fn submit_each(
    users: &[Client],
    numbers: Range<u64>,
    make: impl Fn(u64) -> SubmitRequest + Clone + Send + 'static,
) {
    let next = Arc::new(AtomicU64::new(numbers.start));
    let mut senders = tokio::task::JoinSet::new();
    for mut client in users.iter().cycle().take(IN_FLIGHT).cloned() {
        let next = next.clone();
        let make = make.clone();
        senders.spawn(async move {
            while let Some(number) =
                Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&it| it < numbers.end)
            {
                client.submit(make(number)).await.unwrap();
            }
        });
    }
    senders.join_all().await;
}

/// Makes advance reservations of an hour, each of eight cores on one of the first `nodes`, over the next days.
pub async fn reserve(socket: &Path, count: u64, nodes: u64) {
    let mut administrator = Client::new(connect(socket, None).await);
    for number in 0..count {
        let starts_after_ms =
            HOUR_MS * (1 + 6 * (number / nodes) as i64) + (scatter(number) as i64) % (5 * HOUR_MS);
        let request = proto::ReserveRequest {
            name: format!("class-{number}"),
            account: "teaching".into(),
            nodes: vec![format!("n{}", number % nodes)],
            millicores: Some(8000),
            start: Some(proto::When { when: Some(proto::when::When::AfterMs(starts_after_ms)) }),
            finish: Some(proto::reserve_request::Finish::DurationMs(HOUR_MS)),
            force: true,
            ..Default::default()
        };
        administrator.reserve(request).await.unwrap();
    }
}
