//! Reading a file from a request's body or from a multipart form, a piece at a time.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::body::{Body, HttpBody};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::SizeHint;
use multer::Field;

use super::{
    bodies::{Bodies, paced},
    budget::Charge,
};
use crate::{
    domain::{Code, Refusal, access::Principal, limits::MIB},
    service::Upload,
};

pub struct Form {
    fields: multer::Multipart<'static>,
    /// The bytes that have gone into the parser since a piece of a file last came out.
    unparsed: Arc<AtomicU64>,
}

impl Bodies {
    /// Keep the charge until the upload is stored.
    pub async fn admit_upload(&self, caller: &Principal, size: SizeHint) -> Result<Charge, Refusal> {
        let mut charge = self.budget.charge(caller);
        charge.raise_to(size.upper().unwrap_or(u64::MAX).min(Upload::MEMORY_BYTES))?;
        self.service.files.require_room().await?;
        Ok(charge)
    }

    /// The whole body is the file.
    pub async fn upload(&self, name: &str, body: Body) -> Result<Upload, Refusal> {
        let mut upload = self.service.files.begin_upload(name)?;
        upload.expect(body.size_hint().lower())?;
        paced(body, self.timeout).try_for_each(|piece| std::future::ready(upload.write(&piece))).await?;
        Ok(upload)
    }

    pub fn form(&self, body: Body, boundary: String) -> Form {
        // The parser buffers whatever is not a field's content, and all that it can read without waiting. So the stream
        // pauses after each piece, and ends once too much has gone in without coming out.
        let unparsed = Arc::new(AtomicU64::new(0));
        let counted = unparsed.clone();
        let pieces = paced(body, self.timeout).and_then(move |piece| {
            let before = counted.fetch_add(piece.len() as u64, Relaxed);
            async move {
                tokio::task::yield_now().await;
                match before {
                    0..MIB => Ok(piece),
                    _ => Err(Code::TooLarge.refuse("The form holds more than 1 MiB that is not the file.")),
                }
            }
        });
        // The parser gives up unread on a piece that comes together with the end.
        let pause = stream::once(tokio::task::yield_now()).filter_map(|()| std::future::ready(None));
        Form { fields: multer::Multipart::new(pieces.chain(pause), boundary), unparsed }
    }
}

impl Form {
    pub async fn next_field(&mut self) -> Result<Option<Field<'static>>, Refusal> {
        self.fields.next_field().await.map_err(broken)
    }

    pub async fn text(field: Field<'static>) -> Result<String, Refusal> {
        field.text().await.map_err(broken)
    }

    pub async fn fill(&mut self, upload: &mut Upload, mut field: Field<'static>) -> Result<(), Refusal> {
        while let Some(piece) = field.chunk().await.map_err(broken)? {
            self.unparsed.store(0, Relaxed);
            upload.write(&piece)?;
        }
        Ok(())
    }
}

fn broken(error: multer::Error) -> Refusal {
    match error {
        multer::Error::StreamReadFailed(cause) => {
            cause.downcast().map_or_else(|_| Refusal::malformed("The body broke off."), |refusal| *refusal)
        }
        error => Refusal::malformed(format!("The multipart body is malformed: {error}.")),
    }
}
