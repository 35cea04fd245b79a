//! What keeps a job from starting, as data. All of it is worked out when someone asks, so a pass pays
//! nothing for it.

mod blocking;
mod deficit;
mod infeasible;

pub use blocking::{
    BlockingResource, barred_by_advance_reservation, blocking_resource, compete, fits_open_nodes,
    limit_reached,
};
pub use deficit::{Deficit, NodeDeficit, Resource, nearest_node, suitable_nodes};
pub use infeasible::{Infeasible, TooLarge, infeasible};
