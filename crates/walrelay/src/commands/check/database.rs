//! The way to the database, and the order of the checks on it.

use walrelay_postgres::Error as DatabaseError;
use walrelay_postgres::tokio_postgres::error::SqlState;

use super::report::{Report, Topic};
use super::{failover, server, setup, version};
use crate::config::{Options, Source};
use crate::failure::{Failure, INSUFFICIENT_PRIVILEGE, Result};
use crate::store::{Server, Store};

pub async fn check(options: &Options) -> Report {
    let mut report = Report::default();
    let (store, server) = match reach(options).await {
        Ok(reached) => reached,
        Err(failure) => {
            explain(&mut report, &failure);
            return report;
        }
    };
    report.on("database").ok(format!(
        "logged in to {} at {} as {}",
        server.database,
        store.session().address(),
        server.role
    ));
    let source = options.database.source;
    if !version::check(report.on("version"), server.version, source) {
        return report;
    }
    if source == Source::Wal {
        server::check(&mut report, &server);
        replication(report.on("replication"), &store, &server, options).await;
        failover::check(report.on("failover"), &server, &options.database.name);
    }
    setup::check(&mut report, &store, &server, options).await;
    report
}

async fn reach(options: &Options) -> Result<(Store, Server)> {
    let store = Store::connect(&options.database, Some(options.delivery.link_timeout)).await?;
    let server = store.survey().await?;
    Ok((store, server))
}

fn explain(report: &mut Report, failure: &Failure) {
    if let Failure::Database(DatabaseError::Pooler) = failure {
        return pooler(report.on("pooler"));
    }
    let remedy = match failure.sqlstate() {
        Some(&SqlState::INVALID_PASSWORD) => {
            "correct the password in --database-url or --database-password-file"
        }
        Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
            "correct the user in --database-url, or allow it with ALTER ROLE ... LOGIN and a line in pg_hba.conf"
        }
        Some(&SqlState::INVALID_CATALOG_NAME) => "correct the database's name in --database-url",
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            "GRANT CONNECT ON DATABASE ... TO the relay's role"
        }
        Some(&SqlState::TOO_MANY_CONNECTIONS) => {
            "raise max_connections, or the role's CONNECTION LIMIT"
        }
        _ => "give --database-url the host, port, password and sslmode of the running primary",
    };
    report.on("database").error(failure.to_string(), remedy);
}

fn pooler(mut topic: Topic) {
    topic.error(
        "the address leads to a connection pooler such as PgBouncer, and the relay needs sessions of its own",
        "give --database-url the host and port of Postgres itself",
    );
}

/// Logs in as the relay does, and stops short of the slot.
async fn replication(mut topic: Topic<'_>, store: &Store, server: &Server, options: &Options) {
    if server.senders.free() == 0 {
        return topic.skip("no WAL sender is free to try a login with");
    }
    let role = &server.role;
    match store.walsender(options.delivery.link_timeout).await {
        Ok(_) => topic.ok(format!("{role} can open a replication connection")),
        Err(failure) if failure.has_sqlstate(&[INSUFFICIENT_PRIVILEGE]) => topic.error(
            format!("{role} may not open a replication connection"),
            format!("ALTER ROLE {role} REPLICATION; on RDS, GRANT rds_replication TO {role}"),
        ),
        Err(failure) => topic.fail(&failure),
    }
}
