"""Who sees what in the console, and what another site can and cannot make a browser do with it."""

import re
import uuid

import pytest

OTHER_SITES = [{"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}, {"Origin": "null"}]


def new_key(service):
    return service.call("POST", "/v1/keys", json={"tenant": uuid.uuid4().hex})


def signed_in(service, key):
    browser = service.client(None)
    assert browser.post("/sign-in", data={"key": key}).status_code == 303
    return browser


@pytest.fixture(scope="module")
def owner(service):
    """A tenant's key, and the pages that show its one execution and conversation."""
    key = new_key(service)["key"]
    with service.client(key) as api:
        api.post("/v1/conversations/private/turns", json={"id": "t"})
        api.post("/v1/conversations/private/results", json={"tool_call_id": "q", "data": [{"kg": 70}]})
        run = api.post("/v1/exec", json={"code": "data", "conversation_id": "private"}).json()["id"]
    pages = [f"/executions/{run}{page}" for page in ("", "/edit", "/outcome")]
    pages += ["/conversations/private", "/conversations/private/rows?turn=t&call=q", "/playground?conversation=private"]
    return key, pages


def test_no_page_is_shown_without_a_key(service, owner):
    for cookie in ("", "tallybox_session=00ff", f"tallybox_session={owner[0]}"):
        stranger = service.client(None)
        for path in ("/", "/conversations", "/playground", *owner[1]):
            reply = stranger.get(path, headers={"Cookie": cookie})
            assert (reply.status_code, reply.text) == (303, ""), path
            assert reply.headers["location"].startswith("/sign-in")


def test_a_key_sees_only_its_own_tenant(service, owner):
    key, pages = owner
    for visitor, is_owner in ((key, True), (new_key(service)["key"], False), (service.key, False)):
        browser = signed_in(service, visitor)
        assert {browser.get(path).status_code for path in pages} == {200 if is_owner else 404}
        for path in ("/", "/conversations"):
            assert ("/conversations/private" in browser.get(path).text) == is_owner


def test_a_conversation_token_opens_no_page(service, owner):
    token = service.client(owner[0]).post("/v1/tokens", json={"conversation_id": "private"}).json()["token"]
    refused = service.client(None).post("/sign-in", data={"key": token})
    assert (refused.status_code, "set-cookie" in refused.headers) == (403, False)
    assert {service.client(token).get(path).status_code for path in ("/", *owner[1])} == {403}


def test_revoking_a_key_ends_its_sessions(service):
    key = new_key(service)
    browser = signed_in(service, key["key"])
    assert browser.get("/").status_code == 200
    service.call("DELETE", f"/v1/keys/{key['id']}")
    assert (browser.get("/").status_code, browser.get("/v1/executions").status_code) == (303, 401)


def test_the_cookie_hides_the_key_and_is_kept_from_scripts_and_plain_http(service):
    for headers, is_secure in (({}, False), ({"X-Forwarded-Proto": "https"}, True)):
        cookie = service.client(None).post("/sign-in", data={"key": service.key}, headers=headers).headers["set-cookie"]
        assert service.key not in cookie and service.key.encode().hex() not in cookie
        assert "; HttpOnly; SameSite=Lax" in cookie
        assert ("; Secure" in cookie) == is_secure


@pytest.mark.parametrize("headers", [*OTHER_SITES, {"Origin": "http://localhost:1"}])
def test_another_site_cannot_sign_in_sign_out_or_run_code(service, owner, headers):
    browser = signed_in(service, owner[0])
    for path in ("/sign-in", "/sign-out"):
        reply = browser.post(path, data={"key": service.key}, headers=headers)
        assert (reply.status_code, "set-cookie" in reply.headers) == (403, False)
    assert browser.post("/v1/exec", json={"code": "1"}, headers=headers).status_code == 401
    assert browser.get("/sign-out").status_code == 405
    assert browser.get(owner[1][0], headers=headers).status_code == 200, "a link from a chat should open"


def test_signing_in_leads_only_to_a_page_of_the_console(service):
    def destination(link):
        return service.client(None).post("/sign-in", data={"key": service.key, "next": link}).headers["location"]

    elsewhere = ["//a.invalid", "/\\a.invalid", "https://a.invalid", "/\t/a.invalid", "javascript:1", "/v1/keys"]
    assert {destination(link) for link in (*elsewhere, "/?a\r\nSet-Cookie: a=b", "/?é")} == {"/"}
    assert destination("/?status=failed") == "/?status=failed"


def test_an_oversized_sign_in_form_is_refused(service):
    assert service.client(None).post("/sign-in", data={"key": service.key, "next": "x" * 20_000}).status_code == 400


def test_every_page_has_a_strict_policy_and_only_assets_are_cached(service, owner):
    browser = signed_in(service, owner[0])
    for path in ("/", "/sign-in", "/executions/absent", *owner[1]):
        headers = browser.get(path).headers
        policy = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
        assert policy.pop("require-trusted-types-for") == "'script'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert {policy[name] for name in ("default-src", "frame-ancestors", "base-uri")} == {"'none'"}
        assert headers["cache-control"] == "no-store"
    assets = re.findall(r'"(/assets/[^"]+)"', browser.get("/playground").text)
    assert {service.client(None).get(path).headers["cache-control"].split()[-1] for path in assets} == {"immutable"}
