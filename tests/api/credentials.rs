//! Tokens and console sessions end when they should.

use reqwest::redirect::Policy;
use serde_json::json;
use tallybox::domain::hash::Sha256;

use crate::test_app::{Client, KEY, Reply, TestApp, text};

suite!(sqlite postgres: [
    signing_out_ends_every_copy_of_that_cookie_and_no_other,
    a_sign_out_that_cannot_be_stored_says_so_and_still_removes_the_cookie,
]);

async fn token(issuer: &Client) -> String {
    text(&issuer.post("/v1/tokens", json!({ "conversation_id": "c" })).await.expect(201)["token"]).into()
}

async fn status(app: &TestApp, token: &str) -> u16 {
    app.client(Some(token)).get("/v1/executions").await.status
}

async fn restart_with_key(mut app: TestApp, key: Option<&str>) -> TestApp {
    app.config.api_key = key.map(String::from);
    app.restart().await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_administrators_tokens_end_when_its_key_changes_and_tenants_tokens_do_not() {
    for variant in ["sqlite", "postgres"] {
        let Some(app) = TestApp::start(variant, &["--no-key"]).await else { return };
        let keyless = token(&app).await;
        assert_eq!(status(&app, &keyless).await, 200);

        let app = restart_with_key(app, Some("first")).await;
        let (own, tenants) = (token(&app).await, token(&app.tenant("clinic").await).await);
        let app = app.restart().await;
        assert_eq!((status(&app, &keyless).await, status(&app, &own).await), (401, 200));

        let app = restart_with_key(app, Some("second")).await;
        assert_eq!((status(&app, &own).await, status(&app, &tenants).await), (401, 200));
        assert_eq!(status(&app, &token(&app).await).await, 200);
        app.finish().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_from_before_the_upgrade_works_until_the_administrators_key_changes() {
    for variant in ["sqlite", "postgres"] {
        let Some(app) = TestApp::start(variant, &[]).await else { return };
        app.rows("q", json!([1])).await;
        let as_released = format!(
            "INSERT INTO tokens (sha256, owner, tenant, expires_at) SELECT '{}', id, tenant, 9000000000000 FROM owners",
            Sha256::of("tbt_released")
        );
        app.sql(as_released.leak()).await;
        let app = app.restart().await.restart().await;
        assert_eq!(status(&app, "tbt_released").await, 200);
        let app = restart_with_key(app, Some("another")).await;
        assert_eq!(status(&app, "tbt_released").await, 401);
        app.finish().await;
    }
}

fn browser() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).redirect(Policy::none()).build().unwrap()
}

/// Returns the session's cookie, as a browser sends it.
async fn sign_in(app: &TestApp) -> String {
    let reply = Reply::of(browser().post(format!("{}/sign-in", app.url)).form(&[("key", KEY)])).await;
    reply.header("set-cookie").split(';').next().unwrap().into()
}

async fn sign_out(app: &TestApp, cookie: &str) -> Reply {
    let reply = Reply::of(browser().post(format!("{}/sign-out", app.url)).header("cookie", cookie)).await;
    assert!(reply.header("set-cookie").contains("Max-Age=0"));
    reply
}

/// The status of a page, and of the API.
async fn statuses(app: &TestApp, cookie: &str) -> (u16, u16) {
    let get = |path| Reply::of(browser().get(format!("{}{path}", app.url)).header("cookie", cookie));
    (get("/").await.status, get("/v1/executions").await.status)
}

async fn signing_out_ends_every_copy_of_that_cookie_and_no_other(app: &TestApp) {
    let (cookie, other) = (sign_in(app).await, sign_in(app).await);
    let respelt = format!("tallybox_session={}", cookie.split_once('=').unwrap().1.to_uppercase());
    assert_eq!(statuses(app, &respelt).await, (200, 200));
    for cookie in [&cookie, &cookie, "tallybox_session=00ff", ""] {
        assert_eq!(sign_out(app, cookie).await.status, 303);
    }
    for copy in [cookie, respelt] {
        assert_eq!(statuses(app, &copy).await, (303, 401));
    }
    assert_eq!(statuses(app, &other).await, (200, 200));
    assert_eq!(app.sql("SELECT sha256 FROM ended_sessions").await.len(), 1, "only a real session is stored");
}

async fn a_sign_out_that_cannot_be_stored_says_so_and_still_removes_the_cookie(app: &TestApp) {
    let cookie = sign_in(app).await;
    app.sql("DROP TABLE ended_sessions").await;
    let reply = sign_out(app, &cookie).await;
    assert!(reply.status >= 500 && reply.text().contains("a copy of its cookie would work"), "{}", reply.text());
    assert!(statuses(app, &cookie).await.1 >= 500, "a session that cannot be checked is not accepted");
}
