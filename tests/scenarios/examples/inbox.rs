//! sql/inbox.sql, in a database that has never seen the relay.

use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error, SimpleQueryMessage};
use walrelay_tests::*;

pub const INBOX: &str = include_str!("../../../sql/inbox.sql");

async fn start() -> Scenario {
    let setup = Setup {
        schema: INBOX,
        init: false,
        consume: false,
        ..Setup::default()
    };
    setup.start().await
}

async fn claim(client: &Client, consumer: &str, id: Option<&str>) -> Result<bool, Error> {
    let sql = "select inbox.claim($1, $2)";
    Ok(client.query_one(sql, &[&consumer, &id]).await?.get(0))
}

#[tokio::test]
async fn each_consumer_claims_a_message_once_and_a_repeated_setup_forgets_nothing() {
    let scenario = start().await;
    let client = scenario.client().await;
    for is_new in [true, false] {
        for (consumer, id) in [("billing", "1"), ("billing", "2"), ("mail", "1")] {
            assert_eq!(claim(&client, consumer, Some(id)).await.unwrap(), is_new);
        }
        scenario.sql(INBOX).await;
    }
}

#[tokio::test]
async fn a_message_without_an_id_is_an_error_and_not_a_duplicate() {
    let scenario = start().await;
    let client = scenario.client().await;
    for (id, state) in [
        (None, SqlState::NOT_NULL_VIOLATION),
        (Some(""), SqlState::CHECK_VIOLATION),
    ] {
        let error = claim(&client, "billing", id).await.unwrap_err();
        assert_eq!(error.code(), Some(&state));
    }
}

#[tokio::test]
async fn a_concurrent_claim_waits_and_wins_only_if_the_first_rolls_back() {
    let scenario = start().await;
    let conflict = Err(SqlState::T_R_SERIALIZATION_FAILURE);
    for (isolation, end, expected) in [
        ("read committed", "commit", Ok(false)),
        ("read committed", "rollback", Ok(true)),
        ("repeatable read", "commit", conflict),
        ("repeatable read", "rollback", Ok(true)),
    ] {
        let id = format!("{isolation}, {end}");
        let (first, second) = (scenario.client().await, scenario.client().await);
        let begin = format!("begin isolation level {isolation}");
        first.batch_execute(&begin).await.unwrap();
        second.batch_execute(&begin).await.unwrap();
        assert!(claim(&first, "billing", Some(&id)).await.unwrap());

        let (outcome, ()) = tokio::join!(claim(&second, "billing", Some(&id)), async {
            let waits = "select count(*) = 1 from pg_stat_activity
                where datname = current_database() and wait_event = 'transactionid'";
            scenario.until(waits).await;
            first.batch_execute(end).await.unwrap();
        });
        let outcome = outcome.map_err(|error| error.code().unwrap().clone());
        assert_eq!(outcome, expected, "{id}");
    }
}

#[tokio::test]
async fn pruning_forgets_only_old_claims_with_a_transaction_for_each_batch() {
    let scenario = start().await;
    let claims = "
        insert into inbox.message select 'billing', n, now() - interval '31 days' from generate_series(1, 25) n;
        insert into inbox.message values ('billing', 'recent', now() - interval '29 days');
        create table deletions (transaction xid8);
        create function note() returns trigger language plpgsql
            as 'begin insert into deletions values (pg_current_xact_id()); return null; end';
        create trigger note after delete on inbox.message for each row execute function note()";
    scenario.sql(claims).await;

    let client = scenario.client().await;
    for arguments in ["'-1 day'", "null", "'30 days', 0"] {
        let call = format!("call inbox.prune({arguments})");
        let error = client.batch_execute(&call).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::RAISE_EXCEPTION), "{call}");
    }
    let pruned = scenario.value("call inbox.prune('30 days', 10)").await;
    assert_eq!(pruned, "25");
    let batches = "select count(*) from deletions group by transaction order by transaction";
    assert_eq!(scenario.sql(batches).await, ["10", "10", "5"]);
    let left = scenario.sql("select message_id from inbox.message").await;
    assert_eq!(left, ["recent"]);
}

#[tokio::test]
async fn claiming_and_pruning_need_only_the_documented_rights() {
    let scenario = start().await;
    for (job, rights, statement, result) in [
        (
            "claims",
            "insert",
            "select inbox.claim('billing', '1')",
            "t",
        ),
        (
            "prunes",
            "select, update, delete",
            "call inbox.prune('1 us')",
            "1",
        ),
    ] {
        let role = format!("{}_{job}", scenario.database);
        let client = scenario.client().await;
        let become_role = format!(
            "create role {role}; grant usage on schema inbox to {role};
             grant {rights} on inbox.message to {role}; set role {role}"
        );
        client.batch_execute(&become_role).await.unwrap();
        let answer = client.simple_query(statement).await.unwrap();
        let value = answer.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        assert_eq!(value, Some(result));
    }
}
