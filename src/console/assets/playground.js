// The playground and the edit page: running the editor's code, and showing what comes of it.

import { numberLines, remember, source } from "./editor.js";
import { empty, refresh } from "./live.js";
import { busy, complain, post } from "./requests.js";
import { arriving, offerFiles } from "./upload.js";

const byId = (id) => document.getElementById(id);

/** The code that the pane is about. */
let lastRun = null;

async function run() {
  await arriving;
  const code = source.value;
  const { environment, profile, timeout_seconds } = Object.fromEntries(new FormData(source.form));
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
    lastRun = code;
    remember({ code, pane: `/executions/${encodeURIComponent(id)}/outcome` });
  } catch (error) {
    clearPane();
    throw error;
  }
  await refresh(history.state.pane);
  const { top } = byId("pane").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) byId("pane").scrollIntoView();
}

/** An earlier answer must not stand beside other rows, or beside a refusal. */
function clearPane() {
  empty(byId("pane"));
  numberLines();
  remember({ pane: null });
}

source.form.addEventListener("submit", (event) => {
  event.preventDefault();
  busy(byId("run"), run);
});
document.addEventListener("rowschanged", clearPane);
document.addEventListener("refreshed", () => {
  if (source.value === lastRun) numberLines(document.querySelector("[data-line]")?.dataset.line);
});

if (byId("drop")) offerFiles();
if (history.state?.pane) refresh(history.state.pane).catch((error) => complain(error.message));
