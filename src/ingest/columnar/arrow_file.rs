//! An Arrow stream or file: its messages, a check of each batch, and single rows.

use std::{collections::HashMap, fmt::Display, sync::Arc};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::{Footer, Message, convert::try_fb_to_schema, reader};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use flatbuffers::{Follow, InvalidFlatbuffer, Verifiable, VerifierOptions};

use super::{
    bounds::{Claims, MAX_BATCHES, MAX_CHECKED_BYTES, MAX_METADATA_BYTES, require_one_file},
    display::Shown,
};
use crate::{
    domain::{content::Content, limits, shorten::clip, table::RowsFormat},
    ingest::{allowance::Allowance, error::Error},
};

pub const CONTINUATION: &[u8] = &[0xFF; 4];
/// How many times its own size a message may come to, since its parts can share bytes.
pub const EXPANSION: usize = 16;
const MAGIC: &[u8] = b"ARROW1";
const FEATHER_1: &[u8] = b"FEA1";
/// The footer's length, and the magic.
const TAIL_BYTES: u64 = 10;

pub struct ArrowFile {
    file: Content,
    pub format: RowsFormat,
    schema: SchemaRef,
    /// Where each batch of rows or dictionary begins, in the order in which they are read.
    batches: Vec<u64>,
}

/// One message. Its body stays in the file.
struct Framed {
    metadata: Bytes,
    body_start: u64,
    body_bytes: u64,
}

/// What a batch's message says of it.
struct Batch {
    framed: Framed,
    /// `None` for a dictionary.
    rows: Option<u64>,
    unpacked_bytes: u64,
}

fn damaged(why: impl Display) -> Error {
    Error::Invalid(format!("the Arrow data is damaged: {}", clip(&why.to_string(), 300)))
}

fn cut_off() -> Error {
    Error::Invalid("the Arrow data has no end mark, so it was cut off or its writer was not closed".into())
}

pub fn verified<'a, T: Follow<'a> + Verifiable + 'a>(bytes: &'a [u8]) -> Result<T::Inner, InvalidFlatbuffer> {
    flatbuffers::root_with_opts::<T>(
        &VerifierOptions { max_apparent_size: EXPANSION * bytes.len(), ..Default::default() },
        bytes,
    )
}

/// `length` bytes of metadata, if there is memory to decode them.
fn metadata(file: &Content, start: u64, length: u64, allowance: &Allowance) -> Result<Bytes, Error> {
    if start + length > file.part.bytes {
        return Err(cut_off());
    } else if length > MAX_METADATA_BYTES {
        return Err(Error::metadata_too_large(MAX_METADATA_BYTES));
    }
    allowance.require(EXPANSION * length as usize)?;
    Ok(file.range(start, length as usize)?)
}

impl Framed {
    /// The message at `at`, or else the place after the end mark that stands there.
    fn read(file: &Content, at: u64, allowance: &Allowance) -> Result<Result<Self, u64>, Error> {
        let prefix = file.range(at, 8)?;
        // Before Arrow 0.15 the length came first.
        let skipped = if prefix.starts_with(CONTINUATION) { 4 } else { 0 };
        let length = u64::from(u32::from_le_bytes(*prefix[skipped..].first_chunk().ok_or_else(cut_off)?));
        let start = at + skipped as u64 + 4;
        if length == 0 {
            return Ok(Err(start));
        }
        let mut framed =
            Self { metadata: metadata(file, start, length, allowance)?, body_start: start + length, body_bytes: 0 };
        framed.body_bytes = framed.message()?.bodyLength() as u64;
        if framed.body_bytes > file.part.bytes - framed.body_start { Err(cut_off()) } else { Ok(Ok(framed)) }
    }

    fn message(&self) -> Result<Message<'_>, Error> {
        verified::<Message<'_>>(&self.metadata).map_err(|_| damaged("a message cannot be read"))
    }

    fn end(&self) -> u64 {
        self.body_start + self.body_bytes
    }
}

