//! A checked answer, which is stored as the JSON that callers receive.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::ids::{ConversationId, ExecutionId};

/// Where a number comes from. Of several sources, the first in this order is given.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NumberStatus {
    /// An execution of this turn gave it.
    Computed,
    /// It is a value in this turn's rows.
    Source,
    /// The user wrote it.
    Question,
    /// Only an earlier turn gave it.
    Earlier,
    /// An execution only echoed a constant in its code.
    Typed,
    Unsupported,
}

impl NumberStatus {
    pub fn is_flagged(self) -> bool {
        self >= Self::Typed
    }
}

/// The execution, query result or question that holds a value.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Origin {
    /// The execution that gave it, or that cited its row.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub execution_id: Option<ExecutionId>,
    /// The query result that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// The turn of that execution, result or question.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckedNumber {
    /// As the answer has it, with its sign, and its percent sign or scale.
    pub text: String,
    /// In Unicode code points, from 0.
    pub start: usize,
    /// The first code point after it.
    pub end: usize,
    pub status: NumberStatus,
    #[serde(flatten)]
    pub origin: Origin,
    /// The spot within its source, such as `result.mean` or `stdout, line 3`. Lines and rows count from 1.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub spot: Option<String>,
    /// Its row's place in the query result, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
    /// For a flagged number: the value that this turn computed and that it most resembles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub nearest_execution_id: Option<ExecutionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest_where: Option<String>,
}

impl CheckedNumber {
    pub(super) fn unsupported(text: &str, span: std::ops::Range<usize>) -> Self {
        Self {
            text: text.into(),
            start: span.start,
            end: span.end,
            status: NumberStatus::Unsupported,
            origin: Origin::default(),
            spot: None,
            position: None,
            nearest: None,
            nearest_execution_id: None,
            nearest_where: None,
        }
    }
}

/// A model's final text, with the source of each number in it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Answer {
    pub id: String,
    /// No number is `typed` or `unsupported`.
    pub supported: bool,
    pub numbers: Vec<CheckedNumber>,
    /// The message for the model, which says what to correct.
    pub text: String,
    /// The model's text, unchanged.
    pub answer: String,
    /// What was too large or too old to be searched, or ran on rows that have since been withdrawn.
    pub not_searched: Vec<String>,
    #[schema(value_type = String)]
    pub conversation_id: ConversationId,
    pub turn_id: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}
