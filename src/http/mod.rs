//! The HTTP API. A route and its OpenAPI entry are registered together, and wire types sit beside their handlers.
//!
//! Every route in `protected` is behind the authentication layer; only those in `public` are not.

mod auth;
mod body;
mod budget;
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
mod observe;
mod openapi;
mod operations;
mod problem;
mod replication;
mod server;
mod tools;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::FromRef,
    http::{HeaderValue, Method, header},
    middleware,
};
pub use openapi::document;
pub use server::serve;
use tower_http::{
    catch_panic::CatchPanicLayer,
    cors::{AllowHeaders, AllowOrigin, CorsLayer, ExposeHeaders},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{domain::Code, service::Service};

#[derive(Clone, Debug)]
pub struct HttpSettings {
    pub cors_origins: Vec<HeaderValue>,
    /// How long a connection may idle, or stall in either direction.
    pub timeout: Duration,
    /// The bytes of all request bodies in memory at once.
    pub body_budget: u64,
}

#[derive(Clone)]
struct Api {
    service: Arc<Service>,
    settings: Arc<HttpSettings>,
    budget: Arc<budget::Budget>,
}

impl FromRef<Api> for Arc<Service> {
    fn from_ref(api: &Api) -> Self {
        api.service.clone()
    }
}

type State = axum::extract::State<Arc<Service>>;
type Reply<T> = Result<T, problem::Problem>;

fn public() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(operations::health))
        .routes(routes!(operations::ready))
        .routes(routes!(operations::metrics))
}

fn protected() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(exec::exec))
        .route("/exec", axum::routing::post(exec::exec))
        .routes(routes!(tools::list_tools))
        .routes(routes!(conversations::open_turn))
        .routes(routes!(conversations::post_result))
        .routes(routes!(conversations::list_conversations))
        .routes(routes!(
            conversations::get_conversation,
            conversations::set_defaults,
            conversations::erase_conversation
        ))
        .routes(routes!(executions::list_executions))
        .routes(routes!(executions::get_execution, executions::erase_execution))
        .routes(routes!(executions::follow))
        .routes(routes!(executions::stop))
        .routes(routes!(executions::stdout))
        .routes(routes!(executions::stderr))
        .routes(routes!(executions::result))
        .routes(routes!(executions::output))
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

/// The whole application. `authenticated` routes are given the caller as a `Principal` extension; `open` ones see to
/// their own sign-in.
pub fn router(service: Arc<Service>, settings: HttpSettings, authenticated: Router, open: Router) -> Router {
    let cors = cors(&settings);
    let api = Api { service, budget: budget::Budget::new(settings.body_budget), settings: Arc::new(settings) };
    let guarded = Router::from(protected()).with_state(api.clone()).merge(authenticated);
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
