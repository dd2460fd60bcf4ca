//! What dead letters store. A change here breaks the letters of an earlier release.

use fastrand::Rng;
use walrelay_core::ledger::{KeyId, Label, Origin, RouteId};
use walrelay_core::{Column, ColumnKind, Declaration, Row};

use crate::table::{event, mapping, rules};

fn label(topic: Option<&[u8]>, key: Option<&[u8]>) -> Label<()> {
    let mapping = mapping(&rules(), "id topic key payload");
    event(mapping, &[Some(b"1"), topic, key, None]).label(Origin::Stream(()))
}

/// SipHash-1-3 with a zero key, over each part and a zero byte.
#[test]
fn the_hashes_of_keys_and_routes_never_change() {
    let label = label(Some(b"order.paid"), Some(b"order-7"));
    assert_eq!(label.key, Some(KeyId(9089845955124814727)));
    assert_eq!(label.route, RouteId(3569771209648817993));
    assert_eq!(label.bytes, 4 * 4 + 1 + 10 + 7);
}

#[test]
fn a_row_without_a_route_has_route_zero_and_an_empty_key_is_a_key() {
    let label = label(None, Some(b""));
    assert_eq!((label.route, label.key.is_some()), (RouteId(0), true));
}

#[test]
fn the_encoding_of_a_row_never_changes() {
    let row = Row::new([Some(&b"ab"[..]), None, Some(b"")].into_iter());
    assert_eq!(row.encoded(), b"\0\0\0\x02ab\xff\xff\xff\xff\0\0\0\0");
}

#[test]
fn the_encoding_of_columns_never_changes() {
    let mapping = mapping(&rules(), "a b:json c:bytea");
    assert_eq!(
        serde_json::to_string(mapping.columns()).unwrap(),
        r#"[{"name":"a","kind":"text"},{"name":"b","kind":"json"},{"name":"c","kind":"bytes"}]"#
    );
}

#[test]
fn the_encoding_of_a_declaration_never_changes() {
    let column = Column {
        declared: Declaration {
            type_name: "enum".into(),
            precision: Some(3),
            required: true,
            default: Some("now()".into()),
            labels: vec!["a".into()],
        },
        ..Column::undeclared("c", ColumnKind::Text)
    };
    let stored = r#"{"name":"c","kind":"text","declared":{"type":"enum","precision":3,"required":true,"default":"now()","labels":["a"]}}"#;
    assert_eq!(serde_json::to_string(&column).unwrap(), stored);
    assert_eq!(serde_json::from_str::<Column>(stored).unwrap(), column);
}

#[test]
fn a_row_survives_the_store_and_a_cut_one_yields_its_whole_values() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let texts: Vec<Option<Vec<u8>>> = (0..rng.usize(1..8))
            .map(|_| {
                rng.bool()
                    .then(|| (0..rng.usize(..300)).map(|_| rng.u8(..)).collect())
            })
            .collect();
        let values: Vec<_> = texts.iter().map(Option::as_deref).collect();
        let encoded = Row::new(values.iter().copied()).encoded().to_vec();

        let cut = Row::from_encoded(encoded[..rng.usize(..encoded.len())].to_vec());
        let kept: Vec<_> = cut.values().collect();
        assert!(
            kept.len() < values.len() && values.starts_with(&kept),
            "seed {seed}"
        );

        let row = Row::from_encoded(encoded);
        assert_eq!(row.values().collect::<Vec<_>>(), values, "seed {seed}");
        assert_eq!(row.get(values.len()), None);
    }
}

/// Its hash is in a stream's producer names. With another text, a relay that takes over from a crashed
/// one of an earlier release would repeat events.
#[test]
fn the_text_of_the_routing_never_changes() {
    let mut rules = rules();
    rules.exchange = "to-{topic}".parse().unwrap();
    rules.filter = vec!["topic!=a".parse().unwrap()];
    let expected = concat!(
        r#"(None, Template([Text("to-"), Column("topic")]), None, ColumnChoices { id: None, payload: None, "#,
        "key: None, kind: None, headers: None, created: None, not_before: None, status: None, sent_at: None, ",
        r#"retries: None }, [Condition { column: "topic", values: ["a"], negated: true }], None)"#,
    );
    assert_eq!(rules.routing(), expected);
}