impl ArrowFile {
    /// The two forms go by the same names, so the bytes decide which it is.
    pub fn open(file: &Content, allowance: &Allowance) -> Result<Self, Error> {
        let start = file.range(0, MAGIC.len())?;
        if start.starts_with(FEATHER_1) {
            return Err(Error::Invalid("the file is Feather version 1; save it as version 2, which is Arrow".into()));
        }
        if start == MAGIC { Self::by_footer(file, allowance) } else { Self::by_walking(file, allowance) }
    }

    fn by_footer(file: &Content, allowance: &Allowance) -> Result<Self, Error> {
        let end = file.part.bytes.saturating_sub(TAIL_BYTES);
        let tail = file.range(end, TAIL_BYTES as usize)?;
        let Some(&[a, b, c, d]) = tail.strip_suffix(MAGIC) else { return Err(cut_off()) };
        let length = u64::from(u32::from_le_bytes([a, b, c, d]));
        let bytes = metadata(file, end.checked_sub(length).ok_or_else(cut_off)?, length, allowance)?;
        let footer = verified::<Footer<'_>>(&bytes).map_err(|_| damaged("its footer cannot be read"))?;
        let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
        Self::new(file, RowsFormat::ArrowFile, footer.schema(), blocks.map(|block| block.offset() as u64).collect())
    }

    fn by_walking(file: &Content, allowance: &Allowance) -> Result<Self, Error> {
        let first = match Framed::read(file, 0, allowance) {
            Ok(Ok(first)) => first,
            Err(error) if file.range(0, CONTINUATION.len())? == CONTINUATION => return Err(error),
            _ => {
                return Err(Error::Invalid(
                    "the file is not Arrow's stream or file format; check its content type".into(),
                ));
            }
        };
        let (mut at, mut batches) = (first.end(), Vec::new());
        while batches.len() <= MAX_BATCHES {
            match Framed::read(file, at, allowance)? {
                Ok(next) => batches.push(std::mem::replace(&mut at, next.end())),
                Err(end) if end == file.part.bytes => break,
                Err(_) => return Err(damaged("more bytes follow its end mark; send one stream for each result")),
            }
        }
        Self::new(file, RowsFormat::ArrowStream, first.message()?.header_as_schema(), batches)
    }

