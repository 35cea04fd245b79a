//! `ttccd --virtual-clock`.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use rayon::prelude::*;

use super::server::Server;
use super::{block_on, told_to_stop};
use crate::config::{ClusterFile, shown};
use crate::controller::Controller;
use crate::engine::{Effect, Engine};
use crate::executor::Executor;
use crate::executor::virtual_clock::TraceExecutor;
use crate::model::{Invalid, Job, Time, invalid, quoted, scale_decimal};
use crate::replay::{DEFAULT_MEMORY_PERCENTILE, Estimates, Pods, Report, Scenario};
use crate::report::{
    self, Page, comparison, describe_run, print, print_json, progress_bar, remark, write_attempts,
    write_jobs, write_users,
};
use crate::rpc::Listener;
use crate::sched::PolicyKind;
use crate::store::Store;
use crate::trace::{BadRows, ColumnMap, ReadOptions, Trace};

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("input").multiple(true))]
#[command(next_help_heading = "Virtual clock")]
pub struct Options {
    /// Replay a trace, or run an experiment, in place of running jobs
    #[arg(long, requires = "input")]
    pub virtual_clock: bool,
    /// Native CSV, sacct -P, Bede's five columns, Azure's vmtable, Alibaba's pod list or SWF, gzipped or not; - for standard input
    #[arg(long, value_name = "FILE", group = "input", requires = "virtual_clock")]
    pub trace: Option<PathBuf>,
    /// Read any table of jobs, as in submit=queued,runtime=secs,gpus=3: our column, then the file's name for it or its number from 1, and any unit, as in runtime=3:min
    #[arg(long, value_name = "OURS=THEIRS,…", requires = "trace")]
    columns: Option<ColumnMap>,
    /// Count and leave out the trace's malformed or ambiguous rows, in place of stopping at the first
    #[arg(long, requires = "virtual_clock")]
    skip_bad_rows: bool,
    /// What the scheduler is told of how long jobs take [default: limit]
    #[arg(long, value_name = "KIND", value_enum, requires = "virtual_clock")]
    pub estimates: Option<Estimates>,
    /// Without nodes from --config, size memory for this percentile of demand [default: 85 for VMs and pods, otherwise all of it]
    #[arg(long, value_name = "P", value_parser = percentile, requires = "virtual_clock")]
    pub memory_percentile: Option<f64>,
    /// Group the machines in pods of this many, each sharing a memory pool
    #[arg(long, value_name = "N", requires = "virtual_clock")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pod_size: Option<u32>,
    /// The share of its memory that each machine keeps from the pool [default: 0.85]
    #[arg(long, value_name = "F", value_parser = share, requires = "pod_size")]
    local_share: Option<f64>,
    /// Write a CSV row for each job; with several policies, to FILE with each one's name put in
    #[arg(long, value_name = "FILE", requires = "virtual_clock")]
    jobs_out: Option<PathBuf>,
    /// Write a CSV row for each time that a job ran, with where and how that ended; named as --jobs-out is
    #[arg(long, value_name = "FILE", requires = "virtual_clock")]
    attempts_out: Option<PathBuf>,
    /// Write a CSV row for each user, with their share of the time and their waits; named as --jobs-out is
    #[arg(long, value_name = "FILE", requires = "virtual_clock")]
    users_out: Option<PathBuf>,
    /// Write one self-contained page with charts of the result
    #[arg(long, value_name = "FILE.html", requires = "virtual_clock", conflicts_with = "serve")]
    pub report: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, requires = "virtual_clock")]
    pub json: bool,
    /// Stay up, paused, for ttctl and `ttctl clock advance`
    #[arg(long, requires = "virtual_clock")]
    serve: bool,
}

fn percentile(text: &str) -> Result<f64, Invalid> {
    let number = text.parse().ok().filter(|number| (1.0..=100.0).contains(number));
    number.ok_or_else(|| invalid!("{} is not a percentile: use 1 to 100", quoted(text)))
}

fn share(text: &str) -> Result<f64, Invalid> {
    let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 0.01));
    scale_decimal(number, scale, 1)
        .ok_or_else(|| invalid!("{} is not a share: use 0 to 1, as in 0.85 or 85%", quoted(text)))
}

/// A scenario, and where its results go.
struct Run {
    options: Options,
    scenario: Scenario,
    cluster: String,
    tables: Vec<CsvTable>,
}

type WriteCsv = fn(&Trace, &Report, BufWriter<File>) -> csv::Result<()>;

/// A CSV table that an option asks for.
struct CsvTable {
    option: &'static str,
    write: WriteCsv,
    /// By policy.
    files: Vec<PathBuf>,
}

