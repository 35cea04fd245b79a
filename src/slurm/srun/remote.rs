//! Keeping in touch with a step's server on another node, through one tunnel after another.

use tokio::sync::mpsc;

use crate::agent::step::{Link, NODE_PROGRAM, OPEN_FLAG, Order, RESUME_FLAG, Report};
use crate::model::printable;
use crate::slurm::tunnel::{Ended, JobNode};

/// The exit code of a daemon that does not know a flag.
const BAD_USAGE: i32 = 2;

/// Returns once `orders` is closed, or with the reason why the server can no longer be reached.
pub async fn keep_linked(
    mut node: JobNode,
    step: u32,
    orders: mpsc::Receiver<Order>,
    reports: mpsc::Sender<Report>,
) -> Result<(), String> {
    let mut link = Link::new(orders, reports);
    let mut program = NODE_PROGRAM.to_owned();
    let step = step.to_string();
    loop {
        // A server that has answered may have started tasks, so no other may take its place.
        let flag = if link.has_connected() { RESUME_FLAG } else { OPEN_FLAG };
        let (ours, theirs) = tokio::io::duplex(256 << 10);
        let (input, output) = tokio::io::split(theirs);
        let words = [&program, flag, &step];
        let (_, ended) = tokio::join!(link.carry(ours), node.run(&words, input, output));
        if link.is_closed() {
            return Ok(());
        }
        match ended {
            // A job that began before an upgrade has a supervisor that cannot serve steps. `ttctl` can.
            Ok(Ended { status: BAD_USAGE, .. }) if program == NODE_PROGRAM => {
                program = std::env::current_exe().unwrap_or_default().to_string_lossy().into();
            }
            Ok(Ended { status: 1..128, errors }) => return Err(printable(&errors).into()),
            _ if node.is_worth_retrying().await => {}
            _ => return Err("the job is ending".into()),
        }
    }
}
