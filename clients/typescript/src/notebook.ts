import type { Execution, Notebook as NotebookInfo, WorkspaceEntry } from "./api.js";
import { isRefusal } from "./errors.js";
import { asBytes, type FileContent } from "./files.js";
import type { Http } from "./http.js";
import { type Context, JobRunner, type Scope } from "./job-runner.js";

/** Executions that share variables and files. Each `exec`, `start` or `stream` is its next cell. */
export class Notebook extends JobRunner {
  readonly id: string;
  readonly #http: Http;

  /** Get one from `Tallybox.createNotebook`, `Tallybox.notebook` or `Conversation.notebook`. */
  constructor(context: Context, id: string, conversation?: Scope) {
    super(context, { ...conversation, notebookId: id });
    this.id = id;
    this.#http = context.http;
  }

  /** Its settings, how many cells it has, and whether it has a sandbox now. */
  read(): Promise<NotebookInfo> {
    return this.#http.json("GET /v1/notebooks/{id}", { path: { id: this.id } });
  }

  /** The records of its cells, oldest first. */
  cells(): AsyncGenerator<Execution, void> {
    return this.#http.items("GET /v1/notebooks/{id}/cells", { path: { id: this.id } });
  }

  /** The files of its workspace. */
  async files(): Promise<WorkspaceEntry[]> {
    return (await this.#http.json("GET /v1/notebooks/{id}/files", { path: { id: this.id } })).items;
  }

  readFile(path: string): Promise<Blob> {
    return this.#http.blob("GET /v1/notebooks/{id}/files/{path}", { path: this.#file(path), slow: true });
  }

  /** Makes or replaces a file. */
  async writeFile(path: string, content: FileContent): Promise<WorkspaceEntry> {
    const body = asBytes(content);
    return this.#http.json("PUT /v1/notebooks/{id}/files/{path}", { path: this.#file(path), body, slow: true });
  }

  async deleteFile(path: string): Promise<void> {
    await this.#http.blob("DELETE /v1/notebooks/{id}/files/{path}", { path: this.#file(path), repeatable: false });
  }

  /** Stops what is running. The variables stay if the code can be interrupted. */
  interrupt(): Promise<NotebookInfo> {
    // Sent twice, this or a restart could hit a cell that began in between.
    return this.#http.json("POST /v1/notebooks/{id}/interrupt", { path: { id: this.id }, repeatable: false });
  }

  /** Clears the variables and keeps the files. */
  restart(): Promise<NotebookInfo> {
    return this.#http.json("POST /v1/notebooks/{id}/restart", { path: { id: this.id }, repeatable: false });
  }

  /** Its cells and their outputs as a Jupyter file. */
  ipynb(): Promise<Blob> {
    return this.#http.blob("GET /v1/notebooks/{id}/ipynb", { path: { id: this.id }, slow: true });
  }

  /** The replication package of its cells, a zip. */
  package(): Promise<Blob> {
    return this.#http.blob("GET /v1/notebooks/{id}/package", { path: { id: this.id }, slow: true });
  }

  /** Deletes it, unless it is gone already. */
  async delete(): Promise<void> {
    try {
      await this.#http.blob("DELETE /v1/notebooks/{id}", { path: { id: this.id } });
    } catch (error) {
      if (!isRefusal(error, "not_found")) throw error;
    }
  }

  #file(path: string) {
    return { id: this.id, path: path.replace(/^\/workspace\//, "") };
  }
}
