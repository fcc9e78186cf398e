// Talking to the service. Scripts read only ids and messages from its JSON: JSON.parse rounds large numbers, so
// anything that a job computed arrives as HTML that the server rendered.

const UNREACHABLE = "The service did not answer. Check that it is running, and try again.";

/** Posts to the API and returns its JSON. A refusal is thrown as an Error that holds its detail. */
export async function post(path, body, headers = {}) {
  const reply = await fetch(path, { method: "POST", body, headers }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  const json = await reply.json().catch(() => null);
  if (reply.ok && json) return json;
  if (reply.status === 401) throw new Error("Your session has ended. Reload the page to sign in again.");
  throw new Error(json?.detail ?? `The service answered with status ${reply.status}.`);
}

/** One of the console's pages, parsed and inert. The content security policy leaves no other way to parse HTML. */
export function load(path) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "document", timeout: 60_000 });
    request.onerror = request.ontimeout = () => reject(new Error(UNREACHABLE));
    request.onload = () => {
      if (new URL(request.responseURL).pathname === "/sign-in") location.reload();
      else if (request.status === 200) resolve(request.response);
      else reject(new Error(request.response?.querySelector(".blank h1 + p")?.textContent ?? UNREACHABLE));
    };
    request.open("GET", path);
    request.send();
  });
}

/** Says why something could not be done. With no message, takes the last one away. */
export function complain(message) {
  const slot = document.getElementById("refusal");
  if (!slot) return;
  slot.hidden = !message;
  slot.lastElementChild.textContent = message ?? "";
  if (message) slot.scrollIntoView({ block: "nearest" });
}

/** Does a button's work once at a time. It is not disabled meanwhile, which would cost it the keyboard's focus. */
export async function busy(button, work) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  complain();
  try {
    await work();
  } catch (error) {
    complain(error.message);
  } finally {
    button.ariaBusy = null;
  }
}

/** Tells a screen reader of a change that it would not notice. */
export function announce(text) {
  document.getElementById("announcer").textContent = text;
}
