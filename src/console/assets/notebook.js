// A notebook's page: running the editor's code as its next cell.

import { numberLines, remember, source } from "./editor.js";
import { refresh } from "./live.js";
import { busy, post } from "./requests.js";

async function addCell() {
  const notebook_id = document.getElementById("next-cell").dataset.notebook;
  const request = { notebook_id, code: source.value, labels: { via: "console" } };
  await post("/v1/exec", JSON.stringify(request), { Prefer: "respond-async" });
  // Whatever was typed meanwhile stays.
  if (source.value === request.code) source.value = "";
  numberLines();
  remember({ code: source.value });
  await refresh();
  document.querySelector("#cells > .cell:last-child")?.scrollIntoView({ block: "nearest" });
}

source.form.addEventListener("submit", (event) => {
  event.preventDefault();
  busy(document.getElementById("run"), addCell);
});
