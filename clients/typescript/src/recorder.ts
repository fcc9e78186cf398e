// Tells the service when a turn starts and how each query ends, so that older rows can never pass for the latest.
//
// 1. Before a query runs, `announce` posts it as pending. The reply says which turn it belongs to.
// 2. `store` then posts its rows to that turn, or `fail` posts its error.
// 3. If one of these requests fails, the query counts as failed. The recorder remembers that, and reports it before the
//    conversation's next query or execution.

import type { PostedResult, QueryResult as Post } from "./api.js";
import { EncodingError, isRefusal, NotRecordedError, ServiceError } from "./errors.js";
import type { Http } from "./http.js";
import { encodeResult, type QueryResult } from "./rows.js";
import { messageOf, newId, wellFormed } from "./text.js";
import { type TurnStart, UnconfirmedStarts, unknownTurnId } from "./turn-starts.js";

const MAX_UNREPORTED = 1000;

/** One run of a query. */
export interface Query {
  readonly conversationId: string;
  /** Its `tool_call_id`. */
  readonly id: string;
  readonly tool?: string;
  readonly arguments?: Record<string, unknown>;
  turnId?: string;
  /** Whether the service accepted it as pending. From then on the service itself holds back older rows. */
  announced?: boolean;
  /** Whether its rows were sent and may have arrived, although no reply said so. */
  maybeStored?: boolean;
  /** Why it failed. */
  error?: string;
  /** The id that its failure is reported under, if its own is invalid or is an earlier query's. */
  substituteId?: string;
}

/** A client has one, so that a failure on one `Conversation` object also stops the others with the same id. */
export class Recorder {
  readonly #http: Http;
  readonly #starts = new UnconfirmedStarts();
  /** Queries whose pending mark is on its way, oldest first, each with the request that sends it. */
  readonly #announcing = new Map<Query, Promise<void>>();
  /** Failures that the service has yet to hear of, oldest first. */
  readonly #unreported = new Set<Query>();

  constructor(http: Http) {
    this.#http = http;
  }

