//! Every route of the API. Those in `protected` are behind the authentication layer; only those in `public` are not.

use axum::routing::post;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    answers, checks, conversations, credentials, environments, exec, executions, files, notebooks, operations,
    replication, state::Api, tool_calls, tools,
};
use crate::service::WAKE_PATH;

pub fn public() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(operations::health))
        .routes(routes!(operations::ready))
        .routes(routes!(operations::metrics))
        .routes(routes!(answers::receipt_keys))
        .route(WAKE_PATH, post(operations::wake))
}

/// A file's path may hold slashes, which OpenAPI has no way to say.
fn workspace_files() -> OpenApiRouter<Api> {
    let (schemas, paths, handlers) =
        routes!(notebooks::get_workspace_file, notebooks::put_workspace_file, notebooks::delete_workspace_file);
    let mut document = utoipa::openapi::OpenApiBuilder::new().paths(paths).build();
    document.components = Some(utoipa::openapi::ComponentsBuilder::new().schemas_from_iter(schemas).build());
    OpenApiRouter::with_openapi(document).route("/v1/notebooks/{id}/files/{*path}", handlers)
}

pub fn protected() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(exec::exec))
        .route("/exec", post(exec::exec))
        .routes(routes!(tool_calls::answer_tool_calls))
        .routes(routes!(tools::list_tools))
        .routes(routes!(conversations::open_turn))
        .routes(routes!(conversations::post_result))
        .routes(routes!(conversations::list_conversations))
        .routes(routes!(
            conversations::get_conversation,
            conversations::set_defaults,
            conversations::change_defaults,
            conversations::erase_conversation
        ))
        .routes(routes!(answers::check_answer, answers::list_answers))
        .routes(routes!(answers::get_answer))
        .routes(routes!(answers::answer_receipt))
        .routes(routes!(answers::execution_receipt))
        .routes(routes!(executions::list_executions))
        .routes(routes!(executions::get_execution, executions::erase_execution))
        .routes(routes!(executions::follow))
        .routes(routes!(executions::stop))
        .routes(routes!(tool_calls::list_tool_calls))
        .routes(routes!(executions::stdout))
        .routes(routes!(executions::stderr))
        .routes(routes!(executions::result))
        .routes(routes!(executions::output))
        .routes(routes!(notebooks::create_notebook, notebooks::list_notebooks))
        .routes(routes!(notebooks::get_notebook, notebooks::delete_notebook))
        .routes(routes!(notebooks::interrupt))
        .routes(routes!(notebooks::restart))
        .routes(routes!(notebooks::list_cells))
        .routes(routes!(notebooks::list_workspace))
        .merge(workspace_files())
        .routes(routes!(notebooks::notebook_package))
        .routes(routes!(notebooks::ipynb))
        .routes(routes!(replication::replay))
        .routes(routes!(replication::lineage))
        .routes(routes!(replication::execution_package))
        .routes(routes!(replication::conversation_package))
        .routes(routes!(replication::list_translations))
        .routes(routes!(replication::get_translation, replication::put_translation))
        .routes(routes!(files::upload, files::list_files))
        .routes(routes!(files::download_file, files::delete_file))
        .routes(routes!(environments::create_environment, environments::list_environments))
        .routes(routes!(
            environments::get_environment,
            environments::change_environment,
            environments::delete_environment
        ))
        .routes(routes!(environments::build_log))
        .routes(routes!(checks::list_checks))
        .routes(routes!(checks::get_check, checks::put_check, checks::delete_check))
        .routes(routes!(checks::run_check))
        .routes(routes!(credentials::list_secrets))
        .routes(routes!(credentials::put_secret, credentials::delete_secret))
        .routes(routes!(credentials::create_key, credentials::list_keys))
        .routes(routes!(credentials::revoke_key))
        .routes(routes!(credentials::create_token))
}
