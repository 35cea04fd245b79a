//! From a client's change to a job to the engine's.

use std::sync::Arc;

use super::Controller;
use crate::engine::{Command, Update, WaitingUpdate};
use crate::executor::Deed;
use crate::model::{Caller, Invalid, Millis, Request, Time};
use crate::rpc::{CallError, checked_text, proto};

impl Controller {
    pub(super) fn update(
        &mut self,
        caller: Caller,
        request: proto::UpdateJobRequest,
    ) -> Result<(), CallError> {
        self.check_is_ours(Deed::ChangeJob)?;
        let target = request.id.parse()?;
        let update = Box::new(read_update(request, self.engine.now())?);
        self.apply(Command::Update { caller, target, update })
    }
}

fn read_update(request: proto::UpdateJobRequest, now: Time) -> Result<Update, Invalid> {
    let limit = request.time_limit_ms.map(Millis::checked).transpose()?;
    let dependency = |text: String| (!text.trim().is_empty()).then(|| text.parse()).transpose();
    Ok(Update {
        name: request.name.as_deref().map(str::parse).transpose()?,
        limit: limit.map(|limit| (limit > Millis::ZERO).then_some(limit)),
        qos: request.qos.as_deref().map(str::parse).transpose()?,
        deadline: request.deadline.map(|when| when.resolve(now)).transpose()?,
        nice: request.nice,
        priority: request.priority,
        throttle: request.throttle.map(|most| (most > 0).then_some(most)),
        comment: request.comment.map(|text| checked_text("comment", text)).transpose()?,
        while_waiting: WaitingUpdate {
            request: request.resources.map(Request::try_from).transpose()?.map(Arc::new),
            account: request.account.as_deref().map(str::parse).transpose()?,
            dependency: request.dependency.map(dependency).transpose()?,
            not_before: request.begin.unwrap_or_default().resolve(now)?,
            movable: request.movable,
            preemptible: request.preemptible,
        },
    })
}
