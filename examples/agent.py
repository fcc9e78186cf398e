"""A self-correcting analysis agent for any endpoint that speaks OpenAI's Chat Completions or Responses API.

    python examples/agent.py "Does systolic pressure rise with age?"

The model writes SQL and Python but is not shown the rows: they go from SQLite to Tallybox, where its code runs. A
failure goes back to the model with its hint, a limited number of times. An answer is accepted only after a
computation that succeeded, and if Tallybox finds a source for each of its numbers. The model may repair it once. It is
printed with that execution's id.
"""

import argparse
import json
import os
import sqlite3
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import httpx
from model_apis import ChatCompletions, Dialogue, ModelError, ModelReply, Refused, Responses
from tallybox_client import Client, Conversation, QueryResult, TallyboxError, ToolReply, is_loopback

MAX_MODEL_CALLS = 16
MAX_ROWS = 50_000
QUERY_SECONDS = 10
MODEL_SECONDS = 300

INSTRUCTIONS = """You answer questions about this SQLite database:

{schema}

Fetch rows with query_sql, then compute with python_exec, where they are in `data`. Never type or estimate a number
yourself. If a call fails, read its hint and correct it. Finish with a short answer in words."""

QUERY_TOOL = {
    "name": "query_sql",
    "description": "Run one SELECT. Its rows become `data` in python_exec; you get their columns and count.",
    "parameters": {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]},
}

# What each value of --api tries, in order. More servers have Chat Completions, but some models take no tools there.
APIS: dict[str, list[type[Dialogue]]] = {
    "auto": [ChatCompletions, Responses],
    "chat": [ChatCompletions],
    "responses": [Responses],
}


class GaveUp(Exception):
    """The model did not reach a computed answer within the limits."""


class Database:
    """A read-only SQLite database: a file, or else the sample in clinic.sql."""

    READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)

    def __init__(self, path: Path | None) -> None:
        self.connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro" if path else ":memory:", uri=True)
        if path is None:
            self.connection.executescript(Path(__file__).with_name("clinic.sql").read_text())
        self.connection.row_factory = sqlite3.Row
        self.connection.set_authorizer(
            lambda act, *_: sqlite3.SQLITE_OK if act in self.READING else sqlite3.SQLITE_DENY
        )

    def schema(self) -> str:
        return "\n".join(row["sql"] for row in self.select("SELECT sql FROM sqlite_master WHERE sql NOT NULL").rows)

    def select(self, sql: str) -> QueryResult:
        deadline = time.monotonic() + QUERY_SECONDS
        self.connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        rows = self.connection.execute(sql).fetchmany(MAX_ROWS + 1)
        return QueryResult(rows[:MAX_ROWS], partial=len(rows) > MAX_ROWS, meta={"sql": sql})

    def close(self) -> None:
        self.connection.close()


