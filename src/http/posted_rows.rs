//! Receiving a query's rows, as JSON or as a file, for the routes that take them.

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, header},
};

use super::state::Api;
use crate::{
    domain::access::Principal,
    service::{Format, Received, ResultPost},
};

pub fn result_post(headers: &HeaderMap, mut parameters: Vec<(String, String)>) -> ResultPost {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let format = Format::from_media_type(content_type);
    let charset =
        content_type.parse::<mime_guess::Mime>().ok().and_then(|mime| Some(mime.get_param("charset")?.to_string()));
    if let Some(charset) =
        charset.filter(|_| format.is_some_and(|format| format.is_delimited() || format == Format::JsonLines))
    {
        // First, so that an explicit parameter overrides it.
        parameters.insert(0, ("encoding".into(), charset));
    }
    ResultPost { format, parameters }
}

impl Api {
    pub(super) fn read_rows<'a>(
        &'a self,
        caller: &'a Principal,
        post: &ResultPost,
        body: Body,
    ) -> impl Future<Output = Received> + use<'a> {
        let limits = self.service.settings.limits();
        let (limit, whole) = (post.max_bytes(limits), ResultPost::max_whole_bytes(limits));
        let may_be_large = limit > whole && body.size_hint().upper().is_none_or(|bytes| bytes > whole);
        async move {
            match may_be_large {
                true => self.bodies.read_table(caller, body, limit).await,
                false => self.bodies.read_some(caller, body, limit).await,
            }
        }
    }
}

/// Does `work` in a task of its own, so that a request that breaks off halfway still counts as refused.
pub async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
