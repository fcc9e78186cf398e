//! Keys, tenants, tokens and origins.

use reqwest::Method;
use serde_json::{Value, json};
use tallybox::domain::hash::Sha256;

use crate::test_app::{Client, Reply, TestApp, path_of, text, until};

const SECRET_KEY: &str = "--secret-key=00000000000000000000000000000000000000000000000000000000000000aa";

suite!(sqlite postgres: [
    every_documented_route_authenticates_and_keeps_tenants_apart(super::SECRET_KEY),
    another_tenants_ids_cannot_be_used_in_a_request(super::SECRET_KEY),
    a_token_is_bound_to_its_conversation(super::SECRET_KEY, "--egress-allow=a.test,b.test"),
    keys_are_stored_hashed_and_end_with_their_tokens_when_revoked,
]);
suite!(sqlite_without_key: [a_page_on_another_origin_cannot_run_code("--no-key", "--cors-origins=https://app.test")]);

async fn token(client: &Client, app: &TestApp, conversation: &str, seconds: u32) -> Client {
    app.client(
        client.post("/v1/tokens", json!({ "conversation_id": conversation, "ttl_seconds": seconds })).await.expect(201)
            ["token"]
            .as_str(),
    )
}

/// What a stranger, who is another tenant or another conversation's token, may get from a route.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// It names the owner's resource, so it must be `not_found`.
    Hidden,
    /// It works within the caller's own tenant, and shows nothing of the owner's.
    Own,
    /// For the administrator alone.
    Administrator,
}

/// A new route fails the test until it is given a rule here.
fn rule(method: &str, path: &str) -> Rule {
    let family = path.split('/').nth(2).unwrap_or_default();
    match (family, method) {
        ("executions" | "files" | "notebooks" | "answers", _) if path.contains('{') => Rule::Hidden,
        ("conversations", _) if path.ends_with("/answers") => Rule::Hidden,
        ("conversations" | "secrets", "GET" | "DELETE") if path.contains('{') => Rule::Hidden,
        ("exec" | "executions" | "files" | "conversations" | "secrets" | "tokens" | "tools", _) => Rule::Own,
        ("notebooks", _) => Rule::Own,
        ("environments" | "checks", "GET") if !path.ends_with("/log") => Rule::Own,
        ("checks", "POST") => Rule::Own,
        ("environments" | "checks" | "keys", _) => Rule::Administrator,
        _ => panic!("{method} {path} has no rule"),
    }
}

fn body_for(path: &str, method: &str) -> Value {
    match (path.split('/').nth(2).unwrap(), path.rsplit('/').next().unwrap()) {
        ("exec", _) => json!({ "code": "data", "conversation_id": "owned" }),
        (_, "{language}") => json!({ "code": "1" }),
        (_, "results") => json!({ "tool_call_id": "q", "status": "pending" }),
        (_, "answers") => json!({ "text": "1" }),
        (_, "tool-results") => json!({ "results": [] }),
        ("conversations", "{id}") => json!({ "defaults": {} }),
        ("secrets", _) => json!({ "value": "another" }),
        ("tokens", _) => json!({ "conversation_id": "owned" }),
        ("keys", _) => json!({ "tenant": "owner" }),
        ("environments", _) if method == "POST" => json!({ "name": "x" }),
        ("checks", "{name}") => json!({ "sha256": Sha256::of(""), "expected_exit_code": 0 }),
        _ => json!({}),
    }
}

