//! What clients call.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::backup::{stage, stream_file};
use super::{Answer, Pages, Service, answer};
use crate::controller::Controller;
use crate::controller::forecaster::Subject;
use crate::controller::listing::{JobListing, read_search};
use crate::controller::submit::CheckedSubmission;
use crate::controller::views::{StepCursor, config_view};
use crate::engine::{Action, Command};
use crate::executor::Deed;
use crate::model::{JobId, JobRef, Millis, NodeId, SignalSpec};
use crate::rpc::proto::explain_request::Subject as Asked;
use crate::rpc::proto::{self, scheduler_server::Scheduler};
use crate::rpc::{CallError, MAX_JOBS_WITH_STEPS};

/// For the forecast of one job.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

impl Service {
    async fn check_is_ours(&self, deed: Deed) -> Result<(), CallError> {
        self.controller.read(move |controller| controller.check_is_ours(deed)).await
    }

    /// Streams a listing whose pages are each one read.
    fn pages<Key: Send + 'static, Page: Send + 'static>(
        &self,
        first: Key,
        page: impl Fn(&Controller, Key) -> (Page, Option<Key>) + Clone + Send + 'static,
    ) -> Pages<Page> {
        let controller = self.controller.clone();
        stream_pages(first, move |key| {
            let (controller, page) = (controller.clone(), page.clone());
            async move { controller.read(move |controller| Ok(page(controller, key))).await }
        })
    }
}

/// Streams a listing as fast as the client reads it. `page` also says where the next one starts.
fn stream_pages<Key, Page, Fetch>(
    first: Key,
    page: impl Fn(Key) -> Fetch + Send + 'static,
) -> Pages<Page>
where
    Key: Send + 'static,
    Page: Send + 'static,
    Fetch: Future<Output = Result<(Page, Option<Key>), CallError>> + Send,
{
    let (sender, receiver) = mpsc::channel(2);
    tokio::spawn(async move {
        let mut next = Some(first);
        while let Some(key) = next.take().filter(|_| !sender.is_closed()) {
            let fetched = page(key).await.map(|(page, after)| {
                next = after;
                page
            });
            _ = sender.send(fetched.map_err(Status::from)).await;
        }
    });
    ReceiverStream::new(receiver)
}

#[tonic::async_trait]
impl Scheduler for Service {
    type ListJobsStream = Pages<proto::JobPage>;
    type ListStepsStream = Pages<proto::StepPage>;
    type ConnectStream = Pages<proto::Frame>;
    type BackupStream = Pages<proto::Frame>;
    type ListNodesStream = Pages<proto::NodePage>;

    async fn submit(&self, request: Request<proto::SubmitRequest>) -> Answer<proto::SubmitReply> {
        let (caller, request) = self.authenticate(request).await?;
        let checked = CheckedSubmission::try_from(request)?;
        answer(self.controller.change(move |controller| controller.submit(&caller, checked)).await)
    }

    async fn list_jobs(
        &self,
        request: Request<proto::ListJobsRequest>,
    ) -> Answer<Self::ListJobsStream> {
        let (caller, which) = self.authenticate_reader(request).await?;
        let search = read_search(&which)?;
        let forecast =
            if which.with_starts { self.forecaster.forecast().await? } else { Default::default() };
        let positions = if which.with_positions {
            self.controller.read(|controller| Ok(controller.queue_positions())).await?
        } else {
            Arc::default()
        };
        let first = search.array.unwrap_or(JobId::FIRST);
        let listing =
            Arc::new(JobListing { caller, search, with_history: which.all, forecast, positions });
        let controller = self.controller.clone();
        Ok(Response::new(stream_pages(first, move |first| {
            controller.clone().job_page(listing.clone(), first)
        })))
    }

    async fn get_job(&self, request: Request<proto::GetJobRequest>) -> Answer<proto::JobReply> {
        let (caller, request) = self.authenticate_reader(request).await?;
        answer(
            self.controller
                .read(move |controller| controller.full_job_reply(&caller, &request))
                .await,
        )
    }

