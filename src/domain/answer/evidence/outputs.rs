//! All that one execution gave, with the values that its code only echoed set apart.

use serde_json::value::RawValue;

use super::{
    body::{Body, Collector, Wanted},
    lines, nested,
    rows::Rows,
};
use crate::domain::{printed, record::Table};

pub struct Outputs {
    wanted: Wanted,
    bodies: Vec<Body>,
}

impl Outputs {
    pub fn new(wanted: &Wanted) -> Self {
        Self { wanted: wanted.clone(), bodies: Vec::new() }
    }

    pub fn add_value(&mut self, name: &str, json: &RawValue) {
        self.bodies.push(nested::read(name.into(), json, &self.wanted));
    }

    pub fn add_stdout(&mut self, stdout: &str) {
        self.bodies.push(lines::read(&printed::readable(stdout), &self.wanted));
    }

    /// `rows` is the JSON list of the table's rows, of which its record may hold only the first.
    pub fn add_table(&mut self, table: &Table, rows: &RawValue) {
        let name = format!("table {}", table.name);
        let mut cells = Rows::with_headers(name.clone(), table.columns.clone(), &self.wanted);
        nested::members(rows).enumerate().for_each(|(position, (_, row))| cells.add(position as u64, row));
        let count = Collector::new(&self.wanted).row_count(&name, table.total_rows);
        let mut headers = Collector::new(&self.wanted);
        let columns = table.columns.iter().filter(|column| !nested::QUARTILES.contains(&column.as_str()));
        columns.for_each(|column| headers.add_numbers(column));
        self.bodies.extend([cells.finish_displayed(), count, headers.finish_at(format!("{name}, header"))]);
    }

    /// Each echo is the forms in which a constant may have come out, the likeliest first, and how often at most.
    pub fn into_bodies<'a>(mut self, echoes: impl Iterator<Item = (&'a [f64], usize)>) -> Vec<Body> {
        let mut has_echoes = vec![false; self.bodies.len()];
        for (forms, mut times) in echoes {
            for form in forms {
                for (body, has_echoes) in self.bodies.iter_mut().zip(&mut has_echoes) {
                    let marked = body.mark_echoes(*form, times);
                    times -= marked;
                    *has_echoes |= marked > 0;
                }
            }
        }
        self.bodies.iter_mut().zip(has_echoes).filter(|(_, has_echoes)| *has_echoes).for_each(|(body, _)| body.sort());
        self.bodies
    }
}
