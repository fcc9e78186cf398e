//! The HTTP API. A route and its OpenAPI entry are registered together, and wire types sit beside their handlers.

mod answers;
mod auth;
mod body;
mod checks;
mod conversations;
mod credentials;
mod download;
mod environments;
mod exec;
mod executions;
mod extract;
mod files;
mod keep_alive;
mod notebooks;
mod observe;
mod openapi;
mod operations;
mod posted_rows;
mod problem;
mod replication;
mod routes;
mod server;
mod state;
mod tool_calls;
mod tools;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{Method, header},
    middleware,
};
pub use openapi::document;
pub use server::serve;
pub use state::HttpSettings;
use tower_http::{
    catch_panic::CatchPanicLayer,
    cors::{AllowHeaders, AllowOrigin, CorsLayer, ExposeHeaders},
};

use self::{
    routes::{protected, public},
    state::Api,
};
use crate::{domain::Code, service::Service, web::Bodies};

/// The whole application. The `mcp` routes are given the caller as a `Principal` extension, and a body that has been
/// read; `open` ones see to their own sign-in.
pub fn router(service: Arc<Service>, settings: HttpSettings, bodies: Arc<Bodies>, mcp: Router, open: Router) -> Router {
    let cors = cors(&settings);
    let api = Api { service, bodies, settings: Arc::new(settings) };
    let mcp = mcp.route_layer(middleware::from_fn_with_state(api.clone(), body::read_message));
    let guarded = Router::from(protected()).with_state(api.clone()).merge(mcp);
    let panicked = |_| {
        axum::response::IntoResponse::into_response(problem::Problem(
            Code::InternalError.refuse("The request's handler failed."),
        ))
    };
    guarded
        .route_layer(middleware::from_fn_with_state(api.clone(), auth::authenticate))
        .merge(Router::from(public()).with_state(api.clone()))
        .merge(openapi::pages())
        .merge(open)
        .layer(CatchPanicLayer::custom(panicked))
        .layer(middleware::from_fn_with_state(api.clone(), auth::screen))
        .layer(middleware::from_fn_with_state(api, observe::observe))
        .layer(cors)
        .layer(middleware::from_fn(keep_alive::announce_close))
}

fn cors(settings: &HttpSettings) -> CorsLayer {
    let origins = settings.cors_origins.clone();
    let exposed = [
        header::RETRY_AFTER,
        header::LOCATION,
        header::CONTENT_DISPOSITION,
        header::CONTENT_RANGE,
        observe::REQUEST_ID,
    ];
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| {
            origins.iter().any(|listed| listed == origin || listed == "*")
        }))
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(ExposeHeaders::list(exposed))
        .max_age(Duration::from_secs(3600))
}
