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

/// How this node's clock looks beside its peers'.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeersView {
    Alone,
    Agree,
    /// The peers' reports are behind this clock, but they may only be old.
    Undecided,
    /// The peers are so many milliseconds ahead.
    Off(i64),
}

pub fn judge(peers: &[Skew]) -> PeersView {
    if peers.is_empty() {
        return PeersView::Alone;
    }
    let mut least: Vec<i64> = peers.iter().map(|skew| skew.least).collect();
    let mut most: Vec<i64> = peers.iter().map(|skew| skew.most.unwrap_or(i64::MAX)).collect();
    least.sort_unstable();
    most.sort_unstable();
    let view = |rank: usize| match (least[rank], most[rank]) {
        (least, _) if least > LIMIT => PeersView::Off(least),
        (_, most) if most < -LIMIT => PeersView::Off(most),
        (least, i64::MAX) if least < -LIMIT => PeersView::Undecided,
        _ => PeersView::Agree,
    };
    // An even number of peers has two medians. One bad clock of two must not shut out a good one.
    match [view((peers.len() - 1) / 2), view(peers.len() / 2)] {
        [PeersView::Agree, _] | [_, PeersView::Agree] => PeersView::Agree,
        [PeersView::Undecided, _] | [_, PeersView::Undecided] => PeersView::Undecided,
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
        assert_eq!(judge(&[exact(0), exact(60_000), exact(61_000)]), PeersView::Off(60_000));
        assert_eq!(judge(&[exact(0), exact(100), exact(61_000)]), PeersView::Agree);
        assert_eq!(judge(&[exact(-60_000), exact(0)]), PeersView::Agree);
    }

    #[test]
    fn an_old_report_is_not_taken_for_skew() {
        assert_eq!(judge(&[Skew { least: -60_000, most: None }]), PeersView::Undecided);
        assert_eq!(judge(&[Skew { least: -7000, most: Some(-3000) }]), PeersView::Agree);
        assert_eq!(judge(&[Skew { least: 60_000, most: None }]), PeersView::Off(60_000));
    }
}
