// What an agent's loop uses: tool definitions, the model's calls, the check of its answer, and tokens.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { answerSegments, isFlagged, Tallybox } from "tallybox-client";
import { administratorKey, collect, connect, connectWithOldRows, loseRequest, refused, url } from "./support.js";

test("definitions come in each model API's form, and describe the turn's results", async () => {
  const { chat, tallybox } = connect();
  await chat.addResult({ data: [{ n: 1 }], table_name: "weighings" });
  const [[openai], [anthropic], [responses]] = await Promise.all([
    chat.toolDefinitions("openai"),
    chat.toolDefinitions("anthropic", { results: false }),
    tallybox.toolDefinitions("openai-responses", { max_description_length: 300 }),
  ]);
  assert.match(openai.function.description, /weighings/);
  assert.doesNotMatch(anthropic.description, /weighings/);
  assert.deepEqual([openai.type, responses.type, anthropic.input_schema.type], ["function", "function", "object"]);
  assert.ok(responses.description.length <= 300);
});

test("a model's call is run, and its answer is checked", async () => {
  const { chat, tallybox } = connect();
  await chat.startTurn("What is my mean weight?");
  await chat.addResult([{ kg: 70 }, { kg: 73 }]);
  const call = { code: "sum(row['kg'] for row in data) / len(data)", data_ref: "", timeout_seconds: 0, earlier: [] };
  const [{ input_schema }] = await chat.toolDefinitions("anthropic");
  assert.deepEqual(Object.keys(call).sort(), Object.keys(input_schema.properties).sort());
  const reply = await chat.callTool("python_exec", JSON.stringify(call));
  assert.deepEqual([reply.ok, reply.execution.result, reply.text], [true, 71.5, reply.execution.text]);
  assert.deepEqual(await tallybox.execution(reply.execution.id), reply.execution);

  const answer = await chat.checkAnswer("🙂🙂 It is 71.5 kg, not 75.1 kg.");
  assert.deepEqual(
    answerSegments(answer).map(({ text, number }) => [text, number && isFlagged(number)]),
    [["🙂🙂 It is ", undefined], ["71.5", false], [" kg, not ", undefined], ["75.1", true], [" kg.", undefined]],
  );
  assert.deepEqual([await tallybox.answer(answer.id)], await collect(chat.answers()));
});

test("a model cannot choose the conversation or supply rows, and is told what to correct", async () => {
  const { chat, network } = await connectWithOldRows();
  for (
    const [name, input, advice] of [
      ["constructor", {}, /no tool called/],
      ["python_exec", "{", /not valid JSON/],
      ["python_exec", "null", /needs `code`/],
      ["python_exec", { code: "data", data: [{ n: 9 }] }, /takes only .* not data/],
      ["python_exec", { code: "data", require_data: false }, /not require_data/],
      ["run_check", { name: "a", conversation_id: "theirs" }, /not conversation_id/],
      ["run_check", { name: ".." }, /no check/],
    ]
  ) {
    const reply = await chat.callTool(name, input);
    assert.equal(reply.ok, false);
    assert.match(reply.text, advice);
  }
  assert.equal(network.count("exec") + network.count("run"), 0);
});

test("failed code and refusals become text, but a lost reply and a refused key throw", async () => {
  const { chat, network } = await connectWithOldRows();
  const run = (code, on = chat) => on.callTool("python_exec", { code });
  const failed = await run("(");
  assert.deepEqual([failed.ok, failed.execution.error.kind], [false, "syntax_error"]);
  await chat.addFailure("no such table");
  assert.match((await run("data")).text, /no such table/);
  network.inject("exec", loseRequest);
  await assert.rejects(run("data"), { name: "TransportError" });
  await refused(run("data", connect({ key: "wrong" }).chat), "unauthorized");
});

test("a model can run a pinned check", async (t) => {
  const { chat } = await connectWithOldRows({ key: administratorKey });
  const [name, code] = [`typescript-${chat.id.slice(0, 8)}`, "raise SystemExit(3)"];
  const send = (method, body) =>
    fetch(`${url}/v1/checks/${name}`, { method, body, headers: { Authorization: `Bearer ${administratorKey}` } });
  await send(
    "PUT",
    JSON.stringify({ code, sha256: createHash("sha256").update(code).digest("hex"), expected_exit_code: 3 }),
  );
  t.after(() => send("DELETE"));
  const reply = await chat.callTool("run_check", { name, data_ref: null });
  assert.deepEqual([reply.ok, reply.execution.exit_code], [true, 3]);
});

test("defaults are replaced or changed", async () => {
  const { chat } = connect();
  await chat.setDefaults({ notebook: true, seed: 2n ** 60n + 1n });
  await chat.updateDefaults({ notebook: null, profile: "heavy" });
  const given = Object.entries((await chat.read()).defaults).filter(([, value]) => value !== null);
  assert.deepEqual(Object.fromEntries(given), { seed: 2n ** 60n + 1n, profile: "heavy" });
});

test("a token works in its own conversation, until that is erased", async () => {
  const { chat } = await connectWithOldRows();
  const page = new Tallybox({ url, key: (await chat.token({ ttl_seconds: 600 })).token });
  assert.equal((await page.conversation(chat.id).upload("a.txt", "é")).bytes, 2);
  await refused(page.conversation("another").exec("1"), "forbidden");
  await chat.erase();
  await refused(page.conversation(chat.id).exec("1"), "unauthorized");
});