    fn new(
        file: &Content,
        format: RowsFormat,
        schema: Option<arrow_ipc::Schema<'_>>,
        batches: Vec<u64>,
    ) -> Result<Self, Error> {
        if batches.len() > MAX_BATCHES {
            return Err(Error::TooLarge(format!(
                "the data has more than the limit of {MAX_BATCHES} batches; write larger ones"
            )));
        }
        let schema = try_fb_to_schema(schema.ok_or_else(|| damaged("it has no schema"))?).map_err(damaged)?;
        Ok(Self { file: file.clone(), format, schema: Arc::new(schema), batches })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn batch(&self, at: u64, allowance: &Allowance) -> Result<Batch, Error> {
        let framed = Framed::read(&self.file, at, allowance)?.map_err(|_| damaged("a batch is missing"))?;
        let message = framed.message()?;
        let rows = message.header_as_record_batch();
        let batch = rows
            .or_else(|| message.header_as_dictionary_batch()?.data())
            .ok_or_else(|| damaged("a message is no batch"))?;
        let mut unpacked_bytes = 0_u64;
        for buffer in batch.buffers().into_iter().flatten() {
            let (start, length) = (buffer.offset() as u64, buffer.length() as u64);
            if start.saturating_add(length) > framed.body_bytes {
                return Err(damaged("a column lies outside its batch"));
            }
            // A compressed buffer begins with its true size, or with -1 if it was not worth compressing.
            let prefix = self.file.range(
                framed.body_start + start,
                if batch.compression().is_some() { length.min(8) as usize } else { 0 },
            )?;
            let claimed = prefix.first_chunk().and_then(|size| u64::try_from(i64::from_le_bytes(*size)).ok());
            unpacked_bytes = unpacked_bytes.saturating_add(claimed.unwrap_or(length));
        }
        let rows = rows.map(|batch| batch.length() as u64);
        Ok(Batch { framed, rows, unpacked_bytes })
    }

    /// Returns the number of rows. What the messages claim is tested first, and then the batches' content.
    pub fn check(&self, claims: &mut Claims, allowance: &Allowance) -> Result<u64, Error> {
        let (mut rows, mut packed, mut dictionaries, mut largest) = (0, 0, 0_u64, 0);
        let mut end = 0;
        for at in &self.batches {
            let batch = self.batch(*at, allowance)?;
            claims.add_rows(batch.rows.unwrap_or(0))?;
            claims.add_bytes(batch.unpacked_bytes)?;
            (rows, packed) = (rows + batch.rows.unwrap_or(0), packed + batch.framed.end() - at);
            end = batch.framed.end().max(end);
            if packed > self.file.part.bytes {
                return Err(damaged("its batches take more bytes than it has"));
            }
            match batch.rows {
                None => dictionaries += 2 * batch.memory(),
                Some(_) if batch.memory() <= MAX_CHECKED_BYTES => largest = largest.max(batch.memory()),
                Some(_) => {}
            }
        }
        require_one_file(&self.file, end..self.file.part.bytes, MAGIC)?;
        if dictionaries + largest <= MAX_CHECKED_BYTES {
            allowance.require((dictionaries + largest) as usize)?;
            let mut known = HashMap::new();
            for at in &self.batches {
                let batch = self.batch(*at, allowance)?;
                if batch.memory() <= MAX_CHECKED_BYTES {
                    self.decode(&batch, &mut known)?;
                }
            }
        }
        Ok(rows)
    }

    /// Shows the rows at these ascending positions.
    pub fn show(&self, mut positions: &[u64], allowance: &Allowance, shown: &mut Shown<'_>) -> Result<(), Error> {
        let (mut first, mut dictionaries) = (0, HashMap::new());
        let fields: Vec<_> = (0..self.schema.fields().len()).collect();
        for at in &self.batches {
            let batch = self.batch(*at, allowance)?;
            let end = first + batch.rows.unwrap_or(0);
            let own = positions.split_off(..positions.partition_point(|at| *at < end)).unwrap_or_default();
            if batch.rows.is_none() || !own.is_empty() {
                let memory = batch.memory() as usize;
                let fits = if batch.rows.is_none() { allowance.take(2 * memory) } else { allowance.require(memory) };
                fits.map_err(|_| {
                    let size = limits::size(batch.unpacked_bytes);
                    Error::TooLarge(format!(
                        "These rows lie in an Arrow batch of {size}, which is too large to show. Code can read them."
                    ))
                })?;
                if let Some(rows) = self.decode(&batch, &mut dictionaries)? {
                    own.iter().for_each(|position| shown.add(*position, &rows, (position - first) as usize, &fields));
                }
            }
            if positions.is_empty() {
                break;
            }
            first = end;
        }
        Ok(())
    }

    /// The batch's rows, unless it is a dictionary, which joins `dictionaries`.
    fn decode(
        &self,
        Batch { framed, .. }: &Batch,
        dictionaries: &mut HashMap<i64, ArrayRef>,
    ) -> Result<Option<RecordBatch>, Error> {
        let (message, body) =
            (framed.message()?, Buffer::from(self.file.range(framed.body_start, framed.body_bytes as usize)?));
        let version = message.version();
        if let Some(dictionary) = message.header_as_dictionary_batch() {
            reader::read_dictionary(&body, dictionary, &self.schema, dictionaries, &version).map_err(damaged)?;
        }
        let rows = |batch| reader::read_record_batch(&body, batch, self.schema.clone(), dictionaries, None, &version);
        message.header_as_record_batch().map(rows).transpose().map_err(damaged)
    }
}

impl Batch {
    /// Its body, and its columns once they are unpacked or aligned.
    fn memory(&self) -> u64 {
        self.framed.body_bytes.saturating_add(self.unpacked_bytes)
    }
}