    async fn explain(&self, request: Request<proto::ExplainRequest>) -> Answer<proto::Explanation> {
        let is_dry_run = matches!(request.get_ref().subject, Some(Asked::DryRun(_)));
        let (caller, request) = if is_dry_run {
            self.authenticate(request).await?
        } else {
            self.authenticate_reader(request).await?
        };
        let subject = match request.subject {
            Some(Asked::Id(id)) => Subject::Job(id.parse()?),
            Some(Asked::DryRun(job)) => Subject::DryRun(Box::new(
                proto::SubmitRequest { token: vec![0; 16], ..job }.try_into()?,
            )),
            None => {
                return Err(Status::invalid_argument(
                    "there is nothing to explain: give an id or a dry run",
                ));
            }
        };
        answer(self.forecaster.explain(caller, subject, PATIENCE).await)
    }

    async fn reserve(
        &self,
        request: Request<proto::ReserveRequest>,
    ) -> Answer<proto::ReserveReply> {
        let (caller, request) = self.authenticate(request).await?;
        self.check_is_ours(Deed::Reserve).await?;
        answer(self.controller.change(move |controller| controller.reserve(&caller, request)).await)
    }

    async fn cancel_reservation(
        &self,
        request: Request<proto::CancelReservationRequest>,
    ) -> Answer<proto::CancelReservationReply> {
        let (caller, request) = self.authenticate(request).await?;
        self.check_is_ours(Deed::Reserve).await?;
        self.controller
            .change(move |controller| {
                controller.apply(Command::CancelReservation { caller, name: request.name })
            })
            .await?;
        Ok(Response::new(proto::CancelReservationReply {}))
    }

    async fn list_reservations(
        &self,
        request: Request<proto::ListReservationsRequest>,
    ) -> Answer<proto::Reservations> {
        self.authenticate_reader(request).await?;
        answer(self.controller.read(|controller| Ok(controller.reservations())).await)
    }

    async fn wait_job(&self, request: Request<proto::GetJobRequest>) -> Answer<proto::JobReply> {
        let (caller, request) = self.authenticate_reader(request).await?;
        let target: JobRef = request.id.parse()?;
        loop {
            let ended = self
                .controller
                .change(move |controller| Ok(controller.waiters.add(target)))
                .await?;
            ended.await.map_err(|_| CallError::stopping())?;
            let caller = caller.clone();
            let reply = self
                .controller
                .read(move |controller| controller.job_reply(&caller, target))
                .await?;
            // It may have been requeued in between.
            if reply.job.as_ref().is_some_and(proto::Job::has_ended) {
                return Ok(Response::new(reply));
            }
        }
    }

    async fn control_job(
        &self,
        request: Request<proto::ControlJobRequest>,
    ) -> Answer<proto::ControlJobReply> {
        let (caller, request) = self.authenticate(request).await?;
        let action = Action::try_from(request.action())?;
        let target = request.id.parse()?;
        self.controller
            .change(move |controller| controller.control(caller, target, action))
            .await?;
        Ok(Response::new(proto::ControlJobReply {}))
    }

    async fn cancel_jobs(
        &self,
        request: Request<proto::CancelJobsRequest>,
    ) -> Answer<proto::CancelJobsReply> {
        let (caller, request) = self.authenticate(request).await?;
        self.check_is_ours(Deed::ChangeJob).await?;
        answer(self.controller.cancel_jobs(caller, &request).await)
    }

    async fn update_job(
        &self,
        request: Request<proto::UpdateJobRequest>,
    ) -> Answer<proto::ControlJobReply> {
        let (caller, request) = self.authenticate(request).await?;
        self.controller.change(move |controller| controller.update(caller, request)).await?;
        Ok(Response::new(proto::ControlJobReply {}))
    }

    async fn signal_job(
        &self,
        request: Request<proto::SignalJobRequest>,
    ) -> Answer<proto::ControlJobReply> {
        let (caller, request) = self.authenticate(request).await?;
        let target = request.id.parse()?;
        let signal = request.signal.to_string().parse::<SignalSpec>()?.number;
        self.controller
            .change(move |controller| controller.signal(&caller, target, signal, request.reach()))
            .await?;
        Ok(Response::new(proto::ControlJobReply {}))
    }

    async fn start_step(
        &self,
        request: Request<proto::StartStepRequest>,
    ) -> Answer<proto::StartStepReply> {
        let (caller, request) = self.authenticate(request).await?;
        let reply = self.controller.change(move |controller| {
            controller.check_is_ours(Deed::ReachJob)?;
            controller.start_step(&caller, request)
        });
        Ok(Response::new(reply.await?))
    }

