// However a query goes wrong, code is refused instead of getting an older query's rows.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  assertUsable,
  connectWithOldRows,
  deferred,
  loseReply,
  loseRequest,
  notRecorded,
  queries,
  refuse,
  refused,
} from "./support.js";

const ROWS = [{ n: 2 }];
const NEW = { tool_call_id: "new" };

test("a query is pending while it runs, and its rows are then the latest", async () => {
  const { chat, observer } = await connectWithOldRows();
  const rows = [{ day: new Date(0), fee: "1.10" }];
  const stored = await chat.query(
    async () => {
      await refused(observer.exec("data"), "source_pending");
      return { data: rows, partial: true, table_name: "fees", types: { fee: "decimal" } };
    },
    { ...NEW, tool: "fees", arguments: { sql: "SELECT 1" } },
  );
  assert.deepEqual(await queries(observer), ["old: ok", "new: partial"]);
  assert.equal(stored.data, rows);
  const { tool, arguments: shown, declared_types } = (await chat.read()).turns.at(-1).results.at(-1);
  assert.deepEqual([tool, shown, declared_types], ["fees", { sql: "SELECT 1" }, { fee: "decimal" }]);
  assert.match(
    stored.text,
    /^Stored 1 row as the table `fees` \(data_ref: new\)\.\nColumns: day .*\nThe rows are incomplete/,
  );
  assert.doesNotMatch(stored.text, /1\.10/);
});

test("arguments that cannot be sent do not fail the query", async () => {
  const { chat } = await connectWithOldRows();
  assert.equal((await chat.query(() => ROWS, { arguments: { connection: new Map() } })).status, "ok");
});

test("a query with no rows does not revive older ones", async () => {
  const { chat } = await connectWithOldRows();
  assert.equal((await chat.query(() => [])).text, "The query returned no rows.");
  await refused(chat.exec("data"), "source_empty");
});

test("a failure is thrown on, and recorded for everyone", async () => {
  for (const error of [new Error("no such table \ud83d"), { message: "no such table" }, "no such table"]) {
    const { chat, observer } = await connectWithOldRows();
    await assert.rejects(chat.query(() => Promise.reject(error)), (thrown) => thrown === error);
    await assert.rejects(observer.exec("data"), { code: "source_failed", text: /no such table/ });
  }
});

test("what is not plainly rows is a failed query", async () => {
  const results = [undefined, { rows: ROWS }, { data: ROWS, has_more: true }, [{ n: new Set([1]) }], ROWS.values()];
  const rowsAndFields = [ROWS, [{ name: "n" }]];
  const listAsOption = { data: new File(["n\n-999\n"], "n.csv"), options: { null_values: ["-999", "NA"] } };
  for (const result of [...results, rowsAndFields, listAsOption]) {
    const { chat, observer } = await connectWithOldRows();
    await assert.rejects(chat.query(() => result), { name: "EncodingError" });
    await refused(observer.exec("data"), "source_failed");
  }
});

test("a failure that cannot be reported is reported before the next code", async () => {
  const { chat, network, observer } = await connectWithOldRows();
  network.inject("error", loseRequest);
  await chat.addFailure(new Error("timeout"));
  await notRecorded(chat.exec("data"));
  await notRecorded(chat.query(() => assert.fail("the query ran")));
  network.heal();
  await refused(chat.exec("data"), "source_failed");
  await refused(observer.exec("data"), "source_failed");
});

test("a query's own error is thrown even when it cannot be reported", async () => {
  const { chat, network, observer } = await connectWithOldRows();
  network.inject("error", loseRequest);
  await assert.rejects(chat.query(() => Promise.reject(new RangeError())), RangeError);
  await refused(observer.exec("data"), "source_pending");
});

