//! `ttctl submit`: a command line, a script and this process's surroundings become a request.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::Parser;

use super::options::Options;
use super::{Failure, directives};
use crate::config::{read_at_most, shown};
use crate::model::{Invalid, TASKS_ASKED, invalid, name_of_command};
use crate::rpc::{MAX_SCRIPT_MIB, check_program, proto};

#[derive(Parser)]
#[command(
    args_override_self = true,
    override_usage = "ttctl submit [OPTIONS] SCRIPT [ARG]...\n       ttctl submit [OPTIONS] -- COMMAND [ARG]...",
    after_help = "Examples:
  ttctl submit --gpus 1 --prefer h100,a100 --time 2h train.sh --epochs 10
  ttctl submit --cpus 4 --mem 8G -- python3 analyse.py 'two words'
  ttctl submit --array 1-100%10 --dependency afterok:12 sweep.sh"
)]
pub struct Submit {
    #[command(flatten)]
    options: Options,
    /// Submit nothing, and say when it would start and why, as `ttctl why` does
    #[arg(long)]
    pub(super) dry_run: bool,
    /// A script, which is copied now; or after --, a command, which runs with no shell
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT")]
    words: Vec<OsString>,
}

/// The request that `ttctl submit` would send, given these arguments.
pub fn submission(arguments: &[OsString]) -> Result<proto::SubmitRequest, Invalid> {
    let line: Vec<_> =
        [OsString::from("submit")].into_iter().chain(arguments.iter().cloned()).collect();
    let submit = Submit::try_parse_from(&line).map_err(|why| Invalid(why.to_string()))?;
    if submit.dry_run {
        return Err(invalid!("--dry-run is only for ttctl: leave it out"));
    }
    submit.request(&line).map_err(|why| Invalid(why.to_string()))
}

impl Submit {
    /// `line` is the whole command line, which alone shows whether a `--` came first.
    pub(super) fn request(self, line: &[OsString]) -> Result<proto::SubmitRequest, Failure> {
        let Self { options, words, .. } = self;
        let is_command = line.iter().rev().nth(words.len()).is_some_and(|word| word == "--");
        Self::of(options, words, is_command)
    }

    pub(super) fn of(
        options: Options,
        mut words: Vec<OsString>,
        is_command: bool,
    ) -> Result<proto::SubmitRequest, Failure> {
        let here = current_directory()?;
        let first = PathBuf::from(&words[0]);
        let script = if is_command { None } else { read_script(&first)? };
        let options = match &script {
            Some(script) => options.over(
                directives::read(&shown(&first), script, &["#TTCC", "#SBATCH"])
                    .map_err(Failure::Usage)?,
            ),
            None => options,
        };
        if script.is_some() {
            // The script travels as text, so only its arguments remain.
            words.remove(0);
        } else if !is_command {
            // A compiled program runs from where it is.
            words[0] = here.join(&first).into();
        }
        let name = if is_command {
            name_of_command(&first.to_string_lossy()).into()
        } else {
            first.file_name().unwrap_or(first.as_os_str()).to_string_lossy().into_owned()
        };
        let tasks = options.tasks_per_node.map(|count| format!("{TASKS_ASKED}{count}"));
        let mut request = Self::assemble(options, script, words, &name)?;
        let environment = &mut request.program.get_or_insert_default().environment;
        environment.retain(|variable| !variable.starts_with(TASKS_ASKED.as_bytes()));
        environment.extend(tasks.map(String::into_bytes));
        Ok(request)
    }

    /// Builds the request from its parts and this process's surroundings. The job is called `name`
    /// unless the options name it.
    pub fn assemble(
        options: Options,
        script: Option<Vec<u8>>,
        words: Vec<OsString>,
        name: &str,
    ) -> Result<proto::SubmitRequest, Failure> {
        let here = current_directory()?;
        let directory = options
            .chdir
            .as_ref()
            .map_or(here.clone(), |dir| here.join(dir).components().collect());
        let variable = |(name, value): (OsString, OsString)| {
            [name.as_bytes(), b"=", value.as_bytes()].concat()
        };
        let limits = options.propagate.clone().unwrap_or_default().variable();
        let program = proto::Program {
            script,
            arguments: words.into_iter().map(OsString::into_vec).collect(),
            environment: std::env::vars_os().map(variable).chain([limits.into_bytes()]).collect(),
            directory: utf8(&directory)?,
            submit_directory: utf8(&here)?,
            output: options.output.clone(),
            error: options.error.clone(),
            umask: umask(),
            warning: options.signal.map(Into::into),
            mail: options.mail(),
            ..Default::default()
        };
        check_program(&program)?;
        Ok(proto::SubmitRequest {
            token: Vec::new(),
            name: options
                .name
                .as_deref()
                .map_or_else(|| name.chars().take(255).collect(), String::from),
            resources: Some((&options.resources().map_err(Failure::Usage)?).into()),
            program: Some(program),
            time_limit_ms: options.time.map(|limit| limit.0.unwrap_or_default().0),
            qos: options.qos.as_deref().map(String::from),
            account: options.account.as_deref().map(String::from),
            deadline: options.deadline,
            begin: options.begin,
            array: options.array,
            dependency: options.dependency,
            hold: options.hold,
            requeue: options.requeue,
            slowdown: options.slowdown,
            ..proto::SubmitRequest::with_options(&options.job)
        })
    }
}

/// Reads a script, from standard input if `path` is `-`. Returns `None` for a compiled program.
fn read_script(path: &Path) -> Result<Option<Vec<u8>>, Invalid> {
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let name = shown(path);
    match read_at_most(source, MAX_SCRIPT_MIB) {
        Ok(bytes) if directives::is_binary(&bytes) => Ok(None),
        Ok(bytes) if bytes.trim_ascii().is_empty() => {
            Err(invalid!("the script {name} is empty: put a command in it"))
        }
        Ok(bytes) => Ok(Some(directives::mend(bytes))),
        Err(why) => Err(invalid!(
            "cannot read the script {name}: {why}; to run a command, put -- before it: \
             ttctl submit -- {name}"
        )),
    }
}

/// Returns the current directory, as `PWD` names it if that is right: a path through a link is the
/// likelier to be the same on every node.
fn current_directory() -> Result<PathBuf, Invalid> {
    let real = std::env::current_dir().map_err(|why| {
        invalid!("cannot find the current directory: {why}; change to one that exists")
    })?;
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let logical = std::env::var_os("PWD").map(PathBuf::from);
    Ok(logical
        .filter(|path| {
            path.is_absolute() && identity(path).is_some_and(|id| Some(id) == identity(&real))
        })
        .unwrap_or(real))
}

fn utf8(path: &Path) -> Result<String, Invalid> {
    path.to_str()
        .map(String::from)
        .ok_or_else(|| invalid!("the name of {} is not UTF-8: rename it", shown(path)))
}

/// Reads the umask from `/proc`, since the system call would change it under other threads.
fn umask() -> u32 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let octal = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    octal.and_then(|digits| u32::from_str_radix(digits.trim(), 8).ok()).unwrap_or(0o077)
}