    async fn end_step(
        &self,
        request: Request<proto::EndStepRequest>,
    ) -> Answer<proto::ControlJobReply> {
        let (caller, request) = self.authenticate(request).await?;
        self.controller.change(move |controller| controller.end_step(&caller, request)).await?;
        Ok(Response::new(proto::ControlJobReply {}))
    }

    async fn signal_step(
        &self,
        request: Request<proto::SignalStepRequest>,
    ) -> Answer<proto::ControlJobReply> {
        let (caller, request) = self.authenticate(request).await?;
        self.controller.change(move |controller| controller.signal_step(&caller, &request)).await?;
        Ok(Response::new(proto::ControlJobReply {}))
    }

    async fn list_steps(
        &self,
        request: Request<proto::ListStepsRequest>,
    ) -> Answer<Self::ListStepsStream> {
        let (caller, request) = self.authenticate_reader(request).await?;
        if request.jobs.len() > MAX_JOBS_WITH_STEPS {
            return Err(Status::invalid_argument(format!(
                "name at most {MAX_JOBS_WITH_STEPS} jobs"
            )));
        }
        let first = StepCursor::at_start_of(request.jobs.into_iter().map(JobId));
        Ok(Response::new(
            self.pages(first, move |controller, cursor| controller.step_page(&caller, cursor)),
        ))
    }

    async fn get_config(&self, request: Request<proto::GetConfigRequest>) -> Answer<proto::Config> {
        let (caller, _) = self.authenticate(request).await?;
        answer(
            self.controller
                .read(move |controller| Ok(config_view(&controller.engine, &caller)))
                .await,
        )
    }

    async fn get_shares(&self, request: Request<proto::GetSharesRequest>) -> Answer<proto::Shares> {
        self.authenticate_reader(request).await?;
        answer(self.controller.read(|controller| Ok(controller.shares())).await)
    }

    async fn connect(
        &self,
        request: Request<Streaming<proto::Frame>>,
    ) -> Answer<Self::ConnectStream> {
        let (caller, frames) = self.authenticate(request).await?;
        self.tunnel(caller, frames).await.map(Response::new)
    }

    async fn control_node(
        &self,
        request: Request<proto::ControlNodeRequest>,
    ) -> Answer<proto::ControlNodeReply> {
        let (caller, request) = self.authenticate_admin(request, "change a node").await?;
        self.controller
            .change(move |controller| controller.control_node(&caller, &request))
            .await?;
        Ok(Response::new(proto::ControlNodeReply {}))
    }

    async fn create_token(
        &self,
        request: Request<proto::CreateTokenRequest>,
    ) -> Answer<proto::CreateTokenReply> {
        let (_, request) = self.authenticate_admin(request, "invite a node").await?;
        self.check_is_ours(Deed::ChangeNode).await?;
        let valid = Millis::checked(request.valid_ms)?;
        answer(self.controller.read(move |controller| controller.membership.token(valid)).await)
    }

    async fn backup(&self, request: Request<proto::BackupRequest>) -> Answer<Self::BackupStream> {
        self.authenticate_admin(request, "make a backup").await?;
        self.check_is_ours(Deed::BackUp).await?;
        let turn = self.controller.turn_to_read_store().await?;
        let store = self.controller.read(|controller| Ok(controller.store.snapshot())).await?;
        let file = turn.run(move || stage(&store)).await??;
        Ok(Response::new(stream_file(file)))
    }

    async fn list_nodes(
        &self,
        request: Request<proto::ListNodesRequest>,
    ) -> Answer<Self::ListNodesStream> {
        self.authenticate_reader(request).await?;
        Ok(Response::new(self.pages(NodeId(0), Controller::node_page)))
    }

    async fn advance_clock(
        &self,
        request: Request<proto::AdvanceClockRequest>,
    ) -> Answer<proto::AdvanceClockReply> {
        let (_, request) = self.authenticate_admin(request, "advance the clock").await?;
        let by = Millis::checked(request.by_ms)?;
        let clock =
            Some(self.controller.change(move |controller| controller.advance_clock(by)).await?);
        Ok(Response::new(proto::AdvanceClockReply { clock }))
    }
}
