// The code editor: a text area with line numbers, indentation and a key that runs it.

export const source = document.getElementById("source");
const gutter = document.getElementById("gutter");

/** Keeps `state` with this entry of the tab's history, so that Back and Reload lose nothing. */
export const remember = (state, address) => history.replaceState({ ...history.state, ...state }, "", address);

/** Numbers the lines, and marks the one that is `failing`. */
export function numberLines(failing) {
  const numbers = source.value.split("\n").map((_, index) => `${index + 1}\n`);
  if (failing <= numbers.length) {
    const mark = Object.assign(document.createElement("mark"), {
      id: "failing-line",
      textContent: numbers[failing - 1],
    });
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
    source.form.requestSubmit();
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

/** Replaces the code, in a way that Undo takes back. */
export function write(code) {
  source.focus({ preventScroll: true });
  source.select();
  type(code);
  source.setSelectionRange(0, 0);
  remember({ code });
}

source.value = history.state?.code ?? source.value;
numberLines();
