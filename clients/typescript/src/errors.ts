// What the client throws. Code that ran and failed is not an error: it is an execution whose status is "failed".

import type { Code, Problem } from "./api.js";

/** The base of every error here. */
export class TallyboxError extends Error {
  override name = "TallyboxError";

  /** The message to show a model. */
  get text(): string {
    return this.message;
  }
}

/** No complete, readable reply came from the service. */
export class TransportError extends TallyboxError {
  override name = "TransportError";
}

/** A value cannot be sent without changing its meaning. */
export class EncodingError extends TallyboxError {
  override name = "EncodingError";
}

/** The service does not know the state of a query, so going on could compute on older rows. */
export class NotRecordedError extends TallyboxError {
  override name = "NotRecordedError";
}

/** A refusal. */
export class ServiceError extends TallyboxError {
  override name = "ServiceError";
  /** The HTTP status. */
  readonly status: number;
  /** Undefined if the refusal is not Tallybox's own, such as a proxy's. */
  readonly code: Code | undefined;
  /** How long the reply asked the client to wait before it tries again. */
  readonly retryAfterMs: number;
  readonly #text: string | null | undefined;

  constructor(problem: Partial<Problem> & { status: number }, retryAfterMs = 0) {
    super(problem.detail ?? `HTTP ${problem.status}`);
    this.status = problem.status;
    this.code = problem.code;
    this.retryAfterMs = retryAfterMs;
    this.#text = problem.text;
  }

  override get text(): string {
    return this.#text ?? this.message;
  }
}

/** Whether `error` is a refusal with one of these codes. */
export function isRefusal(error: unknown, ...codes: Code[]): boolean {
  return error instanceof ServiceError && codes.some((code) => code === error.code);
}
