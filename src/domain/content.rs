//! Hashed bytes on their way into the store, wherever they are held meanwhile.

use std::{io, sync::Arc};

use bytes::Bytes;

use super::part::Part;

/// Something that can hand out a range of its bytes, any number of times.
pub trait Source: Send + Sync {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes>;
}

impl Source for Bytes {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        Ok(self.slice(offset as usize..offset as usize + length))
    }
}

#[derive(Clone)]
pub struct Content {
    pub part: Part,
    source: Arc<dyn Source>,
    offset: u64,
}

impl Content {
    pub fn new(name: impl Into<String>, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { part: Part::of(name, &bytes), source: Arc::new(bytes), offset: 0 }
    }

    /// The bytes of `part`, which begin at `offset` in `source`.
    pub fn within(part: Part, source: Arc<dyn Source>, offset: u64) -> Self {
        Self { part, source, offset }
    }

    /// The content of `piece`, which is a slice of `whole`, a copy of all these bytes. It does not keep that copy.
    pub fn slice(&self, name: &str, whole: &[u8], piece: &[u8]) -> Self {
        let start = piece.as_ptr().addr() - whole.as_ptr().addr();
        Self::within(Part::of(name, piece), self.source.clone(), self.offset + start as u64)
    }

    /// The same bytes under another name.
    pub fn renamed(&self, name: &str) -> Self {
        Self { part: Part { name: name.into(), ..self.part.clone() }, ..self.clone() }
    }

    /// Up to `length` bytes from `start`.
    pub fn range(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let start = start.min(self.part.bytes);
        self.source.read_at(self.offset + start, length.min((self.part.bytes - start) as usize))
    }

    pub fn whole(&self) -> io::Result<Bytes> {
        self.range(0, usize::MAX)
    }

    /// Unbuffered, from `start` on.
    pub fn reader(&self, start: u64) -> Reader {
        Reader { content: self.clone(), at: start }
    }

    pub fn chunks(&self, size: usize) -> impl Iterator<Item = io::Result<Bytes>> + Send + use<> {
        let content = self.clone();
        (0..self.part.bytes).step_by(size).map(move |start| content.range(start, size))
    }
}

pub struct Reader {
    content: Content,
    at: u64,
}

impl io::Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.content.range(self.at, buffer.len())?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.at += bytes.len() as u64;
        Ok(bytes.len())
    }
}
