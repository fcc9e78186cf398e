//! A grid to typed JSON rows, in two passes: one to see every cell, one to write. Every row gets every column.

use super::{
    allowance::Allowance,
    error::Error,
    grid::Grid,
    infer::Inference,
    layout,
    options::Options,
    output::{JsonRows, Value, Warnings, json_key},
    profile::Profile,
    table::Table,
};

pub fn to_table(
    grid: &Grid,
    options: &Options,
    allowance: &Allowance,
    mut json: JsonRows<'_>,
    mut warnings: Warnings,
) -> Result<Table, Error> {
    // A cell is copied to be converted or compared, one at a time.
    allowance.take(2 * grid.longest_cell())?;
    let layout::Layout { positions, names, rows } = layout::find(grid, options, allowance, &mut warnings)?;
    allowance.take(Profile::memory(names.len(), grid.memory()))?;

    let mut profiles: Vec<_> = names.iter().map(|_| Profile::default()).collect();
    for row in rows.iter() {
        for cell in grid.cells(*row) {
            let index = positions.partition_point(|position| *position < cell.column);
            profiles[index].add(cell, row.line, options);
        }
    }
    let inference = Inference::new(grid.source, options, names.iter().zip(&profiles));
    let readings = inference.choose_readings(&names, &profiles, rows.len(), &mut warnings)?;
    let columns = names.iter().zip(&readings).map(|(name, reading)| (name.clone(), reading.kind)).collect();

    let keys: Vec<_> = names.iter().map(|name| json_key(name)).collect();
    let mut buffer = String::new();
    for row in rows.iter() {
        let mut cells = grid.cells(*row).peekable();
        json.open_row()?;
        for (index, reading) in readings.iter().enumerate() {
            let value = match cells.next_if(|cell| cell.column == positions[index]) {
                Some(cell) => {
                    inference.convert((&names[index], &profiles[index], *reading), cell, row.line, &mut buffer)?
                }
                None => Value::NULL,
            };
            json.member(&keys[index], value)?;
        }
        json.close_row()?;
    }
    Table::of_json(json, columns, options, warnings)
}
