import type * as api from "./api.js";
import { Conversation, type ConversationOptions } from "./conversation.js";
import { download, type FileContent, upload } from "./files.js";
import { type ClientOptions, Http } from "./http.js";
import { type Context, JobRunner } from "./job-runner.js";
import type { ToolDefinition, ToolDefinitionOptions, ToolFormat } from "./model-tools.js";
import { Notebook } from "./notebook.js";
import { Recorder } from "./recorder.js";
import { ToolDesk } from "./tool-desk.js";

const OUTPUT_ROUTES = {
  stdout: "GET /v1/executions/{id}/stdout",
  stderr: "GET /v1/executions/{id}/stderr",
  result: "GET /v1/executions/{id}/result",
} as const;

/**
 * A connection to a Tallybox service. Its own `exec`, `start` and `stream` run code outside any conversation.
 * Keep one for the life of the process: it remembers the failures that it could not report yet.
 */
export class Tallybox extends JobRunner {
  readonly #context: Context;
  readonly #http: Http;

  constructor(options: ClientOptions = {}) {
    const http = new Http(options);
    const context = { http, recorder: new Recorder(http), toolDesk: new ToolDesk(http) };
    super(context, {});
    this.#context = context;
    this.#http = http;
  }

  /** An object for one conversation. This sends nothing: the service creates the conversation on first use. */
  conversation(id: string, options?: ConversationOptions): Conversation {
    return new Conversation(this.#context, id, options);
  }

  async createNotebook(settings: api.NewNotebook = {}): Promise<Notebook> {
    return this.#notebookFrom(await this.#http.json("POST /v1/notebooks", { json: settings, repeatable: false }));
  }

  /** Finds a notebook that exists. */
  async notebook(id: string): Promise<Notebook> {
    return this.#notebookFrom(await this.#http.json("GET /v1/notebooks/{id}", { path: { id } }));
  }

  /** Lists notebooks, newest first. */
  notebooks(filter: api.Routes["GET /v1/notebooks"]["query"] = {}): AsyncGenerator<api.Notebook, void> {
    return this.#http.items("GET /v1/notebooks", { query: filter });
  }

  /** Reads an execution's record. */
  execution(id: string): Promise<api.Execution> {
    return this.#http.json("GET /v1/executions/{id}", { path: { id } });
  }

  /** Lists records, newest first. */
  executions(filter: api.Routes["GET /v1/executions"]["query"] = {}): AsyncGenerator<api.Execution, void> {
    return this.#http.items("GET /v1/executions", { query: filter });
  }

  /** An execution's calls of the application's tools, oldest first, with their answers. */
  toolCalls(id: string): AsyncGenerator<api.RecordedToolCall, void> {
    return this.#http.items("GET /v1/executions/{id}/tool-calls", { path: { id } });
  }

  /** Stops an execution and returns its record. */
  stop(id: string): Promise<api.Execution> {
    return this.#http.json("POST /v1/executions/{id}/stop", { path: { id } });
  }

  /** Reads an output in full, since the record's copy may be cut. Read the text of a `result` with `parseJson`. */
  output(id: string, part: keyof typeof OUTPUT_ROUTES): Promise<Blob> {
    return this.#http.blob(OUTPUT_ROUTES[part], { path: { id }, slow: true });
  }

  /** Runs an execution again on its stored inputs, and compares the outputs. */
  replay(id: string): Promise<api.Replay> {
    return this.#http.json("POST /v1/executions/{id}/replay", { path: { id }, slow: true, repeatable: false });
  }

  /** An execution's replication package, a zip. */
  package(id: string): Promise<Blob> {
    return this.#http.blob("GET /v1/executions/{id}/package", { path: { id }, slow: true });
  }

  /** Reads a checked answer. */
  answer(id: string): Promise<api.Answer> {
    return this.#http.json("GET /v1/answers/{id}", { path: { id } });
  }

  /** Stores a file. Code can read it if its id is passed in `files`. */
  upload(name: string, content: FileContent): Promise<api.File> {
    return upload(this.#http, name, content);
  }

  /** Fetches a figure or a file, and checks it against its hash. */
  download(file: api.OutputFile): Promise<Blob> {
    return download(this.#http, file);
  }

  /** This deployment's tools for a model, with nothing about any conversation. */
  async toolDefinitions<Format extends ToolFormat>(
    format: Format,
    options: Omit<ToolDefinitionOptions, "results"> = {},
  ): Promise<ToolDefinition<Format>[]> {
    return (await this.#http.json("GET /v1/tools", { query: { ...options, format } })) as ToolDefinition<Format>[];
  }

  async #notebookFrom({ id, conversation_id }: api.Notebook): Promise<Notebook> {
    return conversation_id ? this.conversation(conversation_id).notebook(id) : new Notebook(this.#context, id);
  }
}
