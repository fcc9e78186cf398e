//! Searches give what a plain filter over all executions gives, whichever index they walk.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::test_app::{TestApp, text};

suite!(sqlite postgres: [every_combination_of_filters_finds_exactly_its_matches]);

const LABELS: [&str; 8] = ["a", "B", "c", "é", "e", "f", "g", "h"];

async fn ids(app: &TestApp, filters: &[(&str, String)], limit: usize) -> Vec<String> {
    let (mut ids, mut cursor) = (Vec::new(), String::new());
    loop {
        let request = app.request(reqwest::Method::GET, "/v1/executions").query(filters);
        let page = request.query(&[("limit", limit.to_string()), ("cursor", cursor)]);
        let page = crate::test_app::Reply::of(page).await.expect(200);
        let items = page["items"].as_array().unwrap();
        ids.extend(items.iter().map(|record| text(&record["id"]).to_owned()));
        let Some(next) = page["next_cursor"].as_str() else { return ids };
        assert_eq!(items.len(), limit, "only the last page is short");
        cursor = next.into();
    }
}

fn meets(record: &Value, (name, value): &(&str, String)) -> bool {
    let time = |text: &str| text.parse::<jiff::Timestamp>().unwrap();
    match *name {
        "label" => value.split_once('=').is_some_and(|(name, value)| record["labels"][name] == value),
        "hash" => record["hashes"]["code"] == *value,
        "since" => time(text(&record["created_at"])) >= time(value),
        "until" => time(text(&record["created_at"])) < time(value),
        field => record[field] == *value,
    }
}

async fn every_combination_of_filters_finds_exactly_its_matches(app: &TestApp) {
    let mut chance = StdRng::seed_from_u64(13);
    // The long values differ only past the part that a tag for two filters holds.
    let values = ["x".to_owned(), "y".repeat(120), "y".repeat(120) + "z"];
    let mut records = Vec::new();
    for number in 0..36 {
        let names = LABELS.iter().take(*[0, 2, 3, 8].choose(&mut chance).unwrap());
        let labels: serde_json::Map<_, _> =
            names.map(|name| (name.to_string(), json!(values.choose(&mut chance)))).collect();
        let (code, conversation) =
            (["1", "2", "1 / 0"].choose(&mut chance), [None, Some("c"), Some("d")].choose(&mut chance));
        let job = json!({ "code": code, "labels": labels, "conversation_id": conversation, "require_data": false });
        records.insert(0, app.exec(job).await);
        if number % 6 == 0 {
            // As if others had run jobs meanwhile, so that these lie in several blocks of keys.
            app.sql(match app.variant {
                "sqlite" => "UPDATE sqlite_sequence SET seq = seq + 200 WHERE name = 'executions'",
                _ => "SELECT CAST(setval('executions_seq_seq', max(seq) + 200) AS TEXT) FROM executions",
            })
            .await;
        }
    }
    let mut with_matches = 0;
    for _ in 0..250 {
        let some =
            |chance: &mut StdRng, pointer| text(records.choose(chance).unwrap().pointer(pointer).unwrap()).to_owned();
        let mut filters = vec![
            ("status", some(&mut chance, "/status")),
            ("hash", some(&mut chance, "/hashes/code")),
            ("conversation_id", "c".into()),
            ("since", some(&mut chance, "/created_at")),
            ("until", some(&mut chance, "/created_at")),
        ];
        filters.extend(
            LABELS[..4].iter().map(|name| ("label", format!("{name}={}", values.choose(&mut chance).unwrap()))),
        );
        filters.retain(|_| chance.random_bool(0.28));
        let expected = records.iter().filter(|record| filters.iter().all(|filter| meets(record, filter)));
        let expected: Vec<_> = expected.map(|record| text(&record["id"])).collect();
        assert_eq!(ids(app, &filters, chance.random_range(1..8)).await, expected, "{filters:?}");
        with_matches += usize::from(filters.len() > 1 && !expected.is_empty());
    }
    assert!(with_matches > 50, "{with_matches}");
}
