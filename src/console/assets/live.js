// Keeping a page up to date: following a job's output, and replacing regions with their latest rendering.

import { announce, complain, load } from "./requests.js";

const WATCH_MS = 4000;
/** The live view keeps this much of the end. The stored output has the rest. */
const LIVE_CHARACTERS = 100_000;
const LIVE_PIECES = 2000;

const regions = () => [...document.querySelectorAll("[data-region]:not(:has([data-region]))")];

/** Each region as it was last rendered, so that an unchanged one keeps its open tabs and scroll positions. */
const rendered = new Map(regions().map((region) => [region.id, region.outerHTML]));
let latestRefresh = 0;
let followed = null;

/** Replaces the regions that `path` now renders differently, except those that `spare` picks. */
export async function refresh(path, spare = () => false) {
  const turn = ++latestRefresh;
  const page = await load(path ?? document.querySelector("[data-source]")?.dataset.source ?? location.href);
  if (turn !== latestRefresh) return;
  for (const region of regions()) {
    const fresh = page.getElementById(region.id);
    if (!fresh || fresh.outerHTML === rendered.get(region.id) || spare(region)) continue;
    rendered.set(region.id, fresh.outerHTML);
    const hadFocus = region.contains(document.activeElement);
    region.replaceWith(fresh);
    if (hadFocus) Object.assign(fresh, { tabIndex: -1 }).focus({ preventScroll: true });
  }
  follow();
  document.dispatchEvent(new Event("refreshed"));
}

/** Empties a region, and disowns whatever was on its way to it. */
export function empty(region) {
  latestRefresh++;
  rendered.delete(region.id);
  region.replaceChildren();
  delete region.dataset.source;
  follow();
}

/** Follows the job whose live output is on the page, if there is one. */
export function follow() {
  const card = document.querySelector("[data-follow]");
  if (followed?.card === card) return;
  followed?.events.close();
  followed = card && { card, events: new EventSource(card.dataset.follow) };
  if (!card) return;

  const { events } = followed;
  const on = (name, handle) => events.addEventListener(name, (event) => handle(JSON.parse(event.data ?? "null")));
  const update = () => refresh().catch((error) => complain(error.message));
  const terminal = new Terminal(card.querySelector("pre"));
  // Every connection, a resumed one too, gets the events from the start.
  on("open", () => terminal.clear());
  on("started", () => card.dataset.status === "Queued" && update());
  on("stdout", ({ text }) => terminal.print(text, "stdout"));
  on("stderr", ({ text }) => terminal.print(text, "stderr"));
  on("progress", ({ message, fraction }) => {
    if (message !== null) card.querySelector(".doing").textContent = message;
    if (fraction !== null) card.querySelector("progress").value = fraction;
  });
  // A new rendering connects again, and is then told of the same calls.
  on("tool_call", ({ more }) => more === 0 && card.dataset.status !== "Waiting" && update());
  on("finished", ({ status }) => {
    events.close();
    announce(`The execution ${status === "stopped" ? "was stopped" : status}.`);
    update();
  });
  on("error", (problem) => {
    if (problem) events.close();
    if (events.readyState === EventSource.CLOSED) complain(problem?.detail ?? "Live output was lost. Reload the page.");
  });
}

/** Shows the end of a job's output, and keeps to its last line unless the reader has scrolled away. */
class Terminal {
  length = 0;
  frame = 0;

  constructor(screen) {
    this.screen = screen;
  }

  clear() {
    this.screen.replaceChildren();
    this.length = 0;
  }

  print(text, stream) {
    const { screen } = this;
    if (!this.frame) {
      const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 24;
      this.frame = requestAnimationFrame(() => {
        this.frame = 0;
        if (atEnd) screen.scrollTop = screen.scrollHeight;
      });
    }
    screen.append(Object.assign(document.createElement("span"), { className: stream, textContent: text }));
    this.length += text.length;
    while (this.length > LIVE_CHARACTERS || screen.childElementCount > LIVE_PIECES) {
      this.length -= screen.firstChild.textContent.length;
      screen.firstChild.remove();
      screen.classList.add("cut");
    }
  }
}

/** Brings new runs into a list while it is in view, but never from under the keyboard or a selection. */
export function watch() {
  if (!document.querySelector("[data-watch]")) return;
  const inUse = (region) =>
    region.querySelector(":focus-visible") ||
    (!getSelection().isCollapsed && getSelection().containsNode(region, true));
  setTimeout(async () => {
    // A failure needs no message: the next round tries again.
    if (!document.hidden) await refresh(location.href, inUse).catch(() => {});
    watch();
  }, WATCH_MS);
}
