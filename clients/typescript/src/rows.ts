// What a query can return, and how that is posted.

import type { PostedResult, QueryResult as Post, Routes } from "./api.js";
import { EncodingError } from "./errors.js";
import { stringifyJson } from "./json.js";

type PostParameters = Routes["POST /v1/conversations/{id}/results"]["query"];

/** Objects with a field for each column, or a file of rows whose `type` or name gives its format. */
export type Rows = readonly object[] | Blob;

export type ColumnType = "text" | "integer" | "number" | "decimal" | "boolean" | "date" | "datetime";

const READ_OPTIONS = [
  "date_order",
  "decimal",
  "delimiter",
  "encoding",
  "footer",
  "header_row",
  "null_values",
  "quote",
  "sheet",
  "short_rows",
  "skip_rows",
] as const;

/** Rows, with more to say about them. */
export interface QueryResult<Data extends Rows = Rows> {
  data: Data;
  /** A limit cut the rows short. */
  partial?: boolean;
  /** The name in SQL and in `earlier`. It must be new to the conversation. Default: `t1`, `t2`… */
  table_name?: string;
  /** Gives columns another type than their values have, such as `decimal` for numbers that are held as text. */
  types?: Record<string, ColumnType>;
  /** How to read a file. */
  options?: Pick<PostParameters, typeof READ_OPTIONS[number]>;
  /** This and the next two are notes, which the code finds in `results`. */
  meta?: Record<string, unknown>;
  assumptions?: unknown;
  source?: unknown;
}

export interface StoredResult<Data extends Rows = Rows> extends PostedResult {
  /** A message for the model: the table's name, size and columns, with no value from the rows. */
  text: string;
  /** The rows, as they were given. */
  data: Data;
}

export interface RowsPost {
  query: PostParameters;
  body: Blob;
}

const MAX_COLUMNS_TOLD = 100;
const MEDIA_TYPES = new Map([
  ["csv", "text/csv"],
  ["tsv", "text/tab-separated-values"],
  ["jsonl", "application/x-ndjson"],
  ["ndjson", "application/x-ndjson"],
  ["xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"],
  ["parquet", "application/vnd.apache.parquet"],
  ["arrow", "application/vnd.apache.arrow.file"],
  ["feather", "application/vnd.apache.arrow.file"],
  ["arrows", "application/vnd.apache.arrow.stream"],
]);

export function asQueryResult<Data extends Rows>(returned: Data | QueryResult<Data>): QueryResult<Data> {
  const result = (isRows(returned) ? { data: returned } : returned) as QueryResult<Data>;
  if (!isRows(result?.data)) throw new EncodingError("A query must give an array of rows, a Blob, or `{ data }`.");
  // Some drivers give `[rows, fields]`, which would count as two rows.
  if (Array.isArray(result.data) && result.data.some(Array.isArray)) {
    throw new EncodingError("A row must be an object with a field for each column, not an array.");
  }
  // A field such as `error` or `has_more` may say that the rows are not the whole truth, so none is passed over.
  requireKnown(result, ["data", "partial", "table_name", "types", "options", "meta", "assumptions", "source"]);
  requireKnown(result.options ?? {}, READ_OPTIONS);
  // An array would repeat its parameter, and the service would read only one of the values.
  const [list] = Object.entries(result.options ?? {}).find(([, value]) => Array.isArray(value)) ?? [];
  if (list) throw new EncodingError(`\`${list}\` must be text, not an array.`);
  return result;
}

/** The parameters and body that post a result under these ids. */
export function encodeResult(
  { data, partial, table_name, types, options, meta, assumptions, source }: QueryResult,
  { tool_call_id, turn_id, tool }: { tool_call_id: string; turn_id?: string; tool?: string },
): RowsPost {
  const status = partial ? "partial" : "ok";
  // The ids go in the URL too, so that the service knows which query failed when it cannot read the body.
  const query: PostParameters = { tool_call_id, turn_id, types: jsonIfGiven(types) };
  if (data instanceof Blob) {
    const notes: PostParameters = {
      meta: jsonIfGiven(meta),
      assumptions: jsonIfGiven(assumptions),
      source: jsonIfGiven(source),
    };
    const body = data.slice(0, data.size, mediaTypeOf(data));
    return { query: { ...options, ...notes, ...query, tool, status, table_name }, body };
  }
  const post: Post = { tool_call_id, turn_id, tool, status, table_name, meta, assumptions, source, data: [...data] };
  return { query, body: new Blob([stringifyJson(post)], { type: "application/json" }) };
}

export function describeResult(stored: PostedResult): string {
  if (!stored.row_count) return "The query returned no rows.";
  const rows = stored.row_count === 1 ? "1 row" : `${stored.row_count} rows`;
  const frameTypes = new Map(Object.entries(stored.frame_types ?? {}));
  const columns = stored.columns.map(({ name, type }) => `${name} (${frameTypes.get(name) ?? type})`);
  return [
    `Stored ${rows} as the table \`${stored.table_name}\` (data_ref: ${stored.tool_call_id}).`,
    `Columns: ${columns.slice(0, MAX_COLUMNS_TOLD).join(", ")}${columns.length > MAX_COLUMNS_TOLD ? " and more" : ""}.`,
    ...(stored.truncated || stored.status === "partial" ? ["The rows are incomplete: the query had more."] : []),
    ...(stored.warnings_without_values ?? []),
  ].join("\n");
}

function isRows(value: unknown): value is Rows {
  return Array.isArray(value) || value instanceof Blob;
}

function requireKnown(fields: object, known: readonly string[]): void {
  const unknown = Object.keys(fields).find((name) => !known.includes(name));
  if (unknown) throw new EncodingError(`\`${unknown}\` is not one of ${known.join(", ")}.`);
}

function jsonIfGiven(value: unknown): string | undefined {
  return value === undefined ? undefined : stringifyJson(value);
}

function mediaTypeOf(file: Blob & { name?: string }): string {
  // The name goes first, since a browser on Windows gives a .csv file Excel's type.
  const type = MEDIA_TYPES.get(file.name?.split(".").pop()?.toLowerCase() ?? "") ?? file.type;
  if (!type) throw new EncodingError(`A file of rows needs a type, or a name that ends in ${[...MEDIA_TYPES.keys()]}.`);
  return type;
}
