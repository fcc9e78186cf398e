"""A dialogue with a model over either of OpenAI's wire formats, for agent.py. Each class keeps its own history."""

from dataclasses import dataclass
from typing import Any, Literal

import httpx

Json = dict[str, Any]


class ModelError(Exception):
    """The model's endpoint gave no usable reply."""


class Refused(ModelError):
    """The endpoint does not take this request, or has no such route."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ModelReply:
    text: str
    calls: list[ToolCall]


class ChatCompletions:
    tool_format: Literal["openai"] = "openai"

    def __init__(self, http: httpx.Client, model: str) -> None:
        self.http = http
        self.model = model
        self.messages: list[Json] = []

    def define_tool(self, function: Json) -> Json:
        return {"type": "function", "function": function}

    def say(self, role: str, text: str) -> None:
        self.messages.append({"role": role, "content": text})

    def answer_call(self, call: ToolCall, text: str) -> None:
        self.messages.append({"role": "tool", "tool_call_id": call.id, "content": text})

    def ask(self, tools: list[Json]) -> ModelReply:
        request = {"model": self.model, "messages": self.messages, "tools": tools}
        message = post(self.http, "chat/completions", request, expect="choices")["choices"][0]["message"]
        self.messages.append(message)
        calls = [
            ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
            for call in message.get("tool_calls") or []
        ]
        return ModelReply(message.get("content") or message.get("refusal") or "", calls)


class Responses:
    tool_format: Literal["openai-responses"] = "openai-responses"

    def __init__(self, http: httpx.Client, model: str) -> None:
        self.http = http
        self.model = model
        self.items: list[Json] = []

    def define_tool(self, function: Json) -> Json:
        return {"type": "function", **function, "strict": False}

    def say(self, role: str, text: str) -> None:
        self.items.append({"role": role, "content": text})

    def answer_call(self, call: ToolCall, text: str) -> None:
        self.items.append({"type": "function_call_output", "call_id": call.id, "output": text})

    def ask(self, tools: list[Json]) -> ModelReply:
        # The provider is asked not to store the dialogue, so the model's reasoning travels with it, encrypted.
        stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
        request = {"model": self.model, "input": self.items, "tools": tools, **stateless}
        response = post(self.http, "responses", request, expect="output")
        output = response["output"]
        # Every item goes back as it came: a call without the reasoning that led to it is refused.
        self.items.extend(output)
        calls = [
            ToolCall(item["call_id"], item["name"], item["arguments"])
            for item in output
            if item["type"] == "function_call"
        ]
        # Commentary is what a model says on the way to its answer.
        messages = [item for item in output if item["type"] == "message" and item.get("phase") != "commentary"]
        parts = [part.get("text") or part.get("refusal") or "" for message in messages for part in message["content"]]
        return ModelReply("".join(parts), calls)


Dialogue = ChatCompletions | Responses


def post(http: httpx.Client, path: str, request: Json, expect: str) -> Json:
    """Returns the reply's JSON. Raises `ModelError` if the model did not finish or the field `expect` is empty."""
    response = http.post(path, json=request)
    if response.is_error:
        error = Refused if response.status_code in (400, 404, 405) else ModelError
        raise error(f"the model's endpoint answered {response.status_code} at {path}: {response.text[:500]}")
    try:
        reply = response.json()
    except ValueError:
        reply = None
    if isinstance(reply, dict) and reply.get("status") in ("incomplete", "failed", "cancelled"):
        raise ModelError(f"the model did not finish: {reply.get('error') or reply.get('incomplete_details')}")
    if not isinstance(reply, dict) or not reply.get(expect):
        raise ModelError(f"the reply at {path} has no `{expect}`: {response.text[:500]}")
    return reply
