//! `ttctl logs`.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::time::Duration;

use super::{Failure, text};
use crate::model::{Invalid, JobRef, invalid, printable};
use crate::report::{print, remark, write_out};
use crate::rpc::{Client, proto};

const POLL_EVERY: Duration = Duration::from_millis(200);

/// Print what a job has written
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
        let tasks = text::tasks(if self.follow { &array.all } else { &array.started });
        if tasks.is_empty() {
            remark(not_started(&job));
        }
        for index in tasks {
            let task = JobRef { task: Some(index), ..self.id };
            print(format_args!("==> {task} <==\n"))?;
            self.one(&mut client, task).await?;
        }
        Ok(())
    }

    async fn one(&self, client: &mut Client, id: JobRef) -> Result<(), Failure> {
        let mut printed = 0;
        loop {
            // Asked before reading, so that the last read has all that an ended job wrote.
            let job = client.job(id).await?.job.unwrap_or_default();
            let files = job.files.as_ref().ok_or_else(|| {
                invalid!(
                    "job {id} has no output for you: it belongs to {}, or comes from a trace",
                    printable(&job.user)
                )
            })?;
            let path = if self.stderr { &files.error } else { &files.output };
            let (last, started) =
                (!self.follow || job.has_ended(), job.started_ms.is_some() || job.restarts > 0);
            match File::open(path) {
                // The file would be an earlier job's.
                _ if !started && last => remark(not_started(&job)),
                _ if !started => {}
                Ok(file) if !copy_from(&file, &mut printed)? => return Ok(()),
                Ok(_) => {}
                // Its supervisor has yet to create the file.
                Err(why) if why.kind() == io::ErrorKind::NotFound && !job.has_ended() => {}
                Err(why) => {
                    let remedy = job.reason.as_ref().map_or("look on its node".into(), |reason| {
                        format!("the job's reason: {reason}")
                    });
                    return Err(invalid!(
                        "cannot read {}: {why}; {}",
                        printable(path),
                        printable(&remedy)
                    )
                    .into());
                }
            }
            if last {
                return Ok(());
            }
            tokio::time::sleep(POLL_EVERY).await;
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

/// Prints the file from `printed` on. Returns whether anyone is still reading.
fn copy_from(mut file: &File, printed: &mut u64) -> Result<bool, Invalid> {
    let mut read = false;
    write_out(|out| {
        file.seek(SeekFrom::Start(*printed))?;
        *printed += io::copy(&mut file, out)?;
        out.flush().map(|()| read = true)
    })?;
    Ok(read)
}
