//! The payload arrives as stored, whatever its type and the database's encoding.

use super::*;

/// Each case is a SQL expression and the body that it must become. Every one is sent twice: from
/// the table, as a row that was there before `init`, and from the WAL.
async fn payloads_arrive(
    setup: Setup<'_>,
    kind: &str,
    content_type: &str,
    cases: &[(&str, &[u8])],
) {
    let schema = &format!(
        "{}; CREATE TABLE outbox (id text, topic text, payload {kind})",
        setup.schema
    );
    let scenario = Setup {
        schema,
        init: false,
        ..setup
    }
    .start()
    .await;
    let commit_cases = async |source: &str| {
        for (index, (expression, body)) in cases.iter().enumerate() {
            let id = format!("{source}-{index}");
            let insert = format!("INSERT INTO outbox VALUES ('{id}', 'a', {expression})");
            scenario
                .commit_with(
                    &insert,
                    &[Event {
                        id,
                        ..Event::new("a")
                    }
                    .with_payload(*body)],
                )
                .await;
        }
    };
    commit_cases("table").await;
    succeed(&scenario, &["init", "--existing", "send"]).await;
    let _relay = scenario.run(&[]).await;
    commit_cases("wal").await;
    assert_eq!(scenario.check().await.delivered, 2 * cases.len());
    for id in ["table-0", "wal-0"] {
        let message = scenario.inbox.message(id).await;
        assert_eq!(
            text(message.properties.content_type()),
            Some(content_type),
            "{id}"
        );
    }
}

#[tokio::test]
async fn json_keeps_its_spacing_its_repeated_names_and_its_digits() {
    let json = "{ \"b\" :1.10,\n\t\"a\": \"\\u00e9é\", \"b\": 12345678901234567890123e400 }";
    let cases: &[(_, &[u8])] = &[(&*format!("'{json}'"), json.as_bytes()), ("NULL", b"")];
    payloads_arrive(Setup::default(), "json", "application/json", cases).await;
}

#[tokio::test]
async fn jsonb_arrives_as_postgres_prints_it() {
    let cases: &[(_, &[u8])] = &[
        (
            r#"'{"b":1.10,"a":12345678901234567890123}'"#,
            br#"{"a": 12345678901234567890123, "b": 1.10}"#,
        ),
        ("'null'", b"null"),
        ("NULL", b""),
    ];
    payloads_arrive(Setup::default(), "jsonb", "application/json", cases).await;
}

#[tokio::test]
async fn text_is_neither_quoted_nor_decoded() {
    let cases: &[(_, &[u8])] = &[
        (r#"E' "né" 🐘\r\n'"#, " \"né\" 🐘\r\n".as_bytes()),
        (r"'\x00ff'", br"\x00ff"),
        ("''", b""),
        ("NULL", b""),
    ];
    payloads_arrive(Setup::default(), "text", "text/plain", cases).await;
}

#[tokio::test]
async fn bytea_arrives_raw_whatever_the_databases_output_format() {
    let schema = "DO $$ BEGIN
        EXECUTE format('ALTER DATABASE %I SET bytea_output = escape', current_database()); END $$";
    let every_byte: Vec<u8> = (0..=255).collect();
    let digits: String = every_byte
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let cases: &[(_, &[u8])] = &[
        (&*format!(r"'\x{digits}'"), &every_byte),
        ("''", b""),
        ("NULL", b""),
    ];
    payloads_arrive(
        Setup {
            schema,
            ..Setup::default()
        },
        "bytea",
        "application/octet-stream",
        cases,
    )
    .await;
}

#[tokio::test]
async fn a_domain_over_bytea_is_bytea() {
    let schema = "CREATE DOMAIN blob AS bytea; CREATE DOMAIN protobuf AS blob";
    let setup = Setup {
        schema,
        ..Setup::default()
    };
    payloads_arrive(
        setup,
        "protobuf",
        "application/octet-stream",
        &[(r"'\x00ff'", b"\0\xff")],
    )
    .await;
}

#[tokio::test]
async fn a_toasted_megabyte_arrives_whole() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..1 << 20).map(|_| random.alphanumeric()).collect();
    let cases: &[(_, &[u8])] = &[
        (&*format!("'{noise}'"), noise.as_bytes()),
        ("repeat('x', 1 << 20)", &vec![b'x'; 1 << 20]),
    ];
    payloads_arrive(Setup::default(), "text", "text/plain", cases).await;
}

#[tokio::test]
async fn text_from_a_latin1_database_arrives_as_utf8() {
    let setup = Setup {
        database_options: "ENCODING 'LATIN1' TEMPLATE template0",
        ..Setup::default()
    };
    payloads_arrive(
        setup,
        "text",
        "text/plain",
        &[("'café'", "café".as_bytes())],
    )
    .await;
}

#[tokio::test]
async fn text_from_a_sql_ascii_database_arrives_as_stored_even_if_it_is_not_utf8() {
    let setup = Setup {
        database_options: "ENCODING 'SQL_ASCII' TEMPLATE template0",
        ..Setup::default()
    };
    let cases: &[(_, &[u8])] = &[(r"E'caf\xe9'", b"caf\xe9"), ("'café'", "café".as_bytes())];
    payloads_arrive(setup, "text", "text/plain", cases).await;
}
