//! Ten thousand agents over TLS, each with a running job, through a restart of the controller.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rcgen::KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::Channel;

use crate::agents::{Event, serve};
use crate::clients::{channel_over, submit_each, users};
use crate::daemon::Daemon;
use crate::measure::{Target, cpu_seconds, report, run};
use crate::proto::agents_client::AgentsClient;
use crate::proto::{JoinRequest, SubmitRequest};
use crate::site::small_job;

const AGENTS: usize = 10_000;
/// How many join at once. They all come back at once.
const JOINING: usize = 100;
const PATIENCE: Duration = Duration::from_secs(300);
/// Longer than the silence after which a node gets no new work.
const WATCHED_TIME: Duration = Duration::from_secs(30);
/// These are as in `ttagent`.
const HANDSHAKE_TIME: Duration = Duration::from_secs(20);
const RETRY_PAUSE_STEP: Duration = Duration::from_millis(100);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// The benchmark has started the controller itself, and measures only that side of the handshake.
#[derive(Debug)]
struct OurOwnController;

impl ServerCertVerifier for OurOwnController {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}

#[expect(deprecated, reason = "ring is the one provider that is built")]
fn tls_builder() -> rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert> {
    ClientConfig::builder().dangerous().with_custom_certificate_verifier(Arc::new(OurOwnController))
}

async fn dial(address: SocketAddr, mut config: ClientConfig) -> Option<Channel> {
    config.alpn_protocols = vec![b"h2".into()];
    let connect = async {
        let stream = TcpStream::connect(address).await.ok()?;
        stream.set_nodelay(true).ok()?;
        let name = ServerName::try_from("ttccd").unwrap();
        channel_over(TlsConnector::from(Arc::new(config)).connect(name, stream).await.ok()?)
            .await
            .ok()
    };
    tokio::time::timeout(HANDSHAKE_TIME, connect).await.ok()?
}

/// Returns the settings with which the node then shows its certificate.
async fn join(address: SocketAddr, token: String, node: usize) -> ClientConfig {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let request = JoinRequest {
        token,
        node: format!("n{node}"),
        public_key: key.public_key_raw().into(),
        ..Default::default()
    };
    let channel = dial(address, tls_builder().with_no_client_auth()).await.unwrap();
    let certificate =
        AgentsClient::new(channel).join(request).await.unwrap().into_inner().certificate;
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    tls_builder().with_client_auth_cert(vec![certificate.into()], key.into()).unwrap()
}

/// Dials again whenever its stream ends, and remembers what it has been given.
async fn stay_attached(address: SocketAddr, config: ClientConfig, node: usize) {
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let mut failures = 0u32;
    loop {
        let given = attempts.clone();
        let remember = move |event| {
            if let Event::Launched(job) = event {
                given.lock().unwrap().push(job.attempt);
            }
        };
        let known = attempts.lock().unwrap().clone();
        if let Some(channel) = dial(address, config.clone()).await
            && let Ok(session) = serve(channel, node, known, remember).await
        {
            failures = 0;
            _ = session.await;
        }
        failures += 1;
        tokio::time::sleep((RETRY_PAUSE_STEP * failures.div_ceil(5)).min(MAX_RETRY_PAUSE)).await;
    }
}

fn count(daemon: &Daemon, words: &str, state: &str) -> usize {
    let listed: Vec<serde_json::Value> =
        serde_json::from_str(&run(&mut daemon.ttctl(words))).unwrap();
    listed.iter().filter(|each| each["state"] == state).count()
}

fn await_all(daemon: &Daemon, words: &str, state: &str) {
    let began = Instant::now();
    while count(daemon, words, state) < AGENTS {
        assert!(began.elapsed() < PATIENCE, "not all of `{words}` became {state}");
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn whole_node_job(number: u64) -> SubmitRequest {
    let mut job = small_job(number);
    job.resources.get_or_insert_default().millicores = Some(32_000);
    job
}

pub fn measure() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let cluster = format!("[scheduler]\ntrusted_nodes = ['n[0-{}]']\n", AGENTS - 1);
    let mut daemon = Daemon::start(&cluster, &["--no-agent", "--listen", &address.to_string()]);
    let token: serde_json::Value =
        serde_json::from_str(&run(&mut daemon.ttctl("token --json"))).unwrap();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();

    let began = Instant::now();
    for group in Vec::from_iter(0..AGENTS).chunks(JOINING) {
        let start =
            |&node| runtime.spawn(join(address, token["token"].as_str().unwrap().into(), node));
        for (joining, &node) in Vec::from_iter(group.iter().map(start)).into_iter().zip(group) {
            runtime.spawn(stay_attached(address, runtime.block_on(joining).unwrap(), node));
        }
    }
    await_all(&daemon, "nodes --json", "UP");
    report(
        "Until 10,000 nodes have joined and are up (s)",
        began.elapsed().as_secs_f64(),
        Target::None,
    );
    runtime.block_on(async {
        submit_each(&users(&daemon.socket(), 1).await, 0..AGENTS as u64, whole_node_job).await
    });
    await_all(&daemon, "queue --json", "RUNNING");
    // A launch is sent after its commit, so a job is listed as running just before its agent has it.
    std::thread::sleep(Duration::from_secs(2));

    daemon.kill();
    let began = Instant::now();
    daemon.start_again();
    await_all(&daemon, "nodes --json", "UP");
    report("From kill -9 until all are up again (s)", began.elapsed().as_secs_f64(), Target::None);
    let used = cpu_seconds(daemon.pid());
    std::thread::sleep(WATCHED_TIME);
    let share = (cpu_seconds(daemon.pid()) - used) / WATCHED_TIME.as_secs_f64();
    report(
        "The controller, with only heartbeats to hear (% of a core)",
        100.0 * share,
        Target::None,
    );
    report("Its memory (MiB)", daemon.resident_mib(), Target::None);

    let log = daemon.log();
    let doubted = ["fallen silent", "was silent", "its agent has gone"]
        .map(|words| log.matches(words).count());
    report(
        "Times that a node was taken for silent or lost",
        doubted.iter().sum::<usize>() as f64,
        Target::Under(1.0),
    );
    report(
        "Jobs that no longer run",
        (AGENTS - count(&daemon, "queue --json", "RUNNING")) as f64,
        Target::Under(1.0),
    );
}
