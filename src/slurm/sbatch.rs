//! `sbatch`.

use std::ffi::OsString;
use std::path::Path;

use super::getopt::{self, ParsedArgs, warn_once};
use super::job_options::{GROUPS, SBATCH};
use super::request::SlurmRequest;
use super::values::bad;
use super::{Outcome, Quit, command, say, time, warn};
use crate::cli::directives;
use crate::config::{decode, read_at_most, shown};
use crate::model::{Cores, JobRef, compress_hosts, printable, quoted};
use crate::report::remark;
use crate::rpc::proto::explain_request::Subject;
use crate::rpc::proto::{Job, JobState, ListJobsRequest, SubmitRequest};
use crate::rpc::{Client, MAX_SCRIPT_MIB};

const MAX_DIRECTIVES: usize = 1000;

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (line, mut words) = getopt::parse(words, SBATCH, true)?;
    let path = if words.is_empty() { None } else { Some(words.remove(0)) };
    let (script, name) = match (line.last("wrap"), &path) {
        (Some(_), Some(_)) => {
            return Err(Quit::error("Script arguments not permitted with --wrap option"));
        }
        (Some(command), None) => (
            format!("#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{command}\n").into(),
            "wrap".into(),
        ),
        (None, None) => (read_script("/dev/stdin".as_ref())?, "sbatch".into()),
        (None, Some(path)) => (
            read_script(path.as_ref())?,
            Path::new(path).file_name().unwrap_or(path).to_string_lossy(),
        ),
    };
    // The text of --wrap is a command, even if it looks like a directive.
    let header = if line.has("wrap") { &[][..] } else { &script };
    let args = read_directives(header)?
        .overridden_by(SBATCH.read_variables(SBATCH.variables)?, GROUPS)
        .overridden_by(line, GROUPS);
    check_pbs(header, &args)?;
    let ours = directives::read(&name, header, &["#TTCC"]).map_err(|why| Quit::with(255, why))?;
    let (mut client, mut request) = SlurmRequest::read(&args, ours)?
        .connect_and_build(&args, Some(script), words, &name)
        .await?;

    if args.last("kill-on-invalid-dep") == Some("no") {
        warn_once("kill-on-invalid-dep");
    }
    // The later of --requeue and --no-requeue wins. With neither, the job may be requeued.
    let last_choice = args.0.iter().rev().find(|(name, _)| name.ends_with("requeue"));
    request.requeue = last_choice.is_none_or(|(name, _)| *name == "requeue");
    request.no_requeue = last_choice.map_or(request.no_requeue, |_| !request.requeue);
    let program = request.program.get_or_insert_default();
    program.output.get_or_insert(
        if request.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" }.into(),
    );
    program.append = appends(&args)?.unwrap_or(false);
    program.input = args.last("input").map(String::from);
    program.environment.push(b"ENVIRONMENT=BATCH".into());
    let script_path = path.and_then(|path| std::path::absolute(path).ok());
    program.slurm.get_or_insert_default().command =
        script_path.map(|path| shown(&path)).unwrap_or_default();
    if args.has("test-only") {
        return test_only(&mut client, request).await;
    }

    let reply = client
        .submit(request)
        .await
        .map_err(|why| Quit::error(format!("Batch job submission failed: {why}")))?;
    for warning in &reply.warnings {
        warn(warning);
    }
    if !args.has("quiet") {
        if args.has("parsable") {
            say([reply.id.clone()])?;
        } else {
            say([format!("Submitted batch job {}", reply.id)])?;
        }
    }
    if args.has("wait") { wait(&mut client, reply.id.parse()?).await } else { Ok(()) }
}

