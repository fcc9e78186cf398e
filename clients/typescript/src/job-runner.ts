// Running code, which the client, a conversation and a notebook all do in the same way.

import type { ExecRequest, Execution } from "./api.js";
import type { Http, JobEvent } from "./http.js";
import { declarations, type JobTools } from "./job-tools.js";
import type { Recorder } from "./recorder.js";
import { newId } from "./text.js";
import type { ToolDesk } from "./tool-desk.js";

/** What all the objects of one client share. */
export interface Context {
  http: Http;
  recorder: Recorder;
  toolDesk: ToolDesk;
}

/** Where an object's jobs run. */
export interface Scope {
  conversationId?: string;
  notebookId?: string;
  tools?: JobTools;
  /** Gives the turn for a job to name, and throws if the rows there may be stale. */
  settleTurn?(wanted: string | undefined): Promise<string | undefined>;
}

/** Python source, a shell command, or a Python file with perhaps a function of it to call. */
export type Program =
  | string
  | { command: string }
  | ({ script_path: string } & Pick<ExecRequest, "function_name" | "args">);

export interface WaitOptions {
  /** The functions that the job can call, in place of the conversation's. */
  tools?: JobTools;
  /** Ends the call. With `exec` and `stream` it also stops the job. */
  signal?: AbortSignal;
}

type ProgramField = "code" | "command" | "script_path" | "function_name" | "args";

/** The fields of `POST /v1/exec`, apart from those that say what runs and where. */
export type StreamOptions = Omit<ExecRequest, ProgramField | "conversation_id" | "notebook_id" | "tools"> & WaitOptions;

export interface ExecOptions extends StreamOptions {
  /** A second call with this key gets the first one's execution. Default: a new key, which covers the retries. */
  idempotency_key?: string;
}

export abstract class JobRunner {
  readonly #http: Http;
  readonly #toolDesk: ToolDesk;
  readonly #scope: Scope;

  protected constructor({ http, toolDesk }: Context, scope: Scope) {
    this.#http = http;
    this.#toolDesk = toolDesk;
    this.#scope = scope;
  }

  /** Runs code to its end and returns its record, also if the code failed. A refusal throws. */
  async exec(program: Program, options: ExecOptions = {}): Promise<Execution> {
    // A job that may have to be stopped is started first, so that its id is known.
    const mayNeedStop = Boolean(options.signal ?? options.tools ?? this.#scope.tools);
    const job = await this.#submit(program, options, mayNeedStop);
    if (job.finished_at) return job;
    try {
      return await this.wait(job.id, options);
    } catch (error) {
      // After any other failure, a caller with a key of its own can come back for the job.
      if (options.signal?.aborted || !options.idempotency_key) {
        const call = { path: { id: job.id }, repeatable: false };
        await this.#http.json("POST /v1/executions/{id}/stop", call).catch(() => {});
      }
      throw error;
    }
  }

  /** Starts code and returns its record so far. Its tool calls are answered during `wait`. */
  start(program: Program, options: ExecOptions = {}): Promise<Execution> {
    return this.#submit(program, options, true);
  }

  /** Runs code and yields its events, `finished` last. Leaving the loop early stops the job. */
  async *stream(program: Program, { signal, ...options }: StreamOptions = {}): AsyncGenerator<JobEvent, void> {
    const json = await this.#request(program, options);
    // With an idempotency key, the job would outlive its stream.
    for await (const event of this.#http.events("POST /v1/exec", { json, signal, slow: true, repeatable: false })) {
      yield event;
      await this.#answerCalls(event, { tools: options.tools, signal });
    }
  }

  /** Answers an execution's tool calls until it has ended, and returns its record. Anyone may have started it. */
  async wait(id: string, options: WaitOptions = {}): Promise<Execution> {
    const call = { path: { id }, signal: options.signal, slow: true };
    for await (const event of this.#http.events("GET /v1/executions/{id}/events", call)) {
      if (event.event === "finished") return event.data;
      await this.#answerCalls(event, options);
    }
    throw new Error("Unreachable: the events end with `finished`, or throw.");
  }

  async #answerCalls({ event, data }: JobEvent, { tools = this.#scope.tools, signal }: WaitOptions): Promise<void> {
    if (event !== "tool_call" || data.more || !tools) return;
    // The record has the whole batch of calls, and none if the job has been stopped since the event.
    const job = await this.#http.json("GET /v1/executions/{id}", { path: { id: data.execution_id }, signal });
    const { conversationId } = this.#scope;
    if (conversationId && job.conversation_id !== conversationId) {
      throw new TypeError(`${job.id} is not of the conversation ${conversationId}, so it cannot use that one's tools.`);
    }
    await this.#toolDesk.answer(job, tools, signal);
  }

  async #submit(program: Program, options: ExecOptions, returnsAtOnce: boolean): Promise<Execution> {
    const { idempotency_key, signal, ...rest } = options;
    return this.#http.json("POST /v1/exec", {
      json: await this.#request(program, rest),
      headers: { "Idempotency-Key": idempotency_key || newId("key"), Prefer: returnsAtOnce ? "respond-async" : null },
      signal,
      slow: true,
    });
  }

  async #request(program: Program, options: Omit<StreamOptions, "signal">): Promise<ExecRequest> {
    const { tools = this.#scope.tools, ...rest } = options;
    const fields: ExecRequest = { ...rest, ...(typeof program === "string" ? { code: program } : program) };
    if (fields.conversation_id || fields.notebook_id) {
      throw new TypeError("Use `conversation(id)` or `notebook(id)`, which refuse to run after a lost query result.");
    }
    return {
      ...fields,
      tools: tools && !fields.command ? declarations(tools) : undefined,
      conversation_id: this.#scope.conversationId,
      notebook_id: this.#scope.notebookId,
      turn_id: await this.#scope.settleTurn?.(fields.turn_id || undefined),
    };
  }
}
