//! Which letters `retry` or `discard` is meant for, and whether the operator agrees.

use std::collections::{HashMap, HashSet};
use std::io::{IsTerminal, Write, stdin, stdout};

use super::no_such_letter;
use crate::config::{LetterFilter, Selection};
use crate::failure::{Failure, Result};
use crate::store::{Letter, Store};

/// The letters to act on. Those parked after the question was asked are not among them.
pub async fn choose(
    store: &Store,
    selection: &Selection,
    verb: &str,
) -> Result<Option<Vec<Letter>>> {
    let Selection {
        ids,
        filter,
        all,
        yes,
        dry_run,
    } = selection;
    if ids.is_empty() && !all && *filter == LetterFilter::default() {
        return Err(Failure::Usage(format!(
            "say what to {verb}: event ids, a filter such as --reason, or --all"
        )));
    }
    let letters = store.list_letters(ids, filter, false, None).await?;
    if !ids.is_empty() {
        ensure_named_clearly(ids, &letters)?;
    }
    if *dry_run {
        writeln!(
            stdout(),
            "Would {verb} {} dead letters. This was a dry run: nothing was changed.",
            letters.len()
        )?;
        return Ok(None);
    }
    if letters.is_empty() {
        writeln!(stdout(), "No dead letter matches.")?;
        return Ok(None);
    }
    let agreed =
        !ids.is_empty() || *yes || confirm(&format!("{verb} {} dead letters", letters.len()))?;
    Ok(agreed.then_some(letters))
}

/// Each id must name a letter, and in only one table.
fn ensure_named_clearly(ids: &[String], letters: &[Letter]) -> Result<()> {
    let found: HashSet<&String> = letters.iter().map(|letter| &letter.id).collect();
    if let Some(missing) = ids.iter().find(|id| !found.contains(id)) {
        return Err(no_such_letter(missing));
    }
    let mut tables = HashMap::new();
    for Letter { id, outbox, .. } in letters {
        if *tables.entry(id).or_insert(outbox) != outbox {
            return Err(Failure::Usage(format!(
                "several tables have a dead letter {id:?}; say which with --outbox"
            )));
        }
    }
    Ok(())
}

fn confirm(action: &str) -> Result<bool> {
    if !stdin().is_terminal() {
        return Err(Failure::Usage(format!(
            "there is no terminal to ask on; give --yes to {action}"
        )));
    }
    eprint!("Really {action}? [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
