//! Numbers as people write them, and as programs print them.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use super::turn::Turn;

/// Each text with the values that it must be traced to, if `status` is `computed`.
fn failures(cases: &[(&str, &[f64])], status: &str) -> Vec<String> {
    let fails = |(text, values): &(&str, &[f64])| {
        let found = Turn::giving(values).statuses(text);
        (found != vec![status; values.len()].join(" ")).then(|| format!("{text}: {found}"))
    };
    cases.iter().filter_map(fails).collect()
}

#[test]
fn a_number_is_supported_however_it_is_written() {
    let cases: &[(&str, &[f64])] = &[
        ("The mean is 71.5 kg.", &[71.4666]),
        ("It is 2.68.", &[2.675]),
        ("It is 2.67.", &[2.675]),
        ("71.5kg", &[71.5]),
        ("There are 1,243,500 rows.", &[1_243_500.0]),
        ("Es sind 1.243.500 Zeilen.", &[1_243_500.0]),
        ("Il y a 1\u{202f}243\u{202f}500,25 €.", &[1_243_500.25]),
        ("CHF 1'243'500", &[1_243_500.0]),
        ("₹12,43,500", &[1_243_500.0]),
        ("Der Mittelwert ist 71,5 kg.", &[71.46]),
        ("Der Wert ist 1,234.", &[1.234]),
        ("85% did.", &[0.8519]),
        ("85.2 percent did.", &[85.19]),
        ("a rise of 3.2 percentage points", &[0.032]),
        ("a rise of 25 basis points", &[0.0025]),
        ("$1.24M", &[1_243_500.0]),
        ("1.2M users", &[1_243_500.0]),
        ("€3.4 billion", &[3.41e9]),
        ("12.5k steps", &[12_480.0]),
        ("3,4 Mio. Euro", &[3.41e6]),
        ("p = 1.3 × 10⁻⁶", &[1.26e-6]),
        ("p = 1.3e-6", &[1.26e-6]),
        (r"$p = 1.3 \times 10^{-6}$", &[1.26e-6]),
        ("p = .032", &[0.0318]),
        ("from 70.1–72.9 kg", &[70.1, 72.9]),
        ("70.1-72.9", &[70.1, 72.9]),
        ("12–15%", &[0.12, 0.15]),
        ("$1.2 to 1.5 million", &[1.2e6, 1.5e6]),
        ("71.5 ± 1.4", &[71.5, 1.4]),
        ("95% CI [−1.2, −0.4]", &[-1.2, -0.4]),
        ("a change of −3.2", &[-3.2]),
        ("a balance of -$3.20", &[-3.2]),
        ("It fell by 3.2 kg.", &[-3.2]),
        ("about 1,200 people", &[1234.0]),
        ("over 100 visits", &[104.0]),
        ("**71.5**, `72.9` and _70.1_", &[71.5, 72.9, 70.1]),
        (
            "| Ward | Mean | Share (%) |\n|---|---:|---|\n| A | 71.5 | 85.2 |\n| B |1,204|14.8|",
            &[71.5, 0.852, 1204.0, 0.148],
        ),
        ("平均体重为71.5公斤，共1234人", &[71.46, 1234.0]),
        ("売上は１２．５万円です", &[125_000.0]),
        ("人口は1億2345万人", &[123_450_000.0]),
        ("น้ำหนักเฉลี่ย71.5กิโลกรัม", &[71.5]),
        ("المتوسط ٧١٫٥", &[71.5]),
        ("The mean was 2019 kcal.", &[2019.3]),
        ("blood pressure of 128/82 mmHg", &[128.0, 82.0]),
        ("2.4x as many", &[2.41]),
        ("($1,234.50), -US$1,234.50, -USD 1,234.50, -**1,234.5** and ▲1,234.5円", &[-1234.5; 5]),
        ("70.1 €–73.0 €, 70.1 m²–73.0 m², 70.1 lbs.–73.0 lbs.", &[70.1, 73.0, 70.1, 73.0, 70.1, 73.0]),
        ("$2.5b, $2,500MM, a 2.5-billion gap", &[2.5e9; 3]),
        ("百分之85.2", &[0.852]),
        (r"$85.2\,\%$", &[0.852]),
        ("1 in 5 people", &[0.21, 0.21]),
        ("85 out of 100", &[0.8519, 0.8519]),
        ("$1,240,000", &[1_243_500.0]),
    ];
    assert_eq!(failures(cases, "computed"), [""; 0]);
}