async fn every_documented_route_authenticates_and_keeps_tenants_apart(app: &TestApp) {
    let (owner, stranger) = (app.tenant("owner").await, app.tenant("stranger").await);
    owner
        .post("/v1/conversations/owned/results", json!({ "tool_call_id": "q", "data": [{ "confidential": 1 }] }))
        .await
        .expect(201);
    owner.put("/v1/secrets/confidential", json!({ "value": "value" })).await.expect(200);
    let record =
        owner.exec(json!({ "code": "open('confidential', 'w').write('x')\ndata", "conversation_id": "owned" })).await;
    owner.put(&format!("{}/translations/r", path_of(&record)), json!({ "code": "confidential" })).await.expect(200);
    let notebook = owner.post("/v1/notebooks", json!({ "labels": { "about": "confidential" } })).await.expect(201);
    owner.put(&format!("/v1/notebooks/{}/files/confidential", text(&notebook["id"])), json!({})).await.expect(200);
    let answer = owner.post("/v1/conversations/owned/answers", json!({ "text": "confidential" })).await.expect(201);
    let before = owner.get("/v1/conversations/owned").await.expect(200);
    let bearer = token(&owner, app, "elsewhere", 600).await;

    let document = app.client(None).get("/openapi.json").await.expect(200);
    let mut operations = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let is_public = ["/healthz", "/readyz", "/metrics", "/v1/receipts/keys"].contains(&path.as_str());
        assert_eq!(methods["get"]["security"] == json!([{}]), is_public, "{path}");
        operations.extend(
            methods
                .as_object()
                .unwrap()
                .keys()
                .filter(|_| !is_public)
                .map(|method| (method.to_uppercase(), path.as_str())),
        );
    }
    // The stranger's own writes come last, since they would give it a conversation and a secret of those names.
    operations.sort_by_key(|(method, path)| rule(method, path) == Rule::Own);
    assert!(operations.len() > 40);
    for (method, path) in operations {
        let id = match path.split('/').nth(2).unwrap() {
            "executions" => text(&record["id"]),
            "files" => text(&record["files"][0]["id"]),
            "answers" => text(&answer["id"]),
            "notebooks" => text(&notebook["id"]),
            _ => "owned",
        };
        let name = if path.contains("secrets") { "confidential" } else { "base" };
        let query = if path.ends_with("/outputs") {
            "?name=stdout"
        } else if (method.as_str(), path) == ("POST", "/v1/files") {
            "?name=a"
        } else {
            ""
        };
        let target = path.replace("{id}", id).replace("{name}", name).replace("{language}", "r");
        let target = target.replace("{path}", "confidential") + query;
        let send = |client: &Client| {
            Reply::of(client.request(method.parse().unwrap(), &target).json(&body_for(path, &method)))
        };
        for key in [None, Some("wrong"), Some("tbk_wrong"), Some("tbt_wrong")] {
            send(&app.client(key)).await.refused(401, "unauthorized");
        }
        let (as_stranger, as_bearer) = (send(&stranger).await, send(&bearer).await);
        match rule(&method, path) {
            Rule::Hidden => {
                assert_eq!(as_stranger.status, 404, "{method} {path}");
                assert!([403, 404].contains(&as_bearer.status), "{method} {path}");
                assert!(method != "GET" || send(&owner).await.status == 200, "{method} {path} is not there to hide");
            }
            Rule::Administrator => assert_eq!((as_stranger.status, as_bearer.status), (403, 403), "{method} {path}"),
            Rule::Own => {
                let shows = |reply: &Reply| method != "PUT" && reply.text().contains("confidential");
                assert!(!shows(&as_stranger) && !shows(&as_bearer), "{method} {path}");
            }
        }
    }
    for path in ["/exec", "/mcp"] {
        app.client(None).post(path, json!({})).await.refused(401, "unauthorized");
    }
    assert_eq!(owner.get("/v1/conversations/owned").await.expect(200), before);
    assert_eq!(owner.get(&path_of(&record)).await.expect(200), record);
}

async fn another_tenants_ids_cannot_be_used_in_a_request(app: &TestApp) {
    let (record, file) = (app.run("1").await, app.upload("name=a", "a").await);
    app.put("/v1/secrets/token", json!({ "value": "value" })).await.expect(200);
    let stranger = app.tenant("stranger").await;
    for (field, value) in
        [("edited_from", record["id"].clone()), ("files", json!([file])), ("secrets", json!(["token"]))]
    {
        stranger.post("/v1/exec", json!({ "code": "1", field: value })).await.refused(404, "not_found");
    }
    stranger.put("/v1/conversations/c", json!({ "defaults": { "files": [file] } })).await.refused(404, "not_found");
    let found = stranger.get(&format!("/v1/executions?hash={}", text(&record["hashes"]["code"]))).await.expect(200);
    assert_eq!(found["items"], json!([]));
}

