//! Brings in what the store holds for the ledger: dead letters first, then rows from the table.
//! The stream waits for both.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::{debug, info, warn};
use walrelay_core::ledger::{Origin, Size};
use walrelay_core::{Event, Serial};

use super::Shared;
use super::courier::Courier;
use super::poller::Poller;
use super::tenure::Tenure;
use crate::failure::Result;
use crate::store::{Outbox, Paced, Table};

const MOST_SAVED: Duration = Duration::from_secs(1);

pub struct Loader<'a> {
    tenure: &'a Tenure<'a>,
    courier: Courier<'a>,
    poller: Poller<'a>,
    /// The outboxes whose backlog is yet to be looked at.
    unread: std::slice::Iter<'a, Outbox>,
    pass: Option<Pass>,
    /// Polls and paced replays start a pass every moment. The first holds the backfill.
    is_first_round: bool,
    /// The time since then may be spent on paced entries.
    paid_until: Instant,
    /// For each outbox, the last row that was numbered.
    last_rows: HashMap<i32, Serial>,
}

/// One pass over one outbox's backlog.
struct Pass {
    outbox: i32,
    table: Table,
    last_number: i64,
    /// How many rows to ask for next, since their sizes are not known before.
    batch: usize,
    progress: ProgressBar,
}

impl<'a> Loader<'a> {
    pub fn new(tenure: &'a Tenure<'a>) -> Self {
        Self {
            tenure,
            courier: Courier::new(tenure),
            poller: Poller::new(tenure),
            unread: tenure.outboxes.iter(),
            pass: None,
            is_first_round: true,
            paid_until: Instant::now(),
            last_rows: HashMap::new(),
        }
    }

    /// Loads one batch of what is most pressing.
    pub async fn load(&mut self) -> Result<()> {
        let hub = self.tenure.hub;
        let (room, release) =
            hub.read(|shared| (shared.ledger.room(), shared.ledger.poll_release()));
        let Some(room) = room else { return Ok(()) };
        if let Some(release) = release {
            self.courier.release(&release, room).await?;
        } else if hub.read(wants_backlog) {
            match self.pass.take() {
                Some(pass) => self.pass = self.read_rows(pass, room).await?,
                None => self.start_pass().await?,
            }
        }
        Ok(())
    }

    /// Looks for work that nothing announces: routes to probe, paced entries, and rows to poll.
    pub async fn look_around(&mut self, has_paced: bool) -> Result<()> {
        let Tenure { hub, outboxes, .. } = *self.tenure;
        let mut queued = has_paced && self.release_paced().await?;
        self.courier.probe().await?;
        if hub.read(|shared| shared.has_backlog) {
            return Ok(());
        }
        queued |= self.poller.poll().await?;
        if queued {
            self.unread = outboxes.iter();
            hub.update(|shared| shared.has_backlog = true);
        }
        Ok(())
    }

    /// Goes on only once the last ones have left, so that none pile up while the broker takes nothing.
    /// Tells whether rows were released. Letters are noticed at the next inspection.
    async fn release_paced(&mut self) -> Result<bool> {
        let Tenure { hub, store, .. } = *self.tenure;
        let is_busy = |shared: &Shared| {
            shared.has_backlog
                || shared.ledger.is_releasing()
                || shared
                    .ledger
                    .held()
                    .any(|origin| !matches!(origin, Origin::Stream(_)))
        };
        if hub.read(is_busy) {
            return Ok(false);
        }
        let now = Instant::now();
        let budget = (now - self.paid_until).min(MOST_SAVED);
        let (cost, rows_released) = match store.release_paced(Paced::Letters, budget).await? {
            Some(cost) => (cost, false),
            None => store
                .release_paced(Paced::Rows, budget)
                .await?
                .map_or((Duration::ZERO, false), |cost| (cost, true)),
        };
        self.paid_until = now - budget.saturating_sub(cost);
        Ok(rows_released)
    }

    async fn start_pass(&mut self) -> Result<()> {
        let Tenure { hub, store, .. } = *self.tenure;
        let Some(outbox) = self.unread.next() else {
            self.is_first_round = false;
            hub.update(|shared| shared.has_backlog = false);
            return Ok(());
        };
        let rows = store
            .readable_backlog(outbox, &hub.held(Origin::table_row))
            .await?;
        if rows == 0 {
            return Ok(());
        }
        // Described anew, since the table may have changed during a long tenure.
        let table = store.table(&outbox.table.options, Some(outbox.id)).await?;
        let progress = if self.is_first_round {
            info!(
                rows,
                table = table.sql_name,
                "sending rows from the table before the stream"
            );
            progress_bar(rows.cast_unsigned())
        } else {
            debug!(rows, table = table.sql_name, "sending rows from the table");
            ProgressBar::hidden()
        };
        self.pass = Some(Pass {
            outbox: outbox.id,
            table,
            last_number: 0,
            batch: 32,
            progress,
        });
        Ok(())
    }

    /// Returns the pass unless it is through.
    async fn read_rows(&mut self, mut pass: Pass, room: Size) -> Result<Option<Pass>> {
        let Tenure { hub, store, .. } = *self.tenure;
        let room = Size {
            events: room.events.min(pass.batch),
            ..room
        };
        let rows = store
            .read_backlog(
                &pass.table,
                pass.last_number,
                &hub.held(Origin::table_row),
                room,
            )
            .await?;
        let Some((last_number, _)) = rows.last() else {
            return Ok(None);
        };
        (pass.last_number, pass.batch) = (*last_number, 2 * rows.len());
        pass.progress.inc(rows.len() as u64);
        let gone: Vec<i64> = rows
            .iter()
            .filter(|(_, event)| event.is_none())
            .map(|(number, _)| *number)
            .collect();
        if !gone.is_empty() {
            let ids = store.forget_backlog(pass.outbox, &gone).await?;
            warn!(
                ?ids,
                "these rows were deleted before they could be sent from the table"
            );
        }
        let found = rows
            .into_iter()
            .filter_map(|(number, event)| Some((number, event?)));
        let mut events: Vec<_> = found.collect();
        if pass.table.options.stream.is_chosen {
            self.number_rows(pass.outbox, &mut events).await?;
        }
        let now = Instant::now();
        hub.update(|shared| {
            for (number, event) in events {
                shared.admit(event, Origin::Table(number), now);
            }
        });
        Ok(Some(pass))
    }

    /// A row's serial is its number in the backlog. One that comes out of turn starts another run.
    async fn number_rows(&mut self, outbox: i32, events: &mut [(i64, Event)]) -> Result<()> {
        let numbers: Vec<i64> = events.iter().map(|(number, _)| *number).collect();
        let (Some(&first), Some(&number)) = (numbers.first(), numbers.last()) else {
            return Ok(());
        };
        let earlier = self
            .last_rows
            .get(&outbox)
            .filter(|last| last.number < first);
        let run = earlier.map_or_else(|| fastrand::i64(..), |last| last.run);
        self.last_rows.insert(outbox, Serial { run, number });
        let Tenure { store, epoch, .. } = *self.tenure;
        let runs = store.join_run(epoch, outbox, &numbers, run).await?;
        for ((number, event), run) in events.iter_mut().zip(runs) {
            event.serial = Some(Serial {
                run,
                number: *number,
            });
        }
        Ok(())
    }
}

pub fn wants_backlog(shared: &Shared) -> bool {
    shared.has_backlog && shared.ledger.wants_fresh()
}

/// Drawn only if standard error is a terminal.
fn progress_bar(rows: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} rows, {eta} left");
    ProgressBar::new(rows)
        .with_style(style.unwrap_or(ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::Abandon)
}
