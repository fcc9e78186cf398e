//! Other products' protocols, so that a program written for one of them only changes a URL. Each front translates to
//! notebooks and executions, and holds no rule of its own about what may run.

mod cell;
mod dify;
mod e2b;
mod endings;
mod jupyter;
mod shared;

use std::sync::Arc;

use axum::Router;

use self::shared::Shared;
use crate::{domain::front::Front, service::Service, web::Bodies};

/// The routes of the fronts that are turned on. They see to their own authentication.
pub fn router(service: Arc<Service>, bodies: Arc<Bodies>) -> Router {
    let is_on = |front| service.settings.fronts.contains(front);
    let fronts = [(Front::E2b, e2b::router()), (Front::Jupyter, jupyter::router()), (Front::Dify, dify::router())];
    let routes = fronts.iter().filter(|(front, _)| is_on(front)).map(|(_, routes)| routes.clone());
    routes.fold(Router::new(), Router::merge).with_state(Shared::new(service.clone(), bodies))
}
