// Helps to show a checked answer.

import type { Answer, CheckedNumber } from "./api.js";

/** A stretch of an answer's text: one of its numbers, or what stands between two. */
export interface AnswerSegment {
  text: string;
  number?: CheckedNumber;
}

/** Whether the number is one that makes its answer unsupported. */
export function isFlagged(number: CheckedNumber): boolean {
  return number.status === "typed" || number.status === "unsupported";
}

/** Splits the model's text at its numbers. The segments are plain text, and together they are the whole answer. */
export function answerSegments({ answer, numbers }: Pick<Answer, "answer" | "numbers">): AnswerSegment[] {
  // The service counts code points, whereas a string's indexes count an emoji twice.
  const characters = [...answer];
  const between = (start: number, end?: number) => characters.slice(start, end).join("");
  const segments: AnswerSegment[] = [];
  let position = 0;
  for (const number of numbers) {
    segments.push({ text: between(position, number.start) }, { text: between(number.start, number.end), number });
    position = number.end;
  }
  return [...segments, { text: between(position) }].filter((segment) => segment.text);
}