impl Options {
    pub fn compares_policies(&self) -> bool {
        self.virtual_clock && !self.serve
    }

    pub fn pods(&self) -> Option<Pods> {
        Some(Pods {
            size: self.pod_size? as usize,
            local_share: self.local_share.unwrap_or(Pods::BEDES.local_share),
        })
    }

    /// The trace on its cluster, and a description of that.
    pub fn load(&self, file: ClusterFile) -> Result<(Scenario, String), Invalid> {
        // A pool is only worth studying where memory is scarce.
        let for_pods = self.pod_size.map(|_| DEFAULT_MEMORY_PERCENTILE);
        self.load_with(file, self.memory_percentile.or(for_pods))
    }

    pub fn load_with(
        &self,
        file: ClusterFile,
        memory_percentile: Option<f64>,
    ) -> Result<(Scenario, String), Invalid> {
        let bar = ProgressBar::new_spinner().with_message("reading the trace");
        bar.enable_steady_tick(std::time::Duration::from_millis(100));
        let options = ReadOptions {
            bad_rows: if self.skip_bad_rows { BadRows::Skip } else { BadRows::Refuse },
            columns: self.columns.clone(),
        };
        let loaded =
            Trace::load(self.trace.as_deref().unwrap_or("".as_ref()), &options).and_then(|trace| {
                Scenario::new(trace, file, memory_percentile, self.estimates.unwrap_or_default())
            });
        bar.finish_and_clear();
        let (scenario, cluster) = loaded?;
        if !scenario.trace.ignored_columns.is_empty() {
            let columns = scenario.trace.ignored_columns.join(", ");
            remark(format_args!("ttccd: warning: ignoring the columns {columns}"));
        }
        for warning in &scenario.trace.warnings {
            remark(format_args!("ttccd: warning: {warning}"));
        }
        Ok((scenario, cluster))
    }

    pub fn run(
        self,
        file: ClusterFile,
        policies: &[PolicyKind],
        socket: &Path,
        http: &super::http::Options,
    ) -> Result<(), Invalid> {
        self.check_report()?;
        let tables = self.csv_tables(policies)?;
        let (mut scenario, mut cluster) = self.load(file)?;
        if let Some(pods) = self.pods() {
            if !scenario.settings.pools.is_empty() {
                return Err(invalid!(
                    "the cluster file has pools already: remove them, or --pod-size"
                ));
            }
            scenario = scenario.in_pods(pods);
            cluster +=
                &format!("; pods of {}, {}% local", pods.size, (100.0 * pods.local_share) as f32);
        }
        let run = Run { options: self, scenario, cluster, tables };
        if run.options.serve {
            block_on(run.serve(policies[0], socket, http))
        } else {
            run.replay(policies)
        }
    }

    pub fn check_report(&self) -> Result<(), Invalid> {
        match self.report.as_deref() {
            Some(path) if path == Path::new("-") => {
                Err(invalid!("the result goes to standard output: give --report a file"))
            }
            path => path.map_or(Ok(()), |path| self.check_writable(path, "--report")),
        }
    }

    fn keeps_leases(&self) -> bool {
        self.jobs_out.is_some() || self.attempts_out.is_some()
    }

    fn csv_tables(&self, policies: &[PolicyKind]) -> Result<Vec<CsvTable>, Invalid> {
        let table = |option, path: &Option<PathBuf>, write: WriteCsv| {
            let files = self.files_by_policy(path.as_ref(), option, policies)?;
            Ok(CsvTable { option, write, files })
        };
        Ok(vec![
            table("--jobs-out", &self.jobs_out, write_jobs)?,
            table("--attempts-out", &self.attempts_out, write_attempts)?,
            table("--users-out", &self.users_out, write_users)?,
        ])
    }

    fn files_by_policy(
        &self,
        path: Option<&PathBuf>,
        option: &str,
        policies: &[PolicyKind],
    ) -> Result<Vec<PathBuf>, Invalid> {
        let Some(path) = path else { return Ok(Vec::new()) };
        let file_for = |policy: &PolicyKind| {
            let extension = path.extension().unwrap_or("csv".as_ref()).to_string_lossy();
            let file = if policies.len() == 1 {
                path.clone()
            } else {
                path.with_extension(format!("{policy:?}.{extension}"))
            };
            self.check_writable(&file, option).map(|()| file)
        };
        policies.iter().map(file_for).collect()
    }

    /// This is checked before the replay, so that a long one is not wasted.
    fn check_writable(&self, file: &Path, option: &str) -> Result<(), Invalid> {
        let trace = self.trace.as_ref().and_then(|trace| trace.canonicalize().ok());
        if trace.is_some() && file.canonicalize().ok() == trace {
            return Err(unwritable(file, "it is the trace", option));
        }
        let existed = file.exists();
        File::options()
            .create(true)
            .append(true)
            .open(file)
            .map_err(|why| unwritable(file, why, option))?;
        if !existed {
            _ = std::fs::remove_file(file);
        }
        Ok(())
    }
}

