//! The alarms, and the node at a glance. All of it is in memory, so it is answered whatever else is down.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::gateway::Gateway;
use crate::service::Raised;

pub async fn get(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let (service, worker) = (&gateway.service, gateway.service.worker_info());
    let alarm = |Raised { alarm, message, since, .. }| json!({ "name": alarm.name(), "message": message, "seconds": worker.wall.since(since).as_secs() });
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cluster": service.options.cluster,
        "address": service.options.address,
        "uptime": gateway.uptime().as_secs_f64(),
        "unready": service.readiness().err(),
        "alarms": service.alarms.list().into_iter().map(alarm).collect::<Vec<_>>(),
        "connections": gateway.connections(),
        "maxConnections": gateway.limits.connections,
        "worker": worker.window.map(|window| window.worker),
        "snowflakes": worker.issued,
    }))
}
