//! The figures of all turns, and the file that keeps them from run to run.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::metric::Metric;

#[derive(Clone, Serialize, Deserialize)]
pub struct Figure {
    pub row: String,
    pub metric: Metric,
    value: f64,
}

impl Figure {
    pub fn row(row: &str, values: impl IntoIterator<Item = (Metric, f64)>) -> Vec<Self> {
        let figure = |(metric, value)| Self {
            row: row.to_owned(),
            metric,
            value,
        };
        values.into_iter().map(figure).collect()
    }
}

/// Figures, each with the name of its case.
#[derive(Default, Serialize, Deserialize)]
pub struct Results(Vec<(String, Figure)>);

impl Results {
    /// Empty if there is no such file.
    pub fn load(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        serde_json::from_slice(&fs::read(path)?)
            .with_context(|| format!("cannot read {}; delete it", path.display()))
    }

    /// Each row replaces that of an earlier run, and the file's other rows stay.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut all = Self::load(path)?;
        all.0
            .retain(|(case, old)| !self.of(case).any(|new| new.row == old.row));
        all.0.extend_from_slice(&self.0);
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        Ok(fs::write(path, serde_json::to_vec(&all)?)?)
    }

    pub fn add(&mut self, case: &str, figures: Vec<Figure>) {
        let named = figures.into_iter().map(|it| (case.to_owned(), it));
        self.0.extend(named);
    }

    pub fn of(&self, case: &str) -> impl Iterator<Item = &Figure> {
        let of_case = self.0.iter().filter(move |(name, _)| name == case);
        of_case.map(|(_, figure)| figure)
    }

    /// The rows of a case, in the order of their first turns.
    pub fn rows(&self, case: &str) -> Vec<&str> {
        let mut rows = Vec::new();
        for figure in self.of(case) {
            if !rows.contains(&figure.row.as_str()) {
                rows.push(&figure.row);
            }
        }
        rows
    }

    /// The lowest, the median and the highest of the rounds.
    pub fn spread(&self, case: &str, row: &str, metric: Metric) -> Option<[f64; 3]> {
        let figures = self
            .of(case)
            .filter(|it| it.row == row && it.metric == metric);
        let mut values: Vec<_> = figures.map(|it| it.value).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Some([values[0], median, values[last]])
    }

    pub fn median(&self, case: &str, row: &str, metric: Metric) -> Option<f64> {
        self.spread(case, row, metric).map(|[_, median, _]| median)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_run_replaces_only_the_rows_that_it_measured() {
        let folder = walrelay_tests::Scratch::new("results");
        let path = folder.path().join("results.json");
        for run in [&[("a", 1.0), ("b", 2.0)][..], &[("a", 5.0)]] {
            let mut results = Results::default();
            for (row, rate) in run {
                results.add("case", Figure::row(row, [(Metric::Rate, *rate)]));
            }
            results.save(&path).unwrap();
        }

        let saved = Results::load(&path).unwrap();

        let medians = ["a", "b"].map(|row| saved.median("case", row, Metric::Rate));
        assert_eq!(medians, [Some(5.0), Some(2.0)]);
    }
}
