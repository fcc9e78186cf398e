// Sends requests, with retries. Each names its route as the OpenAPI spec does, which gives it its types.

import { sleep } from "./abort.js";
import type { Event, Problem, Routes } from "./api.js";
import { ServiceError, TransportError } from "./errors.js";
import { Exchange } from "./exchange.js";
import { parseJson, stringifyJson } from "./json.js";
import { parseRetryAfter, pauseAfter, type RetryPolicy } from "./retry.js";
import { serverSentEvents } from "./server-sent-events.js";

export interface ClientOptions {
  /** Default: `http://127.0.0.1:8080`. */
  url?: string;
  /** An API key or, in a browser, a conversation token. A function is asked before each request. */
  key?: string | (() => string | Promise<string>);
  retry?: Partial<RetryPolicy>;
  /** How long to wait for a reply. Default: 60,000. */
  timeoutMs?: number;
  /** The same for requests that run code, or that carry rows or a file. Default: 900,000. */
  longTimeoutMs?: number;
  /** Used in place of the global `fetch`. */
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
}

/** What a running job reports. The last event is `finished`. */
export type JobEvent = Exclude<Event, { event: "error" }>;

type Route = keyof Routes;
type RouteWith<Part extends keyof Routes[Route], Type> = {
  [R in Route]: [Routes[R][Part]] extends [never] ? never : Routes[R][Part] extends Type ? R : never;
}[Route];

export interface Call<R extends Route> {
  path?: Routes[R]["path"];
  query?: Routes[R]["query"];
  headers?: Routes[R]["headers"];
  json?: Routes[R]["body"];
  /** In place of `json`: bytes, sent under their own type. */
  body?: Blob;
  /** False if a second try would do harm when the first has arrived. */
  repeatable?: boolean;
  /** Whether the long timeout applies. */
  slow?: boolean;
  signal?: AbortSignal;
}

type Send = (exchange: Exchange) => Promise<Response>;

export class Http {
  readonly #url: string;
  readonly #options: ClientOptions;

  constructor(options: ClientOptions) {
    this.#url = (options.url ?? "http://127.0.0.1:8080").replace(/\/+$/, "");
    if (!/^https?:\/\//.test(this.#url)) throw new TypeError("The Tallybox URL must start with http:// or https://.");
    this.#options = options;
  }

  json<R extends Route>(route: R, call: Call<R>): Promise<Routes[R]["reply"]> {
    return this.#request(route, call, async (response) => parseReply(await response.text()) as Routes[R]["reply"]);
  }

  blob<R extends Route>(route: R, call: Call<R>): Promise<Blob> {
    return this.#request(route, call, (response) => response.blob());
  }

  /** The items of a list, each page fetched when it is needed. */
  async *items<R extends RouteWith<"reply", { items: unknown[] }>>(
    route: R,
    call: Call<R>,
  ): AsyncGenerator<Routes[R]["reply"]["items"][number], void> {
    let cursor: string | null | undefined;
    do {
      const page = await this.json(route, { ...call, query: Object.assign({}, call.query, cursor && { cursor }) });
      for (const item of page.items) yield item;
      cursor = (page as { next_cursor?: string | null }).next_cursor;
    } while (cursor);
  }

  /** A job's events up to `finished`. If the call is repeatable and the stream breaks, they start over. */
  async *events<R extends RouteWith<"event", Event>>(route: R, call: Call<R>): AsyncGenerator<JobEvent, void> {
    const send = this.#prepare(route, call, "text/event-stream");
    for (let attempt = 1;; attempt++) {
      const exchange = this.#newExchange(call);
      let hasBegun = false;
      try {
        for await (const { event, data } of serverSentEvents(exchange.text(await send(exchange)))) {
          hasBegun = true;
          const parsed = { event, data: parseReply(data) } as Event;
          if (parsed.event === "error") throw new ServiceError(parsed.data);
          yield parsed;
          if (parsed.event === "finished") return;
        }
        throw new TransportError("The event stream ended before the execution finished.");
      } catch (error) {
        if (hasBegun && call.repeatable === false) throw error;
        await this.#pauseOrThrow(error, attempt, call);
      } finally {
        exchange.close();
      }
    }
  }

  async #request<R extends Route, T>(route: R, call: Call<R>, read: (response: Response) => Promise<T>): Promise<T> {
    const send = this.#prepare(route, call, "*/*");
    for (let attempt = 1;; attempt++) {
      const exchange = this.#newExchange(call);
      try {
        const response = await send(exchange);
        return await exchange.receive(() => read(response));
      } catch (error) {
        await this.#pauseOrThrow(error, attempt, call);
      } finally {
        exchange.close();
      }
    }
  }