async fn a_token_is_bound_to_its_conversation(app: &TestApp) {
    let (granted, foreign) =
        (app.upload("name=granted", "1").await, app.upload("name=foreign&conversation_id=other", "2").await);
    for name in ["ok", "other"] {
        app.put(&format!("/v1/secrets/{name}"), json!({ "value": "value" })).await.expect(200);
    }
    let defaults =
        json!({ "files": [granted], "secrets": ["ok"], "network": ["a.test"], "labels": { "user_id": "u1" } });
    app.put("/v1/conversations/c", json!({ "defaults": defaults })).await.expect(200);
    app.rows("q", json!([5])).await;
    let privileged = app.exec(json!({ "code": "1", "conversation_id": "c", "secrets": ["other"] })).await;
    let (outside, bearer) = (app.run("1").await, token(app, app, "c", 600).await);

    let own = bearer.upload("name=own", "3").await;
    let record = bearer.exec(json!({ "code": "data[0] + int(open('granted').read() + open('own').read())", "files": [granted, own], "labels": { "user_id": "u2" } })).await;
    assert_eq!(
        (&record["result"], &record["labels"]["user_id"], &record["conversation_id"]),
        (&json!(18), &json!("u1"), &json!("c"))
    );
    assert_eq!(bearer.get("/v1/executions").await.expect(200)["items"].as_array().unwrap().len(), 2);
    assert_eq!(bearer.get("/v1/files").await.expect(200)["items"].as_array().unwrap().len(), 1);
    for (field, value, status) in [
        ("conversation_id", json!("other"), 403),
        ("secrets", json!(["other"]), 403),
        ("network", json!(["b.test"]), 403),
        ("files", json!([foreign]), 404),
        ("edited_from", outside["id"].clone(), 404),
    ] {
        assert_eq!(bearer.post("/v1/exec", json!({ "code": "1", field: value })).await.status, status, "{field}");
    }
    for path in [
        "/v1/conversations/c/results".into(),
        "/v1/conversations/c/turns".into(),
        format!("{}/replay", path_of(&privileged)),
    ] {
        bearer.post(&path, json!({})).await.refused(403, "forbidden");
    }
    assert_eq!(
        bearer.result(json!({ "code": "data" })).await,
        json!([5]),
        "a token's refused post is not a failed query"
    );

    let brief = token(app, app, "c", 1).await;
    until("the token to expire", async || (brief.get("/v1/executions").await.status == 401).then_some(())).await;
    app.delete("/v1/conversations/c").await.expect(204);
    app.rows("q", json!([6])).await;
    bearer.post("/v1/exec", json!({ "code": "data" })).await.refused(401, "unauthorized");
}

async fn keys_are_stored_hashed_and_end_with_their_tokens_when_revoked(app: &TestApp) {
    let made = app.post("/v1/keys", json!({ "tenant": "clinic" })).await.expect(201);
    assert_eq!(app.sql("SELECT sha256 FROM api_keys").await, [Sha256::of(text(&made["key"])).to_string()]);
    assert!(!app.get("/v1/keys").await.text().contains(text(&made["key"])));
    let holder = app.client(made["key"].as_str());
    let bearer = token(&holder, app, "c", 600).await;
    app.delete(&format!("/v1/keys/{}", text(&made["id"]))).await.expect(204);
    for client in [holder, bearer] {
        client.get("/v1/executions").await.refused(401, "unauthorized");
    }
}

async fn a_page_on_another_origin_cannot_run_code(app: &TestApp) {
    let job = json!({ "code": "1" });
    for header in [
        ("origin", "https://evil.test"),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
        ("host", "rebound.test"),
        ("host", "127.0.0.1.evil.test"),
    ] {
        let reply = app.exec_with(header, job.clone()).await;
        reply.refused(403, "forbidden");
        assert_eq!(reply.header("access-control-allow-origin"), "");
    }
    assert_eq!(app.get("/v1/executions").await.expect(200)["items"], json!([]));
    app.exec_with(("origin", &app.url), job.clone()).await.expect(200);
    assert_eq!(
        app.exec_with(("origin", "https://app.test"), job).await.header("access-control-allow-origin"),
        "https://app.test"
    );

    let preflight = app.request(Method::OPTIONS, "/v1/exec").header("origin", "https://app.test");
    let preflight = Reply::of(
        preflight
            .header("access-control-request-method", "POST")
            .header("access-control-request-headers", "authorization"),
    )
    .await;
    assert_eq!((preflight.status, preflight.header("access-control-allow-headers")), (200, "authorization"));
}