class Agent:
    def __init__(self, dialogues: list[Dialogue], chat: Conversation, database: Database) -> None:
        self.dialogues = dialogues
        self.chat = chat
        self.database = database
        self.query_count = 0

    def answer(self, question: str, max_failures: int) -> tuple[str, str]:
        """The answer, and the id of the execution behind it."""
        self.chat.start_turn(question)
        dialogue, message = self.open_dialogue(question)
        # The execution that supports an answer, if the latest tool call was one that succeeded.
        execution_id = None
        failures, has_repaired = 0, False
        for round_number in range(MAX_MODEL_CALLS):
            if round_number > 0:
                message = self.ask_model(dialogue)
            if not message.calls and execution_id:
                checked = self.chat.check_answer(message.text)
                if checked.supported:
                    return message.text, execution_id
                if has_repaired:
                    raise GaveUp(f"the repaired answer is still not supported:\n{checked.text}")
                has_repaired = True
                print(f"answer: no source for {', '.join(number.text for number in checked.flagged)}", file=sys.stderr)
                self.chat.repair()
                dialogue.say("user", checked.text)
                continue
            # The calls run in order, so that code sees the rows of a query earlier in the same message.
            replies = [self.call_tool(call.name, call.arguments) for call in message.calls]
            for call, reply in zip(message.calls, replies, strict=True):
                dialogue.answer_call(call, reply.text)
                # After a new query or a failure, an earlier computation no longer backs the answer.
                execution_id = reply.execution.id if reply.ok and reply.execution else None
            problems = [reply.text for reply in replies if not reply.ok]
            if not message.calls:
                problems.append("Nothing supports that answer yet. Compute it with python_exec.")
                dialogue.say("user", problems[0])
            failures += bool(problems)
            if problems and failures >= max_failures:
                raise GaveUp(f"no answer after {failures} failed attempts; the last:\n{problems[-1]}")
        raise GaveUp(f"no answer after {MAX_MODEL_CALLS} replies from the model")

    def open_dialogue(self, question: str) -> tuple[Dialogue, ModelReply]:
        """Sends the question to each API in turn, and returns the first dialogue that works with the model's reply."""
        refusals = []
        for dialogue in self.dialogues:
            dialogue.say("system", INSTRUCTIONS.format(schema=self.database.schema()))
            dialogue.say("user", question)
            try:
                return dialogue, self.ask_model(dialogue)
            except Refused as refusal:
                refusals.append(str(refusal))
        raise ModelError("\n".join(refusals))

    def ask_model(self, dialogue: Dialogue) -> ModelReply:
        return dialogue.ask([dialogue.define_tool(QUERY_TOOL), *self.chat.tools(dialogue.tool_format)])

    def call_tool(self, name: str, arguments: str) -> ToolReply:
        reply = self.query(arguments) if name == "query_sql" else self.chat.call_tool(name, arguments)
        print(f"{name}: {'ok' if reply.ok else 'failed'}", file=sys.stderr)
        return reply

    def query(self, arguments: str) -> ToolReply:
        # The arguments are parsed inside the decorated function, so that a garbled call also counts as a failed query.
        @self.chat.query
        def query_sql(tool_call_id: str, arguments: str) -> QueryResult:
            return self.database.select(json.loads(arguments)["sql"])

        # The query gets an id of our own, because some endpoints give every tool call the same id.
        self.query_count += 1
        ref = f"q{self.query_count}"
        try:
            result = query_sql(ref, arguments)
        except (sqlite3.Error, sqlite3.Warning, TallyboxError, ValueError, KeyError, TypeError) as error:
            return ToolReply(f"The query failed: {type(error).__name__}: {error}", ok=False)
        columns = result.rows[0].keys() if result.rows else []
        summary = {"data_ref": ref, "columns": columns, "row_count": len(result.rows), "truncated": result.partial}
        return ToolReply(json.dumps(summary), ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("--database", type=Path, help="a SQLite file (default: made-up clinic visits)")
    parser.add_argument("--base-url", default=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:11434/v1"))
    parser.add_argument("--model", default=os.environ.get("OPENAI_MODEL", "qwen3"))
    parser.add_argument("--api", choices=APIS, default="auto", help="default: chat, and responses if that is refused")
    parser.add_argument("--max-failures", type=int, default=4, help="failed attempts before giving up (default: 4)")
    args = parser.parse_args()
    key = os.environ.get("OPENAI_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    # Given a transport, httpx ignores the environment's proxies, which cannot reach a model on this machine.
    transport = httpx.HTTPTransport() if is_loopback(args.base_url) else None
    try:
        with (
            httpx.Client(base_url=args.base_url, headers=headers, timeout=MODEL_SECONDS, transport=transport) as llm,
            Client() as client,
            closing(Database(args.database)) as database,
        ):
            dialogues = [api(llm, args.model) for api in APIS[args.api]]
            agent = Agent(dialogues, client.conversation(f"example-{uuid.uuid4().hex}"), database)
            answer, execution_id = agent.answer(args.question, args.max_failures)
    except httpx.RequestError as error:
        sys.exit(f"error: no reply from the model at {args.base_url}: {error}")
    except (GaveUp, ModelError, TallyboxError, sqlite3.Error) as error:
        sys.exit(f"error: {error}")
    print(f"{answer}\n\nExecution: {execution_id}")


if __name__ == "__main__":
    main()
