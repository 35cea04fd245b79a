//! From a client's submission to the engine's.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::{Controller, Roster, notify};
use crate::engine::{Command, Submission};
use crate::executor::Deed;
use crate::explain;
use crate::model::{
    Caller, Digest, Invalid, JobId, JobSpec, Millis, Program, Time, invalid, suggestion,
};
use crate::rpc::CallError;
use crate::rpc::{check_program, pack, proto};
use crate::store::{RESERVE_MIB, digest};

/// Longer arguments are stored apart, and are not kept in memory.
const MAX_OWN_ARGUMENT_BYTES: usize = 256;

/// Scripts, environments and long arguments, which are stored apart from the job.
type Blobs = Vec<(Digest, Vec<u8>)>;

/// A submission that has been checked, off the controller's thread.
pub struct CheckedSubmission {
    /// The client's name for this submission, so that sending it again makes no second job.
    token: Uuid,
    submission: Submission,
    deadline: Option<proto::When>,
    begin: Option<proto::When>,
    blobs: Blobs,
    wants_no_limit: bool,
}

impl TryFrom<proto::SubmitRequest> for CheckedSubmission {
    type Error = Invalid;

    fn try_from(request: proto::SubmitRequest) -> Result<Self, Invalid> {
        let token = Uuid::from_slice(&request.token)
            .map_err(|_| invalid!("the token is not a UUID: send 16 random bytes"))?;
        let options = request.options()?;
        let asked = request.program.unwrap_or_default();
        check_program(&asked)?;
        let mut blobs = Vec::new();
        let mut keep = |bytes: Vec<u8>| {
            let digest = digest(&bytes);
            blobs.push((digest, bytes));
            digest
        };
        let arguments = pack(&asked.arguments);
        let (own, stored) = if arguments.len() > MAX_OWN_ARGUMENT_BYTES {
            (Vec::new(), Some(keep(arguments)))
        } else {
            (arguments, None)
        };
        let program = Program {
            script: asked.script.map(&mut keep),
            arguments: stored,
            environment: keep(pack(&asked.environment)),
            directory: asked.directory,
            submit_directory: asked.submit_directory,
            output: asked.output,
            error: asked.error,
            umask: asked.umask,
            interactive: asked.interactive,
            append: asked.append,
            input: asked.input,
            slurm: asked.slurm.map(|job| job.try_into().map(Box::new)).transpose()?,
            signal: asked.warning.map(TryInto::try_into).transpose()?,
            mail: asked.mail.map(|mail| mail.try_into().map(Box::new)).transpose()?,
        };
        let spec = JobSpec {
            name: request.name.parse()?,
            account: request.account.as_deref().map(str::parse).transpose()?,
            qos: request.qos.as_deref().map(str::parse).transpose()?,
            request: Arc::new(request.resources.unwrap_or_default().try_into()?),
            limit: request
                .time_limit_ms
                .filter(|&limit| limit != 0)
                .map(Millis::checked)
                .transpose()?,
            options,
            requeue: request.requeue,
            program: Some(Arc::new(program)),
            arguments: own.into(),
            ..JobSpec::default()
        };
        if asked.interactive && (request.array.is_some() || spec.options.movable || request.requeue)
        {
            return Err(invalid!(
                "an interactive job runs once: leave out --array, --movable and --requeue"
            ));
        }
        let submission = Submission {
            spec,
            hold: request.hold,
            array: request.array.as_deref().map(str::parse).transpose()?,
            dependency: request.dependency.as_deref().map(str::parse).transpose()?,
            slowdown: request.slowdown.as_deref().map(str::parse).transpose()?,
        };
        Ok(Self {
            token,
            submission,
            deadline: request.deadline,
            begin: request.begin,
            blobs,
            wants_no_limit: request.time_limit_ms == Some(0),
        })
    }
}

