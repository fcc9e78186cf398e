//! Totals and notes. A table is written on one line here, with `/` between its rows.

use super::*;

fn table(rows: &str) -> Table {
    csv(rows.replace('/', "\n"), &[]).unwrap()
}

fn row_count(table: &Table) -> usize {
    json(table).matches('{').count()
}

#[test]
fn totals_are_found_by_their_sums_and_kept_with_a_warning() {
    let cases = [
        ("k,n/Country,90/a,20/b,30/c,40", "2"),
        ("k,n/a,20/b,30/c,40/Razem,90", "5"),
        ("k,n/a,1/b,2/c,3/,6", "5"),
        ("k,n/a,4211/b,907/Nation,6451/c,1333", "4"),
        ("k,yes,no/f,412,305/m,377,361/both,789,666", "4"),
        ("k,voters,share/a,4211,61.2/b,907,55.0/c,1333,58.9/All,6451,59.9", "5"),
        ("k,n/a,100.4/b,200.4/c,300.4/All,601.3", "5"),
        ("k,n,m/Union,9000.00,8000.00/Land,902.00,1211.00/a,213.00,407.00/b,317.00,311.00/c,371.00,492.00", "3"),
        ("k,n/a,-120.55/b,3000/c,-48.10/Net,2831.35", "5"),
        ("k;n/a;1,5/b;2,25/c;1.000,5/Alle;1.004,25", "5"),
        ("k,fee/a,$9/b,$120/c,$35/All,$164", "5"),
        ("g,k,n/N,a,10/N,b,20/N,alle,30/S,c,5/S,d,7/S,alle,12", "4,7"),
        ("g,k,n/N,a,10/N,b,20/N,,30/S,c,6/S,d,15/S,,21/All,,51", "4,7-8"),
        ("k,n/World,1412/East,530/a,213/b,317/West,882/c,401/d,77/e,404", "2-3,6"),
        ("k,n/a,213/b,317/East,530/c,95/Isle,95/d,401/e,77/West,478", "4,6,9"),
        ("year,sex,n/2020,f,412/2020,m,377/2020,any,789/2021,f,420/2021,m,391/2021,any,811", "4,7"),
        ("k,n/a,1/b,2/c,3/Total,99", "5"),
        ("k,n/a,4/b,9/c,8/Average,7", "5"),
        ("g,k,n/N,a,213/N,b,317/S,a,401/S,b,77/N,any,530/S,any,478", "6-7"),
        ("k,n/North,530/South,478/a,213/b,401/c,317/d,77", "2-3"),
    ];
    for (rows, lines) in cases {
        let table = table(rows);
        assert_eq!(row_count(&table), rows.matches('/').count(), "{rows}");
        let warning = table.warnings.first().unwrap_or_else(|| panic!("no warning for {rows}"));
        assert_mentions(&warning.message, &["total", "twice", &format!("`skip_rows={lines}`")]);
    }
}

