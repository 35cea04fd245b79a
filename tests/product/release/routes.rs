//! The routes of `ttccd --http`.

use std::collections::BTreeSet;

use super::{assert_none_gone, released_programs, released_source, small_cluster};
use crate::harness::Programs;

/// The paths in the arms of the release's router, which read `"/job" => …`.
fn released_paths() -> BTreeSet<String> {
    let router = released_source("src/web/mod.rs");
    let arms = router.lines().map(str::trim).filter(|line| line.starts_with("\"/"));
    arms.map(|arm| arm.split('"').nth(1).unwrap().to_owned()).collect()
}

/// The requests that succeed, as in `GET /job as text/html`.
fn routes(programs: Programs) -> BTreeSet<String> {
    let lab = small_cluster(programs);
    let mut routes = BTreeSet::new();
    for path in released_paths() {
        for method in ["GET", "HEAD"] {
            // `/job` needs the id, and the other routes ignore it.
            let (status, reply) = lab.request(&format!("{method} {path}?id=1"), "Host: localhost");
            if status == 200 {
                routes.insert(format!("{method} {path} as {}", media_type(&reply)));
            }
        }
    }
    routes
}

fn media_type(reply: &str) -> String {
    let reply = reply.to_lowercase();
    let (_, header) = reply.split_once("content-type: ").unwrap_or_default();
    header.split([';', '\r']).next().unwrap().to_owned()
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn no_http_route_is_gone() {
    assert_none_gone("HTTP routes", &routes(released_programs()), &routes(Programs::current()));
}
