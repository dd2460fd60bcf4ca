use super::Violation::*;
use super::*;

/// Four events on two keys, committed one by one at positions 10, 20, 30 and 40.
fn four_committed() -> (Oracle, Vec<Event>) {
    let (oracle, events) = (Oracle::default(), Event::many(4, 2));
    for (event, position) in events.chunks(1).zip([10, 20, 30, 40]) {
        oracle.committing(event);
        oracle.committed(event, position);
    }
    (oracle, events)
}

fn deliver(oracle: &Oracle, events: &[Event], order: &[usize]) {
    for &index in order {
        oracle.arrived(&events[index].id, &events[index].payload, false);
    }
}

#[test]
fn one_key_may_overtake_another_and_duplicates_are_counted() {
    let (oracle, events) = four_committed();
    deliver(&oracle, &events, &[1, 3, 0, 2, 0, 1]);
    oracle.arrived(&events[2].id, &events[2].payload, true);
    let report = Report {
        committed: 4,
        delivered: 4,
        duplicates: 2,
        outstanding: 0,
    };
    assert_eq!(oracle.verdict(), Ok(report));
}

#[test]
fn a_lost_event_is_caught_unless_it_is_excused() {
    let (oracle, events) = four_committed();
    deliver(&oracle, &events, &[0, 1, 3]);
    assert_eq!(oracle.verdict(), Err(vec![Lost(events[2].id.clone())]));
    oracle.excuse([&events[2].id]);
    assert!(oracle.verdict().is_ok());
}

#[test]
fn a_rolled_back_event_is_caught_whether_it_arrives_before_or_after() {
    let (oracle, events) = (Oracle::default(), Event::many(2, 0));
    oracle.committed(&events[..1], 10);
    deliver(&oracle, &events, &[0]);
    oracle.rolled_back(&events);
    deliver(&oracle, &events, &[1]);
    let both = events
        .iter()
        .map(|event| RolledBack(event.id.clone()))
        .collect();
    assert_eq!(oracle.verdict(), Err(both));
}

#[test]
fn an_event_that_arrives_before_its_commit_is_sent_is_caught() {
    let (oracle, events) = (Oracle::default(), Event::many(1, 0));
    deliver(&oracle, &events, &[0]);
    oracle.committed(&events, 10);
    deliver(&oracle, &events, &[0]);
    assert_eq!(oracle.verdict(), Err(vec![Unknown(events[0].id.clone())]));
}

#[test]
fn a_swap_within_a_key_is_caught_although_a_replay_is_in_order() {
    let (oracle, events) = four_committed();
    deliver(&oracle, &events, &[2, 0, 1, 2, 3]);
    assert_eq!(
        oracle.verdict(),
        Err(vec![OutOfOrder(events[0].id.clone())])
    );
}

#[test]
fn an_exemption_from_order_covers_only_its_events() {
    let (oracle, events) = four_committed();
    oracle.exempt_from_order([&events[0].id]);
    deliver(&oracle, &events, &[3, 2, 1, 0]);
    assert_eq!(
        oracle.verdict(),
        Err(vec![OutOfOrder(events[1].id.clone())])
    );
}

#[test]
fn a_wrong_body_is_caught_in_a_first_delivery_and_in_a_duplicate() {
    let (oracle, events) = four_committed();
    oracle.arrived(&events[0].id, b"{}", false);
    deliver(&oracle, &events, &[1, 2, 3]);
    oracle.arrived(&events[1].id, b"{}", false);
    let both = events[..2]
        .iter()
        .map(|event| WrongBody(event.id.clone()))
        .collect();
    assert_eq!(oracle.verdict(), Err(both));
}

#[test]
fn a_slot_past_an_event_that_is_neither_queued_nor_parked_is_caught_though_it_arrives_later() {
    let (oracle, events) = four_committed();
    let parked = HashSet::from([events[1].id.clone()]);
    deliver(&oracle, &events, &[0]);
    oracle.slot_reached(29, &parked);
    assert_eq!(oracle.violations(), []);
    oracle.slot_reached(30, &parked);
    deliver(&oracle, &events, &[1, 2, 3]);
    assert_eq!(
        oracle.verdict(),
        Err(vec![PassedBySlot(events[2].id.clone())])
    );
}

#[test]
fn a_commit_in_doubt_is_judged_by_what_the_table_holds() {
    let (oracle, events) = (Oracle::default(), Event::many(4, 0));
    oracle.committing(&events);
    deliver(&oracle, &events, &[0, 2]);
    assert_eq!(oracle.in_doubt().len(), 4);
    assert!(oracle.verdict().is_ok());

    oracle.resolve(&events[..2].iter().map(|event| event.id.clone()).collect());
    let violations = vec![RolledBack(events[2].id.clone()), Lost(events[1].id.clone())];
    assert_eq!(oracle.verdict(), Err(violations));
}

#[test]
fn a_stream_must_hold_each_event_once_and_all_keys_in_commit_order() {
    let verdict = |relax: fn(&Oracle, &[Event]), order: &[(&str, usize)]| {
        let (oracle, events) = four_committed();
        relax(&oracle, &events);
        for &(stream, index) in order {
            oracle.appended(stream, &events[index].id, &events[index].payload);
        }
        (oracle.violations(), events)
    };
    let order = [("a", 1), ("a", 0), ("b", 3), ("a", 2), ("b", 2)];
    let (found, events) = verdict(|_, _| {}, &order);
    let (early, twice) = (events[0].id.clone(), events[2].id.clone());
    assert_eq!(found, [OutOfOrder(early), Repeated(twice)]);

    let relax = |oracle: &Oracle, events: &[Event]| {
        oracle.let_keys_overtake();
        oracle.allow_repeats([&events[2].id]);
    };
    assert_eq!(verdict(relax, &order).0, []);
    let (found, events) = verdict(relax, &[("a", 2), ("a", 0)]);
    assert_eq!(found, [OutOfOrder(events[0].id.clone())]);
}

#[test]
fn the_true_commit_order_overrules_that_of_the_announcements() {
    let (oracle, events) = four_committed();
    deliver(&oracle, &events, &[0, 1, 2, 3]);
    let oracle = oracle.with_commit_order(&[1, 0, 2, 3].map(|index| events[index].id.clone()));
    for event in &events[..3] {
        oracle.appended("a", &event.id, &event.payload);
    }
    let (early, missing) = (events[1].id.clone(), events[3].id.clone());
    assert_eq!(
        oracle.verdict(),
        Err(vec![OutOfOrder(early), Lost(missing)])
    );
}
