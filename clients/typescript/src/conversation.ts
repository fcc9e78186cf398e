import type * as api from "./api.js";
import { isRefusal, NotRecordedError, ServiceError } from "./errors.js";
import { type FileContent, upload } from "./files.js";
import type { Http } from "./http.js";
import { type Context, JobRunner, type Scope } from "./job-runner.js";
import { declarations, type JobTools } from "./job-tools.js";
import {
  parseModelCall,
  type ToolDefinition,
  type ToolDefinitionOptions,
  type ToolFormat,
  type ToolReply,
} from "./model-tools.js";
import { Notebook } from "./notebook.js";
import type { Query, Recorder } from "./recorder.js";
import { asQueryResult, describeResult, type QueryResult, type Rows, type StoredResult } from "./rows.js";
import { newId, wellFormed } from "./text.js";
import type { TurnStart } from "./turn-starts.js";

export interface ConversationOptions {
  /** The turn that another process started, such as the server behind a page. Calls are refused once it is over. */
  turn_id?: string;
  /** The functions that its jobs can call. They need a key: a token can neither declare nor answer tools. */
  tools?: JobTools;
}

export interface QueryOptions {
  /** The query's id, which `data_ref` can name. It must be new to the turn, unless that query failed. */
  tool_call_id?: string;
  /** The name of the application's function. */
  tool?: string;
  /** For the console to show, such as the SQL. They are stored as given, so leave secrets out. */
  arguments?: Record<string, unknown>;
}

/** One chat. Its code runs on the rows of the turn's latest query, or is refused: it never gets older ones instead. */
export class Conversation extends JobRunner {
  readonly id: string;
  readonly #context: Context;
  readonly #http: Http;
  readonly #recorder: Recorder;
  readonly #scope: Scope;
  #turn: Partial<TurnStart>;

