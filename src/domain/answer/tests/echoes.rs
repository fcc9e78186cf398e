//! Telling what code computed from what it only gave back.

use serde_json::json;

use super::turn::Turn;
use crate::domain::{answer::Retyped, json::to_raw};

fn status(code: &str, stdout: &str, text: &str) -> String {
    Turn { cells: &[(code, stdout)], ..Turn::default() }.statuses(text)
}

#[test]
fn a_constant_that_reaches_the_output_is_typed() {
    let codes = [
        "print(71.5)",
        "print('The mean is 71.5 kg')",
        "mean = 71.5\nprint(f'mean {mean}')",
        "n, mean = len(df), 71.5\nprint('mean: ' + str(mean))",
        "mean = 71.46\nprint(f'{mean:.1f}')",
        "print('%.1f' % 71.46)",
        "print('{:.1f}'.format(71.46))",
        "print(round(71.46, 1))",
        "print(np.round(71.46, 1))",
        "print(float('71.5'))",
        "print(71.5 + 0)",
        "share = 0.715\nprint(share * 100)",
        "result = {'mean': 71.5, 'n': len(data)}",
        "result = {}\nresult['mean'] = 71.5",
        "out = []\nout.append(dict(mean=71.5))\nprint(json.dumps(out, indent=2))",
        "stats = {'mean': 71.5}\nfor name, value in stats.items():\n    print(name, value)",
        "display(pd.DataFrame({'mean': [71.5]}).set_index('mean').T)",
        "def show(value):\n    print(value)\nshow(71.5)",
        "def mean():\n    return 71.5\nprint(mean())",
        "try:\n    mean = df.kg.mean()\nexcept KeyError:\n    mean = 71.5\nprint(mean)",
        "text = 'Report'\ntext += ' mean 71.5'\nprint(text.upper())",
        "print(max([70.1, 71.5]))",
        "print([row['kg'] for row in [{'kg': 71.5}]][0])",
        "tallybox.sql('SELECT 71.5 AS mean')",
        "```python\nprint(71.5)\n```",
        "71.5",
        "def main():\n    show(MEAN)\ndef show(value):\n    print(value)\nMEAN = 71.5\nmain()",
        "print(stats.get('mean', 71.5))",
        "print(71.5",
        "with open('f') as f:\n    print(71.5)",
        "class A:\n    def run(self):\n        print(71.5)\nA().run()",
    ];
    let computed: Vec<_> = codes.iter().filter(|code| status(code, "71.5", "It is 71.5.") != "typed").collect();
    assert_eq!(computed, [&""; 0]);
}

#[test]
fn a_computed_value_is_not_typed_for_equalling_a_constant() {
    let cases = [
        ("print(df[df.kg > 50].kg.count())", "50"),
        ("print('=' * 50)\nprint(len(df))", "50"),
        ("print(round(df.kg.std(), 2))", "2"),
        ("print(f'{df.kg.std():.2f} {df.kg.mean():>2}')", "2"),
        ("print('%.2f' % df.kg.std())", "2"),
        ("print(df.kg.std().round(2))", "2"),
        ("print(df.head(5).shape[0])", "5"),
        ("print(df.kg.iloc[0])", "0"),
        ("n = 0\nfor row in data:\n    n += row['kg'] > 90\nprint(n)", "0"),
        ("n = 0\nfor row in data:\n    n += 1\nprint(n)", "1"),
        ("n = 0\nfor row in data:\n    if row['kg'] > 90:\n        n = n + 1\nprint(n)", "0"),
        ("print(sum(1 for row in data if row['kg'] > 90))", "1"),
        ("mean = 71.5\nmean = df.kg.mean()\nprint(mean)", "71.5"),
        ("# expect 71.5\nassert df.kg.mean() == 71.5\nprint(df.kg.mean())", "71.5"),
        ("df['limit'] = 71.5\nprint(df['kg'].max())", "71.5"),
        ("limits = {'kg': 71.5, 'mean': df.kg.mean()}\nprint(limits['mean'])", "71.5"),
        ("print(total / n if n else 0)", "0"),
        ("print(143 / 2)", "71.5"),
        ("print(df.kg.mean() * 100)", "100"),
        ("print(json.dumps(f(df), indent=2))", "2"),
        ("tallybox.sql('SELECT round(avg(kg), 2) AS kg FROM data GROUP BY 1, 2')", "2"),
    ];
    let typed: Vec<_> =
        cases.iter().filter(|(code, out)| status(code, out, &format!("It is {out}.")) != "computed").collect();
    assert_eq!(typed, [&("", ""); 0]);
}