#[test]
fn a_last_total_that_cannot_be_a_row_is_left_out() {
    for rows in ["k,n/a,10/b,20/Total,30", "day,k,n/2031-01-02,a,10,/2031-01-03,b,20,/Sum of all,,30"] {
        let table = table(rows);
        assert_eq!(row_count(&table), 2, "{rows}");
        assert_mentions(&table.warnings[0].message, &["line 4", "`footer=keep`"]);
    }
    let kept = csv("k,n\na,1\nTotal,1", &[("footer", "keep")]).unwrap();
    assert_eq!(json(&kept), r#"[{"k":"a","n":1},{"k":"Total","n":1}]"#);
    assert_mentions(&kept.warnings[0].message, &["line 3", "twice"]);
}

#[test]
fn rows_that_add_up_by_chance_get_no_warning() {
    let cases = [
        "k,n/a,1/b,2/c,3",
        "k,n/a,10/b,20/c,30",
        "k,n/a,1/b,2/c,3/d,6",
        "k,n/a,0/b,0/c,0/d,0",
        "k,n/a,70.25/b,70.25",
        "k,n/a,10/b,20/c,30/d,40/e,50/f,60",
        "k,n/a,13/b,21/c,34/d,55/e,89/f,144/g,233/h,377",
        "k,mg/a,5/b,5/c,10/d,20/e,40/f,80",
        "k,mg/a,10/b,20/c,30/d,10/e,20/f,30/g,10/h,20/i,30",
        "k,count,cost/a,10,99.90/b,20,199.80/c,30,299.70",
        "k,age,kg/a,20,71.5/b,25,80.1/c,15,55.0/d,60,77.3",
        "k,month,kg/a,1,71.5/a,2,71.1/a,3,70.4/a,6,69.0/a,12,68.2",
        "day,k,n/2031-01-01,a,10/2031-01-02,b,20/2031-01-03,c,30/2031-01-04,d,60",
        "k,n/a,12.34/rent,1500/b,500/c,2000/d,7.05",
        "k,n,x,y,z,w/a,29,4,16,7,3/b,9,5,12,8,9/c,6,3,11,6,4/d,4,4,9,9,5/e,3,6,14,7,8/f,3,2,13,5,2/\
         g,2,5,12,6,6/h,2,3,10,8,7",
        "k,n/Total protein,7/Albumin,4/Sodium,140",
    ];
    for rows in cases {
        let table = table(rows);
        assert_eq!((row_count(&table), table.warnings), (rows.matches('/').count(), vec![]), "{rows}");
    }
}

#[test]
fn a_total_below_more_rows_than_are_searched_for_subtotals_is_found() {
    let rows: String = (1..=6000).map(|n| format!("/r{n},{n}")).collect();
    assert_mentions(&table(&format!("k,n{rows}/All,18003000")).warnings[0].message, &["`skip_rows=6002`"]);
}

#[test]
fn several_lines_of_notes_are_left_out() {
    let many = format!("//{}", "One more note/".repeat(30));
    let footers = [
        "//Notes/Weights are rounded/Provisional",
        "/Source: the clinic,,/Weights are rounded,,",
        "//Source:,the clinic/Printed:,2031",
        "//Notes,,/1,Rounded to one place,/2,Provisional,",
        "//Weights are rounded, and may change/See the annex",
        "/* provisional,,//Contact the clinic,,",
        "/All weights were taken before breakfast,,/End,,",
        "//注/体重は概数",
        "/Notes,,/Weights are rounded,,",
        "/End/Printed by Ann/2031",
        "/Last updated,2031-04-19,",
        "/Last updated,2031-04-19",
        "/Source,the clinic,/Updated,19 Apr 2031,",
        "//Printed by,Ann,Monday",
        "/[1] Rounded,,/[2] Revised,,",
        &many,
    ];
    for footer in footers {
        let table = table(&format!("k,n,kg/a,1,70/b,5,71{footer}"));
        assert_eq!(json(&table), r#"[{"k":"a","n":1,"kg":70},{"k":"b","n":5,"kg":71}]"#, "{footer}");
        assert_mentions(&table.warnings[0].message, &["notes", "`footer=keep`"]);
    }
}

#[test]
fn a_closing_balance_below_dated_rows_gets_a_warning() {
    let table = table("day,n/2031-01-02,-500/2031-01-03,1500/Closing balance,2000");
    assert_eq!(row_count(&table), 3);
    assert_mentions(&table.warnings[0].message, &["Closing balance", "sums", "`skip_rows=4`"]);
}

#[test]
fn last_rows_that_are_unlike_the_others_get_a_warning() {
    for (rows, line) in [("k,town/a,York/b,Hull/c,Bath//Updated,2031-04-19", 6), ("year,n/2029,4/2030,9/Change,5", 4)] {
        assert_mentions(&table(rows).warnings[0].message, &["may be notes", &format!("`skip_rows={line}`")]);
    }
}

#[test]
fn sparse_rows_at_the_end_stay() {
    let warned = table("k,n/a,1/b,5/c,9/Mary Ann,/Bo,");
    assert_eq!(row_count(&warned), 5);
    assert_mentions(&warned.warnings[0].message, &["line 5", "`skip_rows=5-6`"]);
    for rows in ["k,n/a,1/b,5/Bo,not taken", "k,n//a,1//b,5//Bo,not taken", "k,n/Age:,40/Weight:,70/Ward:,B"] {
        assert_eq!(row_count(&table(rows)), 3, "{rows}");
    }
}
