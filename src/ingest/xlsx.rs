//! One worksheet to a grid. Cells are streamed, so a sheet's extent costs nothing.

use std::{borrow::Cow, io::Cursor};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};

use super::{
    allowance::Allowance,
    archive::{self, unreadable},
    decode::COMPOUND_FILE,
    error::Error,
    grid::{Cell, Grid, Source},
    options::Options,
    output::{Warnings, listed, quoted},
};

const EMPTY_ARCHIVE: &[u8] = b"PK\x05\x06";
const MAX_SHEETS_SEARCHED: usize = 30;
/// The serial number of 10000-01-01.
const END_OF_CALENDAR: f64 = 2_958_466.0;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

pub fn read(
    mut body: Vec<u8>,
    options: &Options,
    allowance: &Allowance,
    warnings: &mut Warnings,
) -> Result<Grid, Error> {
    if body.starts_with(COMPOUND_FILE) {
        return Err(Error::Invalid(
            "the workbook is in the old xls format or has a password; save it as plain xlsx".into(),
        ));
    }
    if body.is_empty() || body.starts_with(EMPTY_ARCHIVE) {
        return Err(Error::Invalid("the file is empty, so it is no workbook; save or send it again".into()));
    }
    archive::prepare(&mut body, allowance)?;
    let mut workbook = Xlsx::new(Cursor::new(&body[..])).map_err(unreadable)?;
    let sheet = choose_sheet(&mut workbook, options.sheet.as_deref())?;
    let (grid, has_empty_cells) = read_cells(&mut workbook, &sheet, options, allowance, warnings)?;
    // Each check reads the sheet again, so it runs only if there is a gap for it to explain.
    if has_empty_cells {
        check_formulas(&mut workbook, &sheet, options, allowance)?;
    }
    if grid.rows.windows(2).any(|pair| pair[0].filled() != pair[1].filled()) {
        let merged = workbook.merge_cells_by_sheet_name(&sheet).map_err(unreadable)?;
        if let Some(range) = merged.iter().find(|range| range.end.0 > range.start.0) {
            let what = format!("cell {} is merged with those below it, which were read as null", address(range.start));
            warnings.add_major(format!("{what}; unmerge and fill them to repeat it"), what);
        }
    }
    Ok(grid)
}

fn choose_sheet(workbook: &mut Workbook<'_>, wanted: Option<&str>) -> Result<String, Error> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    if let Some(wanted) = wanted {
        let by_position = || sheets.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
        let sheet = sheets.iter().find(|sheet| sheet.name == wanted).or_else(by_position).ok_or_else(|| {
            let names = listed(sheets.iter().map(|sheet| sheet.name.as_str()));
            Error::Invalid(format!("`sheet` is {}, but the sheets are {names}", quoted(wanted)))
        })?;
        return Ok(sheet.name.clone());
    }
    let mut filled = Vec::new();
    for (scanned, sheet) in sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible).enumerate() {
        // Sheets may share one part, so the archive's size does not bound this search.
        if scanned == MAX_SHEETS_SEARCHED {
            return Err(Error::Invalid(format!(
                "the workbook has more than {MAX_SHEETS_SEARCHED} sheets; pass `sheet`"
            )));
        }
        let mut cells = workbook.worksheet_cells_reader(&sheet.name).map_err(unreadable)?;
        while let Some(cell) = cells.next_cell().map_err(unreadable)? {
            if *cell.get_value() != DataRef::Empty {
                filled.push(sheet.name.as_str());
                break;
            }
        }
    }
    match filled.as_slice() {
        [] => {
            let hidden = sheets.iter().filter(|sheet| sheet.visible != SheetVisible::Visible);
            Err(Error::Invalid(match listed(hidden.map(|sheet| sheet.name.as_str())).as_str() {
                "" => "the workbook is empty; a result without rows still needs its header".into(),
                names => format!("every visible sheet is empty; pass `sheet` to read a hidden one: {names}"),
            }))
        }
        [only] => Ok((*only).to_owned()),
        _ => Err(Error::Invalid(format!(
            "several sheets hold data: {}; choose one with `sheet`",
            listed(filled.into_iter())
        ))),
    }
}

