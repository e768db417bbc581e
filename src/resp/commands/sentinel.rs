//! Every node answers as a Sentinel too, so that a stock client can fail over.

use std::net::SocketAddr;

use super::{Outcome, now};
use crate::ids::name::Pattern;
use crate::ids::refusal::{Code, Refusal};
use crate::registry::records::json;
use crate::resp::args::Args;
use crate::resp::clients::{Client, Event};
use crate::resp::reply::Reply;
use crate::resp::session::Session;

const MAX_SUBSCRIPTIONS: usize = 128;

/// Host and port. An IPv6 host loses its brackets.
pub fn split_address(address: &str) -> [&str; 2] {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    [host.trim_matches(['[', ']']), port]
}

/// A node that listens on every address is reached at the one that this client used.
fn master_of(session: &Session) -> String {
    let master = session.service().master();
    let everywhere = master.parse().is_ok_and(|address: SocketAddr| address.ip().is_unspecified());
    if everywhere { session.client.ends.local.to_string() } else { master }
}

fn check_name(session: &Session, mut args: Args) -> Result<(), Refusal> {
    let cluster = &session.service().options.cluster;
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

fn master_record(session: &Session) -> Reply {
    let service = session.service();
    let counts = [("num-other-sentinels", service.peers.list().len()), ("num-slaves", 0), ("quorum", 1)];
    record(&service.options.cluster, &master_of(session), "master", &counts)
}

pub fn master_address(session: &mut Session, args: Args) -> Outcome {
    now(Reply::or_nil(check_name(session, args).ok(), |()| Reply::texts(split_address(&master_of(session)))))
}

pub fn master(session: &mut Session, args: Args) -> Outcome {
    check_name(session, args)?;
    now(master_record(session))
}

pub fn masters(session: &mut Session, _: Args) -> Outcome {
    now(Reply::Array(vec![master_record(session)]))
}

pub fn sentinels(session: &mut Session, args: Args) -> Outcome {
    check_name(session, args)?;
    let peers = session.service().peers.list().into_iter().filter(|peer| peer.health.is_some());
    let records = peers.map(|peer| record(&peer.presence.node.to_string(), &peer.presence.address, "sentinel", &[]));
    now(Reply::Array(records.collect()))
}

pub fn replicas(session: &mut Session, args: Args) -> Outcome {
    check_name(session, args)?;
    now(Reply::Array(Vec::new()))
}

/// It needs no password, as `/readyz` needs none, so a node never sends one to an address from the registry.
pub fn health(session: &mut Session, _: Args) -> Outcome {
    now(Reply::text(json(&session.service().health())))
}

pub fn role(session: &mut Session, _: Args) -> Outcome {
    now(Reply::Array(match session.as_sentinel {
        true => vec![Reply::text("sentinel"), Reply::texts([&session.service().options.cluster])],
        false => vec![Reply::text("master"), Reply::Integer(0), Reply::Array(Vec::new())],
    }))
}

/// Channels and patterns. The flag marks a pattern.
#[derive(Default)]
pub struct Subscriptions(Vec<(bool, String)>);

impl Subscriptions {
    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    /// The messages for the events that have come.
    pub fn deliver(&self, client: &Client) -> Reply {
        let events = client.events.lock().as_mut().map(std::mem::take).unwrap_or_default();
        let messages = events.iter().flat_map(|Event { channel, message }| {
            self.0.iter().filter_map(move |(is_pattern, name)| match is_pattern {
                true => {
                    Pattern::new(name.as_bytes()).matches(channel).then(|| vec!["pmessage", name, channel, message])
                }
                false => (name == channel).then(|| vec!["message", channel, message]),
            })
        });
        Reply::Each(messages.map(|words| Reply::Push(words.into_iter().map(Reply::text).collect())).collect())
    }
}

fn change_subscriptions(session: &mut Session, mut args: Args, command: &str) -> Outcome {
    let (patterns, joining) = (command.starts_with('p'), !command.contains("un"));
    let all = &mut session.subscriptions.0;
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
    session.client.events.lock().get_or_insert_default();
    now(Reply::Each(replies))
}

pub fn subscribe(session: &mut Session, args: Args) -> Outcome {
    change_subscriptions(session, args, "subscribe")
}

pub fn psubscribe(session: &mut Session, args: Args) -> Outcome {
    change_subscriptions(session, args, "psubscribe")
}

pub fn unsubscribe(session: &mut Session, args: Args) -> Outcome {
    change_subscriptions(session, args, "unsubscribe")
}

pub fn punsubscribe(session: &mut Session, args: Args) -> Outcome {
    change_subscriptions(session, args, "punsubscribe")
}
