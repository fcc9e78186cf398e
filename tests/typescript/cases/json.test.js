import assert from "node:assert/strict";
import { test } from "node:test";
import { EncodingError, parseJson, stringifyJson } from "tallybox-client";

test("an integer is a bigint exactly when a number cannot hold it safely", () => {
  const text = "[9007199254740991,9007199254740992,-9007199254740993,1208925819614629174706177]";
  const values = [2 ** 53 - 1, 2n ** 53n, -(2n ** 53n) - 1n, 2n ** 80n + 1n];
  assert.deepEqual(parseJson(text), values);
  assert.equal(stringifyJson(values), text);
  assert.equal(parseJson("12345678901234567890"), 12345678901234567890n);
});

test("digits in strings, keys and floats are left alone", () => {
  const digits = "12345678901234567890";
  const text = String
    .raw`{"${digits}": ["${digits}", "\"${digits}", "\\", ${digits}, ${digits}.5, 0.${digits}, ${digits}e3]}`;
  const expected = JSON.parse(text);
  expected[digits][3] = BigInt(digits);
  assert.deepEqual(parseJson(text), expected);
});

test("a key called __proto__ is an ordinary field", () => {
  const text = '{"__proto__":{"n":12345678901234567890}}';
  assert.equal(Object.getPrototypeOf(parseJson(text)), Object.prototype);
  assert.equal(stringifyJson(parseJson(text)), text);
});

test("a number too large to be exact does not pass for an integer", () => {
  assert.equal(stringifyJson([1e20, -(2 ** 53)]), "[1e+20,-9.007199254740992e+15]");
});

test("values that JSON lacks get the forms that jobs know", () => {
  class Visit {
    at = new Date(0);
    note = undefined;
  }
  const values = [NaN, -Infinity, undefined, new Visit(), new Uint8Array([0, 255]), new BigInt64Array([2n ** 62n])];
  const expected = '[null,"-Infinity",null,{"at":"1970-01-01T00:00:00.000Z"},{"base64":"AP8="},[4611686018427387904]]';
  assert.equal(stringifyJson(values), expected);
});

test("a value that would arrive empty is refused, with its field's name", () => {
  class Money {
    #cents = 5;
  }
  const loop = [];
  loop.push(loop);
  for (const fee of [new Map([[1, 2]]), new Set([1]), new Money(), Promise.resolve(1), () => 1, Symbol(), loop]) {
    assert.throws(
      () => stringifyJson([{ fee }]),
      (error) => error instanceof EncodingError && /`fee`/.test(error.message),
    );
  }
});
