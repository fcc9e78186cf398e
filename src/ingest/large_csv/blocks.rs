//! A delimited file that is too large for memory, as one grid after another.

use std::borrow::Cow;

use encoding_rs::{Decoder, DecoderResult};

use crate::{
    domain::{content::Content, limits},
    ingest::{
        allowance::Allowance,
        decode::{self, Choice},
        delimited::{Records, line_breaks},
        error::Error,
        footer::{self, TableShape},
        format::Format,
        grid::{Grid, Row},
        layout::{self, Repeats},
        options::Options,
        output::Warnings,
    },
};

const MAX_RECORD_BYTES: usize = 8 << 20;

/// Some of the table's rows.
pub struct Block<'a> {
    pub grid: &'a Grid,
    pub header: Option<Row>,
    pub rows: &'a [Row],
    /// The file's last row, if it is labelled as a total. It is not among `rows`.
    pub total: Option<Row>,
    pub is_last: bool,
}

pub struct Blocks<'a> {
    pub file: &'a Content,
    pub format: Format,
    pub options: &'a Options,
    pub allowance: &'a Allowance,
    /// How much of the file is read at a time.
    pub block_bytes: usize,
}

/// The file's text, of which only the unread end of the last piece is kept.
struct Text {
    choice: Choice,
    decoder: Decoder,
    offset: u64,
    unread: String,
}

impl Blocks<'_> {
    /// Visits all of the table. `visit` returns the memory that it keeps for later blocks.
    pub fn read(
        &self,
        warnings: &mut Warnings,
        mut visit: impl FnMut(&Block<'_>, &mut Warnings) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        let Self { options, allowance, .. } = *self;
        let choice = self.choose_encoding(warnings)?;
        let decoder = choice.encoding.new_decoder_without_bom_handling();
        let mut text = Text { choice, decoder, offset: choice.mark_bytes as u64, unread: String::new() };
        let mut is_last = self.read_more(&mut text, 1)?;
        decode::require_text(&text.unread)?;
        let (mut records, skipped) = Records::new(&text.unread, self.format, options, warnings)?;
        text.unread.drain(..skipped);
        let (mut grid, mut repeats) = (Grid::new(records.source()), Repeats::default());
        // Whether the table has a header. Once that is known, each grid begins with it, or else with the first row.
        let mut has_header = None;
        loop {
            allowance.take(text.unread.capacity())?;
            let length = records.read(&text.unread, is_last, &mut grid, allowance)?;
            text.unread.drain(..length);
            if text.unread.len() > MAX_RECORD_BYTES {
                return Err(Error::TooLarge(format!(
                    "the record on line {} is longer than the limit of {}, or opens a quote that never closes",
                    records.line,
                    limits::size(MAX_RECORD_BYTES as u64)
                )));
            }
            let mut kept = 0;
            if is_last || !grid.rows.is_empty() {
                let (reference, start) = match has_header {
                    Some(_) => (grid.rows[0], 1),
                    None => {
                        let index = layout::header_index(&grid, options, warnings)?;
                        has_header = Some(index.is_some());
                        (grid.rows[index.unwrap_or(0)], index.map_or(0, |index| index + 1))
                    }
                };
                let (header, mut rows) =
                    (Some(reference).filter(|_| has_header == Some(true)), Cow::Borrowed(&grid.rows[start..]));
                header.iter().try_for_each(|header| repeats.drop_from(&mut rows, &grid, *header, allowance))?;
                let (table, total) = match is_last && reference.filled() > 1 {
                    true => self.without_footer(&grid, &rows, warnings),
                    false => (&rows[..], None),
                };
                layout::check_field_counts(&grid, reference, table, options)?;
                let rows = if options.keep_footer { &rows } else { table };
                allowance.take(2 * grid.longest_cell())?;
                kept = visit(&Block { grid: &grid, header, rows, total, is_last }, warnings)?;
                grid = grid.with_only(reference, allowance)?;
            }
            if is_last {
                repeats.warn(records.source(), warnings);
                return Ok(());
            }
            allowance.keep_only(kept + grid.memory());
            is_last = self.read_more(&mut text, records.line)?;
        }
    }

    fn without_footer<'r>(&self, grid: &Grid, rows: &'r [Row], warnings: &mut Warnings) -> (&'r [Row], Option<Row>) {
        let shape = TableShape::of(grid, rows, self.options);
        match shape.without_notes(rows, warnings) {
            table if self.options.keep_footer => (table, None),
            [table @ .., last] if shape.is_labelled_total(*last) => (table, Some(*last)),
            table => {
                footer::warn_of_odd_end(&shape, table, warnings);
                (table, None)
            }
        }
    }

    /// Goes by the first lines that are not plain ASCII. A later line in another encoding is refused when it is read.
    fn choose_encoding(&self, warnings: &mut Warnings) -> Result<Choice, Error> {
        let (mut line, mut offset) = (1, 0);
        for chunk in self.file.chunks(self.block_bytes) {
            let chunk = chunk?;
            let plain =
                if chunk.is_ascii() { chunk.len() } else { chunk.iter().take_while(|byte| byte.is_ascii()).count() };
            line += chunk[..plain].iter().filter(|byte| **byte == b'\n').count();
            offset += plain as u64;
            if plain < chunk.len() {
                break;
            }
        }
        // A word's first letters tell the encoding too.
        let before = self.file.range(offset.saturating_sub(16), offset.min(16) as usize)?;
        let sample = self
            .file
            .range(offset - before.iter().rev().take_while(|byte| **byte != b'\n').count() as u64, self.block_bytes)?;
        let whole_letters = sample.iter().rposition(u8::is_ascii).filter(|_| sample.len() == self.block_bytes);
        let sample = &sample[..whole_letters.map_or(sample.len(), |at| at + 1)];
        Choice::make(&self.file.range(0, 16)?, (sample, line), self.options.encoding, warnings)
    }

    /// Says whether the file is at its end. The last piece is never short, so that it shows what the table is like above
    /// any footer. `line` is where the unread text begins.
    fn read_more(&self, text: &mut Text, line: u32) -> Result<bool, Error> {
        let is_last = self.file.part.bytes - text.offset < 2 * self.block_bytes as u64;
        let bytes = self.file.range(text.offset, if is_last { 2 * self.block_bytes } else { self.block_bytes })?;
        text.offset += bytes.len() as u64;
        text.unread.reserve(text.decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0));
        match text.decoder.decode_to_string_without_replacement(&bytes, &mut text.unread, is_last) {
            (DecoderResult::InputEmpty, _) => Ok(is_last),
            _ => Err(text.choice.refuse((line + line_breaks(text.unread.as_bytes())) as usize)),
        }
    }
}
