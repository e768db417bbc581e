//! The alarms, and the node at a glance. All of it is in memory, so it is answered whatever else is down.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::alarms::Raised;
use crate::gateway::Gateway;

pub async fn get(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let (node, worker) = (&gateway.node, gateway.node.snowflakes.info());
    let alarm = |Raised { alarm, message, since, .. }| json!({ "name": alarm.name(), "message": message, "seconds": worker.wall.since(since).as_secs() });
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cluster": node.env.options.cluster,
        "address": node.env.options.address,
        "uptime": gateway.uptime().as_secs_f64(),
        "unready": node.readiness().err(),
        "alarms": node.env.alarms.list().into_iter().map(alarm).collect::<Vec<_>>(),
        "connections": gateway.connections(),
        "maxConnections": gateway.limits.connections,
        "worker": worker.window.map(|window| window.worker),
        "snowflakes": worker.issued,
    }))
}
