//! Tells callers and operators why a node reserves nothing, and what goes on from there.

use leafd_core::settling::{Call, Found, Obstacle, Place, Seat};
use leafd_core::{Fault, Token};

use crate::segments::Status;

/// So many nodes are named in a message. `STORE INFO` has them all.
const MOST_NAMED: usize = 5;
const RESUME: &str = "run STORE RESUME n, where n is the most IDs of any one tag that may have been reserved and lost";

/// What stands in the way, besides the nodes that have not answered.
#[derive(Clone, Debug, Default)]
pub struct Hindrances {
    pub obstacle: Option<Obstacle>,
    pub etcd: Option<Fault>,
    pub store: Option<Fault>,
}

pub fn describe(seat: &Seat, found: Found, hindrances: &Hindrances) -> Status {
    if let Some(fault) = hindrances.store.as_ref().filter(|_| found.is_settled()) {
        return cannot_join(fault);
    }
    if found.is_settled() {
        let others = named(&found.roll.addresses(Place::Present));
        return Status::Joining(match &hindrances.etcd {
            Some(fault) => format!(
                "this node reserves once {others} has saved its name, or etcd answers ({fault}). Bring either back. If \
                 those nodes are gone for good, run STORE RESUME 0"
            ),
            _ if seat.has_etcd => format!("this node reserves once {others} has saved its name: try again"),
            _ => format!("this node reserves once {others} has saved its name, or has lost its lease: try again"),
        });
    }
    let awaited = found.call.map_or(Vec::new(), |call| call.roll.addresses(Place::Awaited));
    let what = match found.roll.lost_rows {
        true => "the store is unsettled: it has gone back to older rows",
        false => "the store is unsettled: it was restarted, restored or failed over, and may have lost reservations",
    };
    let waits = match found.call {
        Some(call) if !awaited.is_empty() && call.can_suffice() => format!("It awaits {}", named(&awaited)),
        Some(_) if !awaited.is_empty() => format!("It awaits {}, and nodes that nobody can name", named(&awaited)),
        Some(call) if !call.can_suffice() => "Nodes that nobody can name may have reserved since".into(),
        _ => "The roll is being called".into(),
    };
    let message = match hindrances {
        Hindrances { store: Some(fault), .. } => format!("{what}, and can't be settled: {fault}"),
        _ if seat.is_embedded && !found.roll.lost_rows => format!(
            "the store is unsettled: this data directory was copied, moved or restored, and the original may have \
             given IDs since. Make sure that it never runs again, and {RESUME}. After a move, n is 0"
        ),
        Hindrances { obstacle: Some(Obstacle::Superseded), .. } => format!(
            "the store is unsettled: another primary has taken this one's place. {waits}. Send every node to one \
             primary. If it is to be this one and those nodes are gone, run STORE RESUME 0"
        ),
        Hindrances { obstacle: Some(Obstacle::EtcdIsBehind), .. } => {
            format!("{what}, and etcd has lost writes too. {waits}. If they are gone for good, {RESUME}")
        }
        Hindrances { etcd: Some(fault), .. } => {
            format!("{what}. {waits}. etcd would settle it ({fault}): bring etcd back, or else {RESUME}")
        }
        _ if seat.has_etcd => format!("{what}. {waits}. etcd is about to settle it: try again, or else {RESUME}"),
        _ if found.call.is_none_or(Call::can_suffice) && awaited.is_empty() => format!("{what}. {waits}: try again"),
        _ if awaited.is_empty() => {
            format!("{what}. {waits}. Start any node that has kept its data directory, or {RESUME}")
        }
        _ => format!("{what}. {waits}. Start them, all on one primary. If they are gone for good, {RESUME}"),
    };
    Status::Unsettled { awaited, message }
}

pub fn cannot_join(fault: &Fault) -> Status {
    Status::Joining(format!("this node can't join its store's roll: {fault}"))
}

fn named(nodes: &[(Token, String)]) -> String {
    let names = nodes.iter().take(MOST_NAMED).map(|(node, address)| format!("node {node} at {address:?}"));
    let rest = nodes.len().checked_sub(MOST_NAMED).filter(|&rest| rest > 0).map(|rest| format!("{rest} more"));
    Vec::from_iter(names.chain(rest)).join(", ")
}
