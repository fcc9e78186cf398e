// A turn that did not start must not leave the previous turn's rows in use.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  assertUsable,
  connect,
  connectWithOldRows,
  loseReply,
  loseRequest,
  notRecorded,
  refuse,
  refused,
} from "./support.js";

async function afterLostStart(fault = loseRequest) {
  const connection = await connectWithOldRows();
  const firstTurn = connection.chat.turnId;
  connection.network.inject("turns", fault);
  await assert.rejects(connection.chat.startTurn("Second question"));
  connection.network.heal();
  return { ...connection, firstTurn };
}

test("a repair keeps the rows, and a new turn hides them", async () => {
  const { chat, tallybox } = await connectWithOldRows();
  const pinned = tallybox.conversation(chat.id, { turn_id: chat.turnId });
  await chat.repair();
  await assertUsable(pinned, "old");
  await chat.startTurn("Cut inside \ud83d");
  await refused(chat.exec("data"), "no_source");
  await refused(pinned.exec("data"), "stale_turn");
  assert.equal((await chat.read()).turns.at(-1).question, "Cut inside \ufffd");
});

for (const [name, fault] of Object.entries({ lost: loseRequest, "refused by a proxy": refuse(502) })) {
  test(`every way to run code knows of a start that was ${name}`, async () => {
    const { chat, tallybox, firstTurn } = await afterLostStart(fault);
    const notebook = await tallybox.notebook((await chat.notebook()).id);
    for (const runner of [chat, tallybox.conversation(chat.id), notebook]) {
      await refused(runner.exec("data"), "stale_turn");
      await refused(runner.exec("data", { turn_id: firstTurn }), "stale_turn");
      await refused(runner.stream("data").next(), "stale_turn");
    }
    await refused(chat.checkAnswer("It is 1."), "stale_turn");
    await assert.rejects(tallybox.exec("data", { conversation_id: chat.id }), TypeError);
    await assert.rejects(tallybox.exec("data", { notebook_id: notebook.id }), TypeError);
  });
}

test("a start with a bad argument counts as failed", async () => {
  for (const badArguments of [[new Map()], ["Why?", { id: "x".repeat(5000) }]]) {
    const { chat, tallybox } = await connectWithOldRows();
    await assert.rejects(chat.startTurn(...badArguments));
    await assert.rejects(tallybox.conversation(chat.id).exec("data"), ({ code }) => /stale_turn|no_source/.test(code));
  }
});

test("code is refused while a start is on its way", async () => {
  const { chat, tallybox, network } = await connectWithOldRows();
  const held = network.hold("turns");
  const starting = chat.startTurn("Second question");
  await refused(tallybox.conversation(chat.id).exec("data"), "stale_turn");
  held.release();
  assert.equal(await starting, (await chat.read()).current_turn);
});

test("a query after a lost start does not run, and hides the old rows from other processes", async () => {
  const { chat, observer } = await afterLostStart();
  await notRecorded(chat.query(() => assert.fail("the query ran")));
  await refused(observer.exec("data"), "no_source");
});

test("a turn whose reply was lost is used, and exists once", async () => {
  const { chat } = await afterLostStart(loseReply);
  await chat.addResult([{ n: 2 }], { tool_call_id: "new" });
  await assertUsable(chat, "new");
  assert.equal((await chat.read()).turns.length, 2);
});

test("a new turn or an erasure clears the way", async () => {
  for (const wayOut of ["startTurn", "erase"]) {
    const { chat } = await afterLostStart();
    await chat[wayOut]();
    await chat.addResult([{ n: 2 }], { tool_call_id: "new" });
    await assertUsable(chat, "new");
  }
});

test("a turn that another process starts clears the way, and is not ended", async () => {
  const { chat, tallybox, network, observer } = await afterLostStart();
  network.inject("pending", loseRequest);
  await notRecorded(chat.addResult([{ n: 2 }]));
  await observer.startTurn();
  await observer.addResult([{ n: 3 }], { tool_call_id: "theirs" });
  await assertUsable(tallybox.conversation(chat.id), "theirs");
});

test("repeating the previous turn's start does not clear the way", async () => {
  const { chat, firstTurn } = await afterLostStart();
  await chat.startTurn("First question", { id: firstTurn });
  await refused(chat.exec("data"), "stale_turn");
});

for (
  const [name, times, fail] of [
    ["start", 10_000, (chat) => chat.startTurn(new Map())],
    ["query", 1000, (chat) => chat.addResult([{ n: 2 }])],
  ]
) {
  test(`a failed ${name} still blocks after ${times} others have pushed it out of memory`, async () => {
    const { chat, tallybox, network } = await connectWithOldRows({ retry: { attempts: 1 } });
    network.inject("pending", loseRequest);
    await assert.rejects(fail(chat));
    for (let other = 0; other < times; other++) await fail(tallybox.conversation(`other-${other}`)).catch(() => {});
    network.heal();
    await refused(tallybox.conversation(chat.id).exec("data"), "stale_turn");
    await chat.startTurn();
    await refused(chat.exec("data"), "no_source");
  });
}

test("an id cannot change the route", async () => {
  const { tallybox, network } = connect();
  for (const id of ["", ".", ".."]) await assert.rejects(tallybox.conversation(id).startTurn(), TypeError);
  assert.equal(network.count("turns"), 0);
});
