//! walrelay: relays a Postgres outbox table to RabbitMQ through the WAL.

mod commands;
mod config;
mod failure;
mod http;
mod logging;
mod printable;
mod relay;
mod scripts;
mod set_up;
mod sink;
mod source;
mod sql_text;
mod status;
mod store;

use std::io::ErrorKind;
use std::process::ExitCode;

use config::{Cli, Command};
use failure::{Failure, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match config::load() {
        Ok(cli) => execute(cli).await,
        Err(failure) => Err(failure),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has had enough.
        Err(Failure::Io(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(failure) => {
            logging::report(&failure);
            failure.exit_code()
        }
    }
}

async fn execute(Cli { command, options }: Cli) -> Result<()> {
    logging::start(&options.log);
    config::warn_of_mistyped_variables();
    config::report_unused_options(&options, &command);
    match command {
        Command::Init(args) => commands::init(&options, &args).await,
        Command::Sql(args) => commands::sql(&options, &args),
        Command::Check(args) => commands::check(&options, &args).await,
        Command::Run => relay::run(options.into()).await,
        Command::Status(args) => commands::status(&options, &args).await,
        Command::DeadLetters(action) => commands::dead_letters(&options, action).await,
        Command::Preview(args) => commands::preview(&options, &args).await,
        Command::Replay(args) => commands::replay(&options, &args).await,
        Command::Recover(args) => commands::recover(&options, &args).await,
        Command::Translate(args) => commands::translate(&options, &args),
        Command::Reshard(args) => commands::reshard(&options, &args).await,
        Command::Remove(args) => commands::remove(&options, &args).await,
        Command::Completions { shell } => commands::completions(shell),
        Command::Man => commands::man(),
    }
}
