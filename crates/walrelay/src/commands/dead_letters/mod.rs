//! `dead-letters`: look at them, retry them or give them up.

mod choice;
mod render;

use std::io::{Write, stdout};

use self::choice::choose;
use crate::config::{LetterAction, LetterFilter, Options, RetryArgs, Selection};
use crate::failure::{Failure, Result};
use crate::store::{Letter, Store};

pub async fn dead_letters(options: &Options, action: LetterAction) -> Result<()> {
    let store = Store::open(&options.database, None).await?;
    match action {
        LetterAction::Summary { filter, json } => {
            render::summary(&store.tally_letters(&filter).await?, json)
        }
        LetterAction::List {
            filter,
            discarded,
            limit,
            json,
        } => render::list(
            &store.list_letters(&[], &filter, discarded, limit).await?,
            json,
        ),
        LetterAction::Show { id, json } => render::show(&find(&store, id).await?, json),
        LetterAction::Retry(args) => retry(&store, &args).await,
        LetterAction::Discard(selection) => discard(&store, &selection, options).await,
    }
}

/// The oldest letter with this id, or else the record of a discarded one.
async fn find(store: &Store, id: String) -> Result<Letter> {
    let ids = [id];
    for discarded in [false, true] {
        let found = store
            .list_letters(&ids, &LetterFilter::default(), discarded, Some(1))
            .await?;
        if let Some(letter) = store.whole_letters(&Letter::numbers(&found)).await?.pop() {
            return Ok(letter);
        }
    }
    Err(no_such_letter(&ids[0]))
}

async fn retry(store: &Store, args: &RetryArgs) -> Result<()> {
    let Some(letters) = choose(store, &args.selection, "retry").await? else {
        return Ok(());
    };
    let marked = store
        .mark_for_retry(&Letter::numbers(&letters), args)
        .await?;
    writeln!(
        stdout(),
        "Marked {marked} dead letters. The running relay sends them, and parks again those that fail."
    )?;
    if letters.iter().any(|letter| letter.reason == "scheduled") {
        writeln!(stdout(), "A scheduled event is never sent before its time.")?;
    }
    if letters.iter().any(|letter| letter.reason == "behind") {
        writeln!(
            stdout(),
            "One that is behind an earlier event of its key goes once that is delivered or discarded."
        )?;
    }
    Ok(())
}

async fn discard(store: &Store, selection: &Selection, options: &Options) -> Result<()> {
    let function = store.compensation(&options.database).await?;
    let Some(letters) = choose(store, selection, "discard").await? else {
        return Ok(());
    };
    let count = store
        .discard(&Letter::numbers(&letters), function.as_deref())
        .await?;
    Ok(writeln!(
        stdout(),
        "Discarded {count} dead letters. `list --discarded` shows them."
    )?)
}

fn no_such_letter(id: &str) -> Failure {
    Failure::NeedsOperator(format!(
        "no dead letter has the id {id:?}; `walrelay dead-letters list` shows those there are"
    ))
}