/// The grid, and whether the sheet lists a cell without a value.
fn read_cells(
    workbook: &mut Workbook<'_>,
    sheet: &str,
    options: &Options,
    allowance: &Allowance,
    warnings: &mut Warnings,
) -> Result<(Grid, bool), Error> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(unreadable)?;
    let formats = cells.styles().iter().map(|style| style.number_format.as_ref());
    let formats: Vec<_> =
        formats.map(|format| NumberFormat::of(format.map_or("", |format| &format.format_code))).collect();
    let mut grid = Grid::new(Source::Sheet);
    let end_row = |grid: &mut Grid, line: u32| {
        let after_blank = grid.rows.last().is_some_and(|above| line - above.line > 1 && !options.skips(line - 1));
        grid.end_row(line, 0, after_blank);
    };
    let (mut previous, mut line) = (None, 0);
    let (mut has_empty_cells, mut errors, mut first_error) = (false, 0, None);
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(unreadable)? {
        let position = cell.get_position();
        if previous.replace(position).is_some_and(|previous| previous >= position) {
            return Err(unreadable(format_args!("cell {} is out of order", address(position))));
        }
        if position.0.saturating_add(1) != line {
            end_row(&mut grid, line);
            line = position.0.saturating_add(1);
        }
        let format = formats.get(style).copied().unwrap_or_default();
        let (text, stored_number): (Cow<'_, str>, bool) = match cell.get_value() {
            _ if options.skips(line) => continue,
            DataRef::Empty => {
                has_empty_cells = true;
                continue;
            }
            DataRef::Error(error) => {
                errors += 1;
                first_error.get_or_insert_with(|| format!("{} in {}", quoted(&error.to_string()), address(position)));
                continue;
            }
            DataRef::SharedString(text) => ((*text).into(), false),
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => (text.into(), false),
            DataRef::Bool(value) => (value.to_string().into(), false),
            DataRef::Int(value) => (value.to_string().into(), true),
            DataRef::Float(value) => (spell_number(*value, format).into(), true),
            DataRef::DateTime(value) => (spell_timestamp(value, format).into(), false),
        };
        grid.push(Cell { column: position.1 as usize, text: &text, stored_number }, allowance)?;
    }
    end_row(&mut grid, line);
    if let Some(first) = first_error {
        let what = format!("cells that show an error were read as null: {errors} in all");
        warnings.add_major(format!("{what}, the first {first}"), what);
    }
    Ok((grid, has_empty_cells))
}

/// Libraries write formulas without calculating them, and such a cell would pass for an empty one.
fn check_formulas(
    workbook: &mut Workbook<'_>,
    sheet: &str,
    options: &Options,
    allowance: &Allowance,
) -> Result<(), Error> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(unreadable)?;
    let (mut first, mut lines) = (None, Vec::new());
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(unreadable)? {
        let line = cell.pos.0.saturating_add(1);
        if cell.value == DataRef::Empty && cell.formula.is_some() && !options.skips(line) && lines.last() != Some(&line)
        {
            first.get_or_insert(cell.pos);
            allowance.take(size_of_val(&line))?;
            lines.push(line);
        }
    }
    let Some(first) = first else { return Ok(()) };
    let skip = options.skip_rows_advice(lines.into_iter());
    Err(Error::Invalid(format!(
        "cell {} has a formula that was never calculated; open and save the workbook in a spreadsheet program{}",
        address(first),
        skip.map_or(String::new(), |skip| format!(", or leave such rows out with {skip}"))
    )))
}

/// The parts of a cell's number format that change what its value means.
#[derive(Clone, Copy, Default)]
struct NumberFormat {
    /// The width of a format such as `00000`.
    padded_to: usize,
    time: bool,
    date: bool,
}

impl NumberFormat {
    fn of(format: &str) -> Self {
        const MAX_PADDING: usize = 32;
        let padded = format.len() <= MAX_PADDING && format.bytes().all(|byte| byte == b'0');
        // Quoted text and bracketed locales hold letters that are not placeholders.
        let placeholders: String = format.split(['"', '[', ']']).step_by(2).collect();
        Self {
            padded_to: if padded { format.len() } else { 0 },
            time: placeholders.contains(['h', 'H']),
            date: placeholders.contains(['y', 'Y', 'd', 'D']),
        }
    }
}

/// The shortest digits that give the stored float back.
fn spell_number(value: f64, format: NumberFormat) -> String {
    if value == 0.0 || (value > 0.0 && value < 1e21 && value.fract() == 0.0) {
        format!("{:0width$}", value.abs(), width = format.padded_to)
    } else if (1e-7..1e21).contains(&value.abs()) {
        value.to_string()
    } else {
        format!("{value:e}")
    }
}

fn spell_timestamp(value: &ExcelDateTime, format: NumberFormat) -> String {
    let serial = value.as_f64();
    let fraction = |milli: u64| if milli == 0 { String::new() } else { format!(".{milli:03}") };
    if value.is_duration() || (serial.abs() < 1.0 && !format.date) {
        let (sign, milli) = (if serial < 0.0 { "-" } else { "" }, (serial.abs() * 86_400_000.0).round() as u64);
        let (hours, minutes, seconds) = (milli / 3_600_000, milli / 60_000 % 60, milli / 1000 % 60);
        return format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{}", fraction(milli % 1000));
    }
    if !(0.0..END_OF_CALENDAR).contains(&serial) {
        return serial.to_string();
    }
    match value.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, 0) if !format.time => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, milli) => {
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{}", fraction(milli.into()))
        }
    }
}

/// `B3` for the zero-based row 2 and column 1.
fn address((row, column): (u32, u32)) -> String {
    let places = std::iter::successors(Some(column), |rest| (rest / 26).checked_sub(1));
    let letters: Vec<_> = places.map(|rest| char::from(b'A' + (rest % 26) as u8)).collect();
    format!("{}{}", letters.iter().rev().collect::<String>(), u64::from(row) + 1)
}
