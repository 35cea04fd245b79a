//! What a mail says, and how it reaches `sendmail`.

use std::path::{Path, PathBuf};
use std::process::Command;

use mail_builder::MessageBuilder;
use mail_builder::headers::raw::Raw;

use super::occasions::Occasion;
use crate::agent::hook;
use crate::engine::Engine;
use crate::explain;
use crate::model::{Addresses, Job, MailSettings, Memory, Millis, printable};

pub struct Letter {
    to: Vec<String>,
    subject: String,
    body: String,
}

impl Letter {
    /// Absent if there is nobody to send it to.
    pub fn on(occasion: Occasion, job: &Job, engine: &Engine) -> Option<Self> {
        let news = match occasion {
            Occasion::Began => "has started".into(),
            Occasion::Requeued => "was stopped, and will run again".into(),
            Occasion::NearLimit(percent) => format!("has used {percent}% of its time limit"),
            Occasion::Ended => format!("ended as {}", job.state()),
        };
        let reason = job.termination.as_ref().and_then(|termination| termination.reason.as_ref());
        Self::new(
            owner_of(job, &engine.settings().mail),
            job,
            &news,
            reason.map(explain::end_reason),
            engine,
        )
    }

    /// This goes to the job's owner, whatever mail they asked for, and to the administrator.
    pub fn on_idle_gpus(job: &Job, idleness: String, engine: &Engine) -> Option<Self> {
        let settings = engine.settings();
        let to = [owner_of(job, &settings.mail), settings.mail.admin.as_slice().into()].concat();
        let ending = settings
            .gpus
            .idle_limit
            .map(|limit| format!(". A job is ended once all its GPUs have been idle for {limit}"));
        Self::new(
            to,
            job,
            "is leaving GPUs idle",
            Some(idleness + &ending.unwrap_or_default()),
            engine,
        )
    }

    fn new(
        to: Vec<String>,
        job: &Job,
        news: &str,
        reason: Option<String>,
        engine: &Engine,
    ) -> Option<Self> {
        let id = job.reference();
        let kind = if job.array.is_some() { "Array" } else { "Job" };
        let headline = format!("{kind} {id} ({}) {news}", printable(&job.spec.name));
        let attempt = job.last_attempt.as_ref();
        let running_for =
            job.running().map_or(Millis::ZERO, |attempt| engine.now() - attempt.started);
        let peak =
            job.usage.as_ref().map(|used| used.peak_memory).filter(|&peak| peak > Memory::ZERO);
        let facts = [
            ("User", Some(job.spec.user.to_string())),
            ("Reason", reason),
            ("Leases", attempt.map(|attempt| engine.cluster().describe(&attempt.allocation))),
            ("Ran for", attempt.map(|_| (job.elapsed + running_for).to_string())),
            ("Time limit", job.spec.limit.map(|limit| limit.to_string())),
            ("Peak memory", peak.map(|peak| peak.to_string())),
        ];
        let mut body = format!("{headline}.\n\n");
        for (label, value) in facts {
            if let Some(value) = value {
                body += &format!("{label}: {}\n", printable(&value));
            }
        }
        body += &format!("\nSee `ttctl show {id}` and `ttctl efficiency {id}`.\n");
        (!to.is_empty()).then(|| Self { to, subject: format!("[ttcc] {headline}"), body })
    }

    /// Runs `program` as `sendmail` is run, and waits for it.
    pub fn post(self, program: &Path, timeout: Millis) -> Result<(), String> {
        let failed = |why| format!("the mailer {} {why}", program.display());
        let message = MessageBuilder::new()
            // The addresses are plain, and may be bare user names that the mailer is to complete.
            .header("To", Raw::new(self.to.join(", ")))
            .subject(self.subject)
            .header("Auto-Submitted", Raw::new("auto-generated"))
            .text_body(self.body)
            .write_to_string()
            .map_err(|why| failed(why.to_string()))?;
        let mut command = Command::new(program);
        command.args(["-i", "--"]).args(self.to);
        // A local mailer takes lines that end as the system's do.
        hook::run_command(command, message.replace("\r\n", "\n").as_bytes(), timeout)
            .map_err(failed)
    }
}

/// The addresses that the job gave, or else that of its user.
fn owner_of(job: &Job, settings: &MailSettings) -> Vec<String> {
    let asked = job.spec.program.as_ref().and_then(|program| program.mail.as_ref());
    if let Some(mail) = asked.filter(|mail| !mail.to.as_slice().is_empty()) {
        return mail.to.as_slice().into();
    }
    let address = match &settings.domain {
        Some(domain) => format!("{}@{domain}", job.spec.user),
        None => job.spec.user.to_string(),
    };
    address.parse::<Addresses>().unwrap_or_default().as_slice().into()
}

/// The program that the cluster file names, or else this machine's `sendmail` if it has one.
pub fn mailer(settings: &MailSettings) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let dirs =
        std::env::split_paths(&path).filter(|dir| dir.is_absolute()).chain(["/usr/sbin".into()]);
    let mut sendmails = dirs.map(|dir| dir.join("sendmail"));
    settings.program.as_ref().map(PathBuf::from).or_else(|| sendmails.find(|path| path.is_file()))
}
