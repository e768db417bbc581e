//! The commands that give IDs. Most only say which IDs they ask for, and `batch.rs` answers them.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leafd_core::segment::DEFAULT_TAG;
use leafd_core::{Code, Refusal};

use super::{Args, ClientState, Outcome, Reply, now};
use crate::decimal::Form;
use crate::resp::ask::{Ask, Shape};
use crate::segments::{IfMissing, MAX_BULK, MAX_RANGE};

pub type Asked<'a> = Result<Option<Ask<'a>>, Refusal>;

/// The tag comes first, if there are more arguments than `others`.
fn of_tag<'a>(mut args: Args<'_, 'a>, others: usize, shape: impl FnOnce(Args) -> Result<Shape, Refusal>) -> Asked<'a> {
    let name = if args.left() > others { args.bytes()? } else { DEFAULT_TAG.as_bytes() };
    Ok(Some(Ask { tag: Some((name, IfMissing::Refuse)), shape: shape(args)?, form: Form::Exact }))
}

pub fn nextid<'a>(args: Args<'_, 'a>) -> Asked<'a> {
    of_tag(args, 0, |_| Ok(Shape::One))
}

pub fn mnextid<'a>(args: Args<'_, 'a>) -> Asked<'a> {
    of_tag(args, 1, |mut args| args.number("the count", 1..=MAX_BULK).map(Shape::Array))
}

pub fn nextrange<'a>(args: Args<'_, 'a>) -> Asked<'a> {
    of_tag(args, 1, |mut args| args.number("the count", 1..=MAX_RANGE).map(Shape::FirstAndLast))
}

pub fn incr<'a>(mut args: Args<'_, 'a>) -> Asked<'a> {
    Ok(Some(Ask { tag: Some((args.bytes()?, IfMissing::Make)), shape: Shape::One, form: Form::Integer }))
}

pub fn incrby<'a>(mut args: Args<'_, 'a>) -> Asked<'a> {
    let tag = Some((args.bytes()?, IfMissing::Make));
    let count = args.number("the increment", 0..=MAX_RANGE)?;
    let shape = if count == 1 { Shape::One } else { Shape::Last(count) };
    Ok((count > 0).then_some(Ask { tag, shape, form: Form::Integer }))
}

pub fn snowid<'a>(_: Args<'_, 'a>) -> Asked<'a> {
    Ok(Some(Ask { tag: None, shape: Shape::One, form: Form::Bulk }))
}

pub fn msnowid<'a>(mut args: Args<'_, 'a>) -> Asked<'a> {
    Ok(Some(Ask { tag: None, shape: Shape::Array(args.number("the count", 1..=MAX_BULK)?), form: Form::Bulk }))
}

pub fn uuid(_: &mut ClientState, mut args: Args) -> Outcome {
    let uuid = match args.optional() {
        None | Some(b"7") => uuid::Uuid::now_v7(),
        Some(b"4") => uuid::Uuid::new_v4(),
        Some(_) => return Err(Code::Invalid.because("the UUID version must be 4 or 7")),
    };
    now(Reply::Bulk(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes().to_vec()))
}

/// Four bytes of seconds, five that are random for the process, and three of counter. The counter carries into the
/// random bytes rather than wrap, so a process repeats no ObjectId whatever its clock does.
pub fn objectid(state: &mut ClientState, _: Args) -> Outcome {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(rand::random()));
    let seconds = state.node().env.host.wall().as_secs() as u32;
    let id = u128::from(seconds) << 64 | u128::from(NEXT.fetch_add(1, Relaxed));
    let mut text = vec![0; 24];
    hex::encode_to_slice(&id.to_be_bytes()[4..], &mut text).expect("twelve bytes make 24 digits");
    now(Reply::Bulk(text))
}
