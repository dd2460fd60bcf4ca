//! `sql`: prints what `init` would run.

use std::io::{Write, stdout};

use crate::config::{Options, SqlArgs, SqlPart};
use crate::failure::Result;
use crate::scripts::Scripts;
use crate::set_up::may_create_tables;

pub fn sql(options: &Options, args: &SqlArgs) -> Result<()> {
    let scripts = Scripts::for_all_shards(options);
    let mut parts = Vec::new();
    if args.part != Some(SqlPart::Slot) {
        parts.extend(may_create_tables(options).then(|| scripts.outbox()));
        parts.push(scripts.setup());
        parts.extend(
            args.grant_to
                .as_ref()
                .map(|role| Scripts::for_all_shards(options).granting_to(role).grants()),
        );
    }
    if args.part != Some(SqlPart::Setup) {
        parts.extend(scripts.slots());
    }
    Ok(write!(stdout(), "{}", parts.join("\n"))?)
}