#[test]
fn a_slip_is_flagged() {
    let cases: &[(&str, &[f64])] = &[
        ("The mean is 75.1.", &[71.5]),
        ("The mean is 71.4.", &[71.46]),
        ("The mean is 71.50.", &[71.46]),
        ("There are 1,243,050 rows.", &[1_243_500.0]),
        ("There are 1,200 rows.", &[1234.0]),
        ("The share is 85.", &[0.85]),
        ("The share is 0.85.", &[85.0]),
        ("1.3M", &[1_243_500.0]),
        ("1.24 billion", &[1_243_500.0]),
        ("p = 1.3 × 10⁻⁵", &[1.3e-6]),
        ("The change is −3.2.", &[3.2]),
        ("It rose by 3.2, more than before.", &[-3.2]),
        ("The differences pass the test, with 4.7 against a limit of −2.9.", &[-4.7, 2.9]),
        ("The change is +3.2.", &[-3.2]),
        ("The total is 1,234.", &[1.234]),
        ("over 100 visits", &[97.0]),
        ("It rose by about 3.2, more than before.", &[-3.2]),
        ("The total is $100,000.", &[104_900.0]),
        ("Revenue: $1,234", &[1.234]),
        ("1 in 5 people", &[0.3, 0.3]),
        ("The mean was 2019 kcal.", &[2091.0]),
        ("```\nmean 75.1\n```", &[71.5]),
    ];
    assert_eq!(failures(cases, "unsupported"), [""; 0]);
}

#[test]
fn a_quantity_that_stands_beside_a_name_or_looks_like_a_date_is_checked() {
    let cases = [
        ("Q1 987, H2 654, week 3 450", "987 654 450"),
        ("With type 2, 47 had it. Sales rose in week 3 to 4700. Store 12 - 347 sales.", "47 4700 347"),
        ("In March 23 patients came. Jan 45, Feb 52. Only 12 may be affected.", "23 45 52 12"),
        ("In the first quarter 347 left. Your glucose level 147 is high.\nTotal 347: fine", "347 147 347"),
        ("共47位患者", "47"),
        ("The top 17% hold it all.", "17%"),
        (
            "Revenue was 1950. It has 1847 employees. The average is about 1850.\n- Calories: 2047",
            "1950 1847 1850 2047",
        ),
        ("| Metric | Week | Year | Orders per month |\n|-|-|-|-|\n| Sales | 47 | 4700 | 1950 |", "47 4700 1950"),
        ("Weight fell by 3.7. It takes 30s, with 90% prediction accuracy.", "3.7 30 90%"),
        (r"`p=0.037`, `87.3 ± 4.7`, $\approx87.3$, x3.7, SEK4700", "0.037 87.3 4.7 87.3 3.7 4700"),
    ];
    let read = |text| Turn::default().check(text).iter().map(|number| &*number.text).collect::<Vec<_>>().join(" ");
    assert_eq!(cases.map(|(text, _)| read(text)), cases.map(|(_, numbers)| numbers));
}

#[test]
fn digits_that_state_no_quantity_are_passed_over() {
    let texts = [
        "On 2026-03-14 at 09:30, and on March 14, 2026, the 3rd of May and 14/03/2026 at 9 pm.",
        "Between 2019 and 2024, in Q3 2025, FY24 and the 1990s.",
        "2026年3月14日的数据",
        "The best year was 1957, after the crash of 1929. From 3/5 to 3/12 at 14h30, 5 марта 2024, KW 12.",
        "Here are 3 takeaways on product 4711, runs 4, 7 and 21, types 1 and 2, a 3D plot, a 2×2 table and 192.168.0.1.",
        "Im 20. Jahrhundert\n- Age 25: low",
        "1. First\n2) Second\n\n## 3. Results\n### 3.1 More",
        "HbA1c, CO2, SpO₂, R², m², COVID-19, vitamin B12, type 2 diabetes, stage 3, omega-3.",
        "The 95% CI excludes zero, p < 0.05, at the 5% level.",
        "The top 5 wards, per 100,000 people, at the 90th percentile.",
        "Patient 4711, #12, ex_4f2a9c, P-0042, 550e8400-e29b-41d4-a716-446655440000.",
        "See https://example.org/a/12?b=3.5, [this](chart_2.png) and Figure 2.",
        "Run `df.head(20)`:\n```python\nprint(71.5)\n```",
    ];
    let cases: Vec<(_, &[f64])> = texts.iter().map(|text| (*text, &[][..])).collect();
    assert_eq!(failures(&cases, ""), [""; 0]);
}

