//! The protocol's methods: who the server is, its list of tools, and calls that end when their client gives up.

use std::sync::Arc;

use axum::http::request::Parts;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        self, CacheScope, CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, ToolAnnotations,
    },
    service::RequestContext,
};

use super::{binding::Binding, calls};
use crate::{
    domain::shorten::clip,
    service::{Service, Tool, ToolClient, ToolDefinition},
};

#[derive(Clone)]
pub struct Server {
    pub service: Arc<Service>,
}

fn binding(context: &RequestContext<RoleServer>) -> Result<&Binding, ErrorData> {
    let found = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
    found.ok_or_else(|| ErrorData::internal_error("The request has no caller.", None))
}

fn listed(ToolDefinition { tool, description, parameters }: ToolDefinition) -> model::Tool {
    let annotations = match tool {
        Tool::PythonExec | Tool::RunCheck => ToolAnnotations::new().destructive(false),
        Tool::ReadOutput | Tool::ListEnvironments => ToolAnnotations::new().read_only(true).open_world(false),
    };
    model::Tool::new(<&str>::from(tool), description, parameters).with_annotations(annotations)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("tallybox", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let Binding { caller, conversation, .. } = binding(&context)?;
        let tools = self.service.tools.definitions(caller, conversation.as_ref(), ToolClient::Mcp, None).await;
        let tools = tools.map_err(|refusal| ErrorData::internal_error(refusal.detail, None))?;
        // The list describes one conversation at one moment.
        Ok(ListToolsResult::with_all_items(tools.into_iter().map(listed).collect())
            .with_ttl_ms(0)
            .with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let binding = binding(&context)?;
        let tool: Tool = request.name.parse().map_err(|_| {
            ErrorData::invalid_params(format!("There is no tool `{}`.", clip(&request.name, 100)), None)
        })?;
        // Dropping the call drops its submission, which stops the job.
        let call = Box::pin(calls::answer(&self.service, binding, tool, request.arguments.unwrap_or_default()));
        let answered = context.ct.run_until_cancelled(binding.cancelled.run_until_cancelled(call)).await;
        Ok(answered.flatten().unwrap_or_else(calls::cancelled).into())
    }
}