  /** Encodes the request once, so that every try sends the same bytes. */
  #prepare<R extends Route>(route: R, call: Call<R>, accept: string): Send {
    const [method, template] = route.split(" ") as [string, string];
    const query = String(new URLSearchParams(pairs(call.query)));
    const url = this.#url + fillPath(template, call.path ?? {}) + (query && `?${query}`);
    const body = call.json ? stringifyJson(call.json) : call.body;
    const headers = new Headers([["Accept", accept], ...pairs(call.headers)]);
    if (body) {
      headers.set("Content-Type", call.json ? "application/json" : call.body?.type || "application/octet-stream");
    }

    return async (exchange) => {
      const { key, fetch = globalThis.fetch } = this.#options;
      const credential = typeof key === "function" ? await key() : key;
      if (credential) headers.set("Authorization", `Bearer ${credential}`);
      // A cached reply could be stale, and a followed redirect could turn a POST into a GET that seems to succeed.
      const init = { method, headers, body, signal: exchange.signal, cache: "no-store", redirect: "manual" } as const;
      const response = await exchange.receive(() => fetch(url, init));
      if (!response.ok) throw refusal(response, await exchange.receive(() => response.text()));
      return response;
    };
  }

  #newExchange({ slow, signal }: Call<Route>): Exchange {
    const { timeoutMs = 60_000, longTimeoutMs = 900_000 } = this.#options;
    return new Exchange(slow ? longTimeoutMs : timeoutMs, signal);
  }

  async #pauseOrThrow(error: unknown, attempt: number, { repeatable = true, signal }: Call<Route>): Promise<void> {
    const pause = pauseAfter(error, attempt, repeatable, this.#options.retry);
    if (pause === undefined) throw error;
    await sleep(pause, signal);
  }
}

function fillPath(template: string, values: Record<string, string>): string {
  return template.replace(/\{(\w+)\}/g, (_, name: string) => {
    const value = values[name] ?? "";
    const segments = name === "path" ? value.split("/") : [value];
    // URLs resolve `.` and `..` even when they are escaped, and the request would then reach another route.
    if (segments.some((segment) => ["", ".", ".."].includes(segment))) {
      throw new TypeError(`${JSON.stringify(value)} is not a valid ${name}.`);
    }
    return segments.map(encodeURIComponent).join("/");
  });
}

/** Parameters or headers as text. An absent one is left out, and a list repeats its name. */
function pairs(values: object = {}): [string, string][] {
  return Object.entries(values).flatMap(([name, value]) =>
    [value ?? []].flat().map((item): [string, string] => [name, String(item)])
  );
}

function parseReply(text: string): unknown {
  try {
    return parseJson(text);
  } catch (cause) {
    throw new TransportError("The reply is not JSON. Is this a Tallybox URL?", { cause });
  }
}

function refusal(response: Response, body: string): ServiceError {
  let problem: Partial<Problem> = {};
  try {
    problem = JSON.parse(body);
  } catch {
    // A proxy's error page has only its status to tell.
  }
  return new ServiceError(
    { ...problem, status: response.status },
    parseRetryAfter(response.headers.get("Retry-After")),
  );
}
