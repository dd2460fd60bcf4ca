use bytes::BufMut;
use proptest::prelude::*;

use super::*;
use crate::fuzz::{damaged, seeded};

type Row = Vec<Option<Vec<u8>>>;

const BEGIN: &[u8] = b"B\0\0\0\x01\0\0\0\x02\0\0\0\0\0\x0f\x42\x40\0\0\0\x07";
const COMMIT: &[u8] = b"C\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x40\0\0\0\0\0\0\0\0";
const RELATION: &[u8] = b"R\0\0\0\x09public\0outbox\0d\0\x01\x01id\0\0\0\x0b\x86\xff\xff\xff\xff";
const TYPE: &[u8] = b"Y\0\0\0\x09shop\0mood\0";
const LOGICAL: &[u8] = b"M\x01\0\0\0\0\0\0\0\x20events\0\0\0\0\x03\xff\0x";

fn encode_insert(relation: u32, row: &Row) -> Vec<u8> {
    let mut bytes = vec![b'I'];
    bytes.put_u32(relation);
    bytes.put_u8(b'N');
    bytes.put_u16(row.len() as u16);
    for value in row {
        bytes.put_u8(if value.is_some() { b't' } else { b'n' });
        if let Some(value) = value {
            bytes.put_u32(value.len() as u32);
            bytes.put_slice(value);
        }
    }
    bytes
}

fn rows() -> impl Strategy<Value = Row> {
    let value = prop::option::of(prop::collection::vec(any::<u8>(), 0..20));
    prop::collection::vec(value, 0..8)
}

fn messages() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        rows().prop_map(|row| encode_insert(9, &row)),
        prop::sample::select(&[BEGIN, COMMIT, RELATION, TYPE, LOGICAL]).prop_map(Vec::from),
    ]
}

#[test]
fn a_transaction_has_its_positions_and_a_time_counted_from_2000() {
    let begin = Message::Begin {
        commit_lsn: Lsn(1 << 32 | 2),
        commit_time: SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_801),
        xid: 7,
    };
    assert_eq!(decode(BEGIN), Ok(begin));
    assert_eq!(
        decode(COMMIT),
        Ok(Message::Commit {
            commit_lsn: Lsn(0x10),
            end_lsn: Lsn(0x40)
        })
    );
}

#[test]
fn relations_and_types_have_their_names() {
    let columns = vec![Column {
        name: "id".into(),
        type_oid: 2950,
    }];
    let (namespace, name) = ("public".into(), "outbox".into());
    assert_eq!(
        decode(RELATION),
        Ok(Message::Relation {
            oid: 9,
            namespace,
            name,
            columns
        })
    );
    let (namespace, name) = ("shop".into(), "mood".into());
    assert_eq!(
        decode(TYPE),
        Ok(Message::Type {
            oid: 9,
            namespace,
            name
        })
    );
}

#[test]
fn a_logical_message_has_its_prefix_and_any_bytes_but_only_if_it_is_transactional() {
    let (prefix, content) = ("events".into(), b"\xff\0x");
    assert_eq!(decode(LOGICAL), Ok(Message::Logical { prefix, content }));
    let immediate = [b"M\0", &LOGICAL[2..]].concat();
    let (prefix, end_lsn) = ("events".into(), Lsn(0x20));
    assert_eq!(
        decode(&immediate),
        Ok(Message::NonTransactional { prefix, end_lsn })
    );
}

#[test]
fn an_unchanged_or_binary_value_is_an_error_and_never_null() {
    assert_eq!(
        decode(b"I\0\0\0\x09N\0\x01u"),
        Err(DecodeError::ColumnKind(b'u'))
    );
    assert_eq!(
        decode(b"I\0\0\0\x09N\0\x01b\0\0\0\0"),
        Err(DecodeError::ColumnKind(b'b'))
    );
}

#[test]
fn an_announced_length_or_count_is_not_believed() {
    assert_eq!(
        decode(b"I\0\0\0\x09N\0\x01t\xff\xff\xff\xffx"),
        Err(DecodeError::Truncated)
    );
    assert_eq!(
        decode(b"R\0\0\0\x09s\0t\0d\xff\xff"),
        Err(DecodeError::Truncated)
    );
}

#[test]
fn only_the_harmless_tags_are_ignored() {
    for tag in (0..=u8::MAX).filter(|tag| !b"BCRYIM".contains(tag)) {
        let expected = match b"UDTOA".contains(&tag) {
            true => Ok(Message::Ignored),
            false => Err(DecodeError::UnknownTag(tag)),
        };
        assert_eq!(decode(&[tag, 0, 0]), expected);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_insert_gives_back_its_row(oid in any::<u32>(), row in rows()) {
        let bytes = encode_insert(oid, &row);
        let Ok(Message::Insert { relation, values }) = decode(&bytes) else { panic!("no insert") };
        prop_assert_eq!((relation, values.len()), (oid, row.len()));
        prop_assert_eq!(values.map(|value| value.map(Vec::from)).collect::<Row>(), row);
    }

    #[test]
    fn a_message_is_valid_only_at_its_exact_length(mut bytes in messages()) {
        for end in 0..bytes.len() {
            prop_assert_eq!(decode(&bytes[..end]), Err(DecodeError::Truncated));
        }
        bytes.push(0);
        prop_assert_eq!(decode(&bytes), Err(DecodeError::TrailingBytes));
    }

    #[test]
    fn damaged_input_is_refused_or_read_in_full(bytes in damaged(messages())) {
        match decode(&bytes) {
            Ok(Message::Insert { relation, values }) => {
                let row = values.map(|value| value.map(Vec::from)).collect();
                prop_assert_eq!(&encode_insert(relation, &row), &bytes);
            }
            Ok(Message::Relation { columns, .. }) => prop_assert!(columns.capacity() < bytes.len()),
            _ => {}
        }
    }
}
