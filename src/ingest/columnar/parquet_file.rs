//! A Parquet file: its footer, a check of all its pages, and single rows.

use std::{fmt::Display, io, sync::Arc};

use arrow_ipc::{Message, convert::try_fb_to_schema};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use base64::{Engine, prelude::BASE64_STANDARD};
use parquet::{
    arrow::{
        ARROW_SCHEMA_META_KEY, ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection},
    },
    basic::{LogicalType, Type},
    file::metadata::{ParquetMetaData, ParquetMetaDataReader},
};

use super::{
    arrow_file,
    bounds::{Claims, MAX_CHECKED_BYTES, MAX_METADATA_BYTES, MAX_NESTING, require_one_file},
    display::Shown,
    parquet_pages::{Chunks, Pages},
    thrift::{Kind, Thrift},
};
use crate::{
    domain::{content::Content, rows::MAX_COLUMNS as DESCRIBED_COLUMNS, shorten::clip},
    ingest::{allowance::Allowance, error::Error, output::quoted},
};

const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED: &[u8] = b"PARE";
/// The footer's length, and the magic.
const TAIL_BYTES: u64 = 8;
/// What an item of one of the footer's lists takes once decoded, on average.
const ITEM_BYTES: u64 = 128;
/// What the decoder of one column takes, whatever its pages hold.
const DECODER_BYTES: u64 = 64 << 10;

pub struct ParquetFile {
    file: Content,
    footer: ArrowReaderMetadata,
    footer_start: u64,
    /// The exact types, which Arrow's writers keep in the footer and a job's readers follow.
    written: Option<Schema>,
}

fn damaged(why: impl Display) -> Error {
    Error::Invalid(format!("the Parquet file is damaged: {}", clip(&why.to_string(), 300)))
}

impl ParquetFile {
    pub fn open(file: &Content, allowance: &Allowance) -> Result<Self, Error> {
        let footer = read_footer(file, allowance)?;
        allowance.take(memory_to_decode(&footer)?.try_into().unwrap_or(usize::MAX))?;
        let metadata = ParquetMetaDataReader::decode_metadata(&footer).map_err(damaged)?;
        let written = written_schema(&metadata, allowance)?;
        let footer_start = file.part.bytes - TAIL_BYTES - footer.len() as u64;
        let footer = ArrowReaderMetadata::try_new(Arc::new(metadata), Default::default()).map_err(damaged)?;
        Ok(Self { file: file.clone(), footer: in_microseconds(footer), footer_start, written })
    }

    /// The columns as a job gets them, with what the file's writer noted about the table.
    pub fn described(&self) -> Schema {
        let (read, columns) = (self.schema(), self.footer.parquet_schema().root_schema().get_fields());
        let written = self.written.as_ref().filter(|written| written.fields().len() == read.fields().len());
        let field = |(at, field): (usize, &Arc<Field>)| {
            let field = written.map_or(&**field, |written| written.field(at)).clone().with_name(field.name());
            let is_uuid = columns.get(at).and_then(|column| column.get_basic_info().logical_type_ref())
                == Some(&LogicalType::Uuid);
            if is_uuid { field.with_data_type(DataType::Utf8) } else { field }
        };
        Schema::new_with_metadata(Vec::from_iter(read.fields().iter().enumerate().map(field)), read.metadata().clone())
    }

