// The application's functions, called from inside a job. The jobs are cells of one notebook, which share a sandbox.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Tallybox } from "tallybox-client";
import { collect, connect, deferred, loseReply, loseRequest, queries, refuse, refused, url } from "./support.js";

const runs = [];
const tools = {
  double: {
    description: "Twice a whole number.",
    parameters: { type: "object", properties: { n: { type: "integer" } }, required: ["n"] },
    run: async ({ n }, { id }) => (runs.push(id), n + n),
  },
};
const { chat, tallybox, network } = connect({}, { tools });
await chat.setDefaults({ notebook: true, require_data: false });
await chat.exec(`
import asyncio, tallybox
acall, call = tallybox.tools.acall, tallybox.tools.call

async def outcomes(*names):
    return [str(each) for each in await asyncio.gather(*map(acall, names), return_exceptions=True)]`);
after(() => chat.erase());

/** A test that starts with a sound network and no runs. */
function scenario(name, body) {
  test(name, async () => {
    network.heal();
    runs.length = 0;
    await body();
  });
}

scenario("the model is told of the tools, and its code's calls are answered, a batch in one request", async () => {
  assert.match((await chat.toolDefinitions("anthropic"))[0].description, /Twice a whole number/);
  const code = "[call('double', n=2**70 + 1), sum(await asyncio.gather(*(acall('double', n=n) for n in range(40))))]";
  const { execution } = await chat.callTool("python_exec", { code });
  assert.deepEqual(execution.result, [2n ** 71n + 2n, 1560]);
  assert.deepEqual((await collect(tallybox.toolCalls(execution.id))).map(({ id }) => id), runs);
  assert.equal(network.count("tool-results"), 2);
});

scenario("a stream shows the calls and answers them", async () => {
  const events = await collect(chat.stream("call('double', n=4)"));
  assert.deepEqual(events.find(({ event }) => event === "tool_call").data.arguments, { n: 4 });
  assert.equal(events.at(-1).data.result, 8);
});

scenario("a tool runs once, despite lost requests, a second wait and two waits at once", async () => {
  const { id } = await chat.start("call('double', n=4)");
  network.inject("tool-results", loseRequest);
  await assert.rejects(chat.wait(id), { name: "TransportError" });
  network.heal();
  network.inject("tool-results", loseReply, 1);
  const records = await Promise.all([chat.wait(id), tallybox.wait(id, { tools })]);
  assert.deepEqual([records.map(({ result }) => result), runs.length], [[8, 8], 1]);
});

scenario("an error, and a value that cannot be sent, reach the job as ToolError", async () => {
  const failing = {
    throws: { run: () => Promise.reject(new Error("no route to postgres://app:hunter2@db, password=hunter2")) },
    unsendable: { run: () => new Map() },
    refused: { run: () => "large" },
    nothing: { run: () => {} },
  };
  network.inject("tool-results", (send, body) => (body.includes("large") ? refuse(413, "too_large")() : send()));
  const { result } = await chat.exec(`await outcomes(*${JSON.stringify(Object.keys(failing))})`, { tools: failing });
  assert.match(result[0], /no route to postgres:\/\/app:\*\*\*@db, password=\*\*\*/);
  assert.match(result[1], /The tool ran.*Map/);
  assert.match(result[2], /The tool ran.*injected/);
  assert.equal(result[3], "None");
});

scenario("a query tool's rows join the turn, and its failure is a failed query", async () => {
  const csv = new Blob(["n\n3\n"], { type: "text/csv" });
  const results = {
    plain: [{ n: 1 }],
    typed: { data: [{ n: "2" }], types: { n: "decimal" }, partial: true },
    file: csv,
    unreadable: new Blob(["nonsense"], { type: "application/vnd.apache.parquet" }),
  };
  const queryTools = Object.fromEntries(
    Object.entries(results).map(([name, rows]) => [name, { query: true, run: () => rows }]),
  );
  await chat.startTurn();
  const { id, result } = await chat.exec(`await outcomes(*${JSON.stringify(Object.keys(results))})`, {
    tools: queryTools,
  });
  assert.deepEqual(result.slice(0, 3), ["[{'n': 1}]", "[{'n': '2'}]", "[{'n': 3}]"]);
  assert.match(result[3], /The tool ran/);
  assert.deepEqual((await queries(chat)).slice(0, 3), [`${id}_1: ok`, `${id}_2: partial`, `${id}_3: ok`]);
  await refused(chat.exec("data", { require_data: true }), "source_failed");

  const outside = await tallybox.exec("import tallybox\ntallybox.tools.call('file')", { tools: queryTools });
  assert.deepEqual(outside.result, [{ n: 3 }]);
});

scenario("a token's job is answered by the server, with its own conversation's tools alone", async () => {
  const page = new Tallybox({ url, key: (await chat.token()).token }).conversation(chat.id);
  const options = { idempotency_key: "from-the-page" };
  const { id } = await page.start("call('double', n=5)", options);
  const inPage = page.exec("call('double', n=5)", options);
  await assert.rejects(tallybox.conversation("another", { tools }).wait(id), TypeError);
  assert.equal(runs.length, 0);
  await chat.wait(id);
  assert.equal((await inPage).result, 10);
});

scenario("a call is not run once its job has been stopped", async () => {
  for await (const { event, data } of chat.stream("call('double', n=1)")) {
    if (event === "tool_call") await tallybox.stop(data.execution_id);
  }
  assert.deepEqual(runs, []);
});

scenario("a signal stops the job, even while a tool hangs", async () => {
  const [controller, called] = [new AbortController(), deferred()];
  const hangs = { run: (_, call) => (called.resolve(call), new Promise(() => {})) };
  const running = chat.exec("call('hangs')", { tools: { hangs }, signal: controller.signal });
  const { id, signal } = await called.promise;
  controller.abort();
  await assert.rejects(running, { name: "AbortError" });
  assert.ok(signal.aborted);
  assert.equal((await tallybox.wait(id.replace(/_1$/, ""))).status, "stopped");
});
