//! The time of day. It only labels things: their order always comes from the store's keys.

use jiff::Timestamp;

/// The time, to the millisecond that the store keeps.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).expect("the present is in range")
}
