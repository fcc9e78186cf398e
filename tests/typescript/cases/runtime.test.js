// What depends on the runtime's own fetch, streams and Blob.

import assert from "node:assert/strict";
import { test } from "node:test";
import { parseJson, Tallybox } from "tallybox-client";
import { collect, connect, key, refused, url } from "./support.js";

const BIG = 2n ** 80n + 1n;

test("rows, a file and large integers go in, and events, a file and large integers come out", async () => {
  const tallybox = new Tallybox({ url, key });
  const chat = tallybox.conversation("a/b ?#é" + crypto.randomUUID());
  await chat.startTurn("What is the id?");
  await chat.query(async () => [{ id: BIG }]);
  const staged = await chat.upload("in.bin", new Uint8Array([0, 255, 7]));
  const code = `
import tallybox
print("naïve 🙂")
tallybox.progress("half", 0.5)
open("out.bin", "wb").write(open("in.bin", "rb").read()[::-1])
[data[0]["id"] + step, type(rough).__name__, 1e20]`;
  const options = { files: [staged.id], variables: { step: BIG, rough: 1e20 }, seed: 2n ** 63n - 1n };

  const events = await collect(chat.stream(code, options));

  const of = (kind) => events.filter(({ event }) => event === kind).map(({ data }) => data);
  const execution = events.at(-1).data;
  assert.deepEqual(events[0], { event: "started", data: { id: execution.id } });
  assert.equal(of("stdout").map(({ text }) => text).join(""), "naïve 🙂\n");
  assert.deepEqual(of("progress"), [{ message: "half", fraction: 0.5 }]);
  assert.deepEqual([execution.result, execution.seed], [[2n * BIG, "float", 1e20], options.seed]);
  assert.deepEqual(parseJson(await (await tallybox.output(execution.id, "result")).text()), execution.result);
  const [file] = execution.files;
  assert.deepEqual([...new Uint8Array(await (await tallybox.download(file)).arrayBuffer())], [7, 255, 0]);
  await assert.rejects(tallybox.download({ ...file, sha256: staged.sha256 }), { name: "TransportError" });
});

test("leaving a stream stops its job", async () => {
  const { tallybox } = connect();
  let id;
  for await (const { event, data } of tallybox.stream("import time\nprint('up')\ntime.sleep(60)")) {
    if (event === "started") id = data.id;
    if (event === "stdout") break;
  }
  assert.equal((await tallybox.wait(id)).status, "stopped");
});

test("a file of rows is read by its name or its type, with its options", async () => {
  const { chat } = connect();
  const file = new File(["zip;kg\n01234;70,5\n"], "WEIGHTS.CSV", { type: "application/vnd.ms-excel" });
  const named = await chat.addResult({
    data: file,
    table_name: "weights",
    partial: true,
    options: { decimal: "comma" },
  });
  const typed = await chat.addResult({ data: new Blob(["n\n1\n2\n"], { type: "text/csv" }), types: { n: "text" } });
  assert.deepEqual([named.table_name, named.status, named.row_count], ["weights", "partial", 1]);
  assert.deepEqual(typed.columns, [{ name: "n", type: "text" }]);
  await assert.rejects(chat.addResult(new Blob(["n\n1\n"])), { name: "EncodingError" });
  await refused(chat.exec("data"), "source_failed");
});
