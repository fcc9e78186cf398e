// A client for the real service, on a network that loses or refuses chosen requests.

import assert from "node:assert/strict";
import process from "node:process";
import { Tallybox } from "tallybox-client";

export const { TALLYBOX_URL: url, TALLYBOX_API_KEY: key, TALLYBOX_ADMINISTRATOR_KEY: administratorKey } = process.env;

// A fault takes the place of a request, and gets a function that sends it, and its body.

export function loseRequest() {
  throw new TypeError("fetch failed");
}

export async function loseReply(send) {
  await (await send()).arrayBuffer();
  throw new TypeError("fetch failed");
}

export function refuse(status, code, headers) {
  return () =>
    new Response(code ? JSON.stringify({ code, detail: "injected" }) : "<h1>Refused</h1>", { status, headers });
}

class Network {
  #rules = [];
  #seen = [];

  /** `kind` is a route's last segment or, for a query result, its status. */
  inject(kind, fault, times = Infinity) {
    this.#rules.push({ kind, fault, times });
  }

  /** Holds the next such request back. `arrived` resolves when it is made. */
  hold(kind) {
    const [arrival, gate] = [deferred(), deferred()];
    this.inject(kind, (send) => (arrival.resolve(), gate.promise.then(send)), 1);
    return { arrived: arrival.promise, release: gate.resolve };
  }

  heal() {
    this.#rules = [];
  }

  count(kind) {
    return this.#seen.filter((seen) => seen === kind).length;
  }

  fetch = async (address, init) => {
    const { pathname, searchParams } = new URL(address);
    let kind = pathname.split("/").at(-1);
    if (kind === "results") kind = searchParams.get("status") ?? (await new Response(init.body).json()).status;
    this.#seen.push(kind);
    const send = () => fetch(address, init);
    const rule = this.#rules.find((rule) => rule.kind === kind && rule.times-- > 0);
    return rule ? rule.fault(send, init.body) : send();
  };
}

/** `observer` is the same conversation as another process sees it. */
export function connect(options, conversationOptions) {
  const network = new Network();
  const tallybox = new Tallybox({ url, key, fetch: network.fetch, retry: { backoffMs: 1 }, ...options });
  const chat = tallybox.conversation(crypto.randomUUID(), conversationOptions);
  return { network, tallybox, chat, observer: new Tallybox({ url, key }).conversation(chat.id) };
}

/** A turn with a stored result, which no later failure may bring back. */
export async function connectWithOldRows(...options) {
  const connection = connect(...options);
  await connection.chat.startTurn("First question");
  await connection.chat.addResult([{ n: 1 }], { tool_call_id: "old" });
  return connection;
}

/** The current turn's queries in their order, each as "id: status". */
export async function queries(chat) {
  const { turns, current_turn } = await chat.read();
  return turns.find(({ id }) => id === current_turn).results.map((each) => `${each.tool_call_id}: ${each.status}`);
}

/** Asserts that code would get this query's rows, without the time that a sandbox takes. */
export async function assertUsable(chat, id) {
  // The service looks for the query only when both it and the client have accepted the turn.
  await refused(chat.exec("data", { data_ref: "unknown" }), "no_source");
  assert.equal((await queries(chat)).at(-1), `${id}: ok`);
}

export function refused(promise, code) {
  return assert.rejects(promise, { name: "ServiceError", code });
}

export function notRecorded(promise) {
  return assert.rejects(promise, { name: "NotRecordedError" });
}

export async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

export function deferred() {
  let resolve;
  return { promise: new Promise((done) => (resolve = done)), resolve };
}
