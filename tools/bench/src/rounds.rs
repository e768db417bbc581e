//! Interleaves the contenders, and reduces their rounds to one figure.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::Bench;
use crate::servers::Server;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    PerSecond,
    PerCpuSecond,
    Seconds,
    Bytes,
    /// The share of one core.
    Cpu,
}

impl Unit {
    pub fn is_rate(self) -> bool {
        matches!(self, Self::PerSecond | Self::PerCpuSecond)
    }
}

pub struct Figure {
    /// Tells apart the figures of a row that has several.
    pub part: &'static str,
    pub unit: Unit,
    pub leafd: f64,
    /// The best first.
    pub peers: Vec<(String, f64)>,
    /// The median, over the rounds, of leafd's result divided by the best peer's.
    pub ratio: Option<f64>,
}

impl Figure {
    /// From each contender's name and results, round by round. leafd comes first.
    pub fn of(unit: Unit, mut results: Vec<(String, Vec<f64>)>) -> Self {
        let (_, leafd) = results.remove(0);
        let sign = if unit.is_rate() { -1.0 } else { 1.0 };
        results.sort_by(|(_, a), (_, b)| (sign * median(a)).total_cmp(&(sign * median(b))));
        let ratios = |(_, best): &(_, Vec<f64>)| leafd.iter().zip(best).map(|(a, b)| a / b).collect::<Vec<_>>();
        let ratio = results.first().map(|best| median(&ratios(best))).filter(|ratio| ratio.is_finite());
        let peers = results.into_iter().map(|(name, rounds)| (name, median(&rounds))).collect();
        Self { part: "", unit, leafd: median(&leafd), peers, ratio }
    }

    pub fn part(self, part: &'static str) -> Self {
        Self { part, ..self }
    }
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

pub trait Contender {
    fn name(&self) -> &str;
}

impl Contender for Server {
    fn name(&self) -> &str {
        &self.name
    }
}

impl Contender for &str {
    fn name(&self) -> &str {
        self
    }
}

/// Each round runs every contender once, and a different one goes first.
pub fn interleave<C: Contender>(
    rounds: usize,
    unit: Unit,
    contenders: &[C],
    mut trial: impl FnMut(&C) -> Result<f64>,
) -> Result<Figure> {
    let mut results: Vec<_> = contenders.iter().map(|contender| (contender.name().to_owned(), Vec::new())).collect();
    for round in 0..rounds {
        for index in (0..contenders.len()).map(|turn| (round + turn) % contenders.len()) {
            let (name, values) = &mut results[index];
            values.push(trial(&contenders[index]).with_context(|| name.clone())?);
        }
    }
    Ok(Figure::of(unit, results))
}

impl Bench {
    /// A short round to warm up, then the ones that count.
    pub fn compare<C: Contender>(
        &self,
        unit: Unit,
        contenders: &[C],
        mut trial: impl FnMut(&C, Duration) -> Result<f64>,
    ) -> Result<Figure> {
        interleave(1, unit, contenders, |contender| trial(contender, self.round / 3))?;
        interleave(self.rounds, unit, contenders, |contender| trial(contender, self.round))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_the_median_of_each_rounds_against_the_best_peer() {
        let results = [("leafd", [8.0, 20.0, 30.0]), ("low", [1.0, 50.0, 2.0]), ("high", [2.0, 10.0, 6.0])];
        let figure = |unit| Figure::of(unit, results.map(|(name, rounds)| (name.into(), rounds.into())).into());
        let (rate, time) = (figure(Unit::PerSecond), figure(Unit::Seconds));
        assert_eq!((rate.leafd, &rate.peers[0], rate.ratio), (20.0, &("high".into(), 6.0), Some(4.0)));
        assert_eq!((&time.peers[0], time.ratio), (&("low".into(), 2.0), Some(8.0)));
    }
}
