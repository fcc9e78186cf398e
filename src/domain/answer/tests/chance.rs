//! A match among many values counts only if there is a reason to believe it.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::turn::Turn;

fn patients(count: usize) -> Vec<Value> {
    let mut random = StdRng::seed_from_u64(3);
    let row = |id: usize| json!({"id": format!("P{id}"), "kg": f64::from(random.random_range(500..1000)) / 10.0, "bill": random.random_range(0..100_000_000)});
    (0..count).map(row).collect()
}

#[test]
fn any_value_of_a_few_rows_is_a_source() {
    let turn = Turn { rows: patients(10), ..Turn::default() };
    let number = &turn.check(&format!("One weighs {} kg.", turn.rows[4]["kg"]))[0];
    assert_eq!((number.spot.as_deref(), number.position), (Some("t1, row 5, column kg"), Some(4)));
}

#[test]
fn among_many_rows_a_value_must_be_rare_named_or_an_extreme() {
    let mut rows = patients(5000);
    (rows[2500]["kg"], rows[2501]["kg"]) = (json!(71.5), json!(100.0));
    let turn = Turn { rows, ..Turn::default() };
    assert_eq!(turn.statuses("The mean is 71.5 kg."), "unsupported");
    assert_eq!(turn.statuses("P2500 weighs 71.5 kg."), "source");
    assert_eq!(turn.statuses("P2501 weighs 71.5 kg."), "unsupported");
    assert_eq!(turn.statuses("The heaviest weighs 100.0 kg."), "source");
    assert_eq!(turn.statuses(&format!("One bill is ${}.", turn.rows[1234]["bill"])), "source");
    assert_eq!(Turn { question: "What does P2500 weigh?", ..turn }.statuses("71.5 kg."), "source");
}

#[test]
fn a_row_is_named_by_its_date_however_that_is_spelt() {
    let day = |index: u32| json!({"day": format!("2026-{:02}-{:02}", index / 28 + 1, index % 28 + 1), "kg": f64::from(700 + index % 50) / 10.0});
    let turn = Turn { rows: (0..336).map(day).collect(), ..Turn::default() };
    for date in ["2026-03-10", "March 10", "10. März", "the 10th of March", "3月10日"] {
        assert_eq!(turn.statuses(&format!("On {date} it was 71.5 kg.")), "source", "{date}");
    }
    assert_eq!(turn.statuses("On June 2 it was 71.5 kg."), "unsupported");
}

#[test]
fn a_long_listing_supports_no_short_number_but_the_line_below_it_does() {
    let listing: String = patients(3000).iter().map(|row| format!("{} {}\n", row["id"], row["kg"])).collect();
    let stdout = format!("{listing}rows 3000, mean 74.98\n");
    let turn = Turn { cells: &[("f(df)", &stdout)], ..Turn::default() };
    assert_eq!(turn.statuses("The mean is 75.0 and the median 71.5."), "computed unsupported");
    assert_eq!(turn.check("75.0")[0].spot.as_deref(), Some("stdout, line 3001"));
}

#[test]
fn a_short_percentage_is_not_traced_to_a_count() {
    let turn = Turn { rows: vec![json!({"visits": 20, "rate": 35})], ..Turn::default() };
    assert_eq!(turn.statuses("20% more, 35% of all, 20 in total"), "unsupported source source");
}
