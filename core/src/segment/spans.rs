//! The positions that one request has taken.

use std::ops::Range;

/// Rising runs of positions, none empty. There is nearly always one, and apart from the rest it can stay in registers.
#[derive(Debug, Default)]
pub struct Spans {
    first: Range<u64>,
    rest: Vec<Range<u64>>,
}

impl Spans {
    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    #[inline]
    pub fn total(&self) -> u64 {
        self.rest.iter().fold(self.first.end - self.first.start, |count, span| count + (span.end - span.start))
    }

    /// From the first position to the last, with any gaps.
    #[inline]
    pub fn extent(&self) -> Range<u64> {
        self.first.start..self.rest.last().map_or(self.first.end, |last| last.end)
    }

    /// Removes the first run, or as much of it as `most`.
    #[inline]
    pub fn pop(&mut self, most: u64) -> Option<Range<u64>> {
        let span = first(&self.first, most);
        self.first.start = span.end;
        if self.first.is_empty() && !self.rest.is_empty() {
            self.first = self.rest.remove(0);
        }
        Some(span).filter(|span| !span.is_empty())
    }
}

impl From<Range<u64>> for Spans {
    #[inline]
    fn from(first: Range<u64>) -> Self {
        Self { first, rest: Vec::new() }
    }
}

impl FromIterator<Range<u64>> for Spans {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(spans: I) -> Self {
        let mut spans = spans.into_iter();
        Self { first: spans.next().unwrap_or_default(), rest: spans.collect() }
    }
}

impl Iterator for Spans {
    type Item = Range<u64>;

    #[inline]
    fn next(&mut self) -> Option<Range<u64>> {
        self.pop(u64::MAX)
    }
}

/// The start of a range, up to `count` long.
#[inline]
pub fn first(range: &Range<u64>, count: u64) -> Range<u64> {
    range.start..range.start + count.min(range.end - range.start)
}
