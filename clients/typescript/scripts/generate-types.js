// Writes src/api.ts from the OpenAPI spec: the routes that the client's source names, and the schemas that they use.
//
//     node scripts/generate-types.js [--check] [SPEC]
//
// With --check it writes nothing, and fails if the file is not what it would write.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { isDeepStrictEqual, parseArgs } from "node:util";

const SOURCE = new URL("../src/", import.meta.url);
const OUTPUT = new URL("api.ts", SOURCE);
// The spec calls every size and count an int64 too, but only these can pass 2^53.
const WIDE_INTEGERS = ["seed"];

const { values: flags, positionals } = parseArgs({ options: { check: { type: "boolean" } }, allowPositionals: true });
const spec = JSON.parse(readFileSync(positionals[0] ?? new URL("../../../openapi/openapi.json", import.meta.url)));
const usedSchemas = new Set(["Problem"]);

function typeOf(schema, field) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    usedSchemas.add(name);
    return name;
  }
  if (schema.contentSchema) return typeOf(schema.contentSchema);
  if ("const" in schema) return JSON.stringify(schema.const);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.allOf) return schema.allOf.map((part) => grouped(typeOf(part))).join(" & ");
  const choices = schema.oneOf ?? schema.anyOf;
  if (choices) return choices.map((choice) => typeOf(choice, field)).join(" | ");
  return [schema.type].flat().map((type) => plainType(type, schema, field)).join(" | ");
}

/** The spec's pages hold a copy of their item's schema, where a reference would do. */
function asReference(item) {
  const name = Object.keys(spec.components.schemas).find((name) =>
    isDeepStrictEqual(spec.components.schemas[name], item)
  );
  return name ? { $ref: name } : item;
}

function plainType(type, schema, field) {
  switch (type) {
    case undefined:
      return "unknown";
    case "integer":
      return WIDE_INTEGERS.includes(field) ? "number | bigint" : "number";
    case "array":
      return `${grouped(typeOf(asReference(schema.items ?? {})))}[]`;
    case "object":
      return schema.properties ? objectType(schema) : `Record<string, ${typeOf(schema.additionalProperties || {})}>`;
    default:
      return type;
  }
}

function objectType({ properties, required = [] }) {
  const fields = Object.entries(properties).map(([name, schema]) => {
    const description = schema.description ?? schema.oneOf?.find((choice) => choice.description)?.description;
    return `${comment(description)}${name}${required.includes(name) ? "" : "?"}: ${typeOf(schema, name)};`;
  });
  return block(fields);
}

function routeType(route) {
  const [method, path] = route.split(" ");
  const operation = spec.paths[path]?.[method.toLowerCase()];
  if (!operation) throw new Error(`The client calls ${route}, which the spec does not have.`);
  const success = Object.entries(operation.responses).find(([status]) => status.startsWith("2"))[1];
  const content = (message, mediaType) => {
    const schema = message?.content?.[mediaType]?.schema;
    return schema ? typeOf(schema) : "never";
  };
  return block([
    `path: ${parametersType(operation, "path")};`,
    `query: ${parametersType(operation, "query")};`,
    `headers: ${parametersType(operation, "header")};`,
    `body: ${content(operation.requestBody, "application/json")};`,
    `reply: ${content(success, "application/json")};`,
    `event: ${content(success, "text/event-stream")};`,
  ]);
}

function parametersType(operation, place) {
  const fields = (operation.parameters ?? [])
    .filter((parameter) => parameter.in === place)
    .map(({ name, required, schema, description }) => {
      const key = name.includes("-") ? `"${name}"` : name;
      return `${comment(description)}${key}${required ? "" : "?"}: ${typeOf(schema)};`;
    });
  return fields.length ? block(fields) : "never";
}

function declaration(name) {
  const schema = spec.components.schemas[name];
  const type = typeOf(schema);
  const declared = schema.type === "object" && schema.properties
    ? `interface ${name} ${type}`
    : `type ${name} = ${type};`;
  return `${comment(schema.description)}export ${declared}`;
}

const block = (lines) => `{\n${lines.join("\n").replace(/^/gm, "  ")}\n}`;
const grouped = (type) => (/ [|&] /.test(type) ? `(${type})` : type);
const comment = (text) => (text ? `/** ${text.replace(/\s+/g, " ").replaceAll("*/", "*\\/")} */\n` : "");

function routesInSource() {
  const files = readdirSync(SOURCE).filter((name) => name !== "api.ts");
  const source = files.map((name) => readFileSync(new URL(name, SOURCE), "utf8")).join("");
  return [...new Set(source.match(/(?<=")(GET|POST|PUT|PATCH|DELETE) \/v1\/[^"]+/g))].sort();
}

const routes = block(routesInSource().map((route) => `"${route}": ${routeType(route)};`));
const declarations = [];
// The set grows during the loop, as each schema names others.
for (const name of usedSchemas) declarations.push([name, declaration(name)]);
const generated = [
  "// Generated from openapi/openapi.json by `npm run types`. Do not edit.\n// deno-fmt-ignore-file",
  ...declarations.sort(([a], [b]) => (a < b ? -1 : 1)).map(([, text]) => text),
  `export interface Routes ${routes}\n`,
].join("\n\n");

if (!flags.check) {
  writeFileSync(OUTPUT, generated);
} else if (readFileSync(OUTPUT, "utf8") !== generated) {
  console.error("src/api.ts differs from the spec. Run `npm run types` in clients/typescript.");
  process.exitCode = 1;
}
