//! A real etcd of three members, on the loopback of the test's own network.

use std::process::Command;

use crate::harness::{Daemon, Lab, run, until};

pub const MEMBERS: usize = 3;

/// Makes `ca.pem`, and a certificate and key each for `etcd` and `ttccd`, as the manual does.
const CERTIFICATES: &str = r#"
set -e
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
$new -subj /CN=etcd-ca -keyout ca.key -out ca.pem
for name in etcd ttccd; do
    $new -subj /CN=$name -CA ca.pem -CAkey ca.key -keyout $name.key -out $name.pem \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
done
"#;

pub struct Etcd {
    members: [Option<Daemon>; MEMBERS],
    options: Vec<String>,
    /// Holds its data, its certificates and its log.
    files: Lab,
}

fn client_url(member: usize) -> String {
    format!("https://127.0.0.1:{}", 2401 + member)
}

fn peer_url(member: usize) -> String {
    format!("http://127.0.0.1:{}", 2411 + member)
}

fn client_urls() -> String {
    (0..MEMBERS).map(client_url).collect::<Vec<_>>().join(",")
}

impl Etcd {
    /// It takes only clients that have a certificate.
    pub fn start(options: &[&str]) -> Self {
        let files = Lab::empty();
        run(files.command("sh").args(["-c", CERTIFICATES])).ok();
        let options = options.iter().map(|&option| option.into()).collect();
        let mut etcd = Self { members: Default::default(), options, files };
        etcd.start_the_dead();
        etcd
    }

    /// Starts each member that is not running, and waits for all to be healthy.
    pub fn start_the_dead(&mut self) {
        for member in 0..MEMBERS {
            if self.members[member].is_none() {
                self.members[member] = Some(self.spawn(member));
            }
        }
        until("etcd is healthy", || run(&mut self.etcdctl("endpoint health")).code == Some(0));
    }

    fn spawn(&self, member: usize) -> Daemon {
        let all = (0..MEMBERS).map(|other| format!("m{other}={}", peer_url(other)));
        let words = format!(
            "--name m{member} --data-dir m{member} --logger zap --log-level error --pre-vote \
             --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster {all} \
             --client-cert-auth --trusted-ca-file ca.pem --cert-file etcd.pem --key-file etcd.key",
            client = client_url(member),
            peer = peer_url(member),
            all = all.collect::<Vec<_>>().join(",")
        );
        self.files.spawn(self.files.command("etcd").args(words.split(' ')).args(&self.options))
    }

    pub fn kill(&mut self, member: usize) {
        self.members[member] = None;
    }

    /// The member that leads etcd itself.
    pub fn leader(&self) -> usize {
        let all = run(&mut self.etcdctl("endpoint status -w json")).json();
        let leads =
            |it: &&serde_json::Value| it["Status"]["leader"] == it["Status"]["header"]["member_id"];
        let leader = all.as_array().unwrap().iter().find(leads).unwrap();
        (0..MEMBERS).find(|&member| leader["Endpoint"] == client_url(member)).unwrap()
    }

    pub fn etcdctl(&self, words: &str) -> Command {
        let mut command = self.files.command("etcdctl");
        command.args(["--endpoints", &client_urls()]);
        command.args("--cacert ca.pem --cert ttccd.pem --key ttccd.key".split(' '));
        command.args(words.split(' '));
        command
    }

    /// The options with which a controller uses it.
    pub fn options_for_ttccd(&self) -> Vec<String> {
        let path = |name| self.files.path(name).display().to_string();
        vec![
            format!("--etcd={}", client_urls()),
            format!("--etcd-ca={}", path("ca.pem")),
            format!("--etcd-cert={}", path("ttccd.pem")),
            format!("--etcd-key={}", path("ttccd.key")),
        ]
    }
}
