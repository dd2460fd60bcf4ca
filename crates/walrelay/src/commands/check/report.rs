//! The findings, and how they are printed.

use std::io::{self, Write, stdout};

use serde::Serialize;
use serde_json::json;
use tabwriter::TabWriter;

use crate::failure::{Failure, INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE, Result};
use crate::printable::{printable, printable_json};

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Ok,
    Skipped,
    /// The relay can run, or `init` is still to come.
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    #[serde(serialize_with = "Level::serialize")]
    level: Level,
    check: &'static str,
    message: String,
    remedy: Option<String>,
}

#[derive(Default)]
pub struct Report(Vec<Finding>);

/// The findings of one check, whose name scripts can rely on.
pub struct Topic<'a> {
    report: &'a mut Report,
    check: &'static str,
}

impl Report {
    pub fn on(&mut self, check: &'static str) -> Topic<'_> {
        Topic {
            report: self,
            check,
        }
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn has_errors(&self) -> bool {
        self.count(Level::Error) > 0
    }

    pub fn print_text(&self) -> io::Result<()> {
        let mut out = TabWriter::new(stdout().lock());
        for finding in &self.0 {
            let (level, message) = (finding.level.word(), printable(&finding.message));
            writeln!(out, "{level}\t{}\t{message}", finding.check)?;
            if let Some(remedy) = &finding.remedy {
                writeln!(out, "\t\tfix: {}", printable(remedy))?;
            }
        }
        writeln!(
            out,
            "\n{}, {}, {} passed.",
            counted(self.count(Level::Error), "error"),
            counted(self.count(Level::Warning), "warning"),
            self.count(Level::Ok)
        )?;
        out.flush()
    }

    pub fn print_json(&self) -> io::Result<()> {
        let whole = json!({
            "errors": self.count(Level::Error),
            "warnings": self.count(Level::Warning),
            "findings": self.0,
        });
        writeln!(stdout(), "{}", printable_json(&whole)?)
    }

    fn count(&self, level: Level) -> usize {
        self.0.iter().filter(|found| found.level == level).count()
    }
}

impl Topic<'_> {
    pub fn ok(&mut self, message: impl Into<String>) {
        self.push(Level::Ok, message.into(), None);
    }

    pub fn skip(&mut self, message: impl Into<String>) {
        self.push(Level::Skipped, message.into(), None);
    }

    pub fn warn(&mut self, message: impl Into<String>, remedy: impl Into<String>) {
        self.fault(Level::Warning, message, remedy);
    }

    pub fn error(&mut self, message: impl Into<String>, remedy: impl Into<String>) {
        self.fault(Level::Error, message, remedy);
    }

    pub fn fault(&mut self, level: Level, message: impl Into<String>, remedy: impl Into<String>) {
        self.push(level, message.into(), Some(remedy.into()));
    }

    /// Records a failure as an error, so that the pass can go on.
    pub fn attempt<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|failure| self.fail(&failure)).ok()
    }

    /// The relay's own messages read "cause; remedy".
    pub fn fail(&mut self, failure: &Failure) {
        let text = failure.to_string();
        let remedy = match failure {
            _ if failure.has_sqlstate(&[INSUFFICIENT_PRIVILEGE]) => {
                "have the owner run the grants that `walrelay sql setup --grant-to ROLE` prints"
            }
            _ if failure.has_sqlstate(&[LOCK_NOT_AVAILABLE]) => {
                "end the transaction that holds the lock, which pg_locks shows"
            }
            Failure::Database(_) => "look for the cause in the server's log, and check again",
            _ => {
                let (cause, remedy) = text
                    .split_once("; ")
                    .unwrap_or((&text, "correct that, and check again"));
                return self.error(cause, remedy);
            }
        };
        self.error(text, remedy);
    }

    fn push(&mut self, level: Level, message: String, remedy: Option<String>) {
        self.report.0.push(Finding {
            level,
            check: self.check,
            message,
            remedy,
        });
    }
}

impl Level {
    pub fn error_if(is_fatal: bool) -> Self {
        if is_fatal { Self::Error } else { Self::Warning }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Skipped => "skipped",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }

    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.word())
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
