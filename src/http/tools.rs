//! Tool definitions, in the forms that model APIs take.

use crate::domain::ids::ConversationId;
use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::{
    extract::{Caller, Query},
    problem::Reply,
    state::UseCase,
};
use crate::service::{ToolClient, ToolDefinition, Tools};

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
enum ToolFormat {
    #[default]
    Openai,
    OpenaiResponses,
    Anthropic,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ToolQuery {
    /// `openai` (the Chat Completions form) by default.
    #[param(inline)]
    format: Option<ToolFormat>,
    /// Describe this conversation's defaults and its turn's results. A token implies its own.
    #[param(value_type = Option<String>)]
    conversation_id: Option<ConversationId>,
    /// `false` leaves the turn's results out, for definitions that are kept from turn to turn.
    results: Option<bool>,
    /// The checks whose scripts the caller can send, comma-separated. Others are then offered only if they were
    /// registered with their `code`. By default every check is offered.
    held_checks: Option<String>,
    /// The most characters in a description; some providers refuse more than 1,024. What matters least is left out.
    #[param(minimum = 256)]
    max_description_length: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum ModelTool {
    Openai {
        /// Always `function`.
        r#type: &'static str,
        function: ToolFunction,
    },
    OpenaiResponses {
        /// Always `function`.
        r#type: &'static str,
        name: &'static str,
        description: String,
        #[schema(value_type = Object)]
        parameters: Map<String, Value>,
        /// Always false. The API's default is true, under which a model must fill in every optional argument.
        strict: bool,
    },
    Anthropic {
        name: &'static str,
        description: String,
        #[schema(value_type = Object)]
        input_schema: Map<String, Value>,
    },
}

#[derive(Serialize, ToSchema)]
pub struct ToolFunction {
    name: &'static str,
    description: String,
    #[schema(value_type = Object)]
    parameters: Map<String, Value>,
}

impl ToolFormat {
    fn shape(self, ToolDefinition { tool, description, parameters }: ToolDefinition) -> ModelTool {
        let name = <&str>::from(tool);
        match self {
            Self::Openai => {
                ModelTool::Openai { r#type: "function", function: ToolFunction { name, description, parameters } }
            }
            Self::OpenaiResponses => {
                ModelTool::OpenaiResponses { r#type: "function", name, description, parameters, strict: false }
            }
            Self::Anthropic => ModelTool::Anthropic { name, description, input_schema: parameters },
        }
    }
}

/// List tool definitions
///
/// `python_exec`, and `run_check` when there are checks, to pass to a model's API as they are. The descriptions state
/// this deployment's limits and packages. With a conversation, they list its turn's results, without any value.
#[utoipa::path(
    get, path = "/v1/tools", tag = "Run", params(ToolQuery),
    responses((status = 200, description = "The tools that are not turned off", body = Vec<ModelTool>)),
)]
pub async fn list_tools(
    tools: UseCase<Tools>,
    caller: Caller,
    Query(query): Query<ToolQuery>,
) -> Reply<Json<Vec<ModelTool>>> {
    let held: Option<Vec<_>> = query.held_checks.as_deref().map(|names| names.split(',').map(str::trim).collect());
    let client = ToolClient::Application { held_checks: held.as_deref(), lists_results: query.results != Some(false) };
    let tools =
        tools.definitions(&caller, query.conversation_id.as_ref(), client, query.max_description_length).await?;
    Ok(Json(tools.into_iter().map(|tool| query.format.unwrap_or_default().shape(tool)).collect()))
}
