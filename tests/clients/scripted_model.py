"""A model that follows a script, behind OpenAI's two APIs. The `openai` package's types check both directions."""

import json
from collections.abc import Iterator

from fault_proxy import QuietHandler


def check(wire_type, value):
    from pydantic import TypeAdapter

    def exhaust(part):
        """Pydantic checks an `Iterable` field only as it is read."""
        if isinstance(part, dict | list | Iterator):
            for item in part.values() if isinstance(part, dict) else part:
                exhaust(item)

    adapter = TypeAdapter(wire_type)
    exhaust(adapter.validate_python(value))


class ScriptedModel:
    """Each step of the script is a text, or a list of (tool, arguments). `requests` holds those that it answered."""

    def __init__(self, script, chat_status=200, finishes=True):
        self.script, self.chat_status, self.finishes = script, chat_status, finishes
        self.requests, self.faults, self.given = [], [], []

    def handler(self):
        model = self

        class Handler(QuietHandler):
            def do_POST(self):
                try:
                    status, reply = model.answer(self.path, json.loads(self.read_body()))
                except Exception as fault:
                    model.faults.append(fault)
                    status, reply = 500, {}
                self.reply(status, json.dumps(reply).encode(), {})

        return Handler

    def answer(self, path, request):
        api = {"/v1/chat/completions": self.complete, "/v1/responses": self.respond}[path]
        if api == self.complete and self.chat_status != 200:
            return self.chat_status, {"error": {"message": "Not here."}}
        self.requests.append(request)
        return 200, api(request, self.script[len(self.requests) - 1])

    def complete(self, request, step):
        from openai.types.chat import ChatCompletion
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

        check(CompletionCreateParamsNonStreaming, request)
        message = {"role": "assistant", "content": step}
        if not isinstance(step, str):
            functions = ({"name": name, "arguments": json.dumps(arguments)} for name, arguments in step)
            calls = [{"id": f"call_{n}", "type": "function", "function": each} for n, each in enumerate(functions)]
            message |= {"content": None, "tool_calls": calls}
        choice = {"index": 0, "finish_reason": "stop" if isinstance(step, str) else "tool_calls", "message": message}
        reply = {"id": "c", "object": "chat.completion", "created": 0, "model": request["model"], "choices": [choice]}
        check(ChatCompletion, reply)
        return reply

    def respond(self, request, step):
        from openai.types.responses import Response
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

        check(ResponseCreateParamsNonStreaming, request)
        assert "reasoning.encrypted_content" in request["include"]
        assert [item for item in request["input"] if "id" in item] == self.given, "every output item must come back"
        asked, answered = (
            [item["call_id"] for item in request["input"] if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        assert asked == answered

        turn = len(self.requests)
        output = [
            {"type": "reasoning", "id": f"rs_{turn}", "summary": [], "encrypted_content": f"sealed {turn}"},
            message_item(f"aside_{turn}", "Let me see.", "commentary"),
        ]
        if isinstance(step, str):
            output.append(message_item(f"msg_{turn}", step, "final_answer"))
        else:
            for n, (name, arguments) in enumerate(step):
                ids = {"id": f"fc_{turn}_{n}", "call_id": f"call_{turn}_{n}"}
                output.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)})
        self.given += output
        reply = {
            "id": f"resp_{turn}",
            "object": "response",
            "created_at": 0,
            "model": request["model"],
            "status": "completed" if self.finishes else "incomplete",
            "incomplete_details": None if self.finishes else {"reason": "max_output_tokens"},
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": request["tools"],
        }
        check(Response, reply)
        return reply


def message_item(id, text, phase):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "phase": phase, "content": content}
