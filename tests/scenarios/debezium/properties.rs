//! Reading Debezium Server's configuration. No server is needed.

use serde_json::Value;
use walrelay_tests::{Invocation, Output, Scratch};

use super::{COMMON, Configuration};

pub async fn translate(lines: &str, environment: &[(&str, &str)]) -> Output {
    let configuration = Configuration::of(format!("{COMMON}{lines}"));
    let invocation = configuration.walrelay(&["translate", "--with-secrets"]);
    let variables = environment.iter();
    variables
        .fold(invocation, |all, (name, value)| all.env(name, value))
        .output()
        .await
}

#[track_caller]
pub fn assert_has(toml: &Output, phrases: &[&str]) {
    for phrase in phrases {
        assert!(
            toml.success().contains(phrase),
            "{phrase} is not in:\n{}",
            toml.stdout
        );
    }
}

#[tokio::test]
async fn the_file_reads_the_same_however_it_was_saved() {
    let plain = format!("{COMMON}debezium.sink.rabbitmq.exchange=événements\n");
    let expected = Configuration::of(&plain)
        .walrelay(&["translate"])
        .output()
        .await;
    assert_has(&expected, &[r#"exchange = "événements""#]);
    for saved in [
        plain.replace('\n', "\r\n"),
        plain.replace('=', " : "),
        plain.replace('=', " "),
        plain.replace('=', "=\\\n    "),
        plain.replace('=', "=\\\r\n\t"),
        plain.replace('\n', "  \n! a remark\n# déjà vu\n"),
        plain.replace('é', r"\u00e9"),
        format!("\u{feff}{}", plain.trim()),
    ] {
        let read = Configuration::of(&saved)
            .walrelay(&["translate"])
            .output()
            .await;
        assert_eq!(read.success(), expected.stdout, "{saved:?}");
    }
}

#[tokio::test]
async fn expressions_are_expanded_and_the_environment_beats_the_file() {
    let lines = "
        debezium.source.database.hostname=${DB_HOST}
        debezium.source.database.port=${DB_PORT:6432}
        debezium.source.database.dbname=${UNSET:${shop.name}}_live
        shop.name=shop
        debezium.source.slot.name=of_file
        debezium.source.publication.name=of_file
        %prod.debezium.source.publication.name=of_profile
        debezium.transforms.outbox.route.topic.replacement=to.$${routedByValue}";
    let environment = [
        ("DB_HOST", "db"),
        ("DEBEZIUM_SOURCE_SLOT_NAME", "of_variable"),
        ("DEBEZIUM_SINK_RABBITMQ_ROUTINGKEY", "k"),
    ];

    let toml = translate(lines, &environment).await;

    assert_has(
        &toml,
        &[
            "host='db' port='6432'",
            "dbname='shop_live'",
            r#"name = "of_variable""#,
            r#"publication = "of_profile""#,
            r#""to.${routedByValue}""#,
            r#"routing-key = "k""#,
        ],
    );
    translate(lines, &[])
        .await
        .failure(2, &["database.hostname needs ${DB_HOST}"]);
    translate(
        "debezium.source.slot.name=${debezium.source.slot.name}",
        &[],
    )
    .await
    .failure(2, &["refers to itself"]);
}

#[tokio::test]
async fn the_environment_alone_is_a_configuration() {
    let options = COMMON.lines().filter_map(|line| line.split_once('='));
    let invocation = options.fold(Invocation::new(&["translate"]), |all, (key, value)| {
        all.env(&key.replace('.', "_").to_uppercase(), value)
    });
    assert_eq!(
        invocation.output().await.success(),
        translate("", &[]).await.success()
    );
}

#[tokio::test]
async fn an_option_that_would_change_the_messages_is_refused_by_name() {
    for line in [
        "debezium.sink.type=kafka",
        "debezium.format.value=avro",
        "debezium.format.header=jsonbytearray",
        "debezium.format.value.apicurio.registry.url=x",
        "debezium.transforms.outbox.type=io.debezium.transforms.ExtractNewRecordState",
        "debezium.transforms.outbox.route.topic.regex=(?=a).*",
        "debezium.source.table.include.list=public.outbox_.*",
        "debezium.source.column.exclude.list=public.outbox.secret",
        "debezium.source.time.precision.mode=connect",
        "debezium.source.snapshot.mode=always",
        "debezium.source.skipped.operations=u,c",
        "debezium.sink.rabbitmq.routingKeyFromTopicName=true",
        "debezium.sink.rabbitmq.connection.ssl.trust.store=trust.jks",
    ] {
        translate(line, &[])
            .await
            .failure(2, &[line.split_once('=').unwrap().0]);
    }
    let variable = "DEBEZIUM_SOURCE_COLUMN_EXCLUDE_LIST";
    translate("", &[(variable, "x")])
        .await
        .failure(2, &[variable]);
}

#[tokio::test]
async fn a_predicate_is_accepted_only_if_it_routes_every_table() {
    let lines = |pattern| {
        format!(
            "debezium.transforms.outbox.predicate=is
            debezium.predicates.is.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
            debezium.predicates.is.pattern={pattern}
            debezium.source.table.include.list=public.outbox,billing.OutboxMessage"
        )
    };
    assert_has(
        &translate(&lines("(?i).*outbox.*"), &[]).await,
        &["[[outbox]]", r#"billing."OutboxMessage""#],
    );
    translate(&lines(".*outbox"), &[])
        .await
        .failure(2, &["keeps shop.billing.OutboxMessage from"]);
}

#[tokio::test]
async fn passwords_are_printed_only_on_request() {
    let lines = "debezium.source.database.password=it's secret
        debezium.sink.rabbitmq.connection.uri=amqps://relay:secret%2F@mq:5673/shop
        debezium.sink.rabbitmq.connection.ssl.key.password=secret";

    let hidden = Configuration::of(format!("{COMMON}{lines}"))
        .walrelay(&["translate"])
        .output()
        .await;

    assert_has(&hidden, &["WALRELAY_DATABASE_URL", "WALRELAY_BROKER_URL"]);
    assert!(
        hidden.stderr.contains("ssl.key.password") && !format!("{hidden:?}").contains("secret"),
        "{hidden:?}"
    );
    assert_has(
        &translate(lines, &[]).await,
        &[
            r"it\'s secret",
            "amqps://relay:secret%2F@127.0.0.1:5673/shop",
        ],
    );
}

#[tokio::test]
async fn the_printed_toml_means_the_same_and_flags_beat_both() {
    let lines = "debezium.format.schemas.enable=false
        debezium.source.extended.headers.enabled=false
        debezium.transforms.outbox.tracing.span.context.field=trace";
    let row = r#"{"id": "7", "aggregatetype": "Order", "payload": "x", "trace": "traceparent=00-ab-cd-01\r\nother=1"}"#;
    let (properties, folder) = (
        Configuration::of(format!("{COMMON}{lines}")),
        Scratch::new("toml"),
    );
    let toml = folder.write("walrelay.toml", translate(lines, &[]).await.success());

    for file in [&properties.path, &toml] {
        let preview = Invocation::new(&[
            "preview",
            "--json",
            "--row",
            row,
            "--config",
            file,
            "--routing-key={@topic}",
        ]);
        let preview = preview.env("WALRELAY_EXCHANGE", "mine").output().await;
        let expected = serde_json::json!({
            "exchange": "mine",
            "routing_key": "outbox.event.Order",
            "properties": {"message_id": "7", "delivery_mode": 2},
            "headers": {"id": "\"7\"", "traceparent": "\"00-ab-cd-01\""},
            "body": "\"x\"",
        });
        assert_eq!(
            serde_json::from_str::<Value>(preview.success()).unwrap(),
            expected
        );
    }
}

#[tokio::test]
async fn the_active_profile_decides() {
    let lines =
        "%prod.debezium.source.slot.name=live\n%staging.debezium.source.slot.name=rehearsal";
    assert_has(&translate(lines, &[]).await, &["live"]);
    assert_has(
        &translate(lines, &[("QUARKUS_PROFILE", "staging")]).await,
        &["rehearsal"],
    );
}

#[tokio::test]
async fn a_decoder_of_messages_does_not_pass_over_tables_that_no_list_names() {
    let lines = "debezium.source.table.include.list=
        debezium.transforms=decode,outbox
        debezium.transforms.decode.type=io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent\n";
    translate(lines, &[])
        .await
        .failure(2, &["table.include.list is missing"]);
    let lines = format!("{lines}debezium.source.publication.autocreate.mode=no_tables");
    assert_has(&translate(&lines, &[]).await, &[r#"table = """#]);
}

#[tokio::test]
async fn a_payload_that_would_expand_beyond_all_bounds_is_unsendable() {
    let configuration = Configuration::of(format!(
        "{COMMON}debezium.transforms.outbox.table.expand.json.payload=true"
    ));
    let unlike: Vec<_> = (0..3000).map(|n| format!(r#"{{"m{n}":1}}"#)).collect();
    let long = format!(r#"{{"{}":{{}}}}"#, "n".repeat(5000));
    for payload in [format!(r#"{{"items":[{}]}}"#, unlike.join(",")), long] {
        let row = serde_json::json!({"aggregatetype": "a", "aggregateid": "1", "payload": payload});
        let preview = configuration.walrelay(&["preview", "--row", &row.to_string()]);
        preview.output().await.failure(1, &["would be parked"]);
    }
}