#[test]
fn a_constant_accounts_for_as_many_values_as_it_is_printed() {
    assert_eq!(status("print(71.5, df.kg.mean())", "71.5 71.5", "71.5"), "computed");
    assert_eq!(status("x = 71.5\nprint(x)\nprint(x)", "71.5\n71.5", "71.5"), "typed");
    assert_eq!(status("for ward in wards:\n    print(ward, 71.5)", "a 71.5\nb 71.5", "71.5"), "typed");
    assert_eq!(status("for kg in [70, 80]:\n    print(kg, f(kg))", "70 80\n80 3", "80"), "computed");
}

#[test]
fn a_constant_that_a_computed_value_rounds_to_is_typed_only_if_that_may_be_a_coincidence() {
    let check = |computed, echo, text| {
        Turn { cells: &[("f(df)", computed), (&format!("print({echo})"), echo)], ..Turn::default() }.statuses(text)
    };
    assert_eq!(check("71.4666", "71.5", "It is 71.5."), "computed");
    assert_eq!(check("growth 1.368", "1.4", "The growth is 1.4."), "computed");
    assert_eq!(check("growth 1.368", "1.4", "Inflation is 1.4."), "typed");
}

#[test]
fn a_constant_stays_typed_in_later_cells() {
    let cells = &[("mean = 71.5\nn = len(df)", ""), ("print(mean, n)", "71.5 30")];
    assert_eq!(Turn { cells, ..Turn::default() }.statuses("71.5 kg, 30 rows"), "typed computed");
}

#[test]
fn a_limit_that_the_code_used_is_no_finding_unless_it_is_worded_as_one() {
    let (code, stdout) = ("print('over 65:', df[df.age > 65].kg.rolling(7).mean().max())", "over 65: 71.5");
    assert_eq!(status(code, stdout, "For people over 65, the 7-day mean peaks at 71.5."), "computed");
    assert_eq!(status(code, stdout, "The mean age is 65, and 7 people left."), "typed unsupported");
    assert_eq!(status(code, stdout, "For people over 80"), "unsupported");
    assert_eq!(
        status("print((df.kg > 70).mean() * 100)", "3", "More than 70 people, or over 100."),
        "unsupported unsupported"
    );
}

#[test]
fn code_that_is_too_tangled_to_follow_may_have_echoed_anything() {
    let doubling = format!("a = [1]\n{}f(71.5)", "a = a + a\n".repeat(60));
    let deep = format!("f({}71.5{})", "[".repeat(5000), "]".repeat(5000));
    for code in [doubling, deep] {
        assert_eq!(status(&code, "71.5 30", "71.5 kg, 30 rows"), "typed computed");
    }
}

#[test]
fn only_code_with_the_rows_own_values_in_it_is_warned() {
    let rows = [(101, 70.1, 0.05), (102, 71.5, 0.25), (103, 72.9, 0.75)]
        .map(|(id, kg, p)| json!({"id": id, "kg": kg, "p": p, "n": 2}));
    let warns = |code: &str| {
        let suspected = Retyped::is_possible(code).then(|| Retyped::suspect(code)).flatten();
        suspected.is_some_and(|mut retyped| {
            rows.iter().for_each(|row| retyped.look_in(&to_raw(row)));
            retyped.warning().is_some()
        })
    };
    for code in [
        "print((70.1 + 71.5 + 72.9) / 3)",
        "data = [70.1, 71.5, 72.9]\nprint(sum(data) / len(data))",
        "df = pd.DataFrame([{'kg': 70.1}, {'kg': 72.9}])\nprint(df.kg.mean())",
        "kg = [70.1, 71.5, 72.9]\nprint(sum(kg) / len(data))",
        "print(pd.read_csv(io.StringIO('kg\\n70.1\\n71.5\\n72.9')).kg.mean())",
    ] {
        assert!(warns(code), "{code}");
    }
    for code in [
        "print(df[df.id.isin([101, 102, 103])].kg.mean())",
        "print(df[(df.kg > 70.1) & (df.kg < 72.9)].kg.quantile([0.05, 0.25, 0.75]))",
        "print(pd.cut(df.kg, [70.1, 71.5, 72.9]))",
        "print(17.5 * 2.54, 1234 / 2)",
        "print(71.5)",
        "for q in [0.05, 0.25, 0.75]:\n    print(df.p.quantile(q))",
        "print(list(range(101, 103)))",
    ] {
        assert!(!warns(code), "{code}");
    }
}
