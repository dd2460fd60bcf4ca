//! Which column plays which role.

use walrelay_core::{ColumnChoices, Layout, MappingError, Role, Rules, Unsendable, nearest};

use crate::table::{mapping, routed_by, rules, self_describing};

/// The id, routing key, type, key and body of the message, with a dash for what it lacks.
fn summary(rules: &Rules, columns: &str) -> String {
    let event = self_describing(rules, columns);
    let message = event.message().unwrap();
    let key = message.key.map_or("-", |key| str::from_utf8(key).unwrap());
    let (kind, body) = (
        message.kind.as_deref().unwrap_or("-"),
        str::from_utf8(&message.body).unwrap(),
    );
    [&*message.id, &message.route.routing_key, kind, key, body].join(" ")
}

fn complaint(rules: &Rules, columns: &str) -> String {
    mapping(rules, columns).check().unwrap_err().to_string()
}

#[test]
fn the_three_layouts_need_no_configuration_in_any_spelling() {
    for (columns, layout, expected) in [
        (
            "id topic payload",
            Layout::Native,
            "<id> <topic> <topic> - <payload>",
        ),
        (
            "payload key topic id",
            Layout::Native,
            "<id> <topic> <topic> <key> <payload>",
        ),
        (
            "Id Topic PAYLOAD Key",
            Layout::Native,
            "<Id> <Topic> <Topic> <Key> <PAYLOAD>",
        ),
        (
            "id topic payload status",
            Layout::Classic,
            "<id> <topic> <topic> - <payload>",
        ),
        (
            "id aggregatetype aggregateid type payload",
            Layout::Debezium,
            "<id> <aggregatetype>.<type> <type> <aggregateid> <payload>",
        ),
        (
            "id aggregate_type key aggregate_id event_type payload",
            Layout::Debezium,
            "<id> <aggregate_type>.<event_type> <event_type> <aggregate_id> <payload>",
        ),
        (
            "Id AggregateType AggregateId Type Payload",
            Layout::Debezium,
            "<Id> <AggregateType>.<Type> <Type> <AggregateId> <Payload>",
        ),
    ] {
        assert_eq!(
            Layout::detect(mapping(&rules(), columns).columns()),
            layout,
            "{columns}"
        );
        assert_eq!(summary(&rules(), columns), expected);
    }
}

#[test]
fn an_exact_name_beats_one_in_another_case() {
    assert!(summary(&rules(), "ID id topic payload").starts_with("<id> "));
}

#[test]
fn only_the_classic_layout_has_a_status_column() {
    let classic = mapping(&rules(), "id topic payload Status");
    assert_eq!(classic.column(Role::Status).unwrap().name, "Status");
    let debezium = mapping(&rules(), "id aggregatetype type payload status");
    assert_eq!(debezium.column(Role::Status), None);
}

#[test]
fn chosen_columns_beat_the_usual_names() {
    let columns = ColumnChoices {
        id: Some("uid".into()),
        payload: Some("body".into()),
        key: Some("account".into()),
        kind: Some("name".into()),
        created: Some("at".into()),
        ..ColumnChoices::default()
    };
    let rules = Rules {
        columns,
        ..routed_by("v1.{name}")
    };
    let table = "id payload key uid body account name at";
    assert_eq!(
        summary(&rules, table),
        "<uid> v1.<name> <name> <account> <body>"
    );
    assert_eq!(mapping(&rules, table).index(Role::Created), Some(7));
}

#[test]
fn an_empty_choice_turns_a_role_off() {
    let mut rules = rules();
    rules.columns.key = Some(String::new());
    assert_eq!(
        summary(&rules, "id topic payload key"),
        "<id> <topic> <topic> - <payload>"
    );
}

#[test]
fn any_other_table_needs_a_routing_key() {
    let custom = mapping(&rules(), "id payload");
    assert_eq!(Layout::detect(custom.columns()), Layout::Custom);
    assert_eq!(custom.check(), Err(MappingError::NoRoutingKey));
    assert_eq!(mapping(&routed_by("all"), "id payload").check(), Ok(()));
}

#[test]
fn a_missing_column_is_named_with_its_flag_and_a_hint() {
    assert_eq!(
        complaint(&routed_by("{topci}"), "id topic payload"),
        r#"the table has no column "topci", which --routing-key needs; did you mean "topic"?"#
    );
    assert_eq!(
        complaint(&rules(), "id topic msg"),
        r#"the table has no column "payload", which --payload-column needs; name one of ["id", "topic", "msg"]"#
    );
}

#[test]
fn the_nearest_name_is_the_closest_in_any_case_or_none() {
    let names = ["payer", "Payload", "id"];
    assert_eq!(nearest("PAYLAOD", names), Some("Payload"));
    assert_eq!(nearest("topic", names), None);
}

#[test]
fn a_row_that_no_longer_fits_keeps_its_id_and_key() {
    let event = self_describing(&rules(), "id topic key");
    assert!(matches!(event.message(), Err(Unsendable::Mapping(_))));
    assert_eq!((&*event.id(), event.key()), ("<id>", Some(&b"<key>"[..])));
}

#[test]
fn a_message_reads_only_its_roles_and_placeholders() {
    let mapping = mapping(&routed_by("{region}"), "id note payload created_at region");
    assert_eq!(
        [0, 1, 2, 3, 4].map(|index| mapping.reads(index)),
        [true, false, true, false, true]
    );
}

#[test]
fn the_content_type_follows_the_payload_column_unless_configured() {
    for (payload, configured, expected) in [
        ("payload:json", None, "application/json"),
        ("payload", None, "text/plain"),
        ("payload:bytea", None, "application/octet-stream"),
        (
            "payload:bytea",
            Some("application/avro"),
            "application/avro",
        ),
    ] {
        let rules = Rules {
            content_type: configured.map(Into::into),
            ..routed_by("all")
        };
        let event = crate::table::event(
            mapping(&rules, &format!("id {payload}")),
            &[Some(b"1"), None],
        );
        assert_eq!(event.message().unwrap().content_type, expected);
    }
}
