//! Nodes, while the controller or an agent is behind with its work.

use super::{Report, Simulation, change};
use crate::executor::agents::{AgentLink, ReportGate};
use crate::model::{Millis, NodeId};
use crate::rpc::proto::{self, controller_message::Message as Order};

/// Returns the ends of the first node's link that its stream would have.
fn attach_first_node(
    simulation: &mut Simulation,
) -> (ReportGate, tokio::sync::mpsc::Receiver<proto::ControllerMessage>) {
    simulation.start_controller(0);
    simulation.nodes[0].greet(simulation.now);
    let Some(Report::Hello(hello)) = simulation.nodes[0].said.pop_front() else {
        panic!("no greeting")
    };
    let (link, gate, orders) = AgentLink::new();
    simulation.batch(vec![change(|controller| _ = controller.attach(hello, None, link).unwrap())]);
    (gate, orders)
}

fn is_up_after(simulation: &mut Simulation, seconds: u32) -> bool {
    for _ in 0..seconds {
        simulation.now = simulation.now + Millis::secs(1);
        simulation.batch(Vec::new());
    }
    simulation.controller().unwrap().engine.nodes().is_up(NodeId(0))
}

#[tokio::test]
async fn a_node_is_not_silent_while_its_heartbeat_waits_in_the_mailbox() {
    let mut simulation = Simulation::new(0);
    let (gate, _orders) = attach_first_node(&mut simulation);

    let unread = gate.admit().await;
    assert!(is_up_after(&mut simulation, 60));

    drop(unread);
    assert!(!is_up_after(&mut simulation, 60));
}

#[tokio::test]
async fn an_agent_that_reads_no_orders_is_dropped_before_they_fill_memory() {
    let mut simulation = Simulation::new(0);
    let (gate, _unread_orders) = attach_first_node(&mut simulation);
    assert!(is_up_after(&mut simulation, 1));

    simulation.batch(vec![change(|controller| {
        for _ in 0..70_000 {
            controller.with_agents(|agents, _, _| {
                agents.order(NodeId(0), Order::Forget(Default::default()))
            });
        }
    })]);

    assert!(!is_up_after(&mut simulation, 1));
    assert!(gate.admit().await.is_none());
}
