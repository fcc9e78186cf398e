//! Bytes that wait for their commit: in memory while few, then in a file that has no name and so leaves nothing behind.
//!
//! Its reads and writes are small and hit the page cache, so they are made directly from async code.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;

use crate::domain::{
    content::{Content, Source},
    hash::Hasher,
    part::Part,
};

pub const IN_MEMORY: usize = 512 << 10;

/// Holds any number of parts, one after another.
pub struct Spool {
    folder: PathBuf,
    memory: Vec<u8>,
    max_in_memory: usize,
    file: Option<File>,
    /// Where the open part begins.
    start: u64,
    open: Hasher,
    parts: Vec<(Part, u64)>,
}

impl Spool {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            memory: Vec::new(),
            max_in_memory: IN_MEMORY,
            file: None,
            start: 0,
            open: Hasher::default(),
            parts: Vec::new(),
        }
    }

    /// Changes how many bytes may stay in memory, from the next write on.
    pub fn keep_in_memory(&mut self, bytes: usize) {
        self.max_in_memory = bytes;
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.file.is_none() && self.memory.len() + bytes.len() > self.max_in_memory {
            let mut file = tempfile::tempfile_in(&self.folder)?;
            file.write_all(&self.memory)?;
            (self.file, self.memory) = (Some(file), Vec::new());
        }
        match &mut self.file {
            Some(file) => file.write_all(bytes)?,
            None => self.memory.extend_from_slice(bytes),
        }
        self.open.update(bytes);
        Ok(())
    }

    /// The size of the open part.
    pub fn open_bytes(&self) -> u64 {
        self.open.bytes()
    }

    pub fn total_bytes(&self) -> u64 {
        self.start + self.open.bytes()
    }

    /// Ends the open part. With no name, it is discarded.
    pub fn end_part(&mut self, name: Option<String>) {
        let (bytes, sha256) = (self.open.bytes(), std::mem::take(&mut self.open).finish());
        self.parts.extend(name.map(|name| (Part { name, sha256, bytes }, self.start)));
        self.start += bytes;
    }

    pub fn finish(self) -> Vec<Content> {
        let source: Arc<dyn Source> = match self.file {
            Some(file) => Arc::new(Spilled(file)),
            None => Arc::new(Bytes::from(self.memory)),
        };
        self.parts.into_iter().map(|(part, offset)| Content::within(part, source.clone(), offset)).collect()
    }

    /// Ends a spool that has only the open part.
    pub fn finish_as(mut self, name: impl Into<String>) -> Content {
        self.end_part(Some(name.into()));
        self.finish().pop().expect("a part was just ended")
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Spool::write(self, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Spilled(File);

impl Source for Spilled {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, offset).map(|()| bytes.into())
    }
}
