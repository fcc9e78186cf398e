// Retries, timeouts, and replies that are not what they should be.

import assert from "node:assert/strict";
import { test } from "node:test";
import { collect, connect, key, loseReply, loseRequest, queries, refuse, refused } from "./support.js";

const STARTED = 'event: started\ndata: {"id":"ex_1"}\n\n';
const FINISHED = 'event: finished\ndata: {"id":"ex_1"}\n\n';
const never = () => new Promise(() => {});

/** A reply that arrives a byte at a time. */
function trickle(text, { close = true } = {}) {
  const start = (stream) => {
    for (const byte of new TextEncoder().encode(text)) stream.enqueue(Uint8Array.of(byte));
    if (close) stream.close();
  };
  return () => new Response(new ReadableStream({ start }));
}

test("lost replies duplicate neither a turn, a result nor a run", async () => {
  const { chat, tallybox, network } = connect();
  for (const kind of ["turns", "pending", "ok", "exec"]) network.inject(kind, loseReply, 1);
  await chat.startTurn();
  await chat.query(() => [{ n: 7 }], { tool_call_id: "q" });
  const execution = await chat.exec("data[0]['n']");
  assert.deepEqual([execution.result, network.count("exec")], [7, 2]);
  assert.deepEqual(await queries(chat), ["q: ok"]);
  assert.equal((await chat.read()).turns.length, 1);
  assert.deepEqual(await collect(tallybox.executions({ conversation_id: chat.id })), [execution]);
});

test("a passing fault is retried", async () => {
  for (
    const fault of [loseRequest, refuse(502), refuse(429, "overloaded"), refuse(503, "store_unavailable"), trickle("{")]
  ) {
    const { chat, network } = connect();
    network.inject("turns", fault, 3);
    assert.equal(await chat.startTurn(), (await chat.read()).current_turn);
  }
});

test("retries are bounded, and end in the refusal", async () => {
  for (
    const [status, code, tries, headers] of [
      [503, "executor_unavailable", 4],
      [504, undefined, 4],
      [500, "internal_error", 1],
      [302, undefined, 1, { Location: "/sign-in" }],
      [429, "overloaded", 1, { "Retry-After": "31" }],
      [429, "overloaded", 1, { "Retry-After": new Date(Date.now() + 3_600_000).toUTCString() }],
    ]
  ) {
    const { tallybox, network } = connect();
    network.inject("exec", refuse(status, code, headers));
    await assert.rejects(tallybox.exec("1"), { name: "ServiceError", status, code });
    assert.equal(network.count("exec"), tries);
  }
});

test("what cannot be repeated is sent again only if it had no effect", async () => {
  const unreachable = () => Promise.reject(new TypeError("fetch failed", { cause: { code: "ECONNREFUSED" } }));
  for (const [fault, tries] of [[loseRequest, 1], [refuse(502), 1], [refuse(429, "overloaded"), 4], [unreachable, 4]]) {
    const { chat, tallybox, network } = connect();
    const calls = {
      files: () => chat.upload("a.txt", "a"),
      exec: () => collect(chat.stream("1")),
      answers: () => chat.checkAnswer("1"),
      notebooks: () => tallybox.createNotebook(),
      replay: () => tallybox.replay("ex_1"),
    };
    for (const [kind, call] of Object.entries(calls)) {
      network.inject(kind, fault);
      await assert.rejects(call());
      assert.equal(network.count(kind), tries, kind);
    }
  }
});

test("a pause lasts as long as Retry-After asks, and a signal ends it", async () => {
  const { tallybox, network } = connect();
  network.inject("exec", refuse(429, "overloaded", { "Retry-After": "20" }));
  await assert.rejects(tallybox.exec("1", { signal: AbortSignal.timeout(100) }), { name: "TimeoutError" });
  assert.equal(network.count("exec"), 1);
});

test("silence is a TransportError, before a reply or within a stream", async () => {
  const { chat, network } = connect({ timeoutMs: 5, longTimeoutMs: 5 });
  network.inject("turns", never);
  await assert.rejects(chat.startTurn(), { name: "TransportError", message: /5 ms/ });
  const other = connect({ longTimeoutMs: 20 });
  other.network.inject("exec", trickle(STARTED, { close: false }));
  await assert.rejects(collect(other.tallybox.stream("1")), { name: "TransportError", message: /20 ms/ });
});

test("events are read however they are cut", async () => {
  const { tallybox, network } = connect();
  network.inject("exec", trickle(`: ping\n\nevent: stdout\r\ndata: {"text":\r\ndata: "é🙂"}\r\n\r\n${FINISHED}`));
  assert.deepEqual(await collect(tallybox.stream("1")), [
    { event: "stdout", data: { text: "é🙂" } },
    { event: "finished", data: { id: "ex_1" } },
  ]);
});

test("a stream that breaks or reports an error throws, and its code is not run again", async () => {
  const problem = 'event: error\ndata: {"status":503,"code":"executor_unavailable","detail":"gone"}\n\n';
  for (const [rest, name] of [["", "TransportError"], [problem, "ServiceError"]]) {
    const { tallybox, network } = connect();
    network.inject("exec", trickle(STARTED + rest));
    await assert.rejects(collect(tallybox.stream("1")), { name });
    assert.equal(network.count("exec"), 1);
  }
});

test("a wait outlasts a broken connection", async () => {
  const { tallybox, network } = connect();
  network.inject("events", trickle(STARTED), 1);
  network.inject("events", trickle(STARTED + FINISHED), 1);
  assert.deepEqual(await tallybox.wait("ex_1"), { id: "ex_1" });
});

test("a key can come from a function, which is asked each time", async () => {
  const keys = ["expired", key];
  const { chat } = connect({ key: async () => keys.shift() });
  await refused(chat.startTurn(), "unauthorized");
  assert.equal(await chat.startTurn(), chat.turnId);
});

test("a timeout of Infinity waits for the reply", async () => {
  const { chat, network } = connect({ timeoutMs: Infinity, retry: { attempts: 1 } });
  network.inject("turns", (send) => new Promise((resolve) => setTimeout(resolve, 20)).then(send));
  await chat.startTurn();
});
