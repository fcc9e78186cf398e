//! Authentication and tenancy on every route of the other protocols' fronts.

use reqwest::Method;
use serde_json::{Value, json};

use crate::test_app::{Reply, TestApp, text};

suite!(sqlite postgres: [every_route_of_a_front_authenticates_and_keeps_tenants_apart("--compat=e2b,jupyter,dify")]);
suite!(sqlite_without_fronts: [a_front_is_off_until_it_is_named]);

/// These routes are in no OpenAPI document, so they are read from where they are registered.
fn routes() -> Vec<(Method, String)> {
    let sources = [
        include_str!("../../src/compat/e2b/routes.rs"),
        include_str!("../../src/compat/jupyter/routes.rs"),
        include_str!("../../src/compat/dify/mod.rs"),
    ];
    // These are registered in a loop.
    let unsupported = ["/templates", "/v2/templates", "/v3/templates", "/snapshots", "/volumes"].into_iter();
    let unsupported = unsupported.flat_map(|path| [path.into(), format!("{path}/{{*rest}}")]);
    let mut routes = Vec::from_iter(unsupported.map(|path| (Method::POST, path)));
    for call in sources.iter().flat_map(|source| source.split(".route(\"").skip(1)) {
        let (path, handlers) = call.lines().next().unwrap().split_once('"').unwrap();
        let has = |name: &str| [" ", "."].iter().any(|before| handlers.contains(&format!("{before}{name}(")));
        let methods = [("get", Method::GET), ("post", Method::POST), ("any", Method::POST), ("delete", Method::DELETE)];
        let found = Vec::from_iter(methods.into_iter().filter(|(name, _)| has(name)));
        assert!(!found.is_empty(), "{path} has no method");
        routes.extend(found.into_iter().map(|(_, method)| (method, path.to_owned())));
    }
    let control = routes.iter().filter(|(_, path)| path.starts_with("/sandboxes"));
    routes.extend(Vec::from_iter(control.map(|(method, path)| (method.clone(), format!("/v2{path}")))));
    assert!(routes.len() > 55);
    routes
}

/// The credential goes wherever any of the protocols looks for one.
async fn send(app: &TestApp, method: &Method, path: &str, credential: Option<&str>) -> Reply {
    let mut request = app.client(credential).request(method.clone(), path).json(&json!({}));
    for header in ["x-api-key", "x-access-token"] {
        request = credential.iter().fold(request, |request, value| request.header(header, *value));
    }
    Reply::of(request).await
}

/// A streaming call has its refusal in the body.
fn is_unauthenticated(reply: &Reply) -> bool {
    reply.status == 401 || reply.text().contains(r#""code":"unauthenticated""#)
}

async fn key(app: &TestApp, tenant: &str) -> Value {
    app.post("/v1/keys", json!({ "tenant": tenant })).await.expect(201)
}

async fn every_route_of_a_front_authenticates_and_keeps_tenants_apart(app: &TestApp) {
    let (owner_key, stranger_key) = (key(app, "owner").await, key(app, "stranger").await);
    let (owner, stranger) = (Some(text(&owner_key["key"])), Some(text(&stranger_key["key"])));
    let sandbox = send(app, &Method::POST, "/sandboxes", owner).await.expect(201);
    let kernel = send(app, &Method::POST, "/api/kernels", owner).await.expect(201);
    let listed = send(app, &Method::GET, "/api/kernels", owner).await.expect(200);
    let (id, token) = (text(&sandbox["sandboxID"]), Some(text(&sandbox["envdAccessToken"])));
    let context = send(app, &Method::POST, "/contexts", token).await.expect(200);
    let strangers = send(app, &Method::POST, "/sandboxes", stranger).await.expect(201);
    let of_its_conversation = json!({ "conversation_id": format!("e2b-{id}") });
    let bearer = app.client(owner).post("/v1/tokens", of_its_conversation).await.expect(201);

    for (method, route) in routes() {
        let takes_key =
            ["/sandboxes", "/templates", "/snapshots", "/api", "/v"].iter().any(|start| route.starts_with(start));
        let ids = match route.split('/').nth(1) {
            Some("api") => vec![text(&listed[0]["id"]), text(&kernel["id"])],
            Some("contexts") => vec![text(&context["id"])],
            _ => vec![id],
        };
        for id in ids {
            let path = route.replace("{id}", id).replace("{*rest}", "x").replace("{method}", "X");
            let (path, what) = (path.replace("{name}", "python3"), format!("{method} {route}"));
            let send = |credential| send(app, &method, &path, credential);
            // A kernel's secret id opens its WebSocket, and nothing else.
            let is_open = route.ends_with("/channels") && id == kernel["id"];
            assert_eq!(is_unauthenticated(&send(None).await), !is_open, "{what}");
            for wrong in
                [Some("wrong"), Some("tbk_wrong"), kernel["id"].as_str(), if takes_key { token } else { owner }]
            {
                let reply = send(wrong).await;
                let is_of_another_front = wrong == kernel["id"].as_str() && reply.text().contains("was not found");
                assert!(is_unauthenticated(&reply) || is_of_another_front, "{what}: {}", reply.text());
            }
            let as_bearer = send(bearer["token"].as_str()).await;
            assert!(is_unauthenticated(&as_bearer) || as_bearer.text().contains("needs an API key"), "{what}");
            if route.contains("{id}") && !route.contains("{*rest}") {
                let credential = if takes_key { stranger } else { strangers["envdAccessToken"].as_str() };
                assert_eq!(send(credential).await.status, 404, "{what}");
            }
        }
    }
    for (path, id) in [("/v2/sandboxes", id), ("/api/kernels", text(&listed[0]["id"]))] {
        assert!(!send(app, &Method::GET, path, stranger).await.text().contains(id));
        assert!(send(app, &Method::GET, path, owner).await.text().contains(id));
    }
    app.client(token).get("/v1/notebooks").await.refused(401, "unauthorized");

    send(app, &Method::GET, "/health", token).await.expect(204);
    app.delete(&format!("/v1/keys/{}", text(&owner_key["id"]))).await.expect(204);
    send(app, &Method::GET, "/health", token).await.expect(401);
    send(app, &Method::GET, &format!("/api/kernels/{}/channels", text(&kernel["id"])), None).await.expect(401);
}

async fn a_front_is_off_until_it_is_named(app: &TestApp) {
    for (method, route) in routes() {
        send(app, &method, &route.replace(['{', '}', '*'], ""), None).await.refused(404, "not_found");
    }
}