/// Says when the job would start, and submits nothing. As in Slurm, that goes to standard error.
pub async fn test_only(client: &mut Client, request: SubmitRequest) -> Outcome {
    let cpus = request.resources.as_ref().map_or(1, |asked| {
        asked.millicores.unwrap_or(Cores::ONE.0).div_ceil(Cores::ONE.0) * u64::from(asked.nodes)
    });
    let answer = client
        .explain(Subject::DryRun(request))
        .await
        .map_err(|why| Quit::error(format!("allocation failure: {why}")))?;
    for warning in &answer.warnings {
        warn(warning);
    }
    let job = answer.job.unwrap_or_default();
    let nodes = if answer.expected_nodes.is_empty() {
        "(null)".into()
    } else {
        compress_hosts(answer.expected_nodes.iter().map(String::as_str))
    };
    remark(format_args!(
        "{}: Job {} to start at {} using {cpus} processors on nodes {nodes} in partition {}",
        command(),
        job.id,
        time::moment(job.started_ms.or(job.expected_start_ms), "Unknown"),
        printable(&job.partition)
    ));
    Ok(())
}

/// Whether `--open-mode` asks to append, if it was given.
pub fn appends(args: &ParsedArgs) -> Outcome<Option<bool>> {
    args.read("open-mode", |name, text| match text.chars().next() {
        Some('a' | 'A') => Ok(true),
        Some('t' | 'T') => Ok(false),
        _ => Err(bad(name, text, "append or truncate")),
    })
}

fn read_script(path: &Path) -> Outcome<Vec<u8>> {
    let unreadable = |why| Quit::error(format!("Unable to open file {}: {why}", shown(path)));
    let script = directives::mend(read_at_most(path, MAX_SCRIPT_MIB).map_err(unreadable)?);
    if script.trim_ascii().is_empty() {
        return Err(Quit::error("Batch script is empty!"));
    } else if !script.starts_with(b"#!") {
        return Err(Quit::error(
            "This does not look like a batch script: start it with #! and an interpreter, as in #!/bin/sh",
        ));
    }
    Ok(script)
}

/// What follows `mark` on each line that starts with it, before the first command.
fn marked<'a>(script: &'a [u8], mark: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let lines = script.split(|&byte| byte == b'\n');
    let header =
        lines.take_while(|line| line.trim_ascii().first().is_none_or(|&first| first == b'#'));
    header.filter_map(|line| line.strip_prefix(mark.as_bytes()))
}

fn read_directives(script: &[u8]) -> Outcome<ParsedArgs> {
    let mut words = Vec::new();
    for (count, line) in marked(script, "#SBATCH").map(decode).enumerate() {
        let unusable = || {
            Quit::with(
                255,
                format!(
                    "cannot read #SBATCH{}: close its quotes, and use at most {MAX_DIRECTIVES} such lines",
                    printable(&line)
                ),
            )
        };
        let split = shlex::split(&line).filter(|_| count < MAX_DIRECTIVES).ok_or_else(unusable)?;
        words.extend(split.into_iter().map(OsString::from));
    }
    let (args, rest) = getopt::parse(words, SBATCH, true)?;
    match rest.first() {
        Some(word) if word == "hetjob" => {
            Err(Quit::error("ttcc has no heterogeneous jobs: submit each part by itself"))
        }
        Some(word) => Err(Quit::with(
            255,
            format!("Invalid directive found in batch script: {}", quoted(&word.to_string_lossy())),
        )),
        None => Ok(args),
    }
}

fn check_pbs(script: &[u8], args: &ParsedArgs) -> Outcome {
    if marked(script, "#PBS").next().is_some() && !args.has("ignore-pbs") {
        return Err(Quit::error(
            "ttcc does not read #PBS lines: write them as #SBATCH, or give --ignore-pbs",
        ));
    }
    Ok(())
}

/// Waits for the job, and exits with its status, or with the highest among an array's tasks.
async fn wait(client: &mut Client, id: JobRef) -> Outcome {
    let job = client.wait(id).await?.job.unwrap_or_default();
    let status =
        |job: &Job| job.exit_code.unwrap_or(0).max(i32::from(job.state() != JobState::Completed));
    let mut worst = status(&job);
    if job.array.is_some() {
        let tasks = ListJobsRequest { all: true, array: job.number, ..Default::default() };
        client
            .each_page(tasks, |page| worst = page.jobs.iter().map(status).fold(worst, i32::max))
            .await?;
    }
    Quit::status(worst)
}
