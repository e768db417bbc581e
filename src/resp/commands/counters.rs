//! Redis's string and key commands, over the tags, for code that gets its IDs from INCR.

use futures_util::future::try_join_all;
use leafd_core::segment::{END_OF_VALUES, TagName};
use leafd_core::{Code, Refusal};

use super::{Args, ClientState, Outcome, Reply, later, now, tags};
use crate::gateway::Role;
use crate::resp::args::unexpected;

/// Reads the counter of each key, and makes the reply from them. A key that could be no tag's name is simply unknown.
fn with_counters(state: &mut ClientState, args: Args, reply: fn(Vec<Option<u64>>) -> Reply) -> Outcome {
    let (mut counters, mut lookups) = (Vec::with_capacity(args.left()), Vec::new());
    for (index, key) in args.0.iter().enumerate() {
        if let Some(Ok(block)) = state.transaction.block(key) {
            counters.push(block.counter);
            continue;
        }
        counters.push(state.node().segments.last_given(key));
        if counters[index].is_none() {
            lookups.extend(TagName::parse(key).map(|name| (index, name)));
        }
    }
    if lookups.is_empty() {
        return now(reply(counters));
    }
    later(state, |node, arrival| async move {
        let found = try_join_all(lookups.iter().map(|(_, name)| node.segments.current(name, arrival))).await?;
        lookups.iter().zip(found).for_each(|((index, _), counter)| counters[*index] = counter);
        Ok(reply(counters))
    })
}

pub fn get(state: &mut ClientState, args: Args) -> Outcome {
    with_counters(state, args, |counters| Reply::or_nil(counters[0], Reply::text))
}

pub fn mget(state: &mut ClientState, args: Args) -> Outcome {
    with_counters(state, args, |all| Reply::Array(all.into_iter().map(|one| Reply::or_nil(one, Reply::text)).collect()))
}

pub fn exists(state: &mut ClientState, args: Args) -> Outcome {
    with_counters(state, args, |counters| Reply::Integer(counters.iter().flatten().count() as i64))
}

pub fn type_of(state: &mut ClientState, args: Args) -> Outcome {
    with_counters(state, args, |counters| Reply::Simple(if counters[0].is_some() { "string" } else { "none" }))
}

pub fn ttl(state: &mut ClientState, args: Args) -> Outcome {
    with_counters(state, args, |counters| Reply::Integer(if counters[0].is_some() { -1 } else { -2 }))
}

/// `INCRBY key 0`: as in Redis, it makes the tag if it is missing.
pub fn read_counter(state: &mut ClientState, mut args: Args) -> Outcome {
    let name = args.tag()?;
    if let Some(Ok(block)) = state.transaction.block(name.as_bytes()) {
        return now(Reply::Integer(*block.counter.get_or_insert(0) as i64));
    }
    later(state, |node, arrival| async move {
        node.segments.set(&name, 0, true, arrival).await?;
        Ok(Reply::Integer(node.segments.current(&name, arrival).await?.unwrap_or(0) as i64))
    })
}

pub fn expire(_: &mut ClientState, mut args: Args) -> Outcome {
    args.bytes()?;
    if args.left() > 0 {
        args.integer()?;
    }
    now(Reply::Integer(0))
}

fn value(args: &mut Args) -> Result<u64, Refusal> {
    args.number("a counter", 0..=END_OF_VALUES - 1)
}

pub fn set(state: &mut ClientState, mut args: Args) -> Outcome {
    let (name, value) = (args.tag()?, value(&mut args)?);
    let (mut only_new, mut only_old) = (false, false);
    while let Some(keyword) = args.keyword() {
        match keyword.as_str() {
            "NX" if !only_old => only_new = true,
            "XX" if !only_new => only_old = true,
            "EX" | "PX" | "EXAT" | "PXAT" => drop(args.integer()?),
            "KEEPTTL" => {}
            _ => return Err(unexpected(&keyword)),
        }
    }
    if !only_new {
        state.require(Role::Admin)?;
    }
    later(state, |node, arrival| async move {
        let applies = !only_old || node.segments.current(&name, arrival).await?.is_some();
        Ok(if applies && node.segments.set(&name, value, only_new, arrival).await? { Reply::OK } else { Reply::Nil })
    })
}

pub fn setnx(state: &mut ClientState, mut args: Args) -> Outcome {
    let (name, value) = (args.tag()?, value(&mut args)?);
    later(state, |node, arrival| async move {
        Ok(Reply::Integer(node.segments.set(&name, value, true, arrival).await?.into()))
    })
}

pub fn dbsize(state: &mut ClientState, _: Args) -> Outcome {
    later(state, |node, arrival| async move { Ok(Reply::Integer(node.segments.count(arrival).await? as i64)) })
}

/// COUNT is only a hint. The first page has every tag, since a later one would have to list them all again.
pub fn scan(state: &mut ClientState, mut args: Args) -> Outcome {
    let mut wanted = args.integer().map_err(|_| Code::Err.because("invalid cursor"))? == 0;
    let mut pattern = None;
    while let Some(keyword) = args.keyword() {
        match keyword.as_str() {
            "MATCH" => pattern = Some(args.pattern()?),
            "COUNT" => drop(args.integer()?),
            "TYPE" => wanted &= args.bytes()?.eq_ignore_ascii_case(b"string"),
            _ => return Err(unexpected(&keyword)),
        }
    }
    later(state, |node, arrival| async move {
        let names = if wanted { tags::matching(&node, pattern, arrival).await? } else { Reply::Array(Vec::new()) };
        Ok(Reply::Array(vec![Reply::text(0), names]))
    })
}
