//! What an execution gave: as its record shows it, or whole where the record has only a part.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::history::Run;
use crate::{
    domain::{
        Refusal,
        answer::{Outputs, Wanted},
        json,
        limits::MIB,
        part::{self, OutputName},
        record::RecordFields,
    },
    store::Store,
};

/// How much is fetched of one execution's output.
const MAX_BYTES: u64 = 4 * MIB;
/// At worst every second byte is a value.
pub const MEMORY_PER_BYTE: u64 = 40;

/// The parts that were fetched, by name.
#[derive(Default)]
pub struct Given(HashMap<String, Vec<u8>>);

impl Given {
    /// `budget` is how many more bytes the check may fetch.
    pub async fn load(
        store: &Store,
        run: &Run,
        budget: &mut u64,
        not_searched: &mut Vec<String>,
    ) -> Result<Self, Refusal> {
        let mut given = Self::default();
        if !run.record.output_incomplete {
            return Ok(given);
        }
        let mut parts = store.parts(&run.execution.key).await?.outputs;
        parts.retain(|part| {
            let is_value = matches!(
                OutputName::classify(&part.name),
                Some(OutputName::Result | OutputName::Expression | OutputName::Table)
            );
            is_value || part.name == part::STDOUT
        });
        parts.sort_by_key(|part| part.bytes);
        let mut room = MAX_BYTES.min(*budget);
        for part in parts {
            if part.bytes > room {
                not_searched.push(format!("`{}` of {}, beyond what its record shows", part.name, run.record.id));
            } else {
                (room, *budget) = (room - part.bytes, *budget - part.bytes);
                given.0.insert(part.name.clone(), store.whole_blob(&run.execution.blob(&part)).await?);
            }
        }
        Ok(given)
    }

    pub fn memory_to_read(&self, run: &Run) -> u64 {
        MEMORY_PER_BYTE * (run.execution.json.len() + self.0.values().map(Vec::len).sum::<usize>()) as u64
    }

    pub fn read(&self, record: &RecordFields, wanted: &Wanted) -> Outputs {
        #[derive(Deserialize)]
        struct WholeTable<'a> {
            #[serde(borrow)]
            rows: &'a RawValue,
        }
        let mut outputs = Outputs::new(wanted);
        let values = [
            ("result", part::RESULT, &record.result),
            ("final_expression", part::EXPRESSION, &record.final_expression),
        ];
        for (name, part, shown) in values {
            if let Some(value) = self.json(part).or(shown.as_deref()) {
                outputs.add_value(name, value);
            }
        }
        for table in &record.tables {
            match self.json::<WholeTable<'_>>(&table.part) {
                Some(whole) => outputs.add_table(table, whole.rows),
                None => outputs.add_table(table, &json::to_raw(&table.rows)),
            }
        }
        outputs.add_stdout(
            &self.0.get(part::STDOUT).map_or(record.stdout.as_str().into(), |whole| String::from_utf8_lossy(whole)),
        );
        outputs
    }

    fn json<'a, T: Deserialize<'a>>(&'a self, part: &str) -> Option<T> {
        serde_json::from_slice(self.0.get(part)?).ok()
    }
}
