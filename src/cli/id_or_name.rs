//! Naming a job of Kubernetes or Slurm, whose users do not know the number that ttcc has given it.

use std::str::FromStr;

use super::Failure;
use crate::model::{Invalid, JobRef, Name, invalid, quoted};
use crate::rpc::Client;
use crate::rpc::proto::ListJobsRequest;

#[derive(Clone)]
pub enum IdOrName {
    Id(JobRef),
    /// It has a slash, so that a mistyped id is never taken for one.
    Name(Name),
}

impl FromStr for IdOrName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains('/') { text.parse().map(Self::Name) } else { text.parse().map(Self::Id) }
    }
}

impl IdOrName {
    /// A name stands for the latest job that has it.
    pub async fn resolve(self, client: &mut Client) -> Result<JobRef, Failure> {
        let name = match self {
            Self::Id(id) => return Ok(id),
            Self::Name(name) => name,
        };
        let which =
            ListJobsRequest { names: vec![name.as_str().into()], all: true, ..Default::default() };
        let mut latest = None;
        client.each_page(which, |mut page| latest = page.jobs.pop().or(latest.take())).await?;
        let unknown = || invalid!("no job is named {}: `ttctl queue` lists them", quoted(&name));
        Ok(latest.ok_or_else(unknown)?.id.parse()?)
    }
}
