//! The headline results as one SVG of bar charts.
//!
//! It has no background, and its colours have the contrast for a light page and for a dark one.

use anyhow::{Result, ensure};

use super::contestant::Contestant::{self, Debezium, DebeziumAlone, Walrelay};
use super::metric::{Metric, rounded};
use super::results::Results;

struct Panel {
    title: &'static str,
    unit: &'static str,
    metric: Metric,
    case: &'static str,
    rival: Contestant,
}

#[rustfmt::skip]
const PANELS: [Panel; 6] = [
    Panel { title: "Into a quorum queue", unit: "events a second", metric: Metric::Rate, case: "quorum", rival: Debezium },
    Panel { title: "Into a stream", unit: "events a second", metric: Metric::Rate, case: "stream", rival: DebeziumAlone },
    Panel { title: "Median latency", unit: "ms", metric: Metric::Median, case: "latency", rival: Debezium },
    Panel { title: "p99 latency", unit: "ms", metric: Metric::P99, case: "latency", rival: Debezium },
    Panel { title: "CPU an event", unit: "µs", metric: Metric::Cpu, case: "quorum", rival: Debezium },
    Panel { title: "Peak memory", unit: "MB", metric: Metric::Memory, case: "quorum", rival: Debezium },
];

const COLUMNS: usize = 2;
const WIDTH: usize = 420;
const HEIGHT: usize = 104;
const BARS_LEFT: f64 = 132.0;
const LONGEST_BAR: f64 = 204.0;
const TEXT: &str = "#747d87";
const OURS: &str = "#1f7ae0";
const THEIRS: &str = "#949ca5";

pub fn draw(results: &Results) -> Result<String> {
    let (width, height) = (COLUMNS * WIDTH, PANELS.len().div_ceil(COLUMNS) * HEIGHT);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT}">
<title>walrelay beside tuned Debezium</title>
"#
    );
    for (index, panel) in PANELS.iter().enumerate() {
        let (x, y) = (index % COLUMNS * WIDTH, index / COLUMNS * HEIGHT);
        let content = panel.draw(results)?;
        svg += &format!("<g transform=\"translate({x} {y})\">\n{content}</g>\n");
    }
    Ok(svg + "</svg>\n")
}

impl Panel {
    fn draw(&self, results: &Results) -> Result<String> {
        let Self {
            title,
            unit,
            metric,
            case,
            rival,
        } = *self;
        let labels = [Walrelay, rival].map(Contestant::label);
        let medians = labels
            .iter()
            .filter_map(|it| results.median(case, it, metric));
        let values: Vec<_> = medians.collect();
        ensure!(
            values.len() == labels.len(),
            "the plot needs walrelay and Debezium in `{case}`; run that case at full scale"
        );
        let better = if metric.more_is_better() {
            "more"
        } else {
            "less"
        };
        let mut svg = format!(
            r#"<text x="4" y="22"><tspan font-size="15" font-weight="600">{title}</tspan><tspan dx="8" font-size="12">{unit}, {better} is better</tspan></text>
"#
        );
        let longest = values[0].max(values[1]);
        for ((label, value), (top, colour)) in
            labels.iter().zip(values).zip([(34, OURS), (60, THEIRS)])
        {
            let length = (value / longest * LONGEST_BAR).max(1.5);
            let (baseline, end, value) = (top + 15, BARS_LEFT + length + 6.0, rounded(value));
            svg += &format!(
                r#"<text x="4" y="{baseline}">{label}</text>
<rect x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="20" rx="2" fill="{colour}"/>
<text x="{end:.1}" y="{baseline}" font-weight="600">{value}</text>
"#
            );
        }
        Ok(svg)
    }
}