fn unwritable(path: &Path, why: impl std::fmt::Display, option: &str) -> Invalid {
    invalid!("cannot write {}: {why}; choose another file with {option}", shown(path))
}

impl Run {
    fn replay(&self, policies: &[PolicyKind]) -> Result<(), Invalid> {
        let bar =
            progress_bar("replaying", (self.scenario.trace.jobs.len() * policies.len()) as u64);
        let scenario = &self.scenario;
        let keep_leases = self.options.keeps_leases();
        let progress = |jobs| bar.inc(jobs);
        let Some(path) = &self.options.report else {
            let reports: Vec<_> = policies
                .par_iter()
                .map(|&policy| scenario.run(policy, keep_leases, progress))
                .collect();
            bar.finish_and_clear();
            return self.publish(&reports);
        };
        let runs: Vec<_> = policies
            .par_iter()
            .map(|&policy| report::PolicyRun::of(scenario, policy, keep_leases, progress))
            .collect();
        bar.finish_and_clear();
        let name = self
            .options
            .trace
            .as_deref()
            .and_then(Path::file_name)
            .map(|name| shown(name.as_ref()));
        let title = format!("Replay of {}", name.unwrap_or_default());
        let about = describe_run(scenario, &self.cluster, &runs[0].report);
        let saved = Page { title: &title, study: None, about, trace: &scenario.trace, runs: &runs }
            .save(path);
        self.publish(&runs.into_iter().map(|run| run.report).collect::<Vec<_>>()).and(saved)
    }

    fn publish(&self, reports: &[Report]) -> Result<(), Invalid> {
        for CsvTable { option, write, files } in &self.tables {
            for (path, report) in files.iter().zip(reports) {
                let file = File::create(path).map_err(|why| unwritable(path, why, option))?;
                write(&self.scenario.trace, report, BufWriter::new(file))
                    .map_err(|why| unwritable(path, why, option))?;
            }
        }
        let summaries: Vec<_> = reports.iter().map(|report| report.summary.clone()).collect();
        if summaries[0].jobs == 0
            && let Some(reason) = summaries[0].rejected_by_reason.keys().next()
        {
            remark(format_args!("ttccd: warning: every job was rejected, as in: {reason}"));
        }
        let described = describe_run(&self.scenario, &self.cluster, &reports[0]);
        if !self.options.json {
            return print(format_args!("{described}\n{}", comparison(&summaries)));
        }
        remark(described.to_string().trim_end());
        match &summaries[..] {
            [one] => print_json(one),
            several => print_json(&several),
        }
    }

    async fn serve(
        self,
        policy: PolicyKind,
        socket: &Path,
        http: &super::http::Options,
    ) -> Result<(), Invalid> {
        let stop = told_to_stop()?;
        super::outlive_hangups()?;
        Listener::prepare(socket)?;
        let engine = self.scenario.engine(policy);
        let dashboard = http.bind().await?;
        tracing::info!(
            "paused at {}s, on {}; go on with `ttctl clock advance 1h`",
            engine.now().seconds(),
            self.cluster
        );
        let executor = self.scenario.executor(self.options.keeps_leases());
        let served = Box::new(Served { executor, policy, unpublished: Some(self) });
        let server = Server::start(Controller::on_virtual_clock(engine, served), dashboard);
        server
            .listen(socket, async {
                stop.await;
                Ok(())
            })
            .await
    }
}

/// A replay that publishes its results once the clock has passed its last job.
struct Served {
    executor: TraceExecutor,
    policy: PolicyKind,
    unpublished: Option<Run>,
}

impl Executor for Served {
    fn next_poll(&self, engine: &Engine) -> Option<Time> {
        self.executor.next_poll(engine)
    }

    fn poll(&mut self, engine: &mut Engine) {
        self.executor.poll(engine);
    }

    fn job_changed(&mut self, job: &Job) {
        self.executor.job_changed(job);
    }

    fn prepare(&mut self, effect: &Effect, engine: &Engine, store: &Store) {
        self.executor.prepare(effect, engine, store);
    }

    fn paused(&mut self, engine: &Engine) {
        let results = self.executor.results();
        let Some(run) = self.unpublished.take_if(|_| results.is_complete()) else { return };
        let report = results.clone().into_report(self.policy, engine.counters());
        if let Err(why) = run.publish(&[report]) {
            tracing::error!("{why}");
        }
    }
}