    pub fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    /// Returns the number of rows. What the footer claims is tested first, then the pages' headers, then their content.
    pub fn check(&self, claims: &mut Claims, allowance: &Allowance) -> Result<u64, Error> {
        let metadata = self.footer.metadata();
        let stated = metadata.file_metadata().num_rows() as u64;
        claims.add_rows(stated)?;
        let groups = metadata.row_groups();
        let rows = groups.iter().fold(0, |rows: u64, group| rows.saturating_add(group.num_rows() as u64));
        if rows != stated {
            return Err(damaged(format_args!("it claims {stated} rows, but its row groups hold {rows}")));
        }
        let columns = groups.iter().flat_map(|group| group.columns().iter().map(|column| (column, group.num_rows())));
        let columns: Vec<_> = columns.filter(|(_, rows)| *rows > 0).collect();
        if columns.iter().any(|(column, _)| column.file_path().is_some_and(|path| !path.is_empty())) {
            return Err(Error::Invalid("the Parquet file only points to others; send one that holds the rows".into()));
        }
        // Columns that overlap would be read again and again.
        let packed =
            columns.iter().fold(0, |all: u64, (column, _)| all.saturating_add(column.compressed_size() as u64));
        if packed > self.file.part.bytes {
            return Err(damaged("its columns take more bytes than it has"));
        }
        let (mut checked, mut end) = (Vec::new(), 0);
        for (column, rows) in columns {
            let place = move |why: &dyn Display| {
                damaged(format_args!("column {}: {why}", quoted(&column.column_path().string())))
            };
            let pages = Pages::of(&self.file, column, rows as u64).map_err(|why| place(&why))?;
            claims.add_bytes(pages.unpacked_bytes)?;
            let (start, length) = column.byte_range();
            end = end.max(start + length);
            let memory = pages.memory_to_unpack().filter(|memory| *memory <= MAX_CHECKED_BYTES);
            checked.extend(memory.map(|memory| (memory, pages, place)));
        }
        require_one_file(&self.file, end..self.footer_start, MAGIC)?;
        allowance.take(checked.iter().map(|(memory, ..)| *memory as usize).max().unwrap_or(0))?;
        checked.iter().try_for_each(|(_, pages, place)| pages.unpack().map_err(|why| place(&why)))?;
        Ok(rows)
    }

    /// Shows the rows at these ascending positions, with as many columns as the memory allows.
    pub fn show(&self, mut positions: &[u64], allowance: &Allowance, shown: &mut Shown<'_>) -> Result<(), Error> {
        let mut first = 0;
        for (index, group) in self.footer.metadata().row_groups().iter().enumerate() {
            let rows = group.num_rows() as u64;
            let Some(own) = positions.split_off(..positions.partition_point(|at| *at < first + rows)) else { break };
            if !own.is_empty() {
                let (fields, batch_rows) = self.fields_that_fit(index, allowance.left() as u64)?;
                let ranges = own.iter().map(|at| (at - first) as usize..(at - first) as usize + 1);
                let file = Chunks(self.file.clone());
                let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.footer.clone())
                    .with_row_groups(vec![index])
                    .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), fields.iter().copied()))
                    .with_row_selection(RowSelection::from_consecutive_ranges(ranges, rows as usize))
                    .with_batch_size(batch_rows);
                for (positions, batch) in own.chunks(batch_rows).zip(reader.build().map_err(damaged)?) {
                    let batch = batch.map_err(damaged)?;
                    (0..batch.num_rows())
                        .zip(positions)
                        .for_each(|(row, position)| shown.add(*position, &batch, row, &fields));
                }
            }
            first += rows;
        }
        Ok(())
    }

    /// Also how many of their rows fit at once, if each is as large as a page.
    fn fields_that_fit(&self, group: usize, all_room: u64) -> Result<(Vec<usize>, usize), Error> {
        let mut room = all_room;
        let group = self.footer.metadata().row_group(group);
        let mut memory = vec![0_u64; self.schema().fields().len().min(DESCRIBED_COLUMNS)];
        for (leaf, column) in group.columns().iter().enumerate() {
            let Some(field) = memory.get_mut(self.footer.parquet_schema().get_column_root_idx(leaf)) else { break };
            let pages = Pages::of(&self.file, column, group.num_rows() as u64).map_err(damaged)?;
            // A chunk that was too large to check is not decoded either.
            let is_checked = pages.memory_to_unpack().is_some_and(|memory| memory <= MAX_CHECKED_BYTES);
            let needed = pages.memory_to_decode().filter(|_| is_checked).unwrap_or(u64::MAX);
            *field = field.saturating_add(needed).saturating_add(DECODER_BYTES);
        }
        let fits = |field: &usize| room.checked_sub(memory[*field]).inspect(|left| room = *left).is_some();
        let fields = (0..memory.len()).filter(fits).collect();
        Ok((fields, (all_room / (all_room - room).max(1)).clamp(1, 1024) as usize))
    }
}

