// The buttons and tabs of every page. Handlers sit on the document, because regions of the page get replaced.

import { follow, refresh, watch } from "./live.js";
import { announce, busy, complain, post } from "./requests.js";

const element = (name, textContent) => Object.assign(document.createElement(name), { textContent });

async function copy(button) {
  await navigator.clipboard.writeText(button.dataset.copy);
  announce("Copied.");
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), 1500);
}

async function stop(button) {
  await post(button.dataset.stop);
  await refresh();
}

function showVerdict(verdict) {
  const notices = [...document.querySelectorAll("[data-verdict]")];
  for (const notice of notices) notice.hidden = notice.dataset.verdict !== verdict;
  return notices.find((notice) => !notice.hidden);
}

async function replay(button) {
  showVerdict("running");
  const { verdict, differences, execution } = await post(button.dataset.replay).finally(showVerdict);
  const notice = showVerdict(verdict);
  notice.querySelector("a").href = `/executions/${encodeURIComponent(execution.id)}`;
  const items = differences.map(({ part, detail, causes }) => {
    const item = element("li");
    item.append(element("code", part), " ", detail, ...causes.map((cause) => element("p", `Likely cause: ${cause}`)));
    return item;
  });
  notice.querySelector("ul").replaceChildren(...items);
  await refresh();
}

function selectTab(chosen) {
  for (const tab of chosen.parentElement.children) {
    tab.ariaSelected = String(tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
}

const CLICKS = {
  "[data-copy]": copy,
  "[data-stop]": (button) => busy(button, () => stop(button)),
  "[data-replay]": (button) => busy(button, () => replay(button)),
  "[data-why]": (button) => complain(button.dataset.why),
  "[role=tab]": selectTab,
  "[data-line]": () => document.getElementById("tab-Python")?.click(),
};

document.addEventListener("click", ({ target }) => {
  for (const [selector, handle] of Object.entries(CLICKS)) {
    if (target.closest(selector)) handle(target.closest(selector));
  }
});

document.addEventListener("keydown", (event) => {
  if (event.target.role !== "tab" || event.altKey || event.metaKey) return;
  const tabs = [...event.target.parentElement.children];
  const here = tabs.indexOf(event.target);
  const index = { ArrowLeft: here - 1, ArrowRight: (here + 1) % tabs.length, Home: 0, End: -1 }[event.key];
  if (index === undefined) return;
  event.preventDefault();
  selectTab(tabs.at(index));
  tabs.at(index).focus();
});

/** A long listing scrolls by itself, and should open at the line that failed. */
function revealFailingLine() {
  const line = document.querySelector(".listing mark");
  if (line) line.closest(".listing").scrollTop = line.offsetTop - line.closest(".listing").clientHeight / 2;
}

document.addEventListener("refreshed", revealFailingLine);
revealFailingLine();
// Browsers offer the clipboard only to HTTPS and loopback pages.
document.body.classList.toggle("has-clipboard", "clipboard" in navigator);
follow();
watch();
