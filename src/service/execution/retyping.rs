//! The warning for code that has values of its rows typed into it.

use crate::{
    domain::{
        answer::{Interpreter, Retyped},
        ids::TenantId,
        part::InputName,
    },
    service::source_rows::{RowsFile, SourceRows},
    store::{BlobRef, Input, Origin},
};

/// Only so many of a job's tables are looked at, the latest first.
const MAX_TABLES: usize = 4;

/// It is advice, so rows that cannot be read just now give none. Most code is cleared without reading any.
pub async fn warning(source_rows: &SourceRows, tenant: &TenantId, code: &str, inputs: &[Input]) -> Option<String> {
    let files: Vec<_> = inputs.iter().rev().filter_map(rows_in).take(MAX_TABLES).collect();
    if files.is_empty() || !Retyped::is_possible(code) {
        return None;
    }
    let (permit, code) =
        (source_rows.parsing.permit(tenant, Interpreter::memory_to_run(code.len())).await.ok()?, code.to_owned());
    let mut retyped = permit.run(move || Retyped::suspect(&code)).await?;
    drop(permit);
    for file in files {
        let look = |retyped: &mut Retyped, _, row: &_| retyped.look_in(row);
        retyped = source_rows.fold(tenant, (file, 0..Retyped::ROWS, 0), retyped, look).await.ok()?;
    }
    retyped.warning()
}

fn rows_in(Input { part, origin }: &Input) -> Option<RowsFile> {
    let format = match part.input_name()? {
        InputName::InlineRows => Default::default(),
        InputName::Rows(_, format) => format,
        _ => return None,
    };
    Some(match origin {
        Origin::Request(content) => RowsFile::Inline(content.clone()),
        Origin::Stored(scope) => RowsFile::Stored(BlobRef { scope: *scope, part: part.clone() }, format),
    })
}
