//! `scontrol`.

mod cluster_records;
mod job_records;
mod pairs;
mod reservations;
mod show;
mod update;

use std::ffi::OsString;

use super::getopt::{OptionTable, abbreviates, refuse, with_variables};
use super::ids::read_jobs;
use super::job_row::JobRow;
use super::rows::{self, Wanted};
use super::{Outcome, Quit, VERSION, connect, say};
use crate::model::{JobRef, quoted};
use crate::report::{save, write_out};
use crate::rpc::Client;
use crate::rpc::proto::{Action, GetJobRequest, JobState, UpdateJobRequest};
use pairs::Pairs;
pub use reservations::{for_job as reservation_for_job, state as reservation_state};

const OPTIONS: OptionTable = OptionTable {
    used: &[
        "a,all M,clusters|cluster= d,details federation F,future hide local o,oneliner Q,quiet sibling",
    ],
    harmless: "v,verbose",
    refused: &[
        refuse("json yaml", "as in Slurm 22.05, use `squeue --json` or `sinfo --json`"),
        refuse("u,uid=", "use sudo -u"),
    ],
    variables: "SLURM_CLUSTERS:clusters SCONTROL_ALL:all SCONTROL_FEDERATION:federation SCONTROL_FUTURE:future \
        SCONTROL_LOCAL:local SCONTROL_SIBLING:sibling",
};

/// The verbs that act on a list of jobs.
const ACTIONS: [(&str, Action); 8] = [
    ("hold", Action::Hold),
    ("uhold", Action::Hold),
    ("holdu", Action::Hold),
    ("release", Action::Release),
    ("requeue", Action::Requeue),
    ("requeuehold", Action::RequeueHeld),
    ("suspend", Action::Suspend),
    ("resume", Action::Resume),
];

/// Slurm's other verbs, with what to use in their place.
const REFUSED: [(&str, &str); 8] = [
    ("reconfigure", "edit the cluster file, and run `systemctl reload ttccd` or send ttccd HUP"),
    ("shutdown", "stop ttccd, with `systemctl stop ttccd` or TERM; jobs keep running"),
    ("reboot", "drain the node, and restart it once it is idle"),
    ("setdebug", "start ttccd with --verbose"),
    ("listpids", "use `sstat --allsteps --format JobID,Pids --jobs ID`"),
    ("notify", "send the job a signal, with `scancel --signal`"),
    ("wait_job", "leave it out, since a job's nodes are ready when it starts"),
    ("token", "leave it out, since the kernel tells ttcc who is calling"),
];

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (args, words) = with_variables(words, OPTIONS)?;
    let (verb, rest) = words.split_first().map_or(("", &[][..]), |(verb, rest)| (verb, rest));
    let is = |name, least| abbreviates(verb, name, least);
    if let Some(&(_, action)) = ACTIONS.iter().find(|(name, _)| is(name, 3)) {
        control(action, rest).await
    } else if is("show", 2) {
        show::run(&args, rest).await
    } else if is("update", 1) {
        update::run(rest).await
    } else if is("create", 2) {
        reservations::create(Pairs::read(rest)).await
    } else if is("delete", 3) {
        reservations::delete(Pairs::read(rest)).await
    } else if is("top", 3) {
        top(rest).await
    } else if is("write", 2) {
        write_script(rest).await
    } else if is("ping", 3) {
        connect().await?.config().await?;
        say(["Slurmctld(primary) at ttccd is UP".into()])
    } else if is("version", 4) {
        say([format!("slurm {VERSION}")])
    } else {
        let known = "use show, update, hold, release, requeue, requeuehold, suspend, resume, top, create, delete, write or ping";
        let remedy =
            REFUSED.iter().find(|(name, _)| is(name, 3)).map_or(known, |(_, remedy)| remedy);
        Err(Quit::error(format!("ttcc does not support {}: {remedy}", quoted(&words.join(" ")))))
    }
}

/// Each word is a list of ids, perhaps after `JobId=`, or else is `JobName=NAME`.
async fn jobs_named(client: &mut Client, words: &[String]) -> Outcome<Vec<JobRef>> {
    let mut ids = Vec::new();
    for word in words.iter().filter(|word| !word.eq_ignore_ascii_case("job")) {
        match word.split_once('=') {
            Some((key, name)) if key.to_lowercase().ends_with("name") => {
                let wanted = Wanted {
                    users: vec![client.config().await?.user],
                    names: vec![name.into()],
                    ..Wanted::default()
                };
                rows::for_each(client, &wanted, |row| ids.push(row.id)).await?;
            }
            Some((_, list)) => ids.extend(read_jobs([list])?),
            None => ids.extend(read_jobs([&**word])?),
        }
    }
    if ids.is_empty() {
        return Err(Quit::error("no job is named: give the id or the name of one of yours"));
    }
    Ok(ids)
}

/// As in Slurm, a job that is refused does not keep the rest from being acted on.
async fn control(action: Action, words: &[String]) -> Outcome {
    let mut client = connect().await?;
    let mut status = 0;
    for id in jobs_named(&mut client, words).await? {
        if let Err(why) = client.control(id, action).await {
            status = Quit::from(why).report();
        }
    }
    Quit::status(status.into())
}

/// Puts jobs first among their user's own, in the order given, by lowering their `nice`.
async fn top(words: &[String]) -> Outcome {
    let mut client = connect().await?;
    for id in jobs_named(&mut client, words).await?.into_iter().rev() {
        let job = client.job(id).await?.job.unwrap_or_default();
        if job.state() != JobState::Pending && job.array.is_none() {
            return Err(Quit::error(format!("job {id} is not waiting: name one that is")));
        }
        let mut lowest = job.nice();
        let note_nice = |row: JobRow| {
            if row.job.state() == JobState::Pending {
                lowest = lowest.min(row.job.nice());
            }
        };
        rows::for_each(
            &mut client,
            &Wanted { users: vec![job.user], ..Wanted::default() },
            note_nice,
        )
        .await?;
        let nice = Some(lowest.saturating_sub(1));
        client.update(UpdateJobRequest { id: id.to_string(), nice, ..Default::default() }).await?;
    }
    Ok(())
}

/// Absent if the job runs a command, and has no script.
pub async fn script_of(client: &mut Client, id: JobRef) -> Outcome<Option<Vec<u8>>> {
    let request = GetJobRequest { id: id.to_string(), with_script: true, ..Default::default() };
    Ok(client
        .find_by(request)
        .await?
        .ok_or_else(|| Quit::error("Invalid job id specified"))?
        .script)
}

/// `write batch_script ID [FILE]`, where the file `-` is standard output.
async fn write_script(words: &[String]) -> Outcome {
    let (id, file) = match words {
        [what, id, rest @ ..] if abbreviates(what, "batch_script", 5) => (id, rest.first()),
        _ => {
            return Err(Quit::error(
                "ttcc can write only `batch_script ID [FILE]`: the cluster file has the settings",
            ));
        }
    };
    let script = script_of(&mut connect().await?, id.parse()?).await?;
    let script = script
        .ok_or_else(|| Quit::error(format!("job {id} has no script: see `sacct -o SubmitLine`")))?;
    let path = file.cloned().unwrap_or(format!("slurm-{id}.sh"));
    if path == "-" {
        return Ok(write_out(|out| out.write_all(&script))?);
    }
    save(path.as_ref(), |out| out.write_all(&script))?;
    say([format!("batch script for job {id} written to {path}")])
}
