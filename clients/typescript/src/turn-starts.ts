// The turns that the client tried to start and has not seen begin, kept so that no code runs on the turn before.
//
// Memory is bounded, yet no failed start is forgotten. An evicted entry sets one bit, chosen by its conversation's id,
// and a conversation whose bit is set counts as having a failed start until it is seen to have a new turn. Two
// conversations that share a bit can cause a needless refusal, but never a wrong answer.

import { newId } from "./text.js";

const MAX_STARTS = 10_000;
const EVICTED_BITS = 2 ** 20;

/** One try at starting a turn. */
export interface TurnStart {
  turnId: string;
  /** Whether the client made the id up, so that it cannot be an earlier turn's. */
  isNewId?: boolean;
  /** Whether the request still waits for its reply. */
  inFlight?: boolean;
  /** The service's current turn when the client first asked after the failure. Any other began after the failure. */
  turnAtFirstCheck?: string | null;
}

/** An id that the service has never seen, so that it refuses any request that names it. */
export function unknownTurnId(): string {
  return newId("unstarted");
}

/** The latest unconfirmed start of each conversation. */
export class UnconfirmedStarts {
  /** Least recently used first. An entry of undefined says that the conversation is fine although its bit is set. */
  readonly #starts = new Map<string, TurnStart | undefined>();
  #evicted: Uint8Array | undefined;

  get(conversationId: string): TurnStart | undefined {
    if (this.#starts.has(conversationId)) this.set(conversationId, this.#starts.get(conversationId));
    else if (this.#mayBeEvicted(conversationId)) this.set(conversationId, { turnId: unknownTurnId() });
    return this.#starts.get(conversationId);
  }

  set(conversationId: string, start: TurnStart | undefined): void {
    this.#starts.delete(conversationId);
    if (start || this.#mayBeEvicted(conversationId)) this.#starts.set(conversationId, start);
    for (const [oldestId, oldest] of this.#starts) {
      if (this.#starts.size <= MAX_STARTS) break;
      this.#starts.delete(oldestId);
      if (oldest) this.#markEvicted(oldestId);
    }
  }

  /** Removes `start`, and puts `restore` in its place. Does nothing if a later start has replaced it. */
  remove(conversationId: string, start: TurnStart, restore?: TurnStart): void {
    const isLatest = !this.#starts.has(conversationId) || this.#starts.get(conversationId) === start;
    if (isLatest) this.set(conversationId, restore);
  }

  #markEvicted(conversationId: string): void {
    const { index, mask } = bitOf(conversationId);
    this.#evicted ??= new Uint8Array(EVICTED_BITS / 8);
    this.#evicted[index] = (this.#evicted[index] ?? 0) | mask;
  }

  #mayBeEvicted(conversationId: string): boolean {
    const { index, mask } = bitOf(conversationId);
    return Boolean((this.#evicted?.[index] ?? 0) & mask);
  }
}

/** The conversation's byte in the table and its bit in that byte, by the FNV-1a hash. */
function bitOf(conversationId: string): { index: number; mask: number } {
  let hash = 0x811c9dc5;
  for (const character of conversationId) hash = Math.imul(hash ^ character.charCodeAt(0), 0x01000193);
  const bit = (hash >>> 0) % EVICTED_BITS;
  return { index: bit >> 3, mask: 1 << (bit & 7) };
}
