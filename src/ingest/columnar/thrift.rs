//! Just enough of Thrift's compact protocol to read the sizes that a Parquet file claims. The `parquet` crate allocates
//! and recurses by them, and shows none of them beforehand.

use std::io::{self, ErrorKind, Read};

const MAX_DEPTH: u8 = 32;

/// The type of a value, as the protocol numbers it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind(u8);

impl Kind {
    pub const FALSE: Self = Self(2);
    pub const I32: Self = Self(5);
    pub const BINARY: Self = Self(8);
    pub const LIST: Self = Self(9);
    pub const STRUCT: Self = Self(12);
}

pub struct Thrift<R> {
    input: R,
    depth: u8,
    pub bytes_read: u64,
    /// How many items all the lists so far have claimed.
    pub list_items: u64,
}

impl<R: Read> Thrift<R> {
    pub fn new(input: R) -> Self {
        Self { input, depth: 0, bytes_read: 0, list_items: 0 }
    }

    /// Reads a struct. `field` is given each field's id and kind, and must read or skip its value.
    pub fn fields(&mut self, mut field: impl FnMut(&mut Self, i64, Kind) -> io::Result<()>) -> io::Result<()> {
        let mut id = 0_i64;
        loop {
            let head = self.byte()?;
            if head == 0 {
                return Ok(());
            }
            id = if head >> 4 == 0 { self.integer()? } else { id.wrapping_add(i64::from(head >> 4)) };
            field(self, id, Kind(head & 15))?;
        }
    }

    /// Reads a list. `item` must read or skip each item.
    pub fn items(&mut self, mut item: impl FnMut(&mut Self, Kind) -> io::Result<()>) -> io::Result<()> {
        let head = self.byte()?;
        let count = if head >> 4 == 15 { self.varint()? } else { u64::from(head >> 4) };
        self.list_items = self.list_items.saturating_add(count);
        // Outside a field's head, a boolean takes a byte of its own.
        let kind = Kind(if head & 15 <= 2 { 3 } else { head & 15 });
        (0..count).try_for_each(|_| item(self, kind))
    }

    /// Reads a field that is a size or a count.
    pub fn size(&mut self, kind: Kind) -> io::Result<u64> {
        let size = u32::try_from(self.integer()?).ok().filter(|_| kind == Kind::I32);
        size.map(u64::from).ok_or_else(|| ErrorKind::InvalidData.into())
    }

    /// Passes over a value, and returns the bytes that it took.
    pub fn skip(&mut self, kind: Kind) -> io::Result<u64> {
        let start = self.bytes_read;
        self.depth += 1;
        match kind.0 {
            _ if self.depth > MAX_DEPTH => Err(ErrorKind::InvalidData.into()),
            1 | 2 => Ok(()),
            3 => self.pass(1),
            4..=6 => self.varint().map(drop),
            7 => self.pass(8),
            8 => self.varint().and_then(|length| self.pass(length)),
            9 | 10 => self.items(|thrift, kind| thrift.skip(kind).map(drop)),
            12 => self.fields(|thrift, _, kind| thrift.skip(kind).map(drop)),
            _ => Err(ErrorKind::InvalidData.into()),
        }?;
        self.depth -= 1;
        Ok(self.bytes_read - start)
    }

    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.bytes_read += 1;
        self.input.read_exact(&mut byte).map(|()| byte[0])
    }

    fn pass(&mut self, length: u64) -> io::Result<()> {
        let passed = io::copy(&mut self.input.by_ref().take(length), &mut io::sink())?;
        self.bytes_read += passed;
        if passed == length { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Ok(value);
            }
        }
        Err(ErrorKind::InvalidData.into())
    }

    fn integer(&mut self) -> io::Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }
}