for (const [name, fault] of Object.entries({ lost: loseRequest, refused: refuse(413) })) {
  test(`rows that are ${name} block older ones, until the query runs again`, async () => {
    const { chat, network, observer } = await connectWithOldRows();
    network.inject("ok", fault);
    await notRecorded(chat.query(() => ROWS, NEW));
    await refused(observer.exec("data"), "source_pending");
    await refused(chat.exec("data"), "source_failed");
    network.heal();
    await chat.query(() => ROWS, NEW);
    await assertUsable(chat, "new");
  });

  test(`after a pending mark is ${name}, neither the query nor any code runs`, async () => {
    const { chat, tallybox, network } = await connectWithOldRows();
    network.inject("pending", fault);
    network.inject("error", fault);
    await notRecorded(chat.query(() => assert.fail("the query ran")));
    await notRecorded(tallybox.conversation(chat.id).exec("data"));
    assert.equal(network.count("exec"), 0);
    network.heal();
    await refused(chat.exec("data"), "source_failed");
  });
}

test("rows whose acknowledgement was lost are still used, and the query may run again", async () => {
  for (const runsAgain of [false, true]) {
    const { chat, network } = await connectWithOldRows();
    network.inject("ok", loseReply);
    await notRecorded(chat.query(() => ROWS, NEW));
    network.heal();
    if (runsAgain) await chat.query(() => ROWS, NEW);
    await assertUsable(chat, "new");
    assert.deepEqual(await queries(chat), ["old: ok", "new: ok"]);
  }
});

test("a later query recovers from a lost one", async () => {
  for (const [id, expected] of [["new", ["new: ok"]], ["other", ["new: error", "other: ok"]]]) {
    const { chat, network } = await connectWithOldRows();
    network.inject("pending", loseRequest);
    await notRecorded(chat.query(() => ROWS, NEW));
    network.heal();
    await chat.query(() => ROWS, { tool_call_id: id });
    assert.deepEqual(await queries(chat), ["old: ok", ...expected]);
  }
});

test("a reused id does not revive that query's rows", async () => {
  const { chat } = await connectWithOldRows();
  await notRecorded(chat.query(() => assert.fail("the query ran"), { tool_call_id: "old" }));
  await refused(chat.exec("data"), "source_failed");
});

test("adding a result again is accepted only if it is equal", async () => {
  const { chat } = await connectWithOldRows();
  await chat.addResult([{ n: 1 }], { tool_call_id: "old" });
  await assertUsable(chat, "old");
  await notRecorded(chat.addResult(ROWS, { tool_call_id: "old" }));
  await refused(chat.exec("data"), "source_failed");
});

test("queries that start together keep their order, and code that starts with them is refused", async () => {
  const { chat, network } = await connectWithOldRows();
  const held = network.hold("pending");
  const second = deferred();
  const both = Promise.all([
    chat.query(() => second.promise.then(() => ROWS), { tool_call_id: "first" }),
    chat.query(() => (second.resolve(), ROWS), { tool_call_id: "second" }),
  ]);
  await notRecorded(chat.exec("data"));
  await chat.read();
  held.release();
  await both;
  assert.deepEqual(await queries(chat), ["old: ok", "first: ok", "second: ok"]);
});

test("a failure that is added last is the latest query", async () => {
  const { chat, observer } = await connectWithOldRows();
  await Promise.all([chat.addResult(ROWS, NEW), chat.addFailure("timeout", { tool_call_id: "failed" })]);
  assert.deepEqual(await queries(chat), ["old: ok", "new: ok", "failed: error"]);

  await chat.addResult(ROWS);
  await chat.addFailure("timeout", { tool_call_id: "failed" });
  await refused(observer.exec("data"), "source_failed");

  await chat.addResult(ROWS);
  await chat.addFailure("timeout", { tool_call_id: "old" });
  await assert.rejects(observer.exec("data"), { code: "source_failed", text: /timeout/ });
});

test("a slow query does not land in the next turn", async () => {
  const { chat, tallybox, observer } = await connectWithOldRows();
  const unpinned = tallybox.conversation(chat.id);
  await notRecorded(unpinned.query(() => observer.startTurn().then(() => ROWS)));
  await refused(unpinned.exec("data"), "no_source");
});
