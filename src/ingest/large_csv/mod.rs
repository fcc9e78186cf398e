//! A CSV or TSV file that is too large for JSON, to Parquet. It is read by the same rules as a small one, a block at a
//! time, in two passes: one to see every cell, one to write.

mod blocks;
mod columns;
mod running_sums;

use std::{collections::BTreeMap, io::Write, sync::Arc};

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema};
use parquet::{
    arrow::ArrowWriter,
    basic::Compression,
    file::properties::{EnabledStatistics, WriterProperties},
};

pub(super) use self::blocks::Blocks;
use self::{blocks::Block, columns::Builder, running_sums::RunningSum};
use super::{
    column::Reading,
    columnar::schema,
    error::Error,
    footer::{self, Suspects},
    grid::{Cell, Row, Source},
    infer::Inference,
    layout,
    options::{Options, types_advice},
    output::{Value, Warnings, quoted},
    profile::Profile,
    table::Table,
    totals::{self, SUBTOTAL_ROWS, Sums},
};
use crate::domain::{rows::ColumnKind, table::RowsFormat};

const ROW_GROUP_BYTES: usize = 16 << 20;
/// What the writer takes for a column before it has any values, and what it keeps of it for each row group.
const WRITER_BYTES: usize = 48 << 10;
const METADATA_BYTES: usize = 1 << 10;
/// A dictionary takes memory of its own, and so only a table with this many columns at most gets them.
const MAX_DICTIONARIES: usize = 100;

/// What the first pass learns.
struct Survey {
    source: Source,
    positions: Vec<usize>,
    names: Vec<String>,
    profiles: Vec<Profile>,
    rows: usize,
    suspects: Suspects,
    memory: usize,
}

pub(super) fn convert(blocks: &Blocks<'_>, out: &mut (dyn Write + Send)) -> Result<Table, Error> {
    let (options, mut warnings) = (blocks.options, Warnings::default());
    let mut survey = survey(blocks, &mut warnings)?;
    let mut suspects = std::mem::take(&mut survey.suspects);
    let Survey { source, names, profiles, rows, .. } = &survey;
    let inference = Inference::new(*source, options, names.iter().zip(profiles));
    let readings = inference.choose_readings(names, profiles, *rows, &mut warnings)?;
    let mut converter = Converter::new(&survey, inference, readings, options);
    let schema = converter.schema();

    blocks.allowance.keep_only(survey.memory);
    blocks.allowance.take(names.len() * WRITER_BYTES)?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(names.len() <= MAX_DICTIONARIES)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .build();
    let mut writer = ArrowWriter::try_new(out, schema.clone(), Some(properties)).map_err(unwritable)?;
    blocks.read(&mut Warnings::default(), |block, _| {
        blocks.allowance.take(block.grid.memory() + block.rows.len() * names.len() * size_of::<i128>())?;
        block.rows.iter().try_for_each(|row| converter.add(block, *row))?;
        if let Some(total) = block.total {
            converter.require_sum(block, total)?;
            footer::warn_of_dropped_total(&source.place(total.line), &mut warnings);
        }
        let columns = converter.columns.iter_mut().map(|column| column.values.take()).collect();
        writer.write(&RecordBatch::try_new(schema.clone(), columns).map_err(unwritable)?).map_err(unwritable)?;
        if writer.memory_size() > ROW_GROUP_BYTES + names.len() * WRITER_BYTES {
            writer.flush().map_err(unwritable)?;
        }
        let per_column = WRITER_BYTES + writer.flushed_row_groups().len() * METADATA_BYTES;
        Ok(survey.memory + writer.memory_size() + names.len() * per_column)
    })?;
    writer.close().map_err(unwritable)?;

    for (line, index) in converter.columns.iter().filter_map(|column| column.sum.total_within()) {
        suspects.add_described(line, format!("row index {index}"));
    }
    suspects.warn(*source, *rows, options, &mut warnings);
    Ok(Table { format: RowsFormat::Parquet, ..schema::describe(&schema, *rows as u64, warnings)? })
}

fn unwritable(error: impl ToString) -> Error {
    Error::Unwritable(error.to_string())
}