#[test]
fn printed_numbers_are_read_as_programs_print_them() {
    let cases = [
        ("total: $1,243,500.25", "1.24M", "computed"),
        ("a,b,c\n12,345,7.5", "345", "computed"),
        ("[12,345,678]", "12,345,678", "computed"),
        ("share 85.19%", "0.85", "computed"),
        ("share 0.85%", "85%", "unsupported"),
        ("Mittel: 71,5", "71.5", "computed"),
        ("np.float64(-1.26e-06)", "−1.3e-6", "computed"),
        ("range 70.1-72.9", "72.9", "computed"),
        ("revenue $1.24M", "1.2 million", "computed"),
        ("dtype: float64", "64", "unsupported"),
        ("2026-03-14 09:30:00", "14 visits", "unsupported"),
        ("25%    70.1", "25%", "unsupported"),
        ("     kg\n6  70.1\n7  71.3", "7 people", "unsupported"),
        ("        n\nchildren\n6  70\n7  71", "7 children", "computed"),
        ("0 days 07:06:35", "7 hours 6 minutes", "computed computed"),
        ("9007199254740993", "9,007,199,254,740,993", "computed"),
        ("9007199254740993", "9,007,199,254,740,992", "unsupported"),
    ];
    for (stdout, text, status) in cases {
        assert_eq!(
            Turn { cells: &[("f(df)", stdout)], ..Turn::default() }.statuses(text),
            status,
            "{text} in {stdout}"
        );
    }
}

#[test]
fn a_number_has_its_place_in_code_points_and_its_spot() {
    let numbers = Turn::giving(json!({"by ward": [{"mean": -71.46}]})).check("😀 é **−71.5** or 17.5");
    let places: Vec<_> = numbers.iter().map(|number| (&*number.text, number.start, number.end)).collect();
    assert_eq!(places, [("−71.5", 6, 11), ("17.5", 17, 21)]);
    assert_eq!(numbers[0].spot.as_deref(), Some(r#"result["by ward"][0].mean"#));
}

#[test]
fn the_nearest_value_is_one_slip_away_or_else_the_closest() {
    let turn = Turn::giving(json!({"mean": 71.46, "max": 76.0, "n": 3}));
    let nearest: Vec<_> = turn.check("75.1, 77.7 and 71.5").iter().map(|number| number.nearest).collect();
    assert_eq!(nearest, [Some(71.46), Some(76.0), None]);
    assert_eq!(Turn::default().check("75.1")[0].nearest, None);
}

#[test]
fn any_rounding_of_a_value_is_supported_and_the_next_digit_is_not() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..300 {
        let (value, decimals) = (random.random_range(-1e5..1e5), random.random_range(1..5));
        let (turn, step) = (Turn::giving(value), 0.1_f64.powi(decimals as i32));
        assert_eq!(turn.statuses(&format!("It is {value:.decimals$}.")), "computed", "{value}");
        assert_eq!(turn.statuses(&format!("It is {:.decimals$}.", value + step)), "unsupported", "{value}");
    }
}

#[test]
fn any_text_can_be_an_answer_an_output_and_code() {
    let pieces: Vec<_> =
        "0|1|25|2024|007|999999999999999999999|.|,|-|−|+|%|e|E|×|10|^|⁻|⁶|万|億|é|İ|ß|😀|\n| |  |*|`|```|$|M|k|\
                          (|)|[|]|{|}|'|\"|\\|:|/|=|print|to|March|about|x|１|，|年|---"
            .split('|')
            .chain(["|"])
            .collect();
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..1500 {
        let text: String =
            (0..random.random_range(1..30)).map(|_| pieces[random.random_range(0..pieces.len())]).collect();
        let turn = Turn {
            question: &text,
            cells: &[(&text, &text)],
            rows: vec![json!({&text: text})],
            result: Some(json!({&text: text})),
        };
        let mut end = 0;
        for number in turn.check(&text) {
            assert_eq!(number.text, text.chars().take(number.end).skip(number.start).collect::<String>());
            assert!(std::mem::replace(&mut end, number.end) <= number.start, "{text:?}");
        }
    }
}
