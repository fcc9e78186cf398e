// When a failed request is sent again, and after how long.

import { isRefusal, ServiceError, TransportError } from "./errors.js";

export interface RetryPolicy {
  /** The most tries of one request. Default: 4. */
  attempts: number;
  /** The first pause, which then doubles. Default: 250. */
  backoffMs: number;
  /** The longest pause. If the service asks for more, its refusal is thrown at once. Default: 30,000. */
  maxWaitMs: number;
}

const TRANSIENT_STATUSES = [429, 502, 503, 504];
// Node names these causes. Browsers do not say whether a request was sent.
const NEVER_SENT = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

/** The milliseconds to wait after try number `attempt` has failed, or undefined to give up. */
export function pauseAfter(
  error: unknown,
  attempt: number,
  repeatable: boolean,
  { attempts = 4, backoffMs = 250, maxWaitMs = 30_000 }: Partial<RetryPolicy> = {},
): number | undefined {
  const asked = error instanceof ServiceError ? error.retryAfterMs : 0;
  const worthwhile = hadNoEffect(error) || (repeatable && isTransient(error));
  if (!worthwhile || attempt >= attempts || asked > maxWaitMs) return undefined;
  const jitter = 0.5 + Math.random() / 2;
  return Math.min(maxWaitMs, asked + backoffMs * 2 ** (attempt - 1) * jitter);
}

function isTransient(error: unknown): boolean {
  return error instanceof TransportError ||
    (error instanceof ServiceError && TRANSIENT_STATUSES.includes(error.status));
}

function hadNoEffect(error: unknown): boolean {
  if (isRefusal(error, "overloaded", "executor_unavailable", "judge_unavailable")) return true;
  if (!(error instanceof TransportError)) return false;
  const fetchError = error.cause as { cause?: { code?: string } } | undefined;
  return NEVER_SENT.includes(fetchError?.cause?.code ?? "");
}

/** Reads a `Retry-After` header, which holds seconds or a date, as milliseconds. */
export function parseRetryAfter(header: string | null): number {
  if (!header) return 0;
  return /^\d+$/.test(header) ? Number(header) * 1000 : Math.max(0, Date.parse(header) - Date.now() || 0);
}
