import type * as api from "./api.js";

export { answerSegments, isFlagged } from "./answers.js";
export { Tallybox } from "./client.js";
export { EncodingError, isRefusal, NotRecordedError, ServiceError, TallyboxError, TransportError } from "./errors.js";
export { parseJson, stringifyJson } from "./json.js";

/** The service's requests and replies, under their names in the OpenAPI spec. */
export type { api };
export type { AnswerSegment } from "./answers.js";
export type { Answer, CheckedNumber, Execution } from "./api.js";
export type { Conversation, ConversationOptions, QueryOptions } from "./conversation.js";
export type { FileContent } from "./files.js";
export type { ClientOptions, JobEvent } from "./http.js";
export type { ExecOptions, Program, StreamOptions, WaitOptions } from "./job-runner.js";
export type { JobTool, JobTools } from "./job-tools.js";
export type { ToolDefinition, ToolDefinitionOptions, ToolFormat, ToolReply } from "./model-tools.js";
export type { Notebook } from "./notebook.js";
export type { RetryPolicy } from "./retry.js";
export type { ColumnType, QueryResult, Rows, StoredResult } from "./rows.js";
