//! Checking the numbers in a model's final answer, and the receipts of answers and executions.

use axum::{
    Json,
    extract::Path,
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    extract::{Caller, Input, List, PageQuery, Query},
    problem::Reply,
    state::UseCase,
};
use crate::{
    domain::{answer::Answer, hash::Sha256, receipt::Envelope},
    service::{Answers, Page, Receipts},
};

/// JSON as the very bytes that were stored and signed.
fn stored(json: String) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"text": "Your mean weight was 71.5 kg."}))]
pub struct NewAnswer {
    /// The model's final text, as plain text or Markdown.
    text: String,
    /// The turn that it answers, which may be an earlier one. By default the current turn.
    turn_id: Option<String>,
}

/// Check an answer
///
/// Finds the source of each number in the model's final text, and stores the answer with its turn.
#[utoipa::path(
    post, path = "/v1/conversations/{id}/answers", tag = "Answers", request_body = NewAnswer,
    responses((status = 201, description = "The answer, whether or not it is supported", body = Answer)),
)]
pub async fn check_answer(
    answers: UseCase<Answers>,
    caller: Caller,
    Path(id): Path<String>,
    Input(NewAnswer { text, turn_id }): Input<NewAnswer>,
) -> Reply<impl IntoResponse> {
    Ok((StatusCode::CREATED, stored(answers.check(&caller, &id.into(), text, turn_id.as_deref()).await?.json)))
}

/// List a conversation's answers
#[utoipa::path(
    get, path = "/v1/conversations/{id}/answers", tag = "Answers", params(PageQuery),
    responses((status = 200, description = "Newest first", body = Page<Answer>)),
)]
pub async fn list_answers(
    answers: UseCase<Answers>,
    caller: Caller,
    Path(id): Path<String>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Answer>>> {
    Ok(Json(answers.list(&caller, &id.into(), page.paging()?).await?))
}

/// Read an answer
#[utoipa::path(
    get, path = "/v1/answers/{id}", tag = "Answers",
    responses((status = 200, description = "As it was checked", body = Answer)),
)]
pub async fn get_answer(answers: UseCase<Answers>, caller: Caller, Path(id): Path<String>) -> Reply<impl IntoResponse> {
    Ok(stored(answers.get(&caller, &id).await?.json))
}

/// An answer's receipt
#[utoipa::path(
    get, path = "/v1/answers/{id}/receipt", tag = "Answers",
    responses((status = 200, description = "It signs the answer's text and its JSON", body = Envelope)),
)]
pub async fn answer_receipt(
    answers: UseCase<Answers>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<impl IntoResponse> {
    Ok(stored(answers.get(&caller, &id).await?.receipt))
}

/// An execution's receipt
///
/// One that is unfinished, or older than signing, has none.
#[utoipa::path(
    get, path = "/v1/executions/{id}/receipt", tag = "Answers",
    responses((status = 200, description = "It signs the record and its three hashes", body = Envelope)),
)]
pub async fn execution_receipt(
    receipts: UseCase<Receipts>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<impl IntoResponse> {
    Ok(stored(receipts.of_execution(&caller, &id.into()).await?))
}

#[derive(Serialize, ToSchema)]
pub struct ReceiptKey {
    /// The `keyid` in the receipts that it verifies.
    id: Sha256,
    pem: String,
}

/// The keys that verify receipts
#[utoipa::path(
    get, path = "/v1/receipts/keys", tag = "Answers", security(()),
    responses((status = 200, description = "The one that signs now, then those before it", body = List<ReceiptKey>)),
)]
pub async fn receipt_keys(receipts: UseCase<Receipts>) -> Json<List<ReceiptKey>> {
    Json(List { items: receipts.keys().iter().map(|key| ReceiptKey { id: key.id(), pem: key.pem() }).collect() })
}
