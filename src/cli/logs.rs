//! `ttctl logs`.

use std::io::{self, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use super::Failure;
use crate::config::paths::open_plain_file;
use crate::model::{Invalid, JobRef, invalid, printable};
use crate::report::{job, print, remark, write_out};
use crate::rpc::proto::{self, frame::Frame, target::What};
use crate::rpc::{Client, ClientError};

/// The pause between two reads. A node waits for more output before it answers, so an idle job is seldom asked.
const POLL_EVERY: Duration = Duration::from_millis(300);
const POLL_WAITING_JOB_EVERY: Duration = Duration::from_secs(1);

/// Says how an attempt to print a job's output file ended.
#[derive(PartialEq)]
enum CopyResult {
    All,
    NoFile,
    /// Nobody is reading any more.
    Unwanted,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ttctl logs 12\n  ttctl logs -f 12_3")]
pub struct Logs {
    /// Keep printing until the job has ended
    #[arg(long, short)]
    follow: bool,
    /// Print the file given to --error
    #[arg(long)]
    stderr: bool,
    /// 12, or 12_3 for a task; an array's id prints each of its tasks
    id: JobRef,
}

impl Logs {
    pub(super) async fn run(self, mut client: Client) -> Result<(), Failure> {
        let job = client.job(self.id).await?.job.unwrap_or_default();
        let Some(array) = &job.array else { return self.one(&mut client, self.id).await };
        let tasks = job::tasks(if self.follow { &array.all } else { &array.started });
        if tasks.is_empty() {
            remark(not_started(&job));
        }
        let mut outcome = Ok(());
        for index in tasks {
            let task = JobRef { task: Some(index), ..self.id };
            print(format_args!("==> {task} <==\n"))?;
            match self.one(&mut client, task).await {
                Err(why @ (Failure::Invalid(_) | Failure::Client(ClientError::Refused(_)))) => {
                    remark(format_args!("ttctl: {why}"));
                    outcome = Err(Failure::Reported);
                }
                other => other?,
            }
        }
        outcome
    }

    async fn one(&self, client: &mut Client, id: JobRef) -> Result<(), Failure> {
        let mut printed = 0;
        let mut watcher = client.clone();
        let mut end = std::pin::pin!(watcher.wait(id));
        let mut has_seen_end = false;
        loop {
            // The state is fetched first, so that the last read has all that an ended job wrote.
            let job = client.job(id).await?.job.unwrap_or_default();
            let Some(files) = &job.files else {
                // Asking for the log gets the controller's own reason why there is none to see.
                client.connect_to(id, What::Log(Default::default())).await?;
                return Err(invalid!("job {id} has no output file").into());
            };
            let path = if self.stderr { &files.error } else { &files.output };
            let last = !self.follow || job.has_ended();
            let started = job.started_ms.is_some() || job.restarts > 0;
            let waits = !last && !has_seen_end;
            let copied = if started {
                tokio::select! {
                    copied = self.copy(client, id, path, waits, &mut printed) => copied?,
                    _ = &mut end, if waits => {
                        has_seen_end = true;
                        continue;
                    }
                }
            } else {
                // Any file at that path would be an earlier job's.
                if last {
                    remark(not_started(&job));
                }
                CopyResult::All
            };
            match copied {
                CopyResult::Unwanted => return Ok(()),
                // While it runs, its supervisor may have yet to create the file.
                CopyResult::NoFile if job.has_ended() => {
                    let reason =
                        job.reason.as_ref().map_or("it has been moved or deleted".into(), |why| {
                            format!("the job's reason: {why}")
                        });
                    return Err(invalid!(
                        "there is no file {}; {}",
                        printable(path),
                        printable(&reason)
                    )
                    .into());
                }
                CopyResult::NoFile | CopyResult::All => {}
            }
            if last {
                return Ok(());
            }
            tokio::time::sleep(if started { POLL_EVERY } else { POLL_WAITING_JOB_EVERY }).await;
        }
    }

    /// Prints the file from offset `printed` on, as the job's node has it. If the node cannot be
    /// reached, it tries the same path here, since the file system may be shared.
    async fn copy(
        &self,
        client: &mut Client,
        id: JobRef,
        path: &str,
        wait: bool,
        printed: &mut u64,
    ) -> Result<CopyResult, Failure> {
        let what = What::Log(proto::ReadLog { error: self.stderr, offset: *printed, wait });
        let mut tunnel = match client.connect_to(id, what).await {
            Ok(tunnel) => tunnel,
            Err(why) => {
                let mut file = open_plain_file(Path::new(path)).map_err(|_| why)?;
                return Ok(show(|out| {
                    file.seek(SeekFrom::Start(*printed))?;
                    *printed += io::copy(&mut file, out)?;
                    Ok(())
                })?);
            }
        };
        loop {
            match client.frame(&mut tunnel.from_job).await? {
                Frame::Data(bytes)
                    if show(|out| out.write_all(&bytes))? == CopyResult::Unwanted =>
                {
                    return Ok(CopyResult::Unwanted);
                }
                Frame::Data(bytes) => *printed += bytes.len() as u64,
                Frame::Exit(status) => {
                    return Ok(if status == 0 { CopyResult::All } else { CopyResult::NoFile });
                }
                _ => {}
            }
        }
    }
}

fn not_started(job: &proto::Job) -> String {
    format!(
        "ttctl: job {} has no output, since it has not run: {}",
        job.id,
        printable(job.reason())
    )
}

fn show(write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> Result<CopyResult, Invalid> {
    let mut copied = CopyResult::Unwanted;
    write_out(|out| {
        write(out)?;
        out.flush()?;
        copied = CopyResult::All;
        Ok(())
    })?;
    Ok(copied)
}