fn read_footer(file: &Content, allowance: &Allowance) -> Result<bytes::Bytes, Error> {
    let invalid = |why: &str| Err(Error::Invalid(why.into()));
    let end = file.part.bytes.saturating_sub(TAIL_BYTES);
    let (start, tail) = (file.range(0, MAGIC.len())?, file.range(end, TAIL_BYTES as usize)?);
    if start == ENCRYPTED {
        return invalid("the Parquet file is encrypted; send it decrypted");
    } else if start != MAGIC {
        return invalid("the file is not Parquet, which begins with PAR1; check its content type");
    }
    let Some(&[a, b, c, d]) = tail.strip_suffix(MAGIC) else {
        return invalid("the Parquet file has no footer, so it was cut off or its writer was not closed");
    };
    let length = u64::from(u32::from_le_bytes([a, b, c, d]));
    let start = end.checked_sub(length).ok_or_else(|| damaged("its footer claims to be longer than the file"))?;
    if length > MAX_METADATA_BYTES {
        return Err(Error::metadata_too_large(MAX_METADATA_BYTES));
    }
    allowance.take(length as usize)?;
    Ok(file.range(start, length as usize)?)
}

/// Refuses a schema that is nested so deep that decoding it would overflow the stack.
fn memory_to_decode(footer: &[u8]) -> Result<u64, Error> {
    // For each group around the next element: how many of its children are to come, and the memory of its path.
    let (mut open, mut deepest, mut paths) = (Vec::<(u64, u64)>::new(), 0, 0_u64);
    let mut element = |thrift: &mut Thrift<&[u8]>, _| -> io::Result<()> {
        let (mut name, mut children) = (0, 0);
        thrift.fields(|thrift, id, kind| match (id, kind) {
            (4, Kind::BINARY) => thrift.skip(kind).map(|bytes| name = bytes),
            (5, _) => thrift.size(kind).map(|count| children = count),
            _ => thrift.skip(kind).map(drop),
        })?;
        while open.pop_if(|(left, _)| *left == 0).is_some() {}
        let above = open.last_mut().map_or(0, |(left, path)| {
            *left -= 1;
            *path
        });
        let path = above + name + size_of::<String>() as u64;
        paths = paths.saturating_add(path + 4 * ITEM_BYTES);
        deepest = deepest.max(open.len());
        open.extend((open.len() <= MAX_NESTING).then_some((children, path)));
        Ok(())
    };
    let mut thrift = Thrift::new(footer);
    let read = thrift.fields(|thrift, id, kind| match (id, kind) {
        (2, Kind::LIST) => thrift.items(&mut element),
        (2, _) => Err(io::ErrorKind::InvalidData.into()),
        _ => thrift.skip(kind).map(drop),
    });
    read.map_err(|_| damaged("its footer cannot be read"))?;
    if deepest > MAX_NESTING {
        return Err(Error::TooLarge(format!(
            "the columns are nested more than the limit of {MAX_NESTING} levels deep"
        )));
    }
    Ok(paths.saturating_add(2 * footer.len() as u64 + thrift.list_items * ITEM_BYTES))
}

fn written_schema(metadata: &ParquetMetaData, allowance: &Allowance) -> Result<Option<Schema>, Error> {
    let (entries, mut schema) = (metadata.file_metadata().key_value_metadata().into_iter().flatten(), None);
    for encoded in entries.filter(|entry| entry.key == ARROW_SCHEMA_META_KEY).filter_map(|entry| entry.value.as_ref()) {
        let framed = BASE64_STANDARD.decode(encoded).map_err(damaged)?;
        let message =
            if framed.starts_with(arrow_file::CONTINUATION) { framed.get(8..).unwrap_or_default() } else { &framed };
        allowance.take(arrow_file::EXPANSION * message.len())?;
        let message = arrow_file::verified::<Message<'_>>(message).map_err(damaged)?;
        let unknown = |why| Error::Invalid(format!("a column has a type that Arrow lacks; cast it first ({why})"));
        schema = message.header_as_schema().map(try_fb_to_schema).transpose().map_err(unknown)?;
    }
    Ok(schema)
}

/// As nanoseconds, Spark's and Hive's times would wrap around after the year 2262.
fn in_microseconds(footer: ArrowReaderMetadata) -> ArrowReaderMetadata {
    let columns = footer.parquet_schema().root_schema().get_fields();
    let fields = footer.schema().fields().iter().zip(columns).map(|(field, column)| match field.data_type() {
        DataType::Timestamp(_, zone) if column.is_primitive() && column.get_physical_type() == Type::INT96 => {
            Arc::new(Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
        }
        _ => field.clone(),
    });
    let schema = Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), footer.schema().metadata().clone()));
    if schema == *footer.schema() {
        return footer;
    }
    ArrowReaderMetadata::try_new(footer.metadata().clone(), ArrowReaderOptions::new().with_schema(schema))
        .unwrap_or(footer)
}
