//! A logical message as a row.

use std::sync::Arc;
use std::time::SystemTime;

use walrelay_core::{Event, MappingError, MessageReader, Rules};

use crate::filter::filtered_by;
use crate::table::rules;

fn read_next(reader: &mut MessageReader, content: impl AsRef<[u8]>) -> Event {
    let (mapping, row) = reader.read(content.as_ref(), "made-up");
    Event {
        mapping,
        row,
        committed_at: SystemTime::UNIX_EPOCH,
        reroute: None,
        serial: None,
    }
}

fn read(rules: Rules, content: impl AsRef<[u8]>) -> Event {
    read_next(&mut MessageReader::new(rules), content)
}

#[test]
fn a_string_is_text_and_any_other_payload_is_json_as_it_was_written() {
    for (payload, body, content_type) in [
        (
            r#"{"b": 1.50,  "b":[ ]}"#,
            r#"{"b": 1.50,  "b":[ ]}"#,
            "application/json",
        ),
        ("1e400", "1e400", "application/json"),
        ("null", "", "application/json"),
        (r#""caf\u00e9\n""#, "café\n", "text/plain"),
    ] {
        let event = read(
            rules(),
            format!(r#"{{"topic": "t", "payload": {payload} }}"#),
        );
        let message = event.message().unwrap();
        assert_eq!(message.body, body.as_bytes());
        assert_eq!(message.content_type, content_type);
    }
}

#[test]
fn members_play_the_roles_of_columns_and_a_missing_id_is_made_up() {
    let whole = r#"{"Id": 7, "topic": "t", "key": "k", "headers": {"a": 1}, "payload": 0}"#;
    let event = read(rules(), whole);
    let message = event.message().unwrap();
    assert_eq!((&*message.id, &*message.route.routing_key), ("7", "t"));
    assert_eq!(message.key, Some(&b"k"[..]));
    assert_eq!(message.headers["a"], 1);
    let anonymous = read(rules(), r#"{"topic": "t", "payload": 0}"#);
    assert_eq!(anonymous.message().unwrap().id, "made-up");
}

#[test]
fn a_member_that_the_settings_name_is_null_where_it_is_left_out() {
    let mut rules = rules();
    rules.columns.key = Some("customer".into());
    rules.headers = vec![("tenant".into(), "{tenant}".parse().unwrap())];
    let event = read(rules, r#"{"topic": "t", "payload": 0}"#);
    let message = event.message().unwrap();
    assert_eq!((message.key, message.headers.len()), (None, 0));
}

#[test]
fn each_message_is_read_by_its_own_members_and_alike_ones_share_a_mapping() {
    let mut reader = MessageReader::new(rules());
    let [first, alike, other] = [
        r#"{"topic": "a", "payload": 1}"#,
        r#"{"payload": 2, "topic": "b"}"#,
        r#"{"topic": "c", "key": "k", "payload": 3}"#,
    ]
    .map(|content| read_next(&mut reader, content));
    assert!(Arc::ptr_eq(&first.mapping, &alike.mapping));
    for (event, topic) in [(first, "a"), (alike, "b"), (other, "c")] {
        assert_eq!(event.route().unwrap().routing_key, topic);
    }
}

#[test]
fn garbled_content_is_kept_whole_and_is_unsendable() {
    let contents: [&[u8]; 6] = [
        b"",
        b"[]",
        b"{",
        b"{} {}",
        b"{\"a\": \"\xff\"}",
        br#"{"a": "\ud800"}"#,
    ];
    for content in contents {
        let event = read(rules(), content);
        assert_eq!(event.message(), Err(MappingError::Garbled.into()));
        assert_eq!(event.row.get(0), Some(content));
        assert_eq!(event.id(), "made-up");
    }
}

#[test]
fn the_filter_passes_over_a_message_only_if_it_can_read_it() {
    let is_wanted = |content| read(filtered_by(&["queue=a"]), content).is_wanted();
    assert!(is_wanted(r#"{"queue": "a"}"#));
    assert!(!is_wanted(r#"{"queue": "b"}"#));
    assert!(!is_wanted("{}"));
    assert!(is_wanted(r#"{"queue": "a", "#));
}
