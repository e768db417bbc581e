//! Judges this node's wall clock by its peers'.

/// How far from the peers' median a clock may be, in milliseconds.
const LIMIT: i64 = 5000;

/// Bounds on how far a peer's clock is ahead of this one, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skew {
    pub least: i64,
    /// Unknown for a report of unknown age: the peer's clock has moved on since by any amount.
    pub most: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Alone,
    Agree,
    /// The peers' reports are behind this clock, but they may only be old.
    Undecided,
    /// The peers are so many milliseconds ahead.
    Off(i64),
}

pub fn judge(peers: &[Skew]) -> Verdict {
    if peers.is_empty() {
        return Verdict::Alone;
    }
    let mut least: Vec<i64> = peers.iter().map(|skew| skew.least).collect();
    let mut most: Vec<i64> = peers.iter().map(|skew| skew.most.unwrap_or(i64::MAX)).collect();
    least.sort_unstable();
    most.sort_unstable();
    let verdict = |rank: usize| match (least[rank], most[rank]) {
        (least, _) if least > LIMIT => Verdict::Off(least),
        (_, most) if most < -LIMIT => Verdict::Off(most),
        (least, i64::MAX) if least < -LIMIT => Verdict::Undecided,
        _ => Verdict::Agree,
    };
    // An even number of peers has two medians. One bad clock of two must not shut out a good one.
    match [verdict((peers.len() - 1) / 2), verdict(peers.len() / 2)] {
        [Verdict::Agree, _] | [_, Verdict::Agree] => Verdict::Agree,
        [Verdict::Undecided, _] | [_, Verdict::Undecided] => Verdict::Undecided,
        [off, _] => off,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exact(ms: i64) -> Skew {
        Skew { least: ms, most: Some(ms) }
    }

    #[test]
    fn the_median_decides() {
        assert_eq!(judge(&[exact(0), exact(60_000), exact(61_000)]), Verdict::Off(60_000));
        assert_eq!(judge(&[exact(0), exact(100), exact(61_000)]), Verdict::Agree);
        assert_eq!(judge(&[exact(-60_000), exact(0)]), Verdict::Agree);
    }

    #[test]
    fn an_old_report_is_not_taken_for_skew() {
        assert_eq!(judge(&[Skew { least: -60_000, most: None }]), Verdict::Undecided);
        assert_eq!(judge(&[Skew { least: -7000, most: Some(-3000) }]), Verdict::Agree);
        assert_eq!(judge(&[Skew { least: 60_000, most: None }]), Verdict::Off(60_000));
    }
}
