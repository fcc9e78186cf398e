import pytest
from fault_proxy import LOSE_REPLY, LOSE_REQUEST, Refusal
from tallybox_client import Retry, errors


def test_a_lost_reply_does_not_run_the_code_twice(chat, proxy, service):
    chat.add_result([{"n": 1}])
    proxy.inject(LOSE_REPLY, "exec", times=1)
    execution = chat.exec("len(data)")
    first, second = proxy.requests("exec")
    assert first.key is not None and first.key == second.key
    listed = service.call("GET", "/v1/executions", params={"conversation_id": chat.id})
    assert [item["id"] for item in listed["items"]] == [execution.id]


def test_lost_replies_duplicate_neither_a_turn_nor_a_result(client, proxy, conversation_id):
    for kind in ("turns", "pending", "ok"):
        proxy.inject(LOSE_REPLY, kind, times=1)
    chat = client.conversation(conversation_id)
    chat.start_turn("once")
    chat.add_result([{"n": 1}])
    assert [len(turn["results"]) for turn in chat.read()["turns"]] == [1]


@pytest.mark.parametrize("fault", [LOSE_REQUEST, Refusal(502), Refusal(429, "overloaded", {"Retry-After": "0"})])
def test_a_passing_fault_is_retried(client, proxy, fault):
    proxy.inject(fault, "exec", times=2)
    assert client.exec("6 * 7").result == 42


@pytest.mark.parametrize(
    ("refusal", "error", "tries"),
    [
        (Refusal(503, "executor_unavailable"), errors.ExecutorUnavailable, 3),
        (Refusal(429, "overloaded", {"Retry-After": "3600"}), errors.Overloaded, 1),
        (Refusal(429, "overloaded", {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), errors.Overloaded, 1),
        (Refusal(422, "invalid_request"), errors.InvalidRequest, 1),
        (Refusal(302), errors.ServiceError, 1),
    ],
)
def test_retries_are_bounded_and_end_in_the_typed_error(client, proxy, refusal, error, tries):
    proxy.inject(refusal, "exec")
    with pytest.raises(error) as raised:
        client.exec("1")
    assert (raised.value.status, len(proxy.requests("exec"))) == (refusal.status, tries)


def test_an_upload_or_stream_that_may_have_arrived_is_not_sent_again(client, proxy):
    proxy.inject(LOSE_REPLY, "files", "exec")
    with pytest.raises(errors.TransportError):
        client.upload(b"x", name="x.txt")
    with pytest.raises(errors.TransportError):
        list(client.stream("1"))
    assert [request.kind for request in proxy.seen] == ["files", "exec"]


def test_a_pause_honours_retry_after_within_the_bound():
    retry = Retry(attempts=20, backoff=1, max_wait=10)
    busy = errors.Overloaded("busy", status=429, code="overloaded", retry_after=7)
    assert 7 <= retry.pause(busy, 1, repeatable=True) <= 8
    assert retry.pause(busy, 19, repeatable=True) == 10
