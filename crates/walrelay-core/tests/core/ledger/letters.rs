//! Parking, blocks, probes and releases.

use walrelay_core::ledger::Outcome::{Confirmed, Returned};

use super::*;

fn letter(id: i64, unroutable: Option<RouteId>) -> Origin<u32> {
    Origin::Letter { id, unroutable }
}

/// A relay whose event 1, of Alice, is a stored letter.
fn after_an_unsendable_event(policy: Policy) -> Relay {
    let mut relay = Relay::new(policy);
    relay.commit([1], ALICE, ORDERS);
    relay.exchange(unsendable());
    relay.record();
    relay
}

#[test]
fn an_unsendable_event_parks_its_key_and_no_other() {
    let mut relay = Relay::new(policy());
    relay.commit(1..=2, ALICE, ORDERS);
    relay.exchange(unsendable());
    relay.commit([3], ALICE, REFUNDS);
    relay.commit([4], BOB, ORDERS);
    assert_eq!(relay.publish(), [4]);
    let cause = Reason::Unsendable("too large".into());
    let parked = [(1, cause), (2, Reason::Behind), (3, Reason::Behind)];
    assert_eq!(relay.record_parked(), parked);
}

#[test]
fn a_record_that_failed_is_repeated_by_the_next() {
    let mut relay = Relay::new(policy());
    relay.commit([1], ALICE, ORDERS);
    relay.exchange(unsendable());
    drop(relay.ledger.poll_record());
    assert!(relay.ledger.has_changes());
    assert_eq!(relay.record().parked[0].event, 1);
    assert!(!relay.ledger.has_changes());
}

#[test]
fn fresh_events_wait_for_a_release_and_follow_its_letters() {
    let mut relay = after_an_unsendable_event(policy());
    relay.ledger.handle_letters_changed();
    assert!(!relay.ledger.wants_fresh());
    relay.hand_in(1, letter(1, None), ALICE, ORDERS);
    relay.end_release(Blocked::default());
    relay.commit([2], ALICE, ORDERS);
    assert_eq!(relay.exchange(Confirmed), [1]);
    assert_eq!(relay.exchange(Confirmed), [2]);
    assert_eq!(relay.record().finished, [letter(1, None)]);
}

#[test]
fn a_letter_that_was_on_its_way_does_not_pass_one_that_failed_again() {
    let mut relay = after_an_unsendable_event(policy());
    relay.hand_in(1, letter(1, None), ALICE, ORDERS);
    relay.exchange(unsendable());
    relay.hand_in(2, letter(2, None), ALICE, ORDERS);
    assert_eq!(relay.publish(), NOTHING);
    assert_eq!(relay.record_parked()[1], (2, Reason::Behind));
}

#[test]
fn at_the_block_limit_nothing_fresh_is_taken_until_a_key_is_free() {
    let mut relay = after_an_unsendable_event(Policy {
        max_blocked: 1,
        ..policy()
    });
    assert!(relay.ledger.is_at_block_limit() && !relay.ledger.wants_fresh());
    relay.ledger.handle_letters_changed();
    relay.end_release(Blocked::default());
    assert!(relay.ledger.wants_fresh());
}

#[test]
fn a_parked_route_takes_later_events_and_drains_once_a_probe_is_confirmed() {
    let mut relay = Relay::new(Policy {
        grace: Duration::ZERO,
        ..policy()
    });
    relay.commit([1], ALICE, ORDERS);
    relay.exchange(Returned);
    relay.commit([2], BOB, ORDERS);
    assert_eq!(
        relay.record_parked(),
        [1, 2].map(|event| (event, Reason::Unroutable))
    );
    assert_eq!(relay.ledger.poll_probe(relay.now), None);

    for outcome in [Returned, Confirmed] {
        assert!(!relay.ledger.is_releasing());
        relay.now += Duration::from_secs(1);
        assert_eq!(relay.ledger.poll_probe(relay.now), Some(ORDERS));
        relay.hand_in(1, letter(1, Some(ORDERS)), ALICE, ORDERS);
        assert_eq!(relay.exchange(outcome), [1]);
        relay.record();
    }
    assert_eq!(relay.ledger.poll_release().unwrap().draining, [ORDERS]);
}

#[test]
fn a_pipelined_ledger_sends_a_key_at_once_and_still_parks_it_behind_an_unsendable_event() {
    let mut relay = Relay::new(Policy {
        pipelined: true,
        ..policy()
    });
    relay.commit(1..=2, ALICE, ORDERS);
    assert_eq!(relay.publish(), [1, 2]);
    relay.commit([3], ALICE, ORDERS);
    relay.commit([4], BOB, ORDERS);
    relay.commit([5], ALICE, REFUNDS);
    let (third, _) = relay.ledger.poll_publish().unwrap();
    relay.ledger.handle_outcome(third, unsendable(), relay.now);
    relay.commit([6], ALICE, ORDERS);
    assert_eq!(relay.publish(), [4]);

    let awaits_record =
        |relay: &Relay, event| relay.ledger.has_unrecorded_before(relay.tickets[&event]);
    assert!(!awaits_record(&relay, 2) && awaits_record(&relay, 4));
    let parked = [
        (3, Reason::Unsendable("too large".into())),
        (5, Reason::Behind),
        (6, Reason::Behind),
    ];
    assert_eq!(relay.record_parked(), parked);
    assert!(!awaits_record(&relay, 4));
}
