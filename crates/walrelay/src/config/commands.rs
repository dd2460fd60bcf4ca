//! The commands and their own arguments, which only the command line can give.

use std::time::{Duration, SystemTime};

use clap::builder::{NonEmptyStringValueParser, TypedValueParser};
use clap::{Args, Subcommand, ValueEnum, value_parser};

use super::values::{duration_from, moment, short_text};

#[derive(Subcommand)]
pub enum Command {
    /// Create what is missing: the outbox table, the walrelay schema, the publication and the slot
    Init(InitArgs),
    /// Print the SQL of `init`, without connecting
    Sql(SqlArgs),
    /// Test both servers and the set-up, with a fix for each finding; changes nothing
    Check(CheckArgs),
    /// Relay until SIGTERM or SIGINT; a second one waits as a standby
    Run,
    /// Show whether events flow, and what blocks them; needs only the database
    Status(StatusArgs),
    /// Print the message that a row becomes, and publish nothing
    Preview(PreviewArgs),
    /// Have the running relay send rows that are still in the table again
    Replay(ReplayArgs),
    /// Look at, retry or discard the events that could not be delivered
    #[command(subcommand)]
    DeadLetters(LetterAction),
    /// Start afresh after a lost slot, a changed table or a new cluster, and resend what may be missing
    Recover(RecoverArgs),
    /// Change the number of shards to the N of --shard, while the present ones run
    Reshard(ReshardArgs),
    /// Drop the slot, the publication and the relay's own state, but never the outbox
    Remove(RemoveArgs),
    /// Print the script that completes commands and flags in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, in roff
    Man,
    /// Print the TOML file that means the same as a Debezium Server configuration
    Translate(TranslateArgs),
}

#[derive(Args)]
pub struct InitArgs {
    /// Give ROLE the least privileges with which it can run the relay
    #[arg(long, value_name = "ROLE")]
    pub grant_to: Option<String>,
}

#[derive(Args)]
pub struct SqlArgs {
    /// Print only this part
    #[arg(value_enum)]
    pub part: Option<SqlPart>,
    /// Add the least privileges with which ROLE can run the relay
    #[arg(long, value_name = "ROLE")]
    pub grant_to: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum SqlPart {
    /// All that can run inside a migration's transaction
    Setup,
    /// The slot, to run after that has committed
    Slot,
}

#[derive(Args)]
pub struct CheckArgs {
    /// Also report this queue's depth and consumers, as for those of --bind; repeatable
    #[arg(long = "queue", value_name = "NAME", value_parser = NonEmptyStringValueParser::new().try_map(|name| short_text(&name)))]
    pub queues: Vec<String>,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct StatusArgs {
    /// Exit with 1 if an event has waited longer than this, such as 5m
    #[arg(long, value_name = "TIME", value_parser = duration_from(1000))]
    pub max_age: Option<Duration>,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct PreviewArgs {
    /// The row's id [default: the newest row]
    pub id: Option<String>,
    /// Take this JSON object as the row, and do not connect
    #[arg(long, value_name = "JSON", conflicts_with = "id")]
    pub row: Option<String>,
    /// The table, where the relay has several
    #[arg(long = "outbox", value_name = "TABLE")]
    pub of_table: Option<String>,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// Event ids
    #[arg(required_unless_present_any = ["since", "until"])]
    pub ids: Vec<String>,
    /// Rows created from then on: 2027-01-31T12:00:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<SystemTime>,
    /// Rows created before then
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub until: Option<SystemTime>,
    /// The table, where the relay has several
    #[arg(long = "outbox", value_name = "TABLE")]
    pub of_table: Option<String>,
    /// Send no more than N a second
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// Say how many would be sent, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct RecoverArgs {
    /// Resend rows created from then on [default: an hour before the last delivered commit]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<SystemTime>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Allow an adopted slot that is of no more use to be dropped and made anew
    #[arg(long)]
    pub drop_adopted: bool,
}

#[derive(Args)]
pub struct TranslateArgs {
    /// Print the passwords too
    #[arg(long)]
    pub with_secrets: bool,
}

#[derive(Args)]
pub struct ReshardArgs {
    /// Allow it to drop a slot that was adopted
    #[arg(long)]
    pub drop_adopted: bool,
}

#[derive(Args)]
pub struct RemoveArgs {
    /// Leave the slot and the publication for another reader, as is done if they were adopted
    #[arg(long, conflicts_with = "drop_adopted")]
    pub keep_slot: bool,
    /// Also drop a slot or a publication that was adopted
    #[arg(long)]
    pub drop_adopted: bool,
    /// Give up the events that are not yet delivered
    #[arg(long)]
    pub force: bool,
}

#[derive(Subcommand)]
pub enum LetterAction {
    /// Count the dead letters by reason and route
    Summary {
        #[command(flatten)]
        filter: LetterFilter,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// List them, oldest first
    List {
        #[command(flatten)]
        filter: LetterFilter,
        /// List the discarded ones instead
        #[arg(long)]
        discarded: bool,
        /// List no more than N
        #[arg(long, value_name = "N")]
        limit: Option<u32>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show one with its whole row
    Show {
        /// The event's id
        id: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Have the running relay try them again, through its current settings
    Retry(RetryArgs),
    /// Give them up, keeping a record; the events parked behind them follow
    Discard(Selection),
}

#[derive(Args, Default, PartialEq)]
pub struct LetterFilter {
    /// Only those parked for this reason; scheduled events are left out unless named
    #[arg(long, value_parser = ["unroutable", "unsendable", "behind", "scheduled"])]
    pub reason: Option<String>,
    /// Only those of this table
    #[arg(long = "outbox", value_name = "TABLE")]
    pub of_table: Option<String>,
    /// Only those with this routing key
    #[arg(long, value_name = "ROUTING_KEY")]
    pub route: Option<String>,
    /// Only those with this key
    #[arg(long)]
    pub key: Option<String>,
    /// Only those parked from then on: 2027-01-31T12:00:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<SystemTime>,
    /// Only those parked before then
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub until: Option<SystemTime>,
}

#[derive(Args, Default)]
pub struct Selection {
    /// Event ids
    #[arg(conflicts_with = "all")]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub filter: LetterFilter,
    /// Every dead letter
    #[arg(long)]
    pub all: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
    /// Say how many would be affected, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args, Default)]
pub struct RetryArgs {
    #[command(flatten)]
    pub selection: Selection,
    /// Send no more than N a second
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// Send them to this exchange instead
    #[arg(long, value_name = "EXCHANGE", value_parser = short_text)]
    pub to_exchange: Option<String>,
    /// Send them with this routing key instead
    #[arg(long, value_name = "ROUTING_KEY", value_parser = short_text)]
    pub to_routing_key: Option<String>,
}
