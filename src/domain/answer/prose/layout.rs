//! The cells of Markdown tables, whose headers say what a bare number means.

use std::ops::Range;

/// No header is longer, in bytes.
const HEADER_BYTES: usize = 200;

pub struct Cell<'a> {
    pub span: Range<usize>,
    /// Empty for a header itself.
    pub header: &'a str,
    /// The first cell of its row, which is empty for that cell itself.
    pub row_header: &'a str,
    pub is_header: bool,
}

/// In the order of the text.
pub fn cells(text: &str) -> Vec<Cell<'_>> {
    let is_rule = |line: &str| line.contains('|') && line.contains('-') && line.chars().all(|c| "|-: \r\n".contains(c));
    let (mut cells, mut headers, mut at) = (Vec::new(), Vec::new(), 0);
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let is_header = lines.peek().is_some_and(|next| is_rule(next));
        if is_header || !line.contains('|') {
            headers.clear();
        }
        if is_header || !headers.is_empty() {
            let indent = line.trim_start().strip_prefix('|').map_or(0, |rest| line.len() - rest.len());
            let (mut start, mut row_header) = (at + indent, "");
            for (column, written) in line[indent..].split('|').enumerate() {
                let header = headers.get(column).copied().unwrap_or_default();
                cells.push(Cell { span: start..start + written.len(), header, row_header, is_header });
                let name = written[..written.floor_char_boundary(HEADER_BYTES)].trim().trim_matches('*');
                headers.extend(is_header.then_some(name));
                row_header = if column == 0 { name } else { row_header };
                start += written.len() + 1;
            }
        }
        at += line.len();
    }
    cells
}
