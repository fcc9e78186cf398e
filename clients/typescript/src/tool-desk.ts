// Answers the tool calls of waiting jobs. A call may be seen many times, and its tool runs once.

import { unlessAborted } from "./abort.js";
import type { Execution, ToolCall, ToolResult } from "./api.js";
import { isRefusal, ServiceError } from "./errors.js";
import type { Http } from "./http.js";
import { type JobTool, type JobTools, type Outcome, runTool, undeliverable } from "./job-tools.js";

const MAX_CALLS_REMEMBERED = 10_000;
const MAX_CALLS_AT_ONCE = 16;
/** The statuses that find fault with an answer, and not with the key or the service. */
const ANSWER_REFUSED = [400, 409, 413, 415, 422];

/** A client has one, so that all of its objects know which calls have been run. */
export class ToolDesk {
  readonly #http: Http;
  /** By call id, oldest first. An outcome is dropped once it has been delivered. */
  readonly #outcomes = new Map<string, Promise<Outcome> | "delivered">();

  constructor(http: Http) {
    this.#http = http;
  }

  /** Answers the calls that the record lists. Those of other tools are left for another process. */
  async answer(job: Execution, tools: JobTools, signal?: AbortSignal): Promise<void> {
    const calls = (job.tool_calls ?? []).values();
    const outcomes: Outcome[] = [];
    // The workers share one iterator, so each takes the next call when it is free.
    const work = async () => {
      for (const call of calls) {
        signal?.throwIfAborted();
        const tool = Object.hasOwn(tools, call.name) ? tools[call.name] : undefined;
        const outcome = tool && (await this.#runOnce(tool, call, job, signal));
        if (outcome && outcome !== "delivered") outcomes.push(outcome);
      }
    };
    await unlessAborted(Promise.all(Array.from({ length: MAX_CALLS_AT_ONCE }, work)), signal);

    await this.#deliver(job, outcomes, signal);
    for (const { answer } of outcomes) this.#outcomes.set(answer.id, "delivered");
    for (const oldest of this.#outcomes.keys()) {
      if (this.#outcomes.size <= MAX_CALLS_REMEMBERED) break;
      this.#outcomes.delete(oldest);
    }
  }

  #runOnce(tool: JobTool, call: ToolCall, job: Execution, signal?: AbortSignal): Promise<Outcome> | "delivered" {
    const outcome = this.#outcomes.get(call.id) ?? runTool(tool, call, job, signal);
    this.#outcomes.set(call.id, outcome);
    return outcome;
  }

  /** Sends the answers together if it can, or else singly, with an error in place of each that is refused. */
  async #deliver(job: Execution, outcomes: Outcome[], signal?: AbortSignal): Promise<void> {
    if (outcomes.length > 1 && !outcomes.some(({ rows }) => rows)) {
      const answers = outcomes.map(({ answer }) => answer);
      if (!(await refusalOf(this.#post(job, answers, signal)))) return;
    }
    for (const outcome of outcomes) {
      const refusal = await refusalOf(this.#deliverOne(job, outcome, signal));
      if (!refusal) continue;
      await this.#post(job, [undeliverable(outcome.answer.id, refusal)], signal).catch((error: unknown) => {
        // Either means that the call needs no more: it has another answer, or has failed with its turn.
        if (!isRefusal(error, "conflict", "stale_turn")) throw error;
      });
    }
  }

  async #deliverOne(job: Execution, { answer, rows }: Outcome, signal?: AbortSignal): Promise<unknown> {
    if (!rows) return this.#post(job, [answer], signal);
    if (job.conversation_id) {
      const path = { id: job.conversation_id };
      await this.#http.json("POST /v1/conversations/{id}/results", { path, ...rows, signal, slow: true });
      return this.#post(job, [answer], signal);
    }
    return this.#http.json("POST /v1/executions/{id}/tool-results", {
      path: { id: job.id },
      headers: { Prefer: "respond-async" },
      ...rows,
      signal,
      slow: true,
    });
  }

  #post(job: Execution, results: ToolResult[], signal?: AbortSignal): Promise<unknown> {
    return this.#http.json("POST /v1/executions/{id}/tool-results", {
      path: { id: job.id },
      headers: { Prefer: "respond-async" },
      json: { results },
      signal,
      slow: true,
    });
  }
}

/** The service's objection to an answer, if it had one. Any other failure is thrown. */
async function refusalOf(delivery: Promise<unknown>): Promise<ServiceError | undefined> {
  try {
    await delivery;
    return undefined;
  } catch (error) {
    if (error instanceof ServiceError && ANSWER_REFUSED.includes(error.status)) return error;
    throw error;
  }
}
