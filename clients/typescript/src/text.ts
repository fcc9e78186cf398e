// Ids and messages that the client makes up or passes on.

const MAX_MESSAGE_LENGTH = 1000;

export function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export function newId(prefix: string): string {
  // `crypto.randomUUID` is missing from pages that are served without TLS.
  return `${prefix}_${hex(crypto.getRandomValues(new Uint8Array(16)))}`;
}

/** Replaces each half of a cut emoji, which the service would refuse, with U+FFFD. */
export function wellFormed(text: string): string {
  return text.replace(/\p{Surrogate}/gu, "\uFFFD");
}

/** What was thrown, as a short message that the service accepts. */
export function messageOf(error: unknown): string {
  // Some drivers reject with a plain object that has a message.
  const message = (error as { message?: unknown } | null | undefined)?.message;
  return wellFormed(String(message || error || "Unknown error").slice(0, MAX_MESSAGE_LENGTH));
}
