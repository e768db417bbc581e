//! The ratios and their goals, as bars on a logarithmic scale.

use crate::report::{Goal, Line, digits};

const WIDTH: f64 = 800.0;
const LEFT: f64 = 290.0;
const RIGHT: f64 = WIDTH - 90.0;
const TOP: f64 = 84.0;
const PITCH: f64 = 22.0;

/// It has a background of its own, because a page's theme need not be the one that the media query sees.
const STYLE: &str = "\
svg{--paper:#fff;--ink:#1f2328;--faint:#59636e;--grid:#dde1e6;--met:#4c9f70;--missed:#e0913a;\
font:13px system-ui,sans-serif}\
@media(prefers-color-scheme:dark){svg{--paper:#0d1117;--ink:#e6edf3;--faint:#9198a1;--grid:#2a313c;\
--met:#34895a;--missed:#c47a28}}\
text{fill:var(--ink)}.faint{fill:var(--faint);font-size:12px}.paper{fill:var(--paper)}.met{fill:var(--met)}\
.missed{fill:var(--missed)}.grid{stroke:var(--grid)}.peer{stroke:var(--faint)}.goal{stroke:var(--ink);stroke-width:2}";

/// Nothing, if no line has a ratio to reach.
pub fn draw(lines: &[Line]) -> Option<String> {
    let bar = |line: &Line| match line.goal? {
        Goal::Times(goal) => Some((line.name.replace('`', ""), line.figure.ratio?, goal)),
        _ => None,
    };
    let bars: Vec<_> = lines.iter().filter_map(bar).collect();
    let values = || bars.iter().flat_map(|&(_, ratio, goal)| [ratio, goal]);
    let (low, high) = (values().reduce(f64::min)?.min(1.0) / 1.2, values().reduce(f64::max)?.max(1.0) * 1.05);
    let x = |ratio: f64| (LEFT + (RIGHT - LEFT) * (ratio / low).log(high / low)).round();
    let bottom = TOP + PITCH * bars.len() as f64;
    let height = bottom + 14.0;

    let mut svg = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}">"#),
        format!(r#"<style>{STYLE}</style><rect class="paper" width="100%" height="100%" rx="6"/>"#),
        r#"<text x="16" y="28" font-size="16" font-weight="600">leafd's rate, as a multiple of the fastest peer's</text>"#
            .into(),
        r#"<text x="16" y="47" class="faint">The upright mark is the goal. The scale is logarithmic.</text>"#.into(),
    ];
    let ticks = [0.01, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0];
    for tick in ticks.into_iter().filter(|tick| (low..high).contains(tick)) {
        let (at, class) = (x(tick), if tick == 1.0 { "peer" } else { "grid" });
        svg.push(format!(r#"<path class="{class}" d="M{at} {TOP}V{bottom}"/>"#));
        svg.push(format!(r#"<text class="faint" x="{at}" y="{}" text-anchor="middle">{tick}x</text>"#, TOP - 8.0));
    }
    for (index, (name, ratio, goal)) in bars.iter().enumerate() {
        let top = TOP + PITCH * index as f64;
        let (from, to, baseline) = (x(ratio.min(1.0)), x(ratio.max(1.0)), top + 15.0);
        let (class, note) = if ratio >= goal { ("met", "") } else { ("missed", " missed") };
        let label = to.max(x(*goal)) + 6.0;
        svg.extend([
            format!(r#"<text x="{}" y="{baseline}" text-anchor="end">{name}</text>"#, LEFT - 10.0),
            format!(r#"<rect class="{class}" x="{from}" y="{}" width="{}" height="14"/>"#, top + 4.0, to - from),
            format!(r#"<path class="goal" d="M{} {}v18"/>"#, x(*goal), top + 2.0),
            format!(r#"<text x="{label}" y="{baseline}">{}x{note}</text>"#, digits(*ratio)),
        ]);
    }
    Some(svg.join("\n") + "\n</svg>\n")
}