  /** Afterwards `start.turnId` is the turn for later requests to name, whether or not this succeeds. */
  async startTurn(conversationId: string, start: TurnStart, question: string | undefined): Promise<void> {
    const oldFailures = this.#failuresOf(conversationId);
    // The id may only repeat the previous turn's, which does not make up for another start that failed. So that start
    // is kept until the service says that this turn is new.
    const unconfirmed = this.#starts.get(conversationId);
    const otherStart = unconfirmed?.turnId === start.turnId ? undefined : unconfirmed;
    const mayRepeat = !start.isNewId;

    // Noted before anything can fail, so that later calls are refused instead of seeing old rows.
    this.#starts.set(conversationId, start);
    start.inFlight = true;
    try {
      const { opened } = await this.#http.json("POST /v1/conversations/{id}/turns", {
        path: { id: conversationId },
        json: { id: start.turnId, question: typeof question === "string" ? wellFormed(question) : question },
      });
      const isNew = opened || !mayRepeat;
      this.#starts.remove(conversationId, start, isNew ? undefined : otherStart);
      if (isNew) this.#forget(oldFailures);
    } catch (error) {
      // The id may be invalid or the previous turn's, so later calls name one that is sure to be refused.
      if ((mayRepeat && otherStart) || isInvalid(error)) start.turnId = unknownTurnId();
      throw error;
    } finally {
      start.inFlight = false;
    }
  }

  async erase(conversationId: string): Promise<void> {
    const oldFailures = this.#failuresOf(conversationId);
    const start = this.#starts.get(conversationId);
    await this.#http.blob("DELETE /v1/conversations/{id}", { path: { id: conversationId } });
    if (start) this.#starts.remove(conversationId, start);
    this.#forget(oldFailures);
  }

  /** The turn for code or an answer to name. Throws unless the service knows of every query made so far. */
  async settle(conversationId: string, wantedTurn: string | undefined): Promise<string | undefined> {
    const turnId = await this.#turnToUse(conversationId, wantedTurn);
    await this.#reportFailures(conversationId);
    const unknown = [...this.#announcing.keys(), ...this.#unreported].find(
      (query) => query.conversationId === conversationId && !query.announced,
    );
    if (unknown) {
      throw new NotRecordedError(`Query ${unknown.id} has not reached Tallybox yet. Try again when it has finished.`);
    }
    return turnId;
  }

  /** Posts the query as pending, or throws `NotRecordedError`. With `mayRepeat`, its id may already have rows. */
  async announce(query: Query, mayRepeat: boolean): Promise<void> {
    // Marks that were sent together could overtake each other, and the wrong query would then be the latest.
    const ahead = [...this.#announcing].filter(([other]) => other.conversationId === query.conversationId);
    const [, previousMark] = ahead.at(-1) ?? [];
    const request = Promise.allSettled([previousMark]).then(() => this.#announce(query, mayRepeat));
    this.#announcing.set(query, request);
    try {
      await request;
    } finally {
      this.#announcing.delete(query);
    }
  }

  /** Posts the rows of an announced query. If they cannot be encoded or sent, it counts as failed. */
  async store(query: Query, result: QueryResult): Promise<PostedResult> {
    let post;
    try {
      post = encodeResult(result, { tool_call_id: query.id, turn_id: query.turnId, tool: query.tool });
    } catch (error) {
      await this.fail(query, error);
      throw error;
    }
    try {
      const path = { id: query.conversationId };
      return await this.#http.json("POST /v1/conversations/{id}/results", { path, ...post, slow: true });
    } catch (cause) {
      query.maybeStored = query.announced && !isRefusal(cause, "conflict");
      query.error = messageOf(`The query's result could not be stored: ${messageOf(cause)}`);
      this.#remember(query);
      throw new NotRecordedError(`The result of query ${query.id} could not be stored: ${messageOf(cause)}`, { cause });
    }
  }

  /** Reports that the query failed, now or else later. It does not throw, so as not to hide the query's own error. */
  async fail(query: Query, error: unknown): Promise<void> {
    query.error = messageOf(error);
    this.#remember(query);
    await this.#reportFailures(query.conversationId).catch(() => {});
  }

  /** Like `fail`, for a query that has no mark yet. The mark makes it the latest, also if its id has failed before. */
  async addFailure(query: Query, error: unknown): Promise<void> {
    query.error = messageOf(error);
    await this.announce(query, false).catch(() => {});
    await this.fail(query, error);
  }

  /** `wanted`, or after a failed start that start's id, which the service refuses. */
  async #turnToUse(conversationId: string, wanted: string | undefined): Promise<string | undefined> {
    const start = this.#starts.get(conversationId);
    if (!start || (!start.inFlight && (await this.#clearIfTurnBegan(conversationId, start)))) return wanted;
    if (wanted !== undefined && wanted !== start.turnId) {
      const detail = `\`${wanted}\` is over, and the next turn has not started.`;
      throw new ServiceError({ status: 409, code: "stale_turn", detail });
    }
    return start.turnId;
  }

  /** A failed start is cleared if only its reply was lost, or if another process has started a turn since. */
  async #clearIfTurnBegan(conversationId: string, start: TurnStart): Promise<boolean> {
    const conversation = await this.#read(conversationId).catch(() => undefined);
    if (!conversation) return false;
    const current = conversation.current_turn;
    start.turnAtFirstCheck ??= current;
    const hasArrived = current === start.turnId;
    if (!hasArrived && current === start.turnAtFirstCheck) return false;
    this.#starts.remove(conversationId, start);
    // Reporting a failure in a turn that never started would make the service end the current turn.
    if (!hasArrived) this.#forget(this.#failuresOf(conversationId).filter((query) => query.turnId === start.turnId));
    return true;
  }

  async #announce(query: Query, mayRepeat: boolean): Promise<void> {
    const earlierTries = this.#failuresOf(query.conversationId).filter((other) => other.id === query.id);
    const storedTry = earlierTries.find((other) => other.maybeStored);
    this.#forget(earlierTries.filter((other) => !other.announced));
    try {
      query.turnId = await this.#turnToUse(query.conversationId, query.turnId);
      await this.#reportFailures(query.conversationId);
      query.turnId = (await this.#markPending(query)).turn_id;
      query.announced = true;
    } catch (cause) {
      // A conflict says that the id has rows. If that was to be expected, `store` succeeds only with the same rows.
      if (isRefusal(cause, "conflict") && (mayRepeat || storedTry)) {
        query.turnId = storedTry?.turnId ?? query.turnId;
        return;
      }
      // No code can run in a stale turn, and a report that named one which never started would end the current turn.
      if (!isRefusal(cause, "stale_turn")) this.#remember(query);
      throw new NotRecordedError(`Query ${query.id} could not be marked as pending: ${messageOf(cause)}`, { cause });
    }
  }

  async #markPending(query: Query): Promise<PostedResult> {
    try {
      return await this.#post(query, { status: "pending", arguments: query.arguments });
    } catch (error) {
      // The arguments are only for show, so they must not fail the query.
      if (!query.arguments || !(isInvalid(error) || isRefusal(error, "too_large"))) throw error;
      return this.#post(query, { status: "pending" });
    }
  }

  async #reportFailures(conversationId: string): Promise<void> {
    for (const query of this.#failuresOf(conversationId)) {
      try {
        if (this.#unreported.has(query)) await this.#reportFailure(query);
      } catch (cause) {
        if (!isRefusal(cause, "stale_turn")) {
          const message = `The failure of query ${query.id} has not reached Tallybox: ${messageOf(cause)}`;
          throw new NotRecordedError(message, { cause });
        }
      }
      this.#unreported.delete(query);
    }
  }

  async #reportFailure(query: Query): Promise<void> {
    // If the rows did arrive and only the reply was lost, reporting a failure would withdraw them.
    if (query.maybeStored && (await this.#hasRows(query))) return;
    const error = query.error ?? "The query's result did not reach Tallybox. Run the query again.";
    try {
      await this.#post(query, { status: "error", error });
    } catch (refusal) {
      // The query has rows, and the conflict itself makes the service count it as failed.
      if (query.announced && isRefusal(refusal, "conflict")) return;
      if (!isRefusal(refusal, "conflict") && !isInvalid(refusal)) throw refusal;
      query.substituteId ??= newId("lost");
      await this.#post({ ...query, id: query.substituteId, tool: undefined }, { status: "error", error });
    }
  }

  async #hasRows(query: Query): Promise<boolean> {
    try {
      const { turns } = await this.#read(query.conversationId);
      const results = turns.find((turn) => turn.id === query.turnId)?.results ?? [];
      return results.some(({ tool_call_id, status }) =>
        tool_call_id === query.id && ["ok", "partial"].includes(status)
      );
    } catch (error) {
      if (isRefusal(error, "not_found")) return false;
      throw error;
    }
  }

  #post(query: Query, fields: Pick<Post, "status" | "error" | "arguments">): Promise<PostedResult> {
    return this.#http.json("POST /v1/conversations/{id}/results", {
      path: { id: query.conversationId },
      query: { tool_call_id: query.id, turn_id: query.turnId },
      json: { tool_call_id: query.id, turn_id: query.turnId, tool: query.tool, ...fields },
    });
  }

  #read(conversationId: string) {
    return this.#http.json("GET /v1/conversations/{id}", { path: { id: conversationId } });
  }

  #failuresOf(conversationId: string): Query[] {
    return [...this.#unreported].filter((query) => query.conversationId === conversationId);
  }

  #remember(failed: Query): void {
    this.#unreported.add(failed);
    for (const oldest of this.#unreported) {
      if (this.#unreported.size <= MAX_UNREPORTED) break;
      this.#unreported.delete(oldest);
      // The service knows nothing of a query that was never announced, so forgetting it blocks its whole turn.
      if (!oldest.announced) this.#starts.set(oldest.conversationId, { turnId: unknownTurnId() });
    }
  }

  #forget(queries: Query[]): void {
    for (const query of queries) this.#unreported.delete(query);
  }
}

function isInvalid(error: unknown): boolean {
  return error instanceof EncodingError || isRefusal(error, "invalid_request");
}