impl CheckedSubmission {
    /// Also returns what is to be stored with it.
    pub(super) fn into_submission(mut self, now: Time) -> Result<(Submission, Blobs), Invalid> {
        let resolve = |when: Option<proto::When>| when.unwrap_or_default().resolve(now);
        let spec = &mut self.submission.spec;
        spec.deadline = resolve(self.deadline)?;
        spec.not_before = resolve(self.begin)?;
        Ok((self.submission, self.blobs))
    }
}

impl Controller {
    pub(super) fn submit(
        &mut self,
        caller: &Caller,
        checked: CheckedSubmission,
    ) -> Result<proto::SubmitReply, CallError> {
        self.check_is_ours(Deed::Submit)?;
        let mut warnings = self.unknown_preferences(&checked);
        let program = checked.submission.spec.program.as_ref();
        let wants_mail = program
            .and_then(|program| program.mail.as_ref())
            .is_some_and(|mail| !mail.events.is_empty());
        if wants_mail && notify::mailer(&self.engine.settings().mail).is_none() {
            warnings.push(
                "--mail-type has no effect, since the controller has no sendmail: ask an administrator to install one".into(),
            );
        }
        let wants_no_limit = checked.wants_no_limit;
        let asked_for_a_limit = wants_no_limit || checked.submission.spec.limit.is_some();
        let id = match self.store.submission(checked.token) {
            Some(earlier) => earlier,
            None => self.submit_new(caller, checked)?,
        };
        if wants_no_limit && let Some(limit) = self.engine.job(id).and_then(|job| job.spec.limit) {
            warnings.push(format!(
                "every job here has a time limit, and this one got {limit}; ask for another with --time"
            ));
        }
        warnings.extend(explain::budget_warning(&self.engine, id, asked_for_a_limit));
        Ok(proto::SubmitReply { id: id.to_string(), warnings })
    }

    fn submit_new(
        &mut self,
        caller: &Caller,
        checked: CheckedSubmission,
    ) -> Result<JobId, CallError> {
        if self.store.is_nearly_full() {
            return Err(CallError::resource_exhausted(format!(
                "the controller's disk has less than {RESERVE_MIB} MiB free, so it takes no new jobs: \
                 ask an administrator to make room"
            )));
        }
        if self.roster.as_ref().is_some_and(Roster::is_etcd_nearly_full) {
            return Err(CallError::resource_exhausted(
                "etcd is nearly full, so the cluster takes no new jobs: ask an administrator to make room",
            ));
        }
        let token = checked.token;
        let (mut submission, blobs) = checked.into_submission(self.engine.now())?;
        self.store.share(&mut submission.spec);
        let id = self.engine.next_job_id();
        self.apply(Command::Submit { caller: caller.clone(), submission: submission.into() })?;
        self.store.put_submission(token, id);
        for (digest, bytes) in &blobs {
            self.store.put_blob(*digest, bytes);
        }
        Ok(id)
    }

    /// A preference for hardware that is not here is harmless, and usually a typo.
    pub(super) fn unknown_preferences(&self, checked: &CheckedSubmission) -> Vec<String> {
        let request = &checked.submission.spec.request;
        let classes = self.engine.cluster().classes();
        let unknown =
            request.prefer.labels().filter(|label| !classes.iter().any(|class| class.has(label)));
        let warn = |label: &crate::model::Label| {
            let kinds = classes.iter().flat_map(|class| &class.groups).map(|group| &*group.kind);
            let known: BTreeSet<_> = kinds
                .chain(classes.iter().flat_map(|class| &class.tags).map(|tag| &**tag))
                .collect();
            format!(
                "no node has the preferred GPU type or tag '{label}'; {}",
                suggestion(label, known)
            )
        };
        if !request.speeds.is_empty() && !request.prefer.is_empty() {
            return vec!["--prefer is ignored, since --speed ranks the GPU types".into()];
        }
        unknown.map(warn).collect()
    }
}
