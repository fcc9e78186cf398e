// The application's functions that a job can call, and what one call of them comes to.

import type * as api from "./api.js";
import { parseJson, stringifyJson } from "./json.js";
import { asQueryResult, encodeResult, type QueryResult, type RowsPost } from "./rows.js";
import { messageOf } from "./text.js";

export interface JobTool extends Omit<api.JobTool, "name"> {
  /**
   * Answers one call with any JSON, or with rows if this is a `query`. What it throws becomes the job's `ToolError`.
   * The service has checked `input` against `parameters`. It comes from a model, so check what this user may see.
   */
  run(input: Record<string, unknown>, call: { id: string; signal?: AbortSignal }): unknown;
}

/** Tools by name. */
export type JobTools = Record<string, JobTool>;

/** An answer, and for rows that do not fit into it, the post that carries them. */
export interface Outcome {
  answer: api.ToolResult;
  rows?: RowsPost;
}

export function declarations(tools: JobTools): api.JobTool[] {
  return Object.entries(tools).map(([name, { description, parameters, query }]) => ({
    name,
    description,
    parameters,
    query,
  }));
}

/** Never rejects: a failure is an outcome too. */
export async function runTool(
  tool: JobTool,
  call: api.ToolCall,
  job: api.Execution,
  signal?: AbortSignal,
): Promise<Outcome> {
  let value;
  try {
    value = await tool.run(call.arguments, { id: call.id, signal });
  } catch (error) {
    return { answer: { id: call.id, error: withoutPasswords(messageOf(error)) } };
  }
  try {
    return tool.query ? rowsOutcome(call, job, asQueryResult(value as QueryResult)) : jsonOutcome(call.id, value);
  } catch (error) {
    return { answer: undeliverable(call.id, error) };
  }
}

/** It says that the tool did run, so that the model does not repeat its effect. */
export function undeliverable(id: string, error: unknown): api.ToolResult {
  return { id, error: `The tool ran, but its result could not be delivered: ${messageOf(error)}` };
}

function jsonOutcome(id: string, value: unknown): Outcome {
  // A copy, so that a second delivery is the same even if the application has changed its value since.
  return { answer: { id, result: parseJson(stringifyJson(value)) } };
}

function rowsOutcome({ id, name }: api.ToolCall, job: api.Execution, result: QueryResult): Outcome {
  const { partial, types, options: _, ...fields } = result;
  if (types || result.data instanceof Blob) {
    const rows = encodeResult(result, { tool_call_id: id, turn_id: job.turn_id ?? undefined, tool: name });
    return { answer: { id }, rows };
  }
  return jsonOutcome(id, { ...fields, status: partial ? "partial" : "ok" });
}

/** A driver's error may quote its connection string, and the model reads the message. */
function withoutPasswords(message: string): string {
  return message
    .replace(/(:\/\/[^\s:/@]*:)\S+@/g, "$1***@")
    .replace(/((?:password|pwd|secret|token|api_?key)\s*=\s*|Bearer )("[^"]*"|'[^']*'|[^\s;&]+)/gi, "$1***");
}
