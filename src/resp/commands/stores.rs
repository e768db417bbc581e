//! STORE and its subcommands.

use std::time::Duration;

use leafd_core::settling::Place;
use leafd_core::{Cause, Code, Token};
use tokio::sync::oneshot;

use super::{Args, ClientState, Outcome, Reply, later, now};
use crate::segments::Status;

/// Every tag is written, so this is longer than a request for an ID may take.
const RESUME_PATIENCE: Duration = Duration::from_secs(60);

fn nodes(nodes: impl IntoIterator<Item = (Token, String)>) -> Reply {
    let describe = |(node, address)| Reply::map([("node", Reply::text(node)), ("address", Reply::text(address))]);
    Reply::Array(nodes.into_iter().map(describe).collect())
}

pub fn info(state: &mut ClientState, _: Args) -> Outcome {
    let shard = &state.node().segments.shard;
    let (id, status, roll) = {
        let state = shard.membership.state.lock();
        (state.store, state.status.clone(), state.memory.clone())
    };
    let present = roll.iter().flat_map(|roll| roll.addresses(Place::Present));
    let (name, awaited) = match &status {
        Status::Unchecked => ("unchecked", Vec::new()),
        Status::Unguarded => ("no runs", Vec::new()),
        Status::Present => ("settled", Vec::new()),
        Status::Joining(_) => ("joining", Vec::new()),
        Status::Unsettled { awaited, .. } => ("unsettled", awaited.clone()),
    };
    let is_settled = !matches!(status, Status::Unchecked | Status::Unsettled { .. });
    now(Reply::Array(vec![Reply::map([
        ("id", Reply::or_nil(id, Reply::text)),
        ("address", Reply::text(&shard.env.options.store_address)),
        ("settled", Reply::Integer(is_settled.into())),
        ("state", Reply::text(name)),
        ("settling", Reply::or_nil(roll.as_ref(), |roll| Reply::Number(roll.version.settling.0))),
        ("roll", nodes(present)),
        ("awaited", nodes(awaited)),
        ("error", Reply::or_nil(shard.trouble(), Reply::text)),
    ])]))
}

pub fn resume(state: &mut ClientState, mut args: Args) -> Outcome {
    let skip = args.number("n", 0..=i64::MAX as u64)?;
    let shard = &state.node().segments.shard;
    if let Some(named) = args.optional() {
        let id = shard.membership.state.lock().store.map(|id| id.to_string());
        if named != shard.env.options.store_address.as_bytes() && id.is_none_or(|id| named != id.as_bytes()) {
            return Err(Code::Invalid.because("no store has that id or address: STORE INFO lists them"));
        }
    }
    later(state, move |node, _| async move {
        // A caller who hangs up must not leave half of the tags skipped.
        let (reply, answer) = oneshot::channel();
        let settler = node.settler.clone();
        node.env.spawn(async move { drop(reply.send(settler.resume(skip).await)) });
        let late = || Cause::Store.try_again("the store is slow, and may still be settled: see STORE INFO");
        tokio::time::timeout(RESUME_PATIENCE, answer).await.ok().and_then(Result::ok).ok_or_else(late)??;
        Ok(Reply::OK)
    })
}