fn survey(blocks: &Blocks<'_>, warnings: &mut Warnings) -> Result<Survey, Error> {
    let (mut profiles, mut suspects) = (BTreeMap::<usize, Profile>::new(), Suspects::default());
    let (mut rows, mut below_blank, mut found) = (0, None, None);
    blocks.read(warnings, |&Block { grid, header, rows: own, is_last, .. }, warnings| {
        let has_columns = grid.rows[0].filled() > 1 || header.is_some_and(|header| header.filled() > 1);
        if rows == 0 && has_columns {
            let top = &own[..own.len().min(SUBTOTAL_ROWS)];
            blocks.allowance.take(Sums::memory(grid, top))?;
            Sums::new(grid, top).subtotals_only().into_iter().for_each(|at| suspects.add(grid, top[at], at));
        }
        for row in own {
            grid.cells(*row)
                .for_each(|cell| profiles.entry(cell.column).or_default().add(cell, row.line, blocks.options));
            if has_columns && totals::is_label(grid.first_text(*row)) {
                suspects.add(grid, *row, rows);
            }
            below_blank = below_blank.or(row.after_blank.then_some(row.line));
            rows += 1;
        }
        let name_bytes: usize = header.iter().flat_map(|header| grid.cells(*header)).map(|cell| cell.text.len()).sum();
        let memory = Profile::memory(profiles.len(), usize::MAX) + layout::MEMORY_PER_NAME_BYTE * name_bytes;
        blocks.allowance.take(memory)?;
        if is_last {
            found = Some((grid.source, layout::name_columns(grid, header, profiles.keys().copied(), warnings), memory));
        }
        Ok(memory)
    })?;
    let (source, (positions, names), memory) = found.expect("a file has a last block");
    layout::warn_of_blank_rows(below_blank.map(|line| source.place(line)), &names, warnings);
    let profiles = positions.iter().map(|position| profiles.remove(position).unwrap_or_default()).collect();
    Ok(Survey { source, positions, names, profiles, rows, suspects, memory })
}

struct Column<'a> {
    position: usize,
    name: &'a str,
    profile: &'a Profile,
    reading: Reading,
    values: Builder,
    sum: RunningSum,
}

fn number(value: Value<'_>) -> Option<f64> {
    if let Value::Json(json) = value { json.parse().ok() } else { None }
}

/// Turns rows of cells into typed columns.
struct Converter<'a> {
    source: Source,
    options: &'a Options,
    inference: Inference<'a>,
    columns: Vec<Column<'a>>,
    rows: usize,
    buffer: String,
}

impl<'a> Converter<'a> {
    fn new(survey: &'a Survey, inference: Inference<'a>, readings: Vec<Reading>, options: &'a Options) -> Self {
        let column = |(index, reading): (usize, Reading)| {
            let (position, name, profile) = (survey.positions[index], &survey.names[index], &survey.profiles[index]);
            Column {
                position,
                name,
                profile,
                reading,
                values: Builder::new(reading, profile),
                sum: RunningSum::default(),
            }
        };
        let columns = readings.into_iter().enumerate().map(column).collect();
        Self { source: survey.source, options, inference, columns, rows: 0, buffer: String::new() }
    }

    fn schema(&mut self) -> Arc<Schema> {
        let field = |column: &mut Column<'_>| Field::new(column.name, column.values.take().data_type().clone(), true);
        Arc::new(Schema::new(self.columns.iter_mut().map(field).collect::<Vec<_>>()))
    }

    fn add(&mut self, block: &Block<'_>, row: Row) -> Result<(), Error> {
        let mut cells = block.grid.cells(row).peekable();
        for column in &mut self.columns {
            let Some(cell) = cells.next_if(|cell| cell.column == column.position) else {
                column.values.push(Value::NULL);
                continue;
            };
            let value = self.inference.convert(
                (column.name, column.profile, column.reading),
                cell,
                row.line,
                &mut self.buffer,
            )?;
            column.values.push(value).ok_or_else(|| out_of_range(column, cell, &self.source.place(row.line)))?;
            if let Some(number) = number(value) {
                column.sum.add(number, row.line, self.rows);
            }
        }
        self.rows += 1;
        Ok(())
    }

    /// The columns' types were chosen without this row, so it cannot be kept if it turns out to be no total.
    fn require_sum(&mut self, block: &Block<'_>, total: Row) -> Result<(), Error> {
        let adds_up = |column: &Column<'_>| {
            let value =
                column.reading.convert(block.grid.cell(total, column.position)?, self.options, &mut self.buffer)?;
            number(value).filter(|number| column.sum.adds_up_to(*number))
        };
        if self.columns.iter().find_map(adds_up).is_some() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{} starts with {}, but is not the sum of the rows above; keep it with `footer=keep`, or leave it out with {}",
            self.source.place(total.line),
            quoted(block.grid.first_text(total)),
            self.options.skip_rows_advice([total.line].into_iter()).unwrap_or("`skip_rows`".into())
        )))
    }
}

fn out_of_range(column: &Column<'_>, cell: Cell<'_>, place: &str) -> Error {
    let wider = match column.reading.kind {
        ColumnKind::Integer => format!(", or as numbers with {}", types_advice(column.name, ColumnKind::Decimal)),
        _ => String::new(),
    };
    Error::Invalid(format!(
        "{place}, column {}: {} is beyond the range of the type {} in a large table; keep the column as it is with {}{wider}",
        quoted(column.name),
        quoted(cell.text),
        column.reading.kind,
        types_advice(column.name, ColumnKind::Text)
    ))
}
