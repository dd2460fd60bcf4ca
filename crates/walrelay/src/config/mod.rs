//! Flags, then the environment, then the file. Each setting is declared once, as a flag.

mod broker;
mod commands;
mod database;
mod debezium;
mod environment;
mod file;
mod format;
mod monitoring;
mod options;
mod outbox;
mod secret;
mod shard;
mod stream;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

pub use self::broker::*;
pub use self::commands::*;
pub use self::database::*;
use self::debezium::Translation;
pub use self::environment::{variable, warn_of_mistyped_variables};
use self::file::{File, Settings};
pub use self::monitoring::*;
pub use self::options::*;
pub use self::outbox::*;
pub use self::stream::STREAM_SCHEME;
pub use self::values::short_text;
use crate::failure::{Failure, Result};

/// Relays a Postgres outbox table to RabbitMQ through the WAL.
#[derive(Parser)]
#[command(
    name = "walrelay",
    version,
    after_help = "Each setting is also WALRELAY_<FLAG> in the \
    environment and a key in the --config file. A flag beats the environment, which beats the file."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

pub fn load() -> Result<Cli> {
    let args: Vec<OsString> = std::env::args_os().collect();
    let given = match command().try_get_matches_from(&args) {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => {
            return Err(Failure::Usage(without_secrets(&error, &args)));
        }
        Err(help) => help.exit(),
    };
    let path = given.get_one::<PathBuf>("config").map(PathBuf::as_path);
    let cli = match path {
        _ if debezium::is_meant(path) => debezium::translate(path, &|flag| is_given(&given, flag))
            .and_then(|translation| complete_translated(args, &given, translation)),
        Some(path) => file::read(path, &command(), &OutboxOptions::command())
            .and_then(|file| complete(args, &given, &file)),
        None => complete(args, &given, &File::default()),
    };
    let mut cli = cli.map_err(|problem| match path {
        Some(path) => Failure::Usage(format!("{}: {problem}", path.display())),
        None => Failure::Usage(problem),
    })?;
    cli.options.choose_sink();
    cli.options.check()?;
    cli.options.database.name_shard()?;
    Ok(cli)
}

/// Adds what the file says, where neither a flag nor the environment has spoken.
fn complete(mut args: Vec<OsString>, given: &ArgMatches, file: &File) -> Result<Cli, String> {
    let from_file = file
        .settings
        .iter()
        .filter(|(flag, _)| !is_given(given, flag));
    args.splice(1..1, file::flags(from_file).into_iter().map(OsString::from));
    let refused = |error| without_secrets(&error, &args);
    let matches = command().try_get_matches_from(&args).map_err(refused)?;
    let mut cli = Cli::from_arg_matches(&matches).map_err(refused)?;
    if matches!(cli.command, Command::Reshard(_)) && !is_given(&matches, "shard") {
        return Err(
            "say how many shards there are to be, as in `walrelay reshard --shard 0/4`".into(),
        );
    }
    if !file.outboxes.is_empty() && is_given(&matches, "table") {
        return Err(
            "--table is given beside [[outbox]] sections; give each section its own `table`".into(),
        );
    }
    for section in &file.outboxes {
        let flags = file::flags(&inherit(section, &matches));
        cli.options.outboxes.push(
            OutboxOptions::command()
                .no_binary_name(true)
                .try_get_matches_from(flags)
                .and_then(|matches| OutboxOptions::from_arg_matches(&matches))
                .map_err(refused)?,
        );
    }
    if file.outboxes.is_empty() && !cli.options.outbox.table.is_empty() {
        cli.options.outboxes.push(cli.options.outbox.clone());
    }
    Ok(cli)
}

fn complete_translated(
    args: Vec<OsString>,
    given: &ArgMatches,
    translation: Translation,
) -> Result<Cli, String> {
    let mut cli = complete(args, given, &translation.file)?;
    cli.options.translation = Some(translation);
    Ok(cli)
}

pub fn report_unused_options(options: &Options, command: &Command) {
    if let (Some(Translation { unused, .. }), Command::Run | Command::Translate(_)) =
        (&options.translation, command)
        && !unused.is_empty()
    {
        tracing::warn!("these options of Debezium have no effect here: {unused:?}");
    }
}

/// A section has the general value of each setting that it leaves out.
fn inherit(section: &Settings, general: &ArgMatches) -> Settings {
    let mut settings = section.clone();
    for arg in OutboxOptions::command().get_arguments() {
        let values = general.get_raw(arg.get_id().as_str()).into_iter().flatten();
        let values = values.map(|value| value.to_string_lossy().into_owned());
        settings
            .entry(arg.get_long().unwrap_or_default().to_owned())
            .or_insert_with(|| values.collect());
    }
    settings
}

fn is_given(matches: &ArgMatches, flag: &str) -> bool {
    !matches!(
        matches.value_source(&flag.replace('-', "_")),
        None | Some(ValueSource::DefaultValue)
    )
}

/// The settings are the top-level arguments, and every command takes them.
pub fn command() -> clap::Command {
    Cli::command().mut_args(|arg| {
        let variable = variable(arg.get_id().as_str());
        arg.global(true).env(variable).hide_env(true)
    })
}

/// clap quotes a misplaced argument, which may be a connection string.
fn without_secrets(error: &clap::Error, args: &[OsString]) -> String {
    let text = error.render().to_string();
    let words = args.iter().filter_map(|arg| arg.to_str());
    let values = words.map(|word| {
        word.strip_prefix("--")
            .and_then(|flag| flag.split_once('='))
            .map_or(word, |(_, value)| value)
    });
    values
        .filter(|value| {
            value.contains("://") || value.contains("password") && !value.starts_with("--")
        })
        .fold(text, |text, secret| {
            text.replace(secret, "(a connection string)")
        })
        .trim_start_matches("error: ")
        .trim_end()
        .to_owned()
}
