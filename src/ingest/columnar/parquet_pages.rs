//! The pages of one column in one of a Parquet file's row groups: what their headers claim, and whether they unpack.

use std::{
    io::{self, BufReader, Read},
    sync::Arc,
};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use parquet::{
    basic::{Compression, Type},
    errors::ParquetError,
    file::{
        metadata::ColumnChunkMetaData,
        reader::{ChunkReader, Length},
        serialized_reader::SerializedPageReader,
    },
};

use super::thrift::{Kind, Thrift};
use crate::domain::content::{Content, Reader};

const HEADER_BUFFER: usize = 512;
/// What a decoded value takes beside its own bytes.
const VALUE_OVERHEAD: u64 = 32;

/// A file as the `parquet` crate reads it.
pub struct Chunks(pub Content);

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.part.bytes
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Reader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(HEADER_BUFFER, self.0.reader(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.0.range(start, length)?)
    }
}

#[derive(Default)]
struct Header {
    unpacked: u64,
    packed: u64,
    /// Of a data page, nulls included.
    values: u64,
    dictionary_values: u64,
    /// The bytes at its start that are not compressed.
    plain_bytes: u64,
}

impl Header {
    fn read(thrift: &mut Thrift<impl Read>) -> io::Result<Self> {
        let mut header = Self::default();
        thrift.fields(|thrift, outer, kind| match (outer, kind) {
            (2, _) => thrift.size(kind).map(|size| header.unpacked = size),
            (3, _) => thrift.size(kind).map(|size| header.packed = size),
            // The details of a data page, a dictionary page, and a data page of version 2.
            (5 | 7 | 8, Kind::STRUCT) => thrift.fields(|thrift, inner, kind| match (outer, inner, kind) {
                (7, 1, _) => thrift.size(kind).map(|count| header.dictionary_values = count),
                (_, 1, _) => thrift.size(kind).map(|count| header.values = count),
                (8, 5 | 6, _) => thrift.size(kind).map(|size| header.plain_bytes += size),
                (8, 7, Kind::FALSE) => {
                    header.plain_bytes = header.packed;
                    Ok(())
                }
                _ => thrift.skip(kind).map(drop),
            }),
            _ => thrift.skip(kind).map(drop),
        })?;
        Ok(header)
    }
}

pub struct Pages<'a> {
    file: &'a Content,
    column: &'a ColumnChunkMetaData,
    rows: u64,
    pub unpacked_bytes: u64,
    largest_bytes: u64,
    dictionary_values: u64,
}

impl<'a> Pages<'a> {
    /// Reads the headers, and checks that the pages fill the column's place and hold its `rows`.
    pub fn of(file: &'a Content, column: &'a ColumnChunkMetaData, rows: u64) -> io::Result<Self> {
        let mut pages = Self { file, column, rows, unpacked_bytes: 0, largest_bytes: 0, dictionary_values: 0 };
        let (mut values, mut unpacked, mut largest, mut dictionary) = (0, 0, 0, 0);
        pages.each(|header, _| {
            (values, unpacked) = (values + header.values, unpacked + header.unpacked);
            largest = header.unpacked.max(header.packed).max(largest);
            dictionary += header.dictionary_values;
            Ok(())
        })?;
        let is_list = column.column_descr().max_rep_level() > 0;
        if values != column.num_values() as u64 || values < rows || (values > rows && !is_list) {
            return Err(io::Error::other(format!("its pages hold {values} values for {rows} rows")));
        }
        (pages.unpacked_bytes, pages.largest_bytes, pages.dictionary_values) = (unpacked, largest, dictionary);
        Ok(pages)
    }

    /// Visits each page's header with the place where its content starts.
    fn each(&self, mut visit: impl FnMut(&Header, u64) -> io::Result<()>) -> io::Result<()> {
        let misplaced = || io::Error::other("a page lies outside its column");
        let start = self.column.dictionary_page_offset().unwrap_or(self.column.data_page_offset());
        let place = u64::try_from(start).ok().zip(u64::try_from(self.column.compressed_size()).ok());
        let (mut at, length) =
            place.filter(|(at, length)| at + length <= self.file.part.bytes).ok_or_else(misplaced)?;
        let end = at + length;
        while at < end {
            let mut thrift = Thrift::new(BufReader::with_capacity(HEADER_BUFFER, self.file.reader(at).take(end - at)));
            // A run of zeros reads as a header without fields.
            let header = Header::read(&mut thrift).ok().filter(|_| thrift.bytes_read > 1);
            let header = header.ok_or_else(|| io::Error::other(format!("the page at byte {at} has no header")))?;
            at += thrift.bytes_read;
            if header.packed > end - at {
                return Err(misplaced());
            }
            visit(&header, at)?;
            at += header.packed;
        }
        Ok(())
    }

    /// The memory for unpacking one page at a time. `None` for a rare codec, of which the crate does not bound the output.
    pub fn memory_to_unpack(&self) -> Option<u64> {
        use Compression::{GZIP, LZ4_RAW, SNAPPY, UNCOMPRESSED, ZSTD};
        let is_known = matches!(self.column.compression(), UNCOMPRESSED | SNAPPY | GZIP(_) | ZSTD(_) | LZ4_RAW);
        is_known.then_some(2 * self.largest_bytes)
    }

    /// The most memory that decoding one row can take.
    pub fn memory_to_decode(&self) -> Option<u64> {
        let width = match self.column.column_type() {
            Type::BYTE_ARRAY => self.largest_bytes,
            _ => self.column.column_descr().type_length().max(0) as u64,
        };
        let values = self.column.num_values() as u64 - self.rows + 1;
        let row = values.saturating_mul(width + VALUE_OVERHEAD);
        Some(row.saturating_add(2 * self.memory_to_unpack()? + self.dictionary_values * size_of::<u64>() as u64))
    }

    /// Fails if a page does not unpack to its stated size, or does not match the checksum that it may have.
    pub fn unpack(&self) -> Result<(), ParquetError> {
        if matches!(self.column.compression(), Compression::GZIP(_)) {
            // The crate unpacks gzip to its end before it compares the sizes.
            self.each(|header, at| {
                let packed =
                    self.file.reader(at + header.plain_bytes).take(header.packed.saturating_sub(header.plain_bytes));
                if packed.limit() > 0
                    && io::copy(&mut MultiGzDecoder::new(packed).take(header.unpacked + 1), &mut io::sink())?
                        > header.unpacked
                {
                    return Err(io::Error::other("a page is larger than it claims"));
                }
                Ok(())
            })?;
        }
        let file = Arc::new(Chunks(self.file.clone()));
        SerializedPageReader::new(file, self.column, self.rows as usize, None)?.try_for_each(|page| page.map(drop))
    }
}
