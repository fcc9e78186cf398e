// The tools that a model is offered, and the checks on its calls before any of them is sent to the service.

import type { Execution, ModelTool, Routes } from "./api.js";
import { ServiceError } from "./errors.js";
import { messageOf } from "./text.js";

type ToolsParameters = Routes["GET /v1/tools"]["query"];

export type ToolFormat = NonNullable<ToolsParameters["format"]>;

/** One tool, in the form that this model API takes. */
export type ToolDefinition<Format extends ToolFormat> = {
  openai: Extract<ModelTool, { function: unknown }> & { type: "function" };
  "openai-responses": Extract<ModelTool, { strict: unknown }> & { type: "function" };
  anthropic: Extract<ModelTool, { input_schema: unknown }> & { input_schema: { type: "object" } };
}[Format];

export type ToolDefinitionOptions = Pick<ToolsParameters, "max_description_length" | "results">;

export interface ToolReply {
  /** The message for the model, also after a refusal. */
  text: string;
  /** Whether the code succeeded, or the check passed. */
  ok: boolean;
  /** Undefined after a refusal. */
  execution?: Execution;
}

/** The service checks the types of the optional arguments. */
export type ModelCall =
  | { tool: "python_exec"; code: string; timeout_seconds?: number; data_ref?: string; earlier?: string[] }
  | { tool: "run_check"; name: string; data_ref?: string };

/** The only arguments that a model may set. The first of each tool is required. */
const ARGUMENTS = new Map<string, [string, ...string[]]>([
  ["python_exec", ["code", "timeout_seconds", "data_ref", "earlier"]],
  ["run_check", ["name", "data_ref"]],
]);

/** Throws a refusal whose text tells the model what to correct. */
export function parseModelCall(tool: string, input: unknown): ModelCall {
  const allowed = ARGUMENTS.get(tool);
  if (!allowed) throw invalid(`There is no tool called \`${tool}\`.`);
  const given: Record<string, unknown> = Object(typeof input === "string" ? parseArguments(input) : input);
  const [required] = allowed;
  if (typeof given[required] !== "string" || !given[required]) {
    throw invalid(`${tool} needs \`${required}\` as a string that is not empty.`);
  }
  if (given.name === "." || given.name === "..") throw invalid(`There is no check called \`${given.name}\`.`);
  const unknown = Object.keys(given).filter((name) => !allowed.includes(name));
  if (unknown.length) throw invalid(`${tool} takes only ${allowed.join(", ")}, not ${unknown.join(", ")}.`);
  return { ...Object.fromEntries(Object.entries(given).filter(([, value]) => !isFiller(value))), tool } as ModelCall;
}

function parseArguments(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch (error) {
    throw invalid(`The arguments are not valid JSON: ${messageOf(error)}`);
  }
}

/** Models fill an optional argument that they do not need with null, "", 0 or []. */
function isFiller(value: unknown): boolean {
  return !value || (Array.isArray(value) && !value.length);
}

function invalid(detail: string): ServiceError {
  return new ServiceError({ status: 422, code: "invalid_request", detail });
}
