//! A turn that is made up on the spot, for the tests beside it.

use serde_json::{Value, json};

use crate::domain::{
    answer::{AnswerCheck, CheckedNumber, Interpreter, NumberStatus, Origin, Outputs, Rows},
    json::to_raw,
    record::RecordFields,
};

#[derive(Default)]
pub struct Turn<'a> {
    pub question: &'a str,
    /// A notebook's cells, each with what it printed.
    pub cells: &'a [(&'a str, &'a str)],
    /// That of the last cell.
    pub result: Option<Value>,
    pub rows: Vec<Value>,
}

impl Turn<'_> {
    pub fn giving(result: impl serde::Serialize) -> Self {
        Self { cells: &[("result = f(df)", "")], result: Some(json!(result)), ..Self::default() }
    }

    pub fn check(&self, text: &str) -> Vec<CheckedNumber> {
        let mut check = AnswerCheck::new(text, self.question, self.cells.iter().map(|cell| cell.0)).unwrap();
        let (mut interpreter, origin) = (Interpreter::default(), &Origin::default());
        for (index, (code, stdout)) in self.cells.iter().enumerate() {
            let constants = interpreter.run(&RecordFields { code: (*code).into(), ..RecordFields::default() });
            let mut outputs = Outputs::new(check.wanted());
            let result = self.result.iter().filter(|_| index + 1 == self.cells.len());
            result.for_each(|result| outputs.add_value("result", &to_raw(result)));
            outputs.add_stdout(stdout);
            check.search_execution(NumberStatus::Computed, origin, outputs, &constants);
        }
        check.weigh_echoes();
        let mut rows = Rows::new("t1", check.wanted());
        (0..).zip(&self.rows).for_each(|(position, row)| rows.add(position, &to_raw(row)));
        check.search(NumberStatus::Source, origin, &rows.finish());
        check.search_question(origin, self.question);
        check.finish(text).0
    }

    /// The statuses of its numbers, parted by spaces.
    pub fn statuses(&self, text: &str) -> String {
        self.check(text).iter().map(|number| number.status.to_string()).collect::<Vec<_>>().join(" ")
    }
}
