//! The commands that give IDs: the request path.
//!
//! A run of equal commands for one ID each is answered under one lock. Nothing here allocates or waits while the
//! buffer or the grant can answer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use bytes::BytesMut;

use super::{Handler, Outcome, find, now};
use crate::decimal::{Form, write_id, write_some, write_span};
use crate::ids::buffer::{Spans, Want};
use crate::ids::kind::Numbering;
use crate::ids::name::{DEFAULT_TAG, TagName};
use crate::ids::refusal::{Code, Refusal};
use crate::resp::args::Args;
use crate::resp::reply::{Reply, write_header};
use crate::resp::request::parse;
use crate::resp::session::{Run, Session, Work};
use crate::service::{IfMissing, MAX_BULK, MAX_RANGE, Tag, Taken};

/// How many runs of commands behind a waiting one are looked at.
const FORESIGHT: usize = 256;

#[derive(Clone, Copy)]
pub struct Ask<'a> {
    /// `None` for snowflake IDs.
    tag: Option<(&'a [u8], IfMissing)>,
    shape: Shape,
    form: Form,
}

#[derive(Clone, Copy)]
enum Shape {
    One,
    Array(u64),
    FirstAndLast(u64),
    Last(u64),
}

impl Shape {
    /// For a run of so many commands, which only `One` comes in.
    fn want(self, commands: usize) -> Want {
        match self {
            Self::One => Want::UpTo(commands as u64),
            Self::Array(count) => Want::Exactly(count),
            Self::FirstAndLast(count) | Self::Last(count) => Want::Consecutive(count),
        }
    }

    fn run(self, input: &[u8], length: usize) -> Run {
        if let Self::One = self { Run::at(input, length) } else { Run::one(length) }
    }
}

type Asked<'a> = Result<Option<Ask<'a>>, Refusal>;

/// The tag comes first, if there are more arguments than `others`.
fn of_tag<'a>(mut args: Args<'a>, others: usize, shape: impl FnOnce(Args) -> Result<Shape, Refusal>) -> Asked<'a> {
    let name = if args.left() > others { args.bytes()? } else { DEFAULT_TAG.as_bytes() };
    Ok(Some(Ask { tag: Some((name, IfMissing::Refuse)), shape: shape(args)?, form: Form::Exact }))
}

pub fn nextid(args: Args) -> Asked {
    of_tag(args, 0, |_| Ok(Shape::One))
}

pub fn mnextid(args: Args) -> Asked {
    of_tag(args, 1, |mut args| args.number("the count", 1..=MAX_BULK).map(Shape::Array))
}

pub fn nextrange(args: Args) -> Asked {
    of_tag(args, 1, |mut args| args.number("the count", 1..=MAX_RANGE).map(Shape::FirstAndLast))
}

pub fn incr(mut args: Args) -> Asked {
    Ok(Some(Ask { tag: Some((args.bytes()?, IfMissing::Make)), shape: Shape::One, form: Form::Integer }))
}

pub fn incrby(mut args: Args) -> Asked {
    let tag = Some((args.bytes()?, IfMissing::Make));
    Ok(match args.number("the increment", 0..=MAX_RANGE)? {
        0 => None,
        1 => Some(Ask { tag, shape: Shape::One, form: Form::Integer }),
        count => Some(Ask { tag, shape: Shape::Last(count), form: Form::Integer }),
    })
}

pub fn snowid(_: Args) -> Asked {
    Ok(Some(Ask { tag: None, shape: Shape::One, form: Form::Bulk }))
}

pub fn msnowid(mut args: Args) -> Asked {
    Ok(Some(Ask { tag: None, shape: Shape::Array(args.number("the count", 1..=MAX_BULK)?), form: Form::Bulk }))
}

/// IDs that have been taken, and how to write them.
pub struct Ids {
    taken: Taken,
    shape: Shape,
    form: Form,
}

impl Ids {
    /// For an array, whose header is written. Says whether it is complete.
    pub fn write_some(&mut self, out: &mut BytesMut) -> bool {
        let (numbering, spans) = self.taken.parts();
        write_some(out, numbering, spans, self.form);
        spans.is_empty()
    }
}

/// Answers the command at the start of `input`, and perhaps those equal to it, or leaves the session to wait.
#[inline]
pub fn answer(session: &mut Session, ask: Ask, input: &[u8], length: usize, out: &mut BytesMut) -> Run {
    let run = ask.shape.run(input, length);
    let (want, service) = (ask.shape.want(run.count), &session.resp.gateway.service);
    let (tag, taken) = match ask.tag {
        None => (None, Ok(service.try_snowflakes(want).map(|ids| ids.runs().collect()))),
        Some((name, _)) => {
            if session.tag.as_ref().is_none_or(|tag| tag.name.as_bytes() != name) {
                session.tag = service.loaded(name);
            }
            let tag = session.tag.as_ref();
            (tag, tag.map_or(Ok(None), |tag| service.try_take(tag, want, session.arrival)))
        }
    };
    match taken {
        Ok(Some(spans)) => Run { length, count: write(&mut session.work, tag, spans, ask.shape, ask.form, out) },
        Ok(None) => wait(session, ask, run, out),
        Err(refusal) => deliver(session, Err(refusal), run, out),
    }
}

