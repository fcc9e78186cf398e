// The playground and the edit page: taking in a file, the editor's keys, and running the code.

import { refresh } from "./live.js";
import { announce, busy, complain, load, post } from "./requests.js";

const byId = (id) => document.getElementById(id);
const [editor, source, gutter] = ["editor", "source", "gutter"].map(byId);

const STARTER = 'import tallybox\n\nprint(len(data), "rows")\ntallybox.table(data[:20], "first rows")\n';
const MEDIA_TYPES = new Map([
  ["csv", "text/csv"],
  ["txt", "text/csv"],
  ["tsv", "text/tab-separated-values"],
  ["jsonl", "application/x-ndjson"],
  ["ndjson", "application/x-ndjson"],
  ["xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"],
  ["json", "application/json"],
]);

/** Kept with this entry of the tab's history, so that Back and Reload lose nothing. */
const remember = (state, address) => history.replaceState({ ...history.state, ...state }, "", address);

// The editor

function numberLines(failing) {
  const numbers = source.value.split("\n").map((_, index) => `${index + 1}\n`);
  if (failing <= numbers.length) {
    const mark = Object.assign(document.createElement("mark"), { id: "failing-line", textContent: numbers[failing - 1] });
    gutter.replaceChildren(numbers.slice(0, failing - 1).join(""), mark, numbers.slice(failing).join(""));
  } else {
    gutter.textContent = numbers.join("");
  }
}

/** As if typed, so that Undo works. */
const type = (text) => document.execCommand(text ? "insertText" : "delete", false, text);
const lineStart = () => source.value.slice(0, source.selectionStart).lastIndexOf("\n") + 1;

function indent(outwards) {
  if (!outwards && source.selectionStart === source.selectionEnd) return type("    ");
  const [start, wasCaret] = [lineStart(), source.selectionStart === source.selectionEnd];
  const lines = source.value.slice(start, source.selectionEnd);
  const moved = outwards ? lines.replace(/^ {1,4}/gm, "") : lines.replace(/^(?=.)/gm, "    ");
  if (moved === lines) return;
  source.selectionStart = start;
  type(moved);
  if (!wasCaret) source.selectionStart = start;
}

let tabIsFree = false;
source.addEventListener("keydown", (event) => {
  if (event.isComposing || event.key === "Shift") return;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    editor.requestSubmit();
  } else if (event.key === "Enter") {
    event.preventDefault();
    const line = source.value.slice(lineStart(), source.selectionStart);
    type(`\n${line.match(/^[ \t]*/)[0]}${/^[^#]*:\s*$/.test(line) ? "    " : ""}`);
  } else if (event.key === "Tab" && !tabIsFree) {
    event.preventDefault();
    indent(event.shiftKey);
  }
  tabIsFree = event.key === "Escape";
});
// Someone who is only tabbing through the page passes on.
source.addEventListener("focus", () => (tabIsFree = true));
source.addEventListener("click", () => (tabIsFree = false));
source.addEventListener("input", () => numberLines());
source.addEventListener("change", () => remember({ code: source.value }));

function write(code) {
  source.value = code;
  numberLines();
  remember({ code });
}

// Running

/** The file that is being taken in, which a run waits for. */
let arriving = Promise.resolve();
let lastRun = null;

async function run() {
  await arriving;
  const { code, environment, profile, timeout_seconds } = Object.fromEntries(new FormData(editor));
  const request = {
    ...JSON.parse(byId("dataset").dataset.request),
    code,
    environment: environment || null,
    profile: profile || null,
    timeout_seconds: timeout_seconds ? Number(timeout_seconds) : null,
    labels: { via: "console" },
  };
  try {
    const { id } = await post("/v1/exec", JSON.stringify(request), { Prefer: "respond-async" });
    lastRun = source.value;
    remember({ code, pane: `/executions/${encodeURIComponent(id)}/outcome` });
  } catch (error) {
    clearPane();
    throw error;
  }
  await refresh(history.state.pane);
  if (byId("pane").getBoundingClientRect().top > innerHeight / 2) byId("pane").scrollIntoView();
}

/** An earlier answer must not stand beside other rows, or beside a refusal. */
function clearPane() {
  byId("pane").hidden = true;
  remember({ pane: null });
}

editor.addEventListener("submit", (event) => {
  event.preventDefault();
  busy(byId("run"), run);
});
document.addEventListener("refreshed", () => {
  if (source.value === lastRun) numberLines(document.querySelector("[data-line]")?.dataset.line);
});

// Taking in a file

/** The body that stores a file's rows. JSON is parsed only to see its shape: its text is sent, with every digit. */
async function rowsOf(file, mediaType) {
  if (!mediaType) throw new Error("Only CSV, TSV, JSON, JSON Lines and xlsx files are read as rows.");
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
  const conversation = `playground-${crypto.getRandomValues(new Uint32Array(2)).reduce((id, n) => id + n.toString(36), "")}`;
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
    notes = (await post(`/v1/conversations/${conversation}/results?${query}`, body, { "Content-Type": mediaType })).warnings;
  } catch (error) {
    notes = [error.message];
  }
  const address = `/playground?${new URLSearchParams({ conversation, file: id })}`;
  byId("dataset").replaceWith((await load(address)).getElementById("dataset"));
  remember({}, address);
  clearPane();

  const isNews = (note) => !byId("dataset").textContent.includes(note.replaceAll("`", ""));
  const items = notes.filter(isNews).map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  byId("assumed").replaceChildren(...items);
  byId("assumed").hidden = !items.length;
  byId("reading").hidden = !notes.length || !mediaType || mediaType === "application/json";
  if (!source.value.trim() && "hasRows" in byId("dataset").dataset) write(STARTER);
  announce(byId("dataset").querySelector("p, .notice").textContent);
}

/** Files take turns, so that the last one dropped is the one that stays. */
function takeIn(work) {
  arriving = arriving.then(() => busy(byId("drop"), work));
}

function offerFiles() {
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
      source.select();
      source.focus({ preventScroll: true });
      type(target.dataset.code);
      source.setSelectionRange(0, 0);
      await stage(new File([csv], "sleep.csv")).then(read);
    }),
  );
}

if (byId("drop")) offerFiles();
write(history.state?.code ?? source.value);
if (history.state?.pane) refresh(history.state.pane).catch((error) => complain(error.message));
