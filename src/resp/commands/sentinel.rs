//! Every node answers as a Sentinel too, so that a stock client can fail over.

use std::net::SocketAddr;

use leafd_core::records::json;
use leafd_core::{Code, Refusal};

use super::{Args, ClientState, Outcome, Reply, now};

const MAX_SUBSCRIPTIONS: usize = 128;

/// Host and port. An IPv6 host loses its brackets.
pub fn split_address(address: &str) -> [&str; 2] {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    [host.trim_matches(['[', ']']), port]
}

/// A node that listens on every address is reached at the one that this client used.
fn master_of(state: &ClientState) -> String {
    let master = state.node().master();
    let everywhere = master.parse().is_ok_and(|address: SocketAddr| address.ip().is_unspecified());
    if everywhere { state.client.ends.local.to_string() } else { master }
}

fn check_name(state: &ClientState, mut args: Args) -> Result<(), Refusal> {
    let cluster = &state.node().env.options.cluster;
    if args.bytes()? == cluster.as_bytes() {
        return Ok(());
    }
    Err(Code::Err.because(format!("No such master with that name: this cluster is '{cluster}'")))
}

fn record(name: &str, address: &str, flags: &str, more: &[(&'static str, usize)]) -> Reply {
    let [host, port] = split_address(address);
    let fields = [("name", name), ("ip", host), ("port", port), ("runid", name), ("flags", flags)];
    let more = more.iter().map(|&(field, count)| (field, Reply::text(count)));
    Reply::map(fields.into_iter().map(|(field, text)| (field, Reply::text(text))).chain(more))
}

fn master_record(state: &ClientState) -> Reply {
    let node = state.node();
    let counts = [("num-other-sentinels", node.peers.list().len()), ("num-slaves", 0), ("quorum", 1)];
    record(&node.env.options.cluster, &master_of(state), "master", &counts)
}

pub fn master_address(state: &mut ClientState, args: Args) -> Outcome {
    now(Reply::or_nil(check_name(state, args).ok(), |()| Reply::texts(split_address(&master_of(state)))))
}

pub fn master(state: &mut ClientState, args: Args) -> Outcome {
    check_name(state, args)?;
    now(master_record(state))
}

pub fn masters(state: &mut ClientState, _: Args) -> Outcome {
    now(Reply::Array(vec![master_record(state)]))
}

pub fn sentinels(state: &mut ClientState, args: Args) -> Outcome {
    check_name(state, args)?;
    let peers = state.node().peers.list().into_iter().filter(|peer| peer.health.is_some());
    let records = peers.map(|peer| record(&peer.presence.node.to_string(), &peer.presence.address, "sentinel", &[]));
    now(Reply::Array(records.collect()))
}

pub fn replicas(state: &mut ClientState, args: Args) -> Outcome {
    check_name(state, args)?;
    now(Reply::Array(Vec::new()))
}

/// It needs no password, as `/readyz` needs none, so a node never sends one to an address from the registry.
pub fn health(state: &mut ClientState, _: Args) -> Outcome {
    now(Reply::text(json(&state.node().health())))
}

pub fn role(state: &mut ClientState, _: Args) -> Outcome {
    now(Reply::Array(match state.as_sentinel {
        true => vec![Reply::text("sentinel"), Reply::texts([&state.node().env.options.cluster])],
        false => vec![Reply::text("master"), Reply::Integer(0), Reply::Array(Vec::new())],
    }))
}

/// SUBSCRIBE, UNSUBSCRIBE and their forms for patterns, which `command` tells apart.
pub fn subscribe(state: &mut ClientState, mut args: Args, command: &str) -> Outcome {
    let (patterns, joining) = (command.starts_with('p'), !command.contains("un"));
    let all = &mut state.subscriptions.0;
    let mut names = (0..args.left()).map(|_| args.label()).collect::<Result<Vec<_>, _>>()?;
    if joining && all.len() + names.len() > MAX_SUBSCRIPTIONS {
        return Err(Code::Limit.because(format!("a connection can have {MAX_SUBSCRIPTIONS} subscriptions")));
    }
    if names.is_empty() {
        names.extend(all.iter().filter(|(is_pattern, _)| *is_pattern == patterns).map(|(_, name)| name.clone()));
    }
    let confirm = |name, count| Reply::Push(vec![Reply::text(command), name, Reply::Integer(count as i64)]);
    let mut replies = Vec::new();
    for name in names {
        let subscription = (patterns, name.clone());
        all.retain(|other| *other != subscription);
        all.extend(joining.then_some(subscription));
        replies.push(confirm(Reply::text(name), all.len()));
    }
    if replies.is_empty() {
        replies.push(confirm(Reply::Nil, all.len()));
    }
    state.client.events.lock().get_or_insert_default();
    now(Reply::Each(replies))
}
