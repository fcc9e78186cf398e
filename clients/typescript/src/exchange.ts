// One try at one request.

import { unlessAborted } from "./abort.js";
import { TransportError } from "./errors.js";
import { messageOf } from "./text.js";

/** A timer fires at once if its delay is any longer. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export class Exchange {
  readonly #connection = new AbortController();
  readonly #timeoutMs: number;
  readonly #callerSignal: AbortSignal | undefined;
  /** For `fetch`. It fires on `close`, on a timeout, and with the caller's signal. */
  readonly signal = this.#connection.signal;

  constructor(timeoutMs: number, callerSignal: AbortSignal | undefined) {
    callerSignal?.throwIfAborted();
    callerSignal?.addEventListener("abort", this.close);
    this.#timeoutMs = Math.min(timeoutMs, MAX_TIMER_MS);
    this.#callerSignal = callerSignal;
  }

  /** Waits for the network, up to the timeout. Any failure is a `TransportError`, unless the caller aborted. */
  async receive<T>(step: () => Promise<T>): Promise<T> {
    const timeOut = () => this.#connection.abort(new Error(`nothing came for ${this.#timeoutMs} ms`));
    const timer = setTimeout(timeOut, this.#timeoutMs);
    try {
      return await unlessAborted(step(), this.signal);
    } catch (cause) {
      this.#callerSignal?.throwIfAborted();
      throw new TransportError(`No complete reply from Tallybox: ${messageOf(cause)}`, { cause });
    } finally {
      clearTimeout(timer);
    }
  }

  /** The body's text as it arrives. */
  async *text(response: Response): AsyncGenerator<string> {
    if (!response.body) return;
    const reader = response.body.getReader();
    const decoder = new TextDecoder();
    for (;;) {
      const { done, value } = await this.receive(() => reader.read());
      if (done) return;
      yield decoder.decode(value, { stream: true });
    }
  }

  /** Drops the connection if the reply has not been read to its end. */
  readonly close = (): void => {
    this.#callerSignal?.removeEventListener("abort", this.close);
    this.#connection.abort();
  };
}
