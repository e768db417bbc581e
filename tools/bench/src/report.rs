//! Judges the figures, and writes them as Markdown.

use std::fs;

use anyhow::{Context, Result};
use leafd_support::run;

use crate::rounds::{Figure, Unit};
use crate::rows::Row;
use crate::{Bench, chart, machine};

const PAGE: &str = "docs/speed.md";
const KINDS_PAGE: &str = "docs/kinds.md";
const CHART: &str = "docs/speed.svg";

#[derive(Clone, Copy)]
pub enum Goal {
    /// At least this multiple of the best peer's rate.
    Times(f64),
    /// No more time or memory than the best peer takes.
    NoWorse,
    AtLeast(f64),
    AtMost(f64),
}

impl Goal {
    pub fn is_met(self, figure: &Figure) -> bool {
        match self {
            Self::Times(goal) => figure.ratio.is_some_and(|ratio| ratio >= goal),
            Self::NoWorse => figure.ratio.is_some_and(|ratio| ratio <= 1.0),
            Self::AtLeast(goal) => figure.leafd >= goal,
            Self::AtMost(goal) => figure.leafd <= goal,
        }
    }

    fn text(self, unit: Unit) -> String {
        match self {
            Self::Times(goal) => format!("≥ {goal}x"),
            Self::NoWorse => "≤ 1x".into(),
            Self::AtLeast(goal) => format!("≥ {}", amount(goal, unit)),
            Self::AtMost(goal) => format!("≤ {}", amount(goal, unit)),
        }
    }
}

pub struct Line {
    pub name: String,
    pub goal: Option<Goal>,
    pub figure: Figure,
}

pub struct Table {
    group: &'static str,
    conditions: String,
    lines: Vec<Line>,
}

impl Table {
    pub fn new(group: &'static str, bench: &Bench) -> Result<Self> {
        let leafd = run(std::process::Command::new(&bench.leafd).arg("--version"));
        let peers: Vec<_> = bench.peers.iter().map(|peer| peer.name.as_str()).collect();
        let conditions = format!(
            "{}. {} beside {}. `scripts/bench {group} --rounds {} --seconds {}`.",
            machine::describe()?,
            leafd.trim(),
            peers.join(", "),
            bench.rounds,
            bench.round.as_secs_f64()
        );
        Ok(Self { group, conditions, lines: Vec::new() })
    }

    pub fn add(&mut self, row: &Row, figure: Figure) {
        let name = if figure.part.is_empty() { row.name.clone() } else { format!("{}: {}", row.name, figure.part) };
        self.lines.push(Line { name, goal: row.goal, figure });
    }

    pub fn markdown(&self) -> String {
        const HEAD: [&str; 8] = ["work", "measure", "leafd", "best peer", "other peers", "ratio", "goal", "result"];
        const RULE: [&str; 8] = ["---", "---", "--:", "---", "---", "--:", "--:", "---"];
        let columns = if self.lines.iter().any(|line| line.goal.is_some()) { 8 } else { 6 };
        let rows = [HEAD, RULE].map(|cells| cells.map(String::from)).into_iter().chain(self.lines.iter().map(cells));
        let rows: String = rows.map(|cells| format!("| {} |\n", cells[..columns].join(" | "))).collect();
        format!("{}\n\n{rows}", self.conditions)
    }

    /// Replaces this group's part of the page, and the chart if the group has ratios to reach.
    pub fn write(&self) -> Result<()> {
        if self.group == "kinds" {
            return self.write_kinds();
        }
        let page = fs::read_to_string(PAGE).context(PAGE)?;
        let [begin, end] = ["begin", "end"].map(|edge| format!("<!-- {edge} {} -->\n", self.group));
        let (before, rest) = page.split_once(&begin).with_context(|| format!("{PAGE} lacks {begin}"))?;
        let (_, after) = rest.split_once(&end).with_context(|| format!("{PAGE} lacks {end}"))?;
        let mut picture = "";
        if let Some(chart) = chart::draw(&self.lines) {
            fs::write(CHART, chart)?;
            picture = "![leafd's rate as a multiple of the fastest peer's, with each goal](speed.svg)\n\n";
        }
        Ok(fs::write(PAGE, format!("{before}{begin}\n{picture}{}\n{end}{after}", self.markdown()))?)
    }

    /// Each kind has two figures, which are the last two cells of the row that starts with its name.
    fn write_kinds(&self) -> Result<()> {
        let mut page = fs::read_to_string(KINDS_PAGE).context(KINDS_PAGE)?;
        for pair in self.lines.chunks(2) {
            let start = format!("| {} |", pair[0].name.split(',').next().unwrap_or_default());
            let old = page.lines().find(|line| line.starts_with(&start));
            let old = old.with_context(|| format!("{KINDS_PAGE} has no row that starts {start}"))?;
            let [one, many] = [0, 1].map(|index| amount(pair[index].figure.leafd, Unit::PerSecond));
            page = page.replace(old, &format!("{}| {one} | {many} |", old.rsplitn(4, '|').last().unwrap_or_default()));
        }
        Ok(fs::write(KINDS_PAGE, page)?)
    }
}

fn cells(Line { name, goal, figure }: &Line) -> [String; 8] {
    let measure = match figure.unit {
        Unit::PerSecond => "IDs/s",
        Unit::PerCpuSecond => "IDs/CPU s",
        Unit::Seconds => "time",
        Unit::Bytes => "resident",
        Unit::Cpu => "of a core",
    };
    let mut peers = figure.peers.iter().map(|(name, value)| {
        // The conditions above the table give the whole version.
        let short = name.split_once('.').filter(|(_, rest)| rest.starts_with(char::is_numeric));
        format!("{}: {}", short.map_or(name.as_str(), |(major, _)| major), amount(*value, figure.unit))
    });
    [
        name.clone(),
        measure.into(),
        amount(figure.leafd, figure.unit),
        peers.next().unwrap_or_default(),
        peers.collect::<Vec<_>>().join(", "),
        figure.ratio.map(|ratio| format!("{}x", digits(ratio))).unwrap_or_default(),
        goal.map(|goal| goal.text(figure.unit)).unwrap_or_default(),
        goal.map_or("", |goal| if goal.is_met(figure) { "met" } else { "**missed**" }).into(),
    ]
}

fn amount(value: f64, unit: Unit) -> String {
    let scales: &[(f64, &str)] = match unit {
        Unit::PerSecond | Unit::PerCpuSecond => &[(1.0, ""), (1e3, " k"), (1e6, " M")],
        Unit::Seconds => &[(1e-6, " µs"), (1e-3, " ms"), (1.0, " s")],
        Unit::Bytes => &[(1.0, " B"), (1024.0, " KiB"), (1024.0 * 1024.0, " MiB")],
        Unit::Cpu => &[(0.01, "%")],
    };
    let (scale, suffix) = scales.iter().rfind(|(scale, _)| value >= *scale).unwrap_or(&scales[0]);
    format!("{}{suffix}", digits(value / scale))
}

/// About three significant digits.
pub fn digits(value: f64) -> String {
    format!("{value:.0$}", usize::from(value < 100.0) + usize::from(value < 10.0))
}
