import assert from "node:assert/strict";
import { test } from "node:test";
import { collect, connect, connectWithOldRows, refused } from "./support.js";

test("a notebook keeps variables and files from cell to cell", async () => {
  const { tallybox } = connect();
  const notebook = await tallybox.createNotebook({ env: { UNIT: "kg" } });
  await notebook.exec("total = 3");
  assert.equal((await notebook.exec("total * 2")).result, 6);

  await notebook.writeFile("lib/a #1.py", "def double(n):\n    return 2 * n\n");
  const called = await notebook.exec({ script_path: "lib/a #1.py", function_name: "double", args: { n: 2n ** 64n } });
  assert.equal(called.result, 2n ** 65n);
  const command = await notebook.start({ command: "echo $UNIT > unit.txt" });
  assert.equal((await notebook.wait(command.id)).status, "succeeded");
  assert.equal(await (await notebook.readFile("/workspace/unit.txt")).text(), "kg\n");
  await notebook.deleteFile("lib/a #1.py");
  assert.deepEqual((await notebook.files()).map(({ path }) => path), ["unit.txt"]);
  await assert.rejects(notebook.deleteFile("../../files"), TypeError);

  const statuses = [];
  for await (const { event, data } of notebook.stream("import time\nprint('up')\ntime.sleep(60)")) {
    if (event === "stdout" && data.text.includes("up")) await notebook.interrupt();
    if (event === "finished") statuses.push(data.status);
  }
  assert.deepEqual(statuses, ["stopped"]);

  assert.deepEqual((await collect(notebook.cells())).map((cell) => cell.notebook.cell), [1, 2, 3, 4, 5]);
  assert.equal(JSON.parse(await (await notebook.ipynb()).text()).nbformat, 4);
  assert.equal(await (await notebook.package()).slice(0, 2).text(), "PK");
  assert.equal((await notebook.restart()).is_live, false);
  await notebook.delete();
  await notebook.delete();
  await refused(notebook.read(), "not_found");
});

test("a conversation has one notebook of its own, which follows its turns", async () => {
  const { chat, tallybox } = await connectWithOldRows();
  const own = await chat.notebook();
  const other = await tallybox.createNotebook({ conversation_id: chat.id });
  assert.equal((await chat.notebook()).id, own.id);
  const listed = await collect(tallybox.notebooks({ conversation_id: chat.id, limit: 1 }));
  assert.deepEqual(listed.map(({ id }) => id), [other.id, own.id]);
  await chat.startTurn();
  await chat.addFailure("timeout");
  await refused(own.exec("data"), "source_failed");
});

test("content that is neither text nor bytes is refused, not stored as its string", async () => {
  const { tallybox } = connect();
  const notebook = await tallybox.createNotebook();
  for (const content of [undefined, { n: 1 }, Promise.resolve("text"), new Blob(["text"]).stream()]) {
    await assert.rejects(notebook.writeFile("a.txt", content), { name: "EncodingError" });
    await assert.rejects(tallybox.upload("a.txt", content), { name: "EncodingError" });
  }
  for (const content of ["ab", new File(["ab"], "a.txt"), new ArrayBuffer(2), new DataView(new ArrayBuffer(2))]) {
    assert.equal((await tallybox.upload("a.txt", content)).bytes, 2);
  }
  await notebook.delete();
});
