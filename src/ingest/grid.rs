//! The cells of a delimited file or a sheet, before anything is known of headers or types.
//!
//! Only filled cells and rows are stored, in one buffer, so memory follows the content and never the extent of a sheet.
//! Cells are trimmed, and are added in reading order.

use super::{
    allowance::Allowance,
    error::{Error, MAX_COLUMNS},
};

/// The least JSON around a cell: `"a":` and a comma.
const CELL_OVERHEAD: usize = 5;
/// Room for titles and notes, which never reach the output.
const TITLE_AND_NOTE_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Delimited(u8),
    Sheet,
    JsonLines,
}

impl Source {
    /// "line 3" or "row 3", as the user's editor would say.
    pub fn place(self, line: u32) -> String {
        format!("{} {line}", if self == Self::Sheet { "row" } else { "line" })
    }
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub column: usize,
    pub text: &'a str,
    /// A spreadsheet's own number: `text` is JSON, whatever the decimal mark of the text around it.
    pub stored_number: bool,
}

/// A row with at least one filled cell.
#[derive(Clone, Copy)]
pub struct Row {
    /// The line or sheet row on which the row starts, from 1.
    pub line: u32,
    /// How many fields the line has, empty ones included; 0 in a sheet.
    pub fields: u16,
    pub after_blank: bool,
    first: u32,
    end: u32,
}

impl Row {
    pub fn filled(self) -> usize {
        (self.end - self.first) as usize
    }
}

/// A file can have millions of cells, so each takes only six bytes.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
struct StoredCell {
    end: u32,
    /// The column, with `STORED_NUMBER` added for such a cell.
    tag: u16,
}

const STORED_NUMBER: u16 = 1 << 15;
const _: () = assert!(MAX_COLUMNS < STORED_NUMBER as usize);

impl StoredCell {
    fn column(self) -> usize {
        (self.tag & !STORED_NUMBER).into()
    }
}

pub struct Grid {
    pub source: Source,
    pub rows: Vec<Row>,
    text: String,
    stored: Vec<StoredCell>,
    longest_cell: usize,
}

impl Grid {
    pub fn new(source: Source) -> Self {
        Self { source, rows: Vec::new(), text: String::new(), stored: Vec::new(), longest_cell: 0 }
    }

    /// A grid that holds only this row.
    pub fn with_only(&self, row: Row, allowance: &Allowance) -> Result<Self, Error> {
        let mut grid = Self::new(self.source);
        self.cells(row).try_for_each(|cell| grid.push(cell, allowance))?;
        grid.end_row(row.line, row.fields, row.after_blank);
        Ok(grid)
    }

    /// The bytes that it takes.
    pub fn memory(&self) -> usize {
        self.text.len() + size_of_val(&self.stored[..]) + size_of_val(&self.rows[..])
    }

    pub fn longest_cell(&self) -> usize {
        self.longest_cell
    }

    /// Adds a cell to the row that the next [`Self::end_row`] closes.
    pub fn push(&mut self, cell: Cell<'_>, allowance: &Allowance) -> Result<(), Error> {
        let text = trim(cell.text);
        if text.is_empty() {
            return Ok(());
        }
        if cell.column >= MAX_COLUMNS {
            return Err(Error::too_wide());
        }
        let max_json_bytes = allowance.limits.json_bytes;
        // Twice the limit, because a cell's JSON can be shorter than its text.
        // The cap also keeps every offset within a `u32`.
        let budget = max_json_bytes.saturating_mul(2).saturating_add(TITLE_AND_NOTE_BYTES).min(u32::MAX as usize);
        if self.text.len() + text.len() + self.stored.len() * CELL_OVERHEAD > budget {
            return Err(Error::over_limit(max_json_bytes));
        }
        let opens_row = self.rows.last().map_or(0, |row| row.end) as usize == self.stored.len();
        allowance.take(text.len() + size_of::<StoredCell>() + usize::from(opens_row) * size_of::<Row>())?;
        self.text.push_str(text);
        self.longest_cell = self.longest_cell.max(text.len());
        let tag = cell.column as u16 | if cell.stored_number { STORED_NUMBER } else { 0 };
        self.stored.push(StoredCell { end: self.text.len() as u32, tag });
        Ok(())
    }

    /// Closes a row, and says whether it had any cell.
    pub fn end_row(&mut self, line: u32, fields: u16, after_blank: bool) -> bool {
        let (first, end) = (self.rows.last().map_or(0, |row| row.end), self.stored.len() as u32);
        if end > first {
            self.rows.push(Row { line, fields, after_blank, first, end });
        }
        end > first
    }

    pub fn cells(&self, row: Row) -> impl Iterator<Item = Cell<'_>> {
        (row.first as usize..row.end as usize).map(|index| self.cell_at(index))
    }

    pub fn cell(&self, row: Row, column: usize) -> Option<Cell<'_>> {
        let stored = &self.stored[row.first as usize..row.end as usize];
        let offset = stored.binary_search_by_key(&column, |cell| cell.column()).ok()?;
        Some(self.cell_at(row.first as usize + offset))
    }

    pub fn text(&self, row: Row, column: usize) -> Option<&str> {
        self.cell(row, column).map(|cell| cell.text)
    }

    pub fn first_text(&self, row: Row) -> &str {
        self.cells(row).next().map_or("", |cell| cell.text)
    }

    pub fn place(&self, line: u32) -> String {
        self.source.place(line)
    }

    fn cell_at(&self, index: usize) -> Cell<'_> {
        let start = index.checked_sub(1).map_or(0, |before| self.stored[before].end);
        let cell = self.stored[index];
        let text = &self.text[start as usize..cell.end as usize];
        Cell { column: cell.column(), text, stored_number: cell.tag & STORED_NUMBER != 0 }
    }
}

/// Files that were joined end to end have byte-order marks inside.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}
