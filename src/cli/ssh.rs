//! Reaching a shell in one's own job with `ssh`, and so with an editor.
//!
//! `ssh` runs `ttctl ssh-proxy`, which starts an `sshd` inside the job, as its user, on the proxy's own
//! standard streams. No port is opened. The controller has already checked who is calling, so the keys
//! prove nothing more, and exist only because the protocol needs them.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Failure, run};
use crate::config::shown;
use crate::model::{Invalid, JobRef, invalid, printable, quoted};
use crate::report::{print, print_json};
use crate::rpc::Client;
use crate::rpc::proto::{JobState, ListJobsRequest};

const HOST_PREFIX: &str = "ttcc-";
const SSHD_SCRIPT: &str = include_str!("sshd.sh");

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ttctl ssh-config >>~/.ssh/config && ssh ttcc-12
  ssh login ttctl ssh-config --via login >>~/.ssh/config      # on your laptop")]
pub struct SshConfig {
    /// For another machine, which reaches this one as `ssh HOST`
    #[arg(long, value_name = "HOST")]
    via: Option<String>,
}

impl SshConfig {
    pub fn run(self, server: Option<&Path>, as_json: bool) -> Result<(), Failure> {
        let mut lines = vec![
            format!("User \"{}\"", super::own_name()?),
            format!("ProxyCommand {}", self.proxy_command(server)?),
        ];
        // Someone who comes through another host has a key already, and any key will do.
        if self.via.is_none() {
            lines.push(format!("IdentityFile \"{}\"", ssh_text(&throwaway_key()?)?));
        }
        // Each connection meets a new host key.
        lines.extend(
            ["StrictHostKeyChecking no", "UserKnownHostsFile /dev/null", "LogLevel ERROR"]
                .map(String::from),
        );
        let config = format!("Host {HOST_PREFIX}*\n    {}\n", lines.join("\n    "));
        if as_json {
            print_json(&serde_json::json!({ "config": config }))?;
        } else {
            print(config)?;
        }
        Ok(())
    }

    fn proxy_command(&self, server: Option<&Path>) -> Result<String, Invalid> {
        let ttctl =
            std::env::current_exe().map_err(|why| invalid!("cannot find ttctl itself: {why}"))?;
        let mut words = vec![ssh_text(&ttctl)?];
        if let Some(socket) = server {
            words.extend([
                "--server".into(),
                ssh_text(&std::path::absolute(socket).unwrap_or(socket.into()))?,
            ]);
        }
        words.push("ssh-proxy".into());
        let mut command = shell_words(&words)?;
        if let Some(host) = &self.via {
            let host = ssh_text(host.as_ref())?;
            command = shell_words(&["ssh".into(), "-T".into(), "--".into(), host, command])?;
        }
        Ok(command + " %n")
    }
}

fn shell_words(words: &[String]) -> Result<String, Invalid> {
    shlex::try_join(words.iter().map(String::as_str))
        .map_err(|why| invalid!("cannot quote a command: {why}"))
}

/// A path as it can stand in ssh's configuration, where `%` starts a token.
fn ssh_text(path: &Path) -> Result<String, Invalid> {
    let text = path.to_str().filter(|text| !text.contains(|c: char| c.is_control() || c == '"'));
    let text = text.ok_or_else(|| invalid!("ssh cannot be told of {}: rename it", shown(path)))?;
    Ok(text.replace('%', "%%"))
}

/// Makes the key if there is none yet. It opens nothing, since no `authorized_keys` lists it.
fn throwaway_key() -> Result<PathBuf, Invalid> {
    let home =
        std::env::home_dir().ok_or_else(|| invalid!("you have no home directory: set HOME"))?;
    let dir = home.join(".ssh");
    let key = dir.join("ttcc_ed25519");
    if !key.exists() {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir).and_then(|()| {
            Command::new("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(&key)
                .status()
        });
        if !made.is_ok_and(|status| status.success()) {
            return Err(invalid!(
                "cannot make the key {}: check that ssh-keygen is installed, and may write there",
                shown(&key)
            ));
        }
    }
    Ok(key)
}

/// Serves `ssh` on the standard streams. `host` is `ttcc-ID` or `ttcc-NAME`.
pub async fn proxy(mut client: Client, host: &str) -> Result<(), Failure> {
    let user = client.config().await?.user;
    let wanted = host.strip_prefix(HOST_PREFIX).unwrap_or(host);
    let id = match wanted.parse() {
        Ok(id) => id,
        Err(_) => find_by_name(&mut client, wanted, &user).await?,
    };
    // An administrator may enter any job with `ttctl run --job`, but should not by a slip of an editor.
    let owner = client.job(id).await?.job.unwrap_or_default().user;
    if owner != user {
        return Err(invalid!(
            "job {id} is {}'s: ssh reaches only your own jobs",
            printable(&owner)
        )
        .into());
    }
    run::wait_for_start(&mut client, id, "ttctl").await?;
    let command = ["/bin/sh", "-c", SSHD_SCRIPT].map(Vec::from).into();
    run::exit_with(run::attach(&mut client, id, command, None).await?)
}

/// The user's latest job of that name which is running or, if none is, which is waiting.
async fn find_by_name(client: &mut Client, name: &str, user: &str) -> Result<JobRef, Failure> {
    let own = client
        .some_jobs(ListJobsRequest { users: vec![user.into()], ..Default::default() })
        .await?;
    let named = own.jobs.iter().filter(|job| job.name == name && job.array.is_none());
    let job = named.max_by_key(|job| job.state() == JobState::Running).ok_or_else(|| {
        invalid!(
            "you have no job named {} that is running or waiting: see `ttctl queue`",
            quoted(name)
        )
    })?;
    Ok(job.id.parse()?)
}
