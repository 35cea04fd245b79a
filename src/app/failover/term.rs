//! One term as the leader. All that serves it runs on a runtime of its own, so that when the term ends
//! every connection, stream and task ends with it.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;

use super::{Candidate, Orders, registry_of};
use crate::app::join_port::{authority_in, print_invitation};
use crate::app::server::{Failure, Server};
use crate::app::state;
use crate::controller::{Controller, Health};
use crate::model::{Invalid, invalid};
use crate::store::log::{RENEW_EVERY, Replica, Tenure};
use crate::store::{Store, StoreError, StoredAuthority};

const CONSIDER_SNAPSHOT_EVERY: Duration = Duration::from_secs(1);
/// No batch takes this long, unless the disk or the controller's thread is stuck.
const MAX_STALL: Duration = Duration::from_secs(60);

impl Candidate<'_> {
    /// Returns when the lead is lost, or the controller is told to stop. It fails only if trying again
    /// would not help.
    pub(super) async fn serve_term(
        &self,
        tenure: &Arc<Tenure>,
        orders: &mut Orders<'_>,
    ) -> Result<(), Invalid> {
        repeat_while_leading(tenure, RENEW_EVERY, |tenure| _ = tenure.renew());
        let (store, authority) = match self.take_office(tenure) {
            Ok(opened) => opened,
            Err(why) if why.is_passing() => {
                tracing::warn!("cannot take the lead: {why}");
                return Ok(());
            }
            Err(why) => return Err(state::unreadable(self.state_dir, why)),
        };
        let replica = self.replica.clone();
        repeat_while_leading(tenure, CONSIDER_SNAPSHOT_EVERY, move |tenure| {
            trim_log(&replica, tenure)
        });

        let runtime =
            Runtime::new().map_err(|why| invalid!("cannot start threads: {why}; check ulimit"))?;
        let outcome = match self.start_server(&runtime, store, &authority, orders) {
            Ok(server) => self.lead(server, tenure, orders).await,
            Err(why) => Err(why),
        };
        runtime.shutdown_background();
        outcome
    }

    fn take_office(&self, tenure: &Arc<Tenure>) -> Result<(Store, StoredAuthority), StoreError> {
        let mut store = self.replica.take_office(tenure.clone())?;
        let authority = authority_in(&mut store)?;
        Ok((store, authority))
    }

    fn start_server(
        &self,
        runtime: &Runtime,
        mut store: Store,
        authority: &StoredAuthority,
        Orders { file, policy, .. }: &Orders,
    ) -> Result<Server, Invalid> {
        let engine =
            state::load_engine(&mut store, file.settings.clone(), *policy, self.state_dir)?;
        let (endpoint, acceptor) = self.join_port.endpoint(authority, Some(self.roster.clone()))?;
        if store.members().is_empty() {
            print_invitation(&endpoint)?;
        }
        let controller =
            Controller::on_real_clock(engine, store, registry_of(file), Some(endpoint));

        let _spawning_there = runtime.enter();
        let server = Server::start(controller, self.dashboard.clone());
        tokio::spawn(acceptor.run(self.join_port.listener.clone(), server.connections.clone()));
        let socket = self.socket.clone();
        let connections = server.connections.clone();
        tokio::spawn(async move { socket.run(&connections).await });
        Ok(server)
    }

    async fn lead(
        &self,
        server: Server,
        tenure: &Arc<Tenure>,
        orders: &mut Orders<'_>,
    ) -> Result<(), Invalid> {
        tracing::info!("leading, in epoch {}", tenure.epoch().0);
        let controller = server.controller.clone();
        let health = controller.health.clone();
        repeat_while_leading(tenure, RENEW_EVERY, move |tenure| resign_if_stuck(&health, tenure));
        match server.run_until(orders.obey(&self.roster, Some(&controller))).await {
            Err(Failure::Store(why)) if why.is_passing() => {
                tracing::warn!("giving up the lead: {why}");
                Ok(())
            }
            ended => ended.map_err(|why| Invalid(why.to_string())),
        }
    }
}

/// The work has a thread of its own, so that no other can hold it up.
fn repeat_while_leading(
    tenure: &Arc<Tenure>,
    interval: Duration,
    work: impl Fn(&Tenure) + Send + 'static,
) {
    let tenure = tenure.clone();
    std::thread::spawn(move || {
        while !tenure.is_over() {
            work(&tenure);
            std::thread::sleep(interval);
        }
    });
}

/// The lease is renewed on a thread of its own, so it would outlast a controller that does nothing.
fn resign_if_stuck(health: &Health, tenure: &Tenure) {
    if health.since_last_batch() > MAX_STALL {
        tracing::error!(
            "giving up the lead, since the scheduler is stuck: check this machine's disk"
        );
        tenure.resign();
    }
}

fn trim_log(replica: &Replica, tenure: &Tenure) {
    if replica.needs_snapshot().is_ok_and(|is_needed| is_needed) {
        match replica.write_snapshot(tenure) {
            Ok(()) => tracing::info!("a snapshot is in etcd, and the log is trimmed"),
            Err(why) => tracing::warn!("cannot write a snapshot just now: {why}"),
        }
    }
}
