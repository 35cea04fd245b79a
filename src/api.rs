//! The library's public face. It is small because every item is a promise.

use std::ffi::OsStr;
use std::path::Path;

use crate::replay::{Estimates, Scenario};
use crate::rpc::{self, proto};
use crate::stats::Summary;
use crate::trace::{ReadOptions, Trace, load_cluster};

/// Why something was refused or failed. Its text gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

fn error(why: impl ToString) -> Error {
    Error(why.to_string())
}

/// A trace and a cluster, ready to be run under any policy, as `ttccd --virtual-clock` does.
///
/// ```
/// # use std::path::Path;
/// let replay = ttcc::Replay::load(
///     Path::new("examples/traces/lab-day.csv"),
///     Some(Path::new("examples/lab.toml")),
/// )?;
/// assert!(replay.run("ttcc")?.mean_wait < replay.run("fcfs")?.mean_wait);
/// # Ok::<(), ttcc::Error>(())
/// ```
pub struct Replay(Scenario);

impl Replay {
    /// Without a cluster file, the cluster is sized to the trace.
    pub fn load(trace: &Path, cluster_file: Option<&Path>) -> Result<Self, Error> {
        let load = || {
            let file = cluster_file.map(load_cluster).transpose()?.unwrap_or_default();
            Scenario::new(
                Trace::load(trace, &ReadOptions::default())?,
                file,
                None,
                Estimates::Limit,
            )
        };
        load().map(|(scenario, _)| Self(scenario)).map_err(error)
    }

    /// Replays the whole trace under the policy of that name.
    pub fn run(&self, policy: &str) -> Result<Summary, Error> {
        Ok(self.0.run(policy.parse().map_err(error)?, false, |_| {}).summary)
    }
}

/// A connection to a controller. It needs a tokio runtime.
///
/// ```no_run
/// # async fn example() -> Result<(), ttcc::Error> {
/// let mut client = ttcc::Client::connect(None).await?;
/// let id = client.submit(["--gpus", "1", "--", "python3", "train.py"]).await?;
/// assert_eq!(client.wait(&id).await?, "COMPLETED");
/// # Ok(())
/// # }
/// ```
pub struct Client(rpc::Client);

impl Client {
    /// Connects to `socket`, or else to the default sockets.
    pub async fn connect(socket: Option<&Path>) -> Result<Self, Error> {
        rpc::Client::connect(socket).await.map(Self).map_err(error)
    }

    /// Takes the arguments of `ttctl submit`, and returns the job's id.
    pub async fn submit(
        &mut self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<String, Error> {
        let words: Vec<_> = arguments.into_iter().map(|word| word.as_ref().to_owned()).collect();
        let request = crate::cli::submission(&words).map_err(error)?;
        Ok(self.0.submit(request).await.map_err(error)?.id)
    }

    /// The job's state, as in `RUNNING`.
    pub async fn state(&mut self, id: &str) -> Result<String, Error> {
        self.0.job(id.parse().map_err(error)?).await.map(state_name).map_err(error)
    }

    /// The job's state once it has ended, as in `COMPLETED`.
    pub async fn wait(&mut self, id: &str) -> Result<String, Error> {
        self.0.wait(id.parse().map_err(error)?).await.map(state_name).map_err(error)
    }

    /// Cancels a job, or every task of an array.
    pub async fn cancel(&mut self, id: &str) -> Result<(), Error> {
        self.0.control(id.parse().map_err(error)?, proto::Action::Cancel).await.map_err(error)
    }
}

fn state_name(reply: proto::JobReply) -> String {
    reply.job.unwrap_or_default().state_name().into()
}
