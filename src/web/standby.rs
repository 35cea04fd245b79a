//! A standby's pages. It has metrics of its own, and for the rest it answers 503, so that a proxy in front
//! of all the controllers sends visitors to the leader.

use std::convert::Infallible;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::{Port, metrics, plain_text, serve_routes};
use crate::controller::Roster;

pub async fn serve_standby(port: Port, roster: Roster) -> Infallible {
    let routes = Router::new().route("/metrics", get(metrics_page)).fallback(refer_to_leader);
    serve_routes(port, routes.with_state(roster)).await
}

async fn metrics_page(State(roster): State<Roster>) -> Response {
    let text = metrics::encode_for_standby(&roster.latest());
    ([(header::CONTENT_TYPE, metrics::KIND)], text).into_response()
}

async fn refer_to_leader() -> Response {
    let why = "this controller is a standby: open the leader's dashboard, which `ttctl controllers` names";
    plain_text(StatusCode::SERVICE_UNAVAILABLE, why)
}
