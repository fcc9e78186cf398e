//! The OpenAPI document, and the page that shows it. Both are made from the binary alone, and work offline.

use std::sync::{Arc, LazyLock};

use axum::{
    Router,
    extract::Path,
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use super::problem::{self, ProblemBody};
use crate::service::FormatOptions;

#[derive(OpenApi)]
#[openapi(
    info(title = "Tallybox"),
    components(schemas(ProblemBody)),
    security(("bearer" = [])),
    tags(
        (name = "Run", description = "Run a model's Python on a turn's rows"),
        (name = "Turns", description = "Store what queries returned"),
        (name = "Answers", description = "Check the numbers in a final answer, and read signed receipts"),
    ),
)]
struct Outline;

/// The document, as committed under `openapi/`.
pub fn document() -> String {
    let routes = OpenApiRouter::with_openapi(Outline::openapi())
        .merge(super::routes::protected())
        .merge(super::routes::public());
    let mut document = json!(routes.into_openapi());
    require_defaulted_fields(&mut document["components"]["schemas"]);
    document["components"]["securitySchemes"]["bearer"] = json!({ "type": "http", "scheme": "bearer" });
    document["components"]["schemas"]["Event"] = event();
    let refusal = json!({
        "description": "A refusal",
        "content": { problem::MEDIA_TYPE: { "schema": { "$ref": "#/components/schemas/Problem" } } },
    });
    let paths = document["paths"].as_object_mut().into_iter().flatten();
    for (_, operation) in paths.filter_map(|(_, path)| path.as_object_mut()).flatten() {
        operation["responses"]["default"] = refusal.clone();
        if operation["responses"].get("206").is_some() {
            describe_download(operation);
        }
        if let Some(stream) = operation.pointer_mut("/responses/200/content/text~1event-stream") {
            stream["schema"] = json!({ "$ref": "#/components/schemas/Event" });
        }
    }
    let option = |(name, description): &(&str, &str)| json!({ "name": name, "in": "query", "description": format!("For {}: {description}", if *name == "types" { "JSON or a file" } else { "a file" }), "schema": { "type": "string" } });
    if let Value::Array(parameters) = &mut document["paths"]["/v1/conversations/{id}/results"]["post"]["parameters"] {
        parameters.extend(FormatOptions::NAMES.iter().map(option));
    }
    format!("{document:#}\n")
}

/// A stored type has a default for every field, so that older documents can be read. To callers, those fields are not
/// optional: each reply has them, unless their default is null.
fn require_defaulted_fields(schema: &mut Value) {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    let defaults = properties.filter_map(|(name, field)| Some((name, field.as_object_mut()?.shift_remove("default")?)));
    let required: Vec<_> = defaults.filter(|(_, default)| !default.is_null()).map(|(name, _)| name.clone()).collect();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    match schema {
        Value::Object(members) => members.values_mut().for_each(require_defaulted_fields),
        Value::Array(items) => items.iter_mut().for_each(require_defaulted_fields),
        _ => {}
    }
}

/// Each kind of server-sent event, with the JSON that its `data` holds.
fn event() -> Value {
    let named = |name: &str| json!({ "$ref": format!("#/components/schemas/{name}") });
    let text =
        |field: &str| json!({ "type": "object", "required": [field], "properties": { field: { "type": "string" } } });
    let kinds = [
        ("started", text("id")),
        ("stdout", text("text")),
        ("stderr", text("text")),
        ("progress", named("Progress")),
        (
            "tool_call",
            json!({ "allOf": [named("ToolCall"), {
            "type": "object", "required": ["execution_id", "more"],
            "properties": { "execution_id": { "type": "string" }, "more": { "type": "integer" } },
        }] }),
        ),
        ("finished", named("Execution")),
        ("error", named("Problem")),
    ];
    let kinds = kinds.map(|(name, content)| {
        let data = json!({ "type": "string", "contentMediaType": "application/json", "contentSchema": content });
        json!({ "type": "object", "required": ["event", "data"], "properties": { "event": { "const": name }, "data": data } })
    });
    json!({ "description": "One event of a stream. The last is `finished` or `error`.", "oneOf": kinds })
}

/// A download has the media type of whatever was stored, and can be asked for in ranges.
fn describe_download(operation: &mut Value) {
    for status in ["200", "206"] {
        operation["responses"][status]["content"] = json!({ "*/*": {} });
    }
    let range = json!({ "name": "Range", "in": "header", "schema": { "type": "string" }, "example": "bytes=0-1023" });
    if let Value::Array(parameters) = &mut operation["parameters"] {
        parameters.push(range);
    }
}

pub fn pages() -> Router {
    static DOCUMENT: LazyLock<String> = LazyLock::new(document);
    Router::new()
        .route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str())))
        .route("/docs", get(async || index()))
        .route("/docs/", get(async || page("")))
        .route("/docs/{file}", get(async |Path(file): Path<String>| page(&file)))
}

/// The page as served one level above its files.
fn index() -> Html<String> {
    let page = swagger_file("").map(|file| String::from_utf8_lossy(&file.bytes).into_owned()).unwrap_or_default();
    Html(page.replacen("<head>", r#"<head><base href="docs/">"#, 1))
}

fn page(file: &str) -> Response {
    match swagger_file(file) {
        Some(file) => ([(header::CONTENT_TYPE, file.content_type)], file.bytes).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

fn swagger_file(name: &str) -> Option<utoipa_swagger_ui::SwaggerFile<'static>> {
    // The default validator is a web site, which would be sent the document's address.
    let config = utoipa_swagger_ui::Config::from("../openapi.json").validator_url("none").use_base_layout();
    utoipa_swagger_ui::serve(name, Arc::new(config)).ok()?
}