#[cold]
fn wait(session: &mut Session, Ask { tag, shape, form }: Ask, run: Run, out: &mut BytesMut) -> Run {
    let tag = match tag.map(|(name, if_missing)| Ok((TagName::parse(name)?, if_missing))).transpose() {
        Ok(tag) => tag,
        Err(refusal) => return deliver(session, Err(refusal), run, out),
    };
    let (service, arrival, want) = (session.service().clone(), session.arrival, shape.want(run.count));
    let ids = Box::pin(async move { Ok(Ids { taken: service.take_from(tag, want, arrival).await?, shape, form }) });
    // The remembered tag may have been retired.
    (session.tag, session.work) = (None, Some(Work::Ids { ids, run }));
    Run { count: 0, ..run }
}

/// Answers as much of the run as `ids` are for.
pub fn deliver(session: &mut Session, ids: Result<Ids, Refusal>, run: Run, out: &mut BytesMut) -> Run {
    match ids {
        Ok(Ids { taken, shape, form }) => {
            Run { count: write(&mut session.work, taken.tag.as_ref(), taken.spans, shape, form, out), ..run }
        }
        Err(refusal) => {
            session.refuse(refusal, run.count, out);
            run
        }
    }
}

/// Returns the number of commands answered. The rest of a long array is left in `work`.
#[inline]
fn write(
    work: &mut Option<Work>,
    tag: Option<&Arc<Tag>>,
    mut spans: Spans,
    shape: Shape,
    form: Form,
    out: &mut BytesMut,
) -> usize {
    let numbering: Option<&Numbering> = tag.map(|tag| tag.numbering());
    match shape {
        Shape::One => {
            spans.iter().for_each(|span| write_span(out, numbering, span.clone(), form));
            return spans.iter().map(|span| (span.end - span.start) as usize).sum();
        }
        Shape::Array(count) => {
            write_header(out, b'*', count as i64);
            write_some(out, numbering, &mut spans, form);
            if !spans.is_empty() {
                *work = Some(Work::Bulk(Box::new(Ids { taken: Taken { tag: tag.cloned(), spans }, shape, form })));
            }
        }
        Shape::FirstAndLast(_) => {
            write_header(out, b'*', 2);
            write_id(out, spans[0].start, form);
            write_id(out, spans[0].end - 1, form);
        }
        Shape::Last(_) => write_id(out, spans[0].end - 1, form),
    }
    1
}

/// While the commands before `from` wait, tells the service what those behind them will ask for. It stops at any
/// command that is not for IDs, which might see the difference.
pub fn foresee(session: &mut Session, input: &[u8], from: usize) {
    if session.foreseen >= from {
        return;
    }
    session.foreseen = from;
    let (service, mut may_be_unknown) = (session.service().clone(), false);
    for _ in 0..FORESIGHT {
        let rest = &input[session.foreseen..];
        let expected = parse(rest, session.limits(), |words, length| {
            let (command, args) = find(words).ok()?;
            let Handler::Ids(ask) = command.handler else { return None };
            let Ask { tag, shape, .. } = ask(args).ok()??;
            let run = shape.run(rest, length);
            if let Some((name, if_missing)) = tag {
                // An INCR must not make its tag ahead of a NEXTID that is to find it missing.
                if if_missing == IfMissing::Make && may_be_unknown {
                    return None;
                }
                may_be_unknown |= if_missing == IfMissing::Refuse && service.loaded(name).is_none();
                if let want @ (Want::UpTo(_) | Want::Exactly(_)) = shape.want(run.count) {
                    service.expect(name, want.count(), if_missing);
                }
            }
            Some(length * run.count)
        });
        let Ok(Some(Some(bytes))) = expected else { return };
        session.foreseen += bytes;
    }
}

pub fn uuid(_: &mut Session, mut args: Args) -> Outcome {
    let uuid = match args.optional() {
        None | Some(b"7") => uuid::Uuid::now_v7(),
        Some(b"4") => uuid::Uuid::new_v4(),
        Some(_) => return Err(Code::Invalid.because("the UUID version must be 4 or 7")),
    };
    now(Reply::Bulk(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes().to_vec()))
}

/// Four bytes of seconds, five that are random for the process, and three of counter. The counter carries into the
/// random bytes rather than wrap, so a process repeats no ObjectId whatever its clock does.
pub fn objectid(session: &mut Session, _: Args) -> Outcome {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(rand::random()));
    let seconds = session.service().host.wall().as_secs() as u32;
    let id = u128::from(seconds) << 64 | u128::from(NEXT.fetch_add(1, Relaxed));
    let mut text = vec![0; 24];
    hex::encode_to_slice(&id.to_be_bytes()[4..], &mut text).expect("twelve bytes make 24 digits");
    now(Reply::Bulk(text))
}
