// Taking in a dropped file: it is staged as it is, and its rows become the query result of a new conversation.

import { remember, source, write } from "./editor.js";
import { announce, busy, load, post } from "./requests.js";

const byId = (id) => document.getElementById(id);

const STARTER = 'import tallybox\n\nprint(len(data), "rows")\ntallybox.table(data[:20], "first rows")\n';
const MEDIA_TYPES = new Map([
  ["csv", "text/csv"],
  ["txt", "text/csv"],
  ["tsv", "text/tab-separated-values"],
  ["jsonl", "application/x-ndjson"],
  ["ndjson", "application/x-ndjson"],
  ["xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"],
  ["parquet", "application/vnd.apache.parquet"],
  ["arrow", "application/vnd.apache.arrow.file"],
  ["feather", "application/vnd.apache.arrow.file"],
  ["arrows", "application/vnd.apache.arrow.stream"],
  ["json", "application/json"],
]);

/** The body that stores a file's rows. JSON is parsed only to see its shape: its text is sent, with every digit. */
async function rowsOf(file, mediaType) {
  if (!mediaType) throw new Error("Only CSV, TSV, JSON, JSON Lines, xlsx, Parquet and Arrow files are read as rows.");
  if (mediaType !== "application/json") return file;
  const text = await file.text();
  let value;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new Error(`The file is not valid JSON: ${error.message}`);
  }
  if (!Array.isArray(value)) throw new Error("Only a JSON list is read as rows.");
  return `{"data":${text}}`;
}

let current = null;

async function stage(file) {
  if (file.size > byId("file").dataset.limit) throw new Error(`${file.name} is larger than a job can be given.`);
  const conversation = `playground-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
  // In the workspace, that name is taken by the rows.
  const name = file.name === "data.json" ? "uploaded.json" : file.name;
  const { id } = await post(`/v1/files?${new URLSearchParams({ name, conversation_id: conversation })}`, file);
  current = { file, conversation, id };
  byId("reading").reset();
}

async function read() {
  const { file, conversation, id } = current;
  const mediaType = MEDIA_TYPES.get(file.name.split(".").at(-1).toLowerCase());
  const query = new URLSearchParams(byId("reading").elements.options.value.trim());
  query.set("tool", "upload");
  query.set("tool_call_id", "file");
  let notes;
  await post(`/v1/conversations/${conversation}/turns`, JSON.stringify({ question: `Playground: ${file.name}` }));
  try {
    const body = await rowsOf(file, mediaType);
    notes = (await post(`/v1/conversations/${conversation}/results?${query}`, body, { "Content-Type": mediaType }))
      .warnings;
  } catch (error) {
    notes = [error.message];
  }
  const address = `/playground?${new URLSearchParams({ conversation, file: id })}`;
  byId("dataset").replaceWith((await load(address)).getElementById("dataset"));
  remember({}, address);
  document.dispatchEvent(new Event("rowschanged"));

  const isNews = (note) => !byId("dataset").textContent.includes(note.replaceAll("`", ""));
  const items = notes.filter(isNews).map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  byId("assumed").replaceChildren(...items);
  byId("assumed").hidden = !items.length;
  byId("reading").hidden = !notes.length || !mediaType || mediaType === "application/json";
  if (!source.value.trim() && "hasRows" in byId("dataset").dataset) write(STARTER);
  announce(byId("dataset").querySelector("p, .notice").textContent);
}

/** Settles once every file that was dropped has been taken in. */
export let arriving = Promise.resolve();

/** Files take turns, so that the last one dropped is the one that stays. */
function takeIn(work) {
  arriving = arriving.then(() => busy(byId("drop"), work));
}

export function offerFiles() {
  const drop = byId("drop");
  const take = (file) => file && takeIn(() => stage(file).then(read));
  byId("file").addEventListener("change", ({ target }) => {
    take(target.files[0]);
    target.value = "";
  });
  for (const name of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      drop.classList.toggle("over", name === "dragover");
      if (name === "drop") take(event.dataTransfer.files[0]);
    });
  }
  byId("reading").addEventListener("submit", (event) => {
    event.preventDefault();
    takeIn(read);
  });
  byId("example").addEventListener("click", ({ target }) =>
    takeIn(async () => {
      const csv = await (await fetch(target.dataset.file)).blob();
      write(target.dataset.code);
      await stage(new File([csv], "sleep.csv")).then(read);
    }),
  );
}
