//! Uploads and downloads. Both stream, so no file is ever whole in memory.

use std::{ops::Range, path::PathBuf};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};

use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        content::Content,
        hash::Sha256,
        ids::ConversationId,
        limits,
        names::{self, media_type},
    },
    engine::{self, Spool},
    store::{BlobRef, Page, Paging, Store, StoredFile},
};

/// A file on its way in. Nothing is stored until `Files::finish_upload`.
pub struct Upload {
    name: String,
    spool: Spool,
    max_bytes: u64,
}

impl Upload {
    /// The most of it that is held in memory.
    pub const MEMORY_BYTES: u64 = engine::IN_MEMORY as u64;

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub fn rename(&mut self, name: &str) -> Result<(), Refusal> {
        names::file_name(name).map(|()| self.name = name.into())
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.expect(self.spool.open_bytes() + bytes.len() as u64)?;
        self.spool
            .write(bytes)
            .map_err(|error| Code::StoreUnavailable.refuse(format!("The upload could not be kept: {error}.")))
    }

    /// It is named by its part.
    pub(super) fn into_content(self) -> Content {
        self.spool.finish_as(self.name)
    }

    /// Refuses a file that will be too large.
    pub fn expect(&self, bytes: u64) -> Result<(), Refusal> {
        if bytes > self.max_bytes {
            let limit = limits::size(self.max_bytes);
            return Err(Code::TooLarge.refuse(format!("The file is over the limit of {limit} (`staged_bytes`).")));
        }
        Ok(())
    }
}

/// Stored bytes that the caller may read.
pub struct Download {
    pub name: String,
    pub media_type: String,
    pub(super) blob: BlobRef,
    pub(super) store: Store,
}

impl Download {
    pub fn bytes(&self) -> u64 {
        self.blob.part.bytes
    }

    pub fn sha256(&self) -> Sha256 {
        self.blob.part.sha256
    }

    pub async fn whole(&self) -> Result<Vec<u8>, Refusal> {
        Ok(self.store.whole_blob(&self.blob).await?)
    }

    /// The whole is checked against its hash as it passes; a smaller range cannot be.
    pub fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes, Refusal>> {
        let range = range.start.min(self.bytes())..range.end.min(self.bytes());
        let pieces = if range == (0..self.bytes()) {
            self.store.read_blob(&self.blob)
        } else {
            self.store.read_range(&self.blob, range)
        };
        pieces.err_into().boxed()
    }
}

/// Uploads, and the figures and files that jobs wrote.
pub struct Files {
    pub(super) store: Store,
    pub(super) spool_folder: PathBuf,
    pub(super) max_bytes: u64,
}

impl Files {
    /// On a full disk, an upload is refused before it can take the room that erasure needs.
    pub async fn require_room(&self) -> Result<(), Refusal> {
        Ok(self.store.require_room().await?)
    }

    pub fn begin_upload(&self, name: &str) -> Result<Upload, Refusal> {
        names::file_name(name)?;
        Ok(Upload { name: name.into(), spool: Spool::new(&self.spool_folder), max_bytes: self.max_bytes })
    }

    pub async fn finish_upload(
        &self,
        caller: &Principal,
        conversation: Option<&ConversationId>,
        upload: Upload,
    ) -> Result<StoredFile, Refusal> {
        let content = upload.into_content();
        let media_type = media_type(&content.part.name);
        Ok(self.store.put_file(caller, caller.conversation(conversation)?, &content, &media_type).await?)
    }

    pub async fn list(
        &self,
        caller: &Principal,
        conversation: Option<&ConversationId>,
        paging: Paging,
    ) -> Result<Page<StoredFile>, Refusal> {
        Ok(self.store.files(caller, caller.conversation(conversation)?, paging).await?)
    }

    pub async fn download(&self, caller: &Principal, id: &str) -> Result<Download, Refusal> {
        let file = self.store.file(caller, id).await?;
        Ok(Download {
            blob: file.blob(file.name.clone()),
            name: file.name,
            media_type: file.media_type,
            store: self.store.clone(),
        })
    }

    pub async fn delete(&self, caller: &Principal, id: &str) -> Result<(), Refusal> {
        caller.require_key()?;
        let file = self.store.file(caller, id).await?;
        Ok(self.store.delete_file(&caller.tenant, file.scope, id).await?)
    }
}
