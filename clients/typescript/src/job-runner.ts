// Running code, which the client, a conversation and a notebook all do in the same way.

import type { ExecRequest, Execution } from "./api.js";
import type { Http, JobEvent } from "./http.js";
import type { Recorder } from "./recorder.js";
import { newId } from "./text.js";

/** What all the objects of one client share. */
export interface Context {
  http: Http;
  recorder: Recorder;
}

type ProgramField = "code" | "command" | "script_path" | "function_name" | "args";

/** Python source, a shell command, or a Python file with perhaps a function of it to call. */
export type Program =
  | string
  | { command: string }
  | ({ script_path: string } & Pick<ExecRequest, "function_name" | "args">);

export interface WaitOptions {
  /** Ends the wait. Only for `stream` does that also stop the job. */
  signal?: AbortSignal;
}

/** The fields of `POST /v1/exec`, apart from those that say what runs and where. */
export type StreamOptions = Omit<ExecRequest, ProgramField | "conversation_id" | "notebook_id"> & WaitOptions;

export interface ExecOptions extends StreamOptions {
  /** A second call with this key gets the first one's execution. Default: a new key, which covers the retries. */
  idempotency_key?: string;
}

/** The fields that say where code runs. It is asked before each job, and throws if the rows there may be stale. */
export type Place = (turnId: string | undefined) => Promise<Pick<ExecRequest, "conversation_id" | "turn_id" | "notebook_id">>;

export abstract class JobRunner {
  readonly #context: Context;

  protected constructor(context: Context) {
    this.#context = context;
  }

  protected abstract place(turnId: string | undefined): ReturnType<Place>;

  /** Runs code and returns its record, also if the code failed. A refusal throws. */
  async exec(program: Program, options: ExecOptions = {}): Promise<Execution> {
    return this.#submit(program, options);
  }

  /** Starts code and returns its record so far. */
  start(program: Program, options: ExecOptions = {}): Promise<Execution> {
    return this.#submit(program, options, { Prefer: "respond-async" });
  }

  /** Runs code and yields its events, `finished` last. Leaving the loop early stops the job. */
  async *stream(program: Program, { signal, ...fields }: StreamOptions = {}): AsyncGenerator<JobEvent, void> {
    const json = await this.#request(program, fields);
    // With an idempotency key, the job would outlive its stream.
    yield* this.#context.http.events("POST /v1/exec", { json, signal, slow: true, repeatable: false });
  }

  /** Waits until an execution has ended, and returns its record. */
  async wait(id: string, { signal }: WaitOptions = {}): Promise<Execution> {
    const events = this.#context.http.events("GET /v1/executions/{id}/events", { path: { id }, signal, slow: true });
    for await (const { event, data } of events) {
      if (event === "finished") return data;
    }
    throw new Error("unreachable: the events end with `finished` or an error");
  }

  async #submit(program: Program, options: ExecOptions, headers?: { Prefer: string }): Promise<Execution> {
    const { idempotency_key = newId("key"), signal, ...fields } = options;
    return this.#context.http.json("POST /v1/exec", {
      json: await this.#request(program, fields),
      headers: { ...headers, "Idempotency-Key": idempotency_key },
      signal,
      slow: true,
    });
  }

  async #request(program: Program, options: Omit<StreamOptions, "signal">): Promise<ExecRequest> {
    const fields: ExecRequest = { ...options, ...(typeof program === "string" ? { code: program } : program) };
    if (fields.conversation_id || fields.notebook_id) {
      throw new TypeError("Use `conversation(id)` or `notebook(id)`, which refuse to run after a lost query result.");
    }
    return { ...fields, ...(await this.place(fields.turn_id || undefined)) };
  }
}
