// JSON that keeps every digit of an integer, and refuses values that `JSON.stringify` would silently empty.

import { EncodingError } from "./errors.js";
import { newId } from "./text.js";

/** Like `JSON.parse`, except that an integer which a `number` cannot hold safely becomes a `bigint`. */
export function parseJson(text: string): unknown {
  if (!/(^|[^\d.])\d{16}/.test(text)) return JSON.parse(text);

  // Not every runtime shows a reviver a number's digits, so they pass through the parser as a string with a random tag.
  const tag = newId("integer");
  let inString = false;
  const tagged = text.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') inString = !inString;
    const isWide = !inString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isWide ? `"${tag}${token}"` : token;
  });
  return JSON.parse(
    tagged,
    (_, value: unknown) => typeof value === "string" && value.startsWith(tag) ? BigInt(value.slice(tag.length)) : value,
  );
}

/** Like `JSON.stringify`, but writes a `bigint` with all its digits, and throws `EncodingError` rather than lose a value. */
export function stringifyJson(value: unknown): string {
  return write(value, "", []);
}

/** `field` is the nearest key above the value, for error messages. */
function write(value: unknown, field: string, ancestors: object[]): string {
  switch (typeof value) {
    case "undefined":
      return "null";
    case "string":
    case "boolean":
      return JSON.stringify(value);
    case "bigint":
      return String(value);
    case "number":
      return writeNumber(value);
    case "object": {
      if (value === null) return "null";
      if (ancestors.includes(value)) throw unwritable("A value that contains itself", field);
      ancestors.push(value);
      const text = writeObject(value, field, ancestors);
      ancestors.pop();
      return text;
    }
    default:
      throw unwritable(`A ${typeof value}`, field);
  }
}

function writeNumber(value: number): string {
  if (Number.isNaN(value)) return "null";
  if (!Number.isFinite(value)) return `"${value}"`;
  // Written out in digits, a rounded number of this size would reach Python as an exact integer.
  return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
}

function writeObject(value: object, field: string, ancestors: object[]): string {
  if (value instanceof Uint8Array) {
    return `{"base64":"${btoa(Array.from(value, (byte) => String.fromCharCode(byte)).join(""))}"}`;
  }
  const { toJSON } = value as { toJSON?: unknown };
  if (typeof toJSON === "function") return write(toJSON.call(value), field, ancestors);
  if (Array.isArray(value) || (ArrayBuffer.isView(value) && Symbol.iterator in value)) {
    return `[${Array.from(value as Iterable<unknown>, (item) => write(item, field, ancestors)).join(",")}]`;
  }

  // A Map, an Error or a class with only private fields keeps its content where `Object.entries` cannot see it.
  const entries = Object.entries(value);
  const kind = value.constructor?.name ?? "Object";
  if (Object.prototype.toString.call(value) !== "[object Object]" || (!entries.length && kind !== "Object")) {
    throw unwritable(`An instance of ${kind}`, field);
  }
  const fields = entries
    .filter(([, item]) => item !== undefined)
    .map(([key, item]) => `${JSON.stringify(key)}:${write(item, key, ancestors)}`);
  return `{${fields.join(",")}}`;
}

function unwritable(what: string, field: string): EncodingError {
  return new EncodingError(`${what}${field && ` in \`${field}\``} has no JSON form.`);
}