  /** Get one from `Tallybox.conversation`. */
  constructor(context: Context, id: string, options: ConversationOptions = {}) {
    const scope: Scope = { conversationId: id, tools: options.tools, settleTurn: (wanted) => this.#settleTurn(wanted) };
    super(context, scope);
    this.#scope = scope;
    this.id = id;
    this.#context = context;
    this.#http = context.http;
    this.#recorder = context.recorder;
    this.#turn = { turnId: options.turn_id };
  }

  /** The turn that this object's calls name. While it is undefined, the service uses its current one. */
  get turnId(): string | undefined {
    return this.#turn.turnId;
  }

  /**
   * Starts a turn for a new question, and returns its id. This object's later calls belong to that turn.
   * If it fails, none of this client's objects for the conversation can use the previous turn's rows.
   */
  async startTurn(question?: string, { id }: { id?: string } = {}): Promise<string> {
    const start = { turnId: id || newId("turn"), isNewId: !id };
    this.#turn = start;
    await this.#recorder.startTurn(this.id, start, question);
    return start.turnId;
  }

  /** Notes a follow-up message that corrects the answer. Unlike a new turn, it keeps the query results. */
  async repair(): Promise<void> {
    await this.#http.json("POST /v1/conversations/{id}/turns", {
      path: { id: this.id },
      json: { id: newId("repair"), kind: "repair" },
    });
  }

  /**
   * Runs a query, and stores the rows that it returns or the error that it throws, which is thrown on.
   * It runs only once the service knows that it is pending, so that no code uses older rows meanwhile.
   */
  query<Data extends Rows>(
    run: () => Data | QueryResult<Data> | PromiseLike<Data | QueryResult<Data>>,
    options: QueryOptions = {},
  ): Promise<StoredResult<Data>> {
    return this.#record(run, options, false);
  }

  /** Stores the rows of a query that has already run. Prefer `query`, which also covers the time while it runs. */
  addResult<Data extends Rows>(
    rows: Data | QueryResult<Data>,
    options: QueryOptions = {},
  ): Promise<StoredResult<Data>> {
    return this.#record(() => rows, options, true);
  }

  /** Records that the latest query failed. */
  addFailure(error: unknown, options: Omit<QueryOptions, "arguments"> = {}): Promise<void> {
    return this.#recorder.addFailure(this.#newQuery(options), error);
  }

  /** The tools to offer the model, which `callTool` answers. They describe the turn's results as of now. */
  async toolDefinitions<Format extends ToolFormat>(
    format: Format,
    options: ToolDefinitionOptions = {},
  ): Promise<ToolDefinition<Format>[]> {
    await this.#declareTools();
    const definitions = await this.#http.json("GET /v1/tools", {
      // Holding no checks, the client offers the model only those whose scripts the service has.
      query: { ...options, format, conversation_id: this.id, held_checks: "" },
    });
    return definitions as ToolDefinition<Format>[];
  }

  /**
   * Answers a model's tool call, whose `input` is an object or its JSON.
   * A refusal becomes text for the model. Only a refused key or a lost reply throws.
   */
  async callTool(name: string, input: unknown, { signal }: { signal?: AbortSignal } = {}): Promise<ToolReply> {
    try {
      const call = parseModelCall(name, input);
      if (call.tool === "run_check") {
        const { passed, execution } = await this.runCheck(call.name, { data_ref: call.data_ref, signal });
        return { text: execution.text, ok: passed === true, execution };
      }
      const { tool: _, code, ...fields } = call;
      const execution = await this.exec(code, { ...fields, signal });
      return { text: execution.text, ok: execution.status === "succeeded", execution };
    } catch (error) {
      if (!(error instanceof ServiceError || error instanceof NotRecordedError)) throw error;
      if (isRefusal(error, "unauthorized", "forbidden")) throw error;
      return { text: error.text, ok: false };
    }
  }

  /** Runs a pinned check. Give its `code` and `libraries` unless the service has them. */
  async runCheck(
    name: string,
    { signal, ...fields }: Omit<api.CheckRequest, "conversation_id"> & { signal?: AbortSignal } = {},
  ): Promise<api.CheckResult> {
    return this.#http.json("POST /v1/checks/{name}/run", {
      path: { name },
      json: { ...fields, conversation_id: this.id, turn_id: await this.#settleTurn(fields.turn_id || undefined) },
      headers: { "Idempotency-Key": newId("key") },
      signal,
      slow: true,
    });
  }

  /**
   * Finds the source of each number in the model's final text, and stores the answer with the turn.
   * Unless it is `supported`, send its `text` to the model, and check what comes back.
   */
  async checkAnswer(text: string): Promise<api.Answer> {
    return this.#http.json("POST /v1/conversations/{id}/answers", {
      path: { id: this.id },
      json: { text: wellFormed(text), turn_id: await this.#settleTurn() },
      repeatable: false,
    });
  }

  /** Its checked answers, newest first. */
  answers(): AsyncGenerator<api.Answer, void> {
    return this.#http.items("GET /v1/conversations/{id}/answers", { path: { id: this.id } });
  }

  /** Its own notebook, which is made if it has none, or the one with this id. The cells follow this object's turn. */
  async notebook(id?: string): Promise<Notebook> {
    id ??= await this.#oldestNotebook();
    if (!id) {
      const made = await this.#http.json("POST /v1/notebooks", {
        json: { conversation_id: this.id },
        repeatable: false,
      });
      // A model's first cell may have made one in the meantime, and the older of the two is the conversation's own.
      id = (await this.#oldestNotebook()) ?? made.id;
    }
    return new Notebook(this.#context, id, this.#scope);
  }

  /** Stores a file that is erased with the conversation. Code can read it if its id is passed in `files`. */
  upload(name: string, content: FileContent): Promise<api.File> {
    return upload(this.#http, name, content, this.id);
  }

  /** Replaces the execution fields for calls that send only code, as a model's do. This object's tools stay. */
  async setDefaults(defaults: api.Defaults): Promise<void> {
    const { tools } = this.#scope;
    await this.#http.json("PUT /v1/conversations/{id}", {
      path: { id: this.id },
      json: { defaults: { tools: tools && declarations(tools), ...defaults } },
    });
  }

  /** Changes these defaults and keeps the others. Null removes one. */
  async updateDefaults(defaults: api.Defaults): Promise<void> {
    await this.#http.json("PATCH /v1/conversations/{id}", { path: { id: this.id }, json: { defaults } });
  }

  /** A credential for a browser, which can run code in this conversation alone. */
  async token(options: Omit<api.NewToken, "conversation_id"> = {}): Promise<api.Token> {
    await this.#declareTools();
    return this.#http.json("POST /v1/tokens", { json: { ...options, conversation_id: this.id } });
  }

  /** Its defaults, its turns and a summary of their results. */
  read(): Promise<api.Conversation> {
    return this.#http.json("GET /v1/conversations/{id}", { path: { id: this.id } });
  }

  /** The replication package of all its finished executions, a zip. */
  package(): Promise<Blob> {
    return this.#http.blob("GET /v1/conversations/{id}/package", { path: { id: this.id }, slow: true });
  }

  /** Erases it with its results, executions, answers, notebooks, files and tokens. */
  async erase(): Promise<void> {
    const turn = this.#turn;
    await this.#recorder.erase(this.id);
    if (this.#turn === turn) this.#turn = {};
  }

  #settleTurn(wanted = this.turnId): Promise<string | undefined> {
    return this.#recorder.settle(this.id, wanted);
  }

  /** Each job names its tools itself. In the defaults they also reach the model's description and a token's jobs. */
  async #declareTools(): Promise<void> {
    if (this.#scope.tools) await this.updateDefaults({ tools: declarations(this.#scope.tools) });
  }

  async #record<Data extends Rows>(
    run: () => Data | QueryResult<Data> | PromiseLike<Data | QueryResult<Data>>,
    options: QueryOptions,
    mayRepeat: boolean,
  ): Promise<StoredResult<Data>> {
    const query = this.#newQuery(options);
    await this.#recorder.announce(query, mayRepeat);
    let result: QueryResult<Data>;
    try {
      result = asQueryResult<Data>(await run());
    } catch (error) {
      await this.#recorder.fail(query, error);
      throw error;
    }
    const stored = await this.#recorder.store(query, result);
    return { ...stored, text: describeResult(stored), data: result.data };
  }

  #newQuery({ tool_call_id, tool, arguments: shown }: QueryOptions): Query {
    return { conversationId: this.id, id: tool_call_id || newId("call"), tool, arguments: shown, turnId: this.turnId };
  }

  async #oldestNotebook(): Promise<string | undefined> {
    const newestFirst = this.#http.items("GET /v1/notebooks", { query: { conversation_id: this.id } });
    let oldest;
    for await (const { id } of newestFirst) oldest = id;
    return oldest;
  }
}
