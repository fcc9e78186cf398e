// Generated from openapi/openapi.json by `npm run types`. Do not edit.
// deno-fmt-ignore-file

/** A model's final text, with the source of each number in it. */
export interface Answer {
  id: string;
  /** No number is `typed` or `unsupported`. */
  supported: boolean;
  numbers: CheckedNumber[];
  /** The message for the model, which says what to correct. */
  text: string;
  /** The model's text, unchanged. */
  answer: string;
  /** What was too large or too old to be searched, or ran on rows that have since been withdrawn. */
  not_searched: string[];
  conversation_id: string;
  turn_id: string;
  created_at: string;
}

export type AppliedLimits = Limits & {
  /** The limits and confinements that the backend did not enforce. */
  skipped: string[];
};

/** What ran in place of Python code, or how another protocol had it run. */
export interface Call {
  /** `code` is a shell command. */
  command?: boolean;
  /** This file of the workspace ran, and `code` is only a caption. */
  script_path?: string | null;
  function_name?: string | null;
  /** The code ran as that protocol's kernel runs a cell, and its result is what it displayed. */
  style?: CellStyle | null;
  /** The working directory, of which /home/user is the workspace. */
  cwd?: string | null;
  /** Environment variables for this cell alone. */
  env?: Record<string, string>;
  /** The command's standard input is the answers to its calls of the tool `stdin`. */
  stdin?: boolean;
}

export type Category = "user_error" | "policy_denied" | "resource_limit" | "internal_error";

/** An execution's place in a notebook. */
export interface Cell {
  /** The notebook's. */
  id: string;
  /** From 1. */
  cell: number;
  /** Null until the cell starts. */
  state?: CellState | null;
  /** The variables that are gone, and any files that were too large to be stored. */
  lost: string[];
  /** Earlier cells whose code a rebuild has just left out. Any settings that they made are gone. */
  skipped: number[];
  /** What the cell read that comes from an earlier turn's rows. */
  earlier: EarlierName[];
  /** The cell with which the interpreter started empty, and with which a replay starts. */
  first_cell: number;
  on_rebuild: OnRebuild;
  /** It is a replay or an edit of that cell. It ran in a sandbox of its own, and left the notebook as it was. */
  is_aside: boolean;
}

/** What a cell found of the variables that earlier cells had made. */
export type CellState = "kept" | "new" | "rebuilt" | "lost";

export type CellStyle = "jupyter" | "e2b";

/** The script, and what to run it on. The fields after `libraries` are those of `/v1/exec`. */
export interface CheckRequest {
  /** Exactly the pinned script. It can be left out, with `libraries`, if the check was registered with its `code`. */
  code?: string | null;
  /** The source of each pinned library, by module name. */
  libraries?: Record<string, string>;
  conversation_id?: string | null;
  turn_id?: string | null;
  data_ref?: string | null;
  require_data?: RequireData | null;
  earlier?: string[] | null;
  data?: unknown[] | null;
  files?: string[] | null;
  timeout_seconds?: number | null;
  profile?: Profile | null;
  environment?: string | null;
  seed?: number | bigint | null;
  language?: string | null;
  labels?: Record<string, string> | null;
}

export interface CheckResult {
  /** Null until the execution has ended, and when it was stopped or lost. */
  passed?: boolean | null;
  execution: Execution;
}

export interface CheckRun {
  name: string;
  expected_exit_code: number;
  /** Null until the execution has ended. One that was stopped or lost has no verdict either. */
  passed?: boolean | null;
}

export type CheckedNumber = Origin & ({
  /** As the answer has it, with its sign, and its percent sign or scale. */
  text: string;
  /** In Unicode code points, from 0. */
  start: number;
  /** The first code point after it. */
  end: number;
  status: NumberStatus;
  /** The spot within its source, such as `result.mean` or `stdout, line 3`. Lines and rows count from 1. */
  where?: string | null;
  /** Its row's place in the query result, from 0. */
  position?: number | null;
  /** For a flagged number: the value that this turn computed and that it most resembles. */
  nearest?: number | null;
  nearest_execution_id?: string | null;
  nearest_where?: string | null;
});

export interface Citation {
  /** Null for inline rows. */
  tool_call_id?: string | null;
  /** The row's own `rid`, if it has one. */
  rid?: unknown;
  /** The row's place in its query result, from 0. */
  position: number;
  /** Only for a row of an earlier turn's table. */
  table_name?: string | null;
}

/** The stable name of a refusal. */
export type Code = "invalid_request" | "language_not_executable" | "unauthorized" | "forbidden" | "tool_disabled" | "not_found" | "no_source" | "source_pending" | "source_failed" | "source_empty" | "stale_turn" | "conflict" | "hash_mismatch" | "too_large" | "overloaded" | "executor_unavailable" | "store_unavailable" | "judge_unavailable" | "internal_error";

export interface Column {
  name: string;
  /** `integer`, `number`, `decimal`, `boolean`, `text`, `date`, `datetime`, `time`, `duration`, `binary`, `list`, `object`, `mixed`, or `null` when the column has no value at all. */
  type: string;
}

export interface Comparison {
  verdict: Verdict;
  differences: Difference[];
  /** The likely causes of all differences. */
  causes: string[];
  /** What numbers were compared with. Null when nothing differed. */
  tolerance?: Tolerance | null;
}

export interface Conversation {
  id: string;
  defaults: Defaults;
  current_turn?: string | null;
  /** The last 200 turns, oldest first. */
  turns: Turn[];
}

export interface ConversationChanges {
  defaults: Defaults;
}

export interface ConversationSettings {
  defaults: Defaults;
}

/** Something that did not fit, in the stored output or in the reply. */
export interface Cut {
  /** Such as `stdout`, `result.rows`, `tables` or `files/big.csv`. */
  part: string;
  kept: number;
  total: number;
  /** `bytes`, `characters`, `rows`, `items` or `keys`. */
  unit: string;
}

/** Execution fields that a conversation supplies to callers who send only code. */
export interface Defaults {
  /** The conversation's calls share variables and files. */
  notebook?: boolean | null;
  environment?: string | null;
  profile?: Profile | null;
  timeout_seconds?: number | null;
  files?: string[] | null;
  require_data?: RequireData | null;
  earlier?: string[] | null;
  variables?: Record<string, unknown> | null;
  return_var?: string | null;
  seed?: number | bigint | null;
  /** Also the most that a conversation token may ask for. */
  secrets?: string[] | null;
  /** Also the most that a conversation token may ask for. */
  network?: string[] | null;
  /** The model's tool description lists them, and a token's jobs may call them too. */
  tools?: JobTool[] | null;
  /** Added to each execution's own. A token cannot override them. */
  labels?: Record<string, string> | null;
}

export interface Difference {
  /** Its name in the result manifest. */
  part: string;
  /** `numbers`, `timestamps`, `content`, `missing` or `added`. */
  kind: string;
  /** This difference alone would leave the verdict at `close`. */
  close: boolean;
  detail: string;
  causes: string[];
}

/** Something that a cell read, and that comes from rows which are no longer the latest. */
export interface EarlierName {
  /** A variable, a file's path in the workspace, or a table. */
  name: string;
  /** The cell that last changed it. */
  cell: number;
  /** Null for rows that were given inline. */
  turn_id?: string | null;
}

/** One event of a stream. The last is `finished` or `error`. */
export type Event = {
  event: "started";
  data: {
    id: string;
  };
} | {
  event: "stdout";
  data: {
    text: string;
  };
} | {
  event: "stderr";
  data: {
    text: string;
  };
} | {
  event: "progress";
  data: Progress;
} | {
  event: "tool_call";
  data: ToolCall & {
    execution_id: string;
    more: number;
  };
} | {
  event: "finished";
  data: Execution;
} | {
  event: "error";
  data: Problem;
};

/** Code to run, and what to run it on. Only `code` is required, or `command` or `script_path` in its place. */
export interface ExecRequest {
  /** Python source. */
  code?: string;
  /** In place of `code`: a shell command. It needs an API key. */
  command?: string | null;
  /** In place of `code`: a Python file that is staged, or in the notebook's workspace. */
  script_path?: string | null;
  /** A function in `script_path` to call. Its value is the result. */
  function_name?: string | null;
  /** That function's keyword arguments. */
  args?: Record<string, unknown> | null;
  /** Run as the next cell of the conversation's own notebook, whose variables and files last. `require_data` is then `"if_queried"` unless it is given. */
  notebook?: boolean | null;
  /** Run as the next cell of this notebook. */
  notebook_id?: string | null;
  /** Use this conversation's current turn. */
  conversation_id?: string | null;
  /** Refuse with `stale_turn` unless this is the current turn. */
  turn_id?: string | null;
  /** The `tool_call_id` whose rows become `data`. Default, also for `""`: the latest query. */
  data_ref?: string | null;
  /** `false` runs even when that query is missing, pending, failed or empty; `data` is then undefined. `"if_queried"` runs when the turn has no query at all, and otherwise refuses as `true` does. */
  require_data?: RequireData | null;
  /** The `table_name`s of earlier turns' results to give the job too. With any, a turn that has no query runs. */
  earlier?: string[] | null;
  /** Rows given inline, in place of a conversation. */
  data?: unknown[] | null;
  /** Names to define. */
  variables?: Record<string, unknown> | null;
  /** The name to return in place of `result`. */
  return_var?: string | null;
  /** File ids, staged in `/workspace` under their names. */
  files?: string[] | null;
  /** Clamped to the profile's range. 0 stands for the default. */
  timeout_seconds?: number | null;
  profile?: Profile | null;
  environment?: string | null;
  /** Seeds `random` and numpy. Default: a new one. */
  seed?: number | bigint | null;
  /** Can only be `python`. */
  language?: string | null;
  /** Stored secrets, given to the job as `SECRET_<NAME>` variables. */
  secrets?: string[] | null;
  /** Hosts that the job may reach, as `host` or `host:port`. */
  network?: string[] | null;
  /** The application's tools, which the code may call. It needs an API key. `require_data` is then `"if_queried"` unless it is given. */
  tools?: JobTool[] | null;
  /** An earlier execution, whose rows, variables, files, seed, profile and environment revision are inherited. */
  edited_from?: string | null;
  /** Strings kept for audit. */
  labels?: Record<string, string> | null;
}

/** One run of one piece of code. */
export interface Execution {
  id: string;
  status: Status;
  /** The tool message for the model: at most 40,000 bytes. */
  text: string;
  /** The variable `result`, else a final expression's value. Absent when there is neither. */
  result?: unknown;
  /** The value of the code's last statement, when that is not the result. Absent otherwise. */
  final_expression?: unknown;
  /** With `stderr`, at most 40,000 bytes; head and tail are kept. */
  stdout: string;
  stderr: string;
  /** 124 for a timeout. Null when the job did not end by itself or never started. */
  exit_code?: number | null;
  error?: Failure | null;
  /** Only if the judge kept the code from running or the output from being released. */
  judge?: Judgement | null;
  /** The calls to answer. Absent unless the status is `waiting`. */
  tool_calls?: ToolCall[];
  /** Absent unless the job was given tools. */
  tools?: ToolUse | null;
  /** Anything in this reply was cut; `truncation` says what. */
  output_incomplete: boolean;
  truncation: Cut[];
  tables: Table[];
  figures: OutputFile[];
  files: OutputFile[];
  sources: Sources;
  /** The rows that the code named with `tallybox.cite`. */
  citations: Citation[];
  warnings: string[];
  /** The latest reports of `tallybox.progress`, oldest first. */
  progress: Progress[];
  /** Failures in a row within the turn, this one included. */
  consecutive_failures: number;
  hashes: Hashes;
  seed: number | bigint;
  code: string;
  /** Null when `code` ran as Python. */
  call?: Call | null;
  return_var?: string | null;
  /** Null unless it is a notebook's cell. */
  notebook?: Cell | null;
  /** The files that were staged. */
  staged: StagedFile[];
  conversation_id?: string | null;
  turn_id?: string | null;
  edited_from?: string | null;
  replay_of?: string | null;
  /** The pinned check that this execution ran. */
  check?: CheckRun | null;
  labels: Record<string, string>;
  /** Absent from records that are older than this field. */
  runner?: Runner | null;
  backend: string;
  environment: RuntimeInfo;
  /** The libraries that were imported before the code arrived. */
  preloaded: string[];
  profile: Profile;
  limits: AppliedLimits;
  /** The preflight rules in force. */
  policy: string[];
  /** The names of the secrets given to the job. */
  secrets: string[];
  network: Network;
  metrics: Metrics;
  created_at: string;
  finished_at?: string | null;
}

/** Why an execution failed. */
export interface Failure {
  category: Category;
  kind: Kind;
  /** The exception's class, or the policy rule. */
  type?: string | null;
  message: string;
  /** The line of the submitted code, from 1. */
  line?: number | null;
  traceback?: string | null;
  /** What to do about it, for the model and for the application. */
  hint: string;
  /** The part of `hint` that a model can act on with its tool, which is what `text` gives. Absent when that is all. */
  model_hint?: string | null;
}

export interface File {
  id: string;
  name: string;
  media_type: string;
  bytes: number;
  sha256: Sha256;
  conversation_id?: string | null;
  /** The execution that wrote it. Null for an upload. */
  execution_id?: string | null;
  created_at: string;
}

export interface Hashes {
  code: Sha256;
  /** Null when the code had no inputs. */
  data?: Sha256 | null;
  /** Null until the execution has ended. */
  result?: Sha256 | null;
  /** The version of the manifests that `data` and `result` cover. */
  version: number;
}

/** What an image holds, as read from inside it. */
export interface Inventory {
  /** The Python version. */
  python: string;
  /** The CPU architecture. */
  arch: string;
  /** The exact version of each installed package. */
  packages: Record<string, string>;
}

/** A function or query of the application's, which a job may call. */
export interface JobTool {
  name: string;
  /** For the model. */
  description?: string | null;
  /** A JSON Schema of the arguments. Default: any. */
  parameters?: Record<string, unknown> | null;
  /** It gives rows, which become a result of the turn. */
  query?: boolean | null;
}

export type JudgeReason = "outside_workspace" | "code_from_data" | "escape" | "native_code" | "host_probe" | "network" | "sensitive_data" | "other" | "unavailable";

export type JudgedSide = "code" | "output";

/** What the judge held back, and why. */
export interface Judgement {
  side: JudgedSide;
  reason: JudgeReason;
}

export type Kind = "syntax_error" | "exception" | "missing_module" | "file_not_found" | "exit" | "crash" | "blocked" | "timeout" | "out_of_memory" | "process_limit" | "output_limit" | "interrupted" | "sandbox_lost" | "stopped";

/** The limits of a job. */
export interface Limits {
  /** The deadline. Time in the queue does not count. */
  timeout_seconds: number;
  min_timeout_seconds: number;
  max_timeout_seconds: number;
  memory_bytes: number;
  cpus: number;
  /** Processes and threads together. */
  processes: number;
  open_files: number;
  /** Rows and variables given to a job, as JSON. */
  rows_bytes: number;
  /** Parquet and Arrow results, earlier results, and JSON rows beyond `rows_bytes`. They count toward memory. */
  table_bytes: number;
  staged_bytes: number;
  /** Output files, figures and tables, each and in all. */
  output_bytes: number;
  /** How much is stored of each of stdout and stderr. */
  stream_bytes: number;
  /** How much is stored of the result, and of each table. */
  result_bytes: number;
  tables: number;
  figures: number;
  /** The number of output files. */
  entries: number;
  /** The size of `/workspace`. Like the next two, what it holds counts toward memory. */
  workspace_bytes: number;
  tmp_bytes: number;
  shm_bytes: number;
  network_connections: number;
  /** Sent and received together. */
  network_bytes: number;
}

/** A list that is never long enough to need pages. */
export interface List_WorkspaceEntry {
  items: WorkspaceEntry[];
}

export interface Metrics {
  queue_ms: number;
  wall_ms: number;
  cpu_ms: number;
  peak_rss_bytes: number;
  start?: Start | null;
}

export type ModelTool = {
  /** Always `function`. */
  type: string;
  function: ToolFunction;
} | {
  /** Always `function`. */
  type: string;
  name: string;
  description: string;
  parameters: Record<string, unknown>;
  /** Always false. The API's default is true, under which a model must fill in every optional argument. */
  strict: boolean;
} | {
  name: string;
  description: string;
  input_schema: Record<string, unknown>;
};

export interface Network {
  /** The hosts that the job asked for. */
  allowed: string[];
  /** Each `host:port` that it connected to. */
  contacted: string[];
  /** Each `host:port` that it was refused. */
  blocked: string[];
  bytes: number;
}

export interface NewAnswer {
  /** The model's final text, as plain text or Markdown. */
  text: string;
  /** The turn that it answers, which may be an earlier one. By default the current turn. */
  turn_id?: string | null;
}

export interface NewNotebook {
  /** Its cells then get this conversation's rows, and it is erased with the conversation. */
  conversation_id?: string | null;
  environment?: string | null;
  profile?: Profile | null;
  /** Environment variables. They are stored and exported with each cell, so give credentials as `secrets`. */
  env?: Record<string, string> | null;
  secrets?: string[] | null;
  network?: string[] | null;
  /** How long its sandbox waits for the next cell, up to the operator's `TALLYBOX_NOTEBOOK_IDLE`. */
  idle_seconds?: number | null;
  labels?: Record<string, string> | null;
}

export interface NewToken {
  conversation_id: string;
  /** At most a day; 900 by default. */
  ttl_seconds?: number | null;
}

export interface NewTurn {
  /** An id seen before opens nothing, so a retry is safe. */
  id?: string | null;
  /** `user` starts a turn; `repair` stays in the current one. */
  kind?: TurnKind | null;
  question?: string | null;
}

export type Notebook = NotebookSettings & ({
  id: string;
  conversation_id?: string | null;
  /** The number of its latest cell. */
  cells: number;
  /** It has a sandbox now. Without one, its next cell first rebuilds the variables. */
  is_live: boolean;
  created_at: string;
});

/** What a notebook supplies to each of its cells, ahead of its conversation's defaults. */
export interface NotebookSettings {
  environment?: string | null;
  profile?: Profile | null;
  /** Environment variables. They are stored and exported with each cell, so give credentials as `secrets`. */
  env: Record<string, string>;
  secrets?: string[] | null;
  network?: string[] | null;
  /** How long its sandbox waits for the next cell. Null for the operator's `TALLYBOX_NOTEBOOK_IDLE`, which is also the most. */
  idle_seconds?: number | null;
  labels: Record<string, string>;
}

/** Where a number comes from. Of several sources, the first in this order is given. */
export type NumberStatus = "computed" | "source" | "question" | "earlier" | "typed" | "unsupported";

/** What becomes of a cell when its notebook is run again. */
export type OnRebuild = "rerun" | "skip" | "drop";

export interface OpenedTurn {
  /** For a repair, the id of the turn that it stays in. */
  id: string;
  conversation_id: string;
  /** This request started the turn. */
  opened: boolean;
  /** It is the conversation's current turn. */
  current: boolean;
}

/** The execution, query result or question that holds a value. */
export interface Origin {
  /** The execution that gave it, or that cited its row. */
  execution_id?: string | null;
  /** The query result that holds it. */
  tool_call_id?: string | null;
  /** The turn of that execution, result or question. */
  turn_id?: string | null;
}

/** A figure or a file, to download from `/v1/files/{id}`. */
export interface OutputFile {
  id: string;
  name: string;
  /** A figure is `image/png` or `application/vnd.plotly.v1+json`. */
  media_type: string;
  bytes: number;
  sha256: Sha256;
}

export interface Page_Answer {
  items: Answer[];
  /** Pass it as `cursor` for the next page. Null on the last. */
  next_cursor?: string | null;
}

export interface Page_Execution {
  items: Execution[];
  /** Pass it as `cursor` for the next page. Null on the last. */
  next_cursor?: string | null;
}

export interface Page_Notebook {
  items: Notebook[];
  /** Pass it as `cursor` for the next page. Null on the last. */
  next_cursor?: string | null;
}

export interface Page_RecordedToolCall {
  items: RecordedToolCall[];
  /** Pass it as `cursor` for the next page. Null on the last. */
  next_cursor?: string | null;
}

export type PostedResult = ResultSummary & {
  /** The turn that it joined. */
  turn_id: string;
};

/** Why a request was turned down. */
export interface Problem {
  status: number;
  title: string;
  /** The cause, and where there is one the remedy. */
  detail: string;
  code: Code;
  /** On routes that run code: the same, written for the model. */
  text?: string | null;
}

export type Profile = "standard" | "heavy";

export interface Progress {
  message?: string | null;
  /** From 0 to 1. */
  fraction?: number | null;
}

/** What a query returned. Other fields are kept, and reach the code in `results`. */
export interface QueryResult {
  tool_call_id: string;
  tool?: string | null;
  /** `ok` (the default), `partial`, `error` or `pending`. */
  status?: string | null;
  /** The rows. Required when `status` is `ok` or `partial`. */
  data?: unknown[] | null;
  /** `truncated: true` marks the rows as incomplete. */
  meta?: Record<string, unknown> | null;
  assumptions?: unknown;
  source?: unknown;
  /** The query's arguments, which the console shows. Those of the call's pending mark are kept. */
  arguments?: Record<string, unknown> | null;
  /** Its name in `tallybox.sql`, `tallybox.frame` and `earlier`, unique in the conversation. By default `t1`, `t2`… */
  table_name?: string | null;
  /** Why the query failed. */
  error?: string | null;
  /** Refuse with `stale_turn` unless this is the current turn. */
  turn_id?: string | null;
}

export type QueryStatus = "ok" | "partial" | "error" | "pending" | "rejected";

export interface RecordedToolCall {
  id: string;
  name: string;
  arguments: Record<string, unknown>;
  status: ToolCallStatus;
  /** Absent for a query, whose rows are with its turn and in the execution's package. */
  result?: unknown;
  error?: string | null;
  /** Only for a query. */
  row_count?: number | null;
  /** `arguments` or `result` is cut to 8 KiB. The execution's package has them whole. */
  shortened: boolean;
}

export type Replay = Comparison & {
  /** The replay's own record. */
  execution: Execution;
};

export type RequireData = boolean | "if_queried";

/** What is known about a query result, without its values. */
export interface ResultSummary {
  /** Null only for a rejected post whose id could not be read. */
  tool_call_id?: string | null;
  tool?: string | null;
  /** The query's arguments, from the call's pending mark or its result. Long ones are shortened. */
  arguments?: Record<string, unknown> | null;
  /** Its name in `tallybox.sql`, `tallybox.frame` and `earlier`. Only a result with rows has one. */
  table_name?: string | null;
  status: QueryStatus;
  row_count: number;
  truncated: boolean;
  columns: Column[];
  /** How many columns there are, if `columns` does not list them all. */
  column_count?: number | null;
  /** The types that columns have in `df` and in SQL, where they differ from their `type` or say more. */
  frame_types?: Record<string, string>;
  /** The declared types that JSON rows do not show by themselves. They are an input of each job on the rows. */
  declared_types?: Record<string, string>;
  /** How the rows are stored. Absent for JSON. */
  format?: RowsFormat;
  /** The size of the stored rows. */
  bytes: number;
  /** The hash of the stored rows. */
  sha256?: Sha256 | null;
  /** The hash of the file that the rows were read from, if they came as one. */
  file_sha256?: Sha256 | null;
  error?: string | null;
  /** What was assumed, left out or found suspect in reading the rows. Each execution on them repeats it. */
  warnings: string[];
  /** The same, as a model's tool description gives it: with no cell's value. */
  warnings_without_values?: string[];
  /** It was rejected because its `tool_call_id` already had other rows, which are no longer used. */
  conflict?: boolean;
}

/** How a result's rows are stored, hashed and given to a job. */
export type RowsFormat = "json" | "parquet" | "arrow_stream" | "arrow_file";

/** The build of Tallybox that ran the code. */
export interface Runner {
  version: string;
  /** The hash of the Python that ran the job inside its sandbox. */
  guest_sha256: Sha256;
}

/** The interpreter and packages that ran the code. */
export type RuntimeInfo = Inventory & ({
  name: string;
  /** Null for `base`, which is the image as it is. */
  revision?: number | null;
  /** The revision's id, from which its image is found or built again. */
  revision_id?: string | null;
  /** The image's id. */
  image: string;
});

export type Sha256 = string;

export interface SourceTable {
  table_name: string;
  tool_call_id: string;
  /** Only for a table of an earlier turn. */
  turn_id?: string | null;
}

/** The query results behind an execution. */
export interface Sources {
  /** The entries of `results`, in order. */
  tool_call_ids: string[];
  /** The call whose rows are `data`. */
  data_ref?: string | null;
  /** This turn's calls that failed, are pending or were left out. */
  missing: string[];
  /** A source is partial or truncated, or was left out. */
  incomplete: boolean;
  /** The calls, then the earlier tables, and then those of `queried`, that are `partial` or have `meta.truncated`. */
  partial: string[];
  /** The calls in `missing` that have rows, which did not fit within the limit. */
  left_out: string[];
  /** What was assumed, left out or found suspect when these rows were read; those about `data` first. */
  warnings?: string[];
  /** The tables of earlier turns that the job was given. They are never `data`. */
  earlier?: string[];
  /** What each table's name stood for. Absent unless the job had earlier tables or could use names. */
  tables?: SourceTable[];
  /** The folders of large results that were hashed but not loaded, since the code showed no sign of reading them. */
  withheld?: string[];
  /** The job's own calls to query tools that gave rows, in order. */
  queried?: string[];
}

export interface StagedFile {
  name: string;
  bytes: number;
  sha256: Sha256;
}

/** Where a job's sandbox came from. */
export type Start = "cold" | "warm" | "loaded" | "reused";

export type Status = "queued" | "running" | "waiting" | "succeeded" | "failed" | "stopped";

export interface Table {
  name: string;
  columns: string[];
  /** The first rows, each an array. */
  rows: unknown[][];
  total_rows: number;
  /** The whole table is at `/v1/executions/{id}/outputs?name=` followed by this. */
  part: string;
}

export interface Token {
  /** Send it as `Authorization: Bearer`. */
  token: string;
  conversation_id: string;
  expires_at: string;
}

export interface Tolerance {
  relative: number;
  absolute: number;
}

/** A call that the application has to answer. */
export interface ToolCall {
  id: string;
  name: string;
  arguments: Record<string, unknown>;
}

export type ToolCallStatus = "waiting" | "answered" | "failed" | "unanswered";

export interface ToolFunction {
  name: string;
  description: string;
  parameters: Record<string, unknown>;
}

/** For a query tool whose rows were posted to the turn under the call's id, `id` alone is enough. */
export interface ToolResult {
  /** The call's. */
  id: string;
  /** Any JSON. For a query tool: its rows, or a whole query result. */
  result?: unknown;
  /** In place of `result`. The job gets it as a `ToolError`. */
  error?: string | null;
}

export interface ToolResults {
  results: ToolResult[];
}

/** The tools that a job was given, and its calls in sum. */
export interface ToolUse {
  /** The tools' names. */
  declared: string[];
  /** Those of them that are query tools. */
  queries: string[];
  calls: number;
  /** The calls that were answered with an error. */
  failed: number;
  /** Those of `failed` that the service refused, so that the application never saw them. */
  refused: number;
  /** The calls to query tools. */
  query_calls: number;
  /** The queries that gave no rows. */
  empty: number;
  argument_bytes: number;
  /** The size of the answers other than rows. */
  answer_bytes: number;
  row_bytes: number;
  /** For a replay or an edit: the execution that made the calls. This one was answered from that one's record. */
  answered_from?: string | null;
}

export interface Turn {
  id: string;
  question?: string | null;
  repairs: number;
  /** In call order. */
  results: ResultSummary[];
  /** The latest requests to run code that were refused for want of rows, oldest first. */
  refusals?: TurnRefusal[];
}

export type TurnKind = "user" | "repair";

export interface TurnRefusal {
  /** The refusal's stable name, such as `source_failed`. */
  code: string;
  detail: string;
  /** The start of the Python that was not run. */
  python: string;
  /** How many entries the turn's `results` had at the time. */
  after_results: number;
  at: string;
}

export type Verdict = "identical" | "close" | "different";

export interface WorkspaceEntry {
  /** Relative to `/workspace`. */
  path: string;
  bytes: number;
  sha256: Sha256;
}

export interface Routes {
  "DELETE /v1/conversations/{id}": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: never;
    event: never;
  };
  "DELETE /v1/notebooks/{id}": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: never;
    event: never;
  };
  "DELETE /v1/notebooks/{id}/files/{path}": {
    path: {
      id: string;
      path: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/answers/{id}": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: Answer;
    event: never;
  };
  "GET /v1/conversations/{id}": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: Conversation;
    event: never;
  };
  "GET /v1/conversations/{id}/answers": {
    path: {
      id: string;
    };
    query: {
      /** The `next_cursor` of the page before. */
      cursor?: string;
      /** From 1 to 200; 50 by default. */
      limit?: number;
    };
    headers: never;
    body: never;
    reply: Page_Answer;
    event: never;
  };
  "GET /v1/conversations/{id}/package": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/executions": {
    path: never;
    query: {
      conversation_id?: string;
      status?: Status;
      /** Any of the three hashes */
      hash?: string;
      /** `name=value`; it may be repeated */
      label?: string[];
      edited_from?: string;
      replay_of?: string;
      /** Created at or after this RFC 3339 time or UTC date */
      since?: string;
      /** Created before this RFC 3339 time or UTC date */
      until?: string;
      /** The `next_cursor` of the page before. */
      cursor?: string;
      /** From 1 to 200; 50 by default. */
      limit?: number;
    };
    headers: never;
    body: never;
    reply: Page_Execution;
    event: never;
  };
  "GET /v1/executions/{id}": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: Execution;
    event: never;
  };
  "GET /v1/executions/{id}/events": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: never;
    event: Event;
  };
  "GET /v1/executions/{id}/package": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/executions/{id}/result": {
    path: {
      id: string;
    };
    query: never;
    headers: {
      Range?: string;
    };
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/executions/{id}/stderr": {
    path: {
      id: string;
    };
    query: never;
    headers: {
      Range?: string;
    };
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/executions/{id}/stdout": {
    path: {
      id: string;
    };
    query: never;
    headers: {
      Range?: string;
    };
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/executions/{id}/tool-calls": {
    path: {
      id: string;
    };
    query: {
      /** The `next_cursor` of the page before. */
      cursor?: string;
      /** From 1 to 200; 50 by default. */
      limit?: number;
    };
    headers: never;
    body: never;
    reply: Page_RecordedToolCall;
    event: never;
  };
  "GET /v1/files/{id}": {
    path: {
      id: string;
    };
    query: never;
    headers: {
      Range?: string;
    };
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/notebooks": {
    path: never;
    query: {
      conversation_id?: string;
      cursor?: string;
      limit?: number;
    };
    headers: never;
    body: never;
    reply: Page_Notebook;
    event: never;
  };
  "GET /v1/notebooks/{id}": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: Notebook;
    event: never;
  };
  "GET /v1/notebooks/{id}/cells": {
    path: {
      id: string;
    };
    query: {
      /** The `next_cursor` of the page before. */
      cursor?: string;
      /** From 1 to 200; 50 by default. */
      limit?: number;
    };
    headers: never;
    body: never;
    reply: Page_Execution;
    event: never;
  };
  "GET /v1/notebooks/{id}/files": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: List_WorkspaceEntry;
    event: never;
  };
  "GET /v1/notebooks/{id}/files/{path}": {
    path: {
      id: string;
      path: string;
    };
    query: never;
    headers: {
      Range?: string;
    };
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/notebooks/{id}/ipynb": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/notebooks/{id}/package": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: never;
    event: never;
  };
  "GET /v1/tools": {
    path: never;
    query: {
      /** `openai` (the Chat Completions form) by default. */
      format?: "openai" | "openai-responses" | "anthropic";
      /** Describe this conversation's defaults and its turn's results. A token implies its own. */
      conversation_id?: string;
      /** `false` leaves the turn's results out, for definitions that are kept from turn to turn. */
      results?: boolean;
      /** The checks whose scripts the caller can send, comma-separated. Others are then offered only if they were registered with their `code`. By default every check is offered. */
      held_checks?: string;
      /** The most characters in a description; some providers refuse more than 1,024. What matters least is left out. */
      max_description_length?: number;
    };
    headers: never;
    body: never;
    reply: ModelTool[];
    event: never;
  };
  "PATCH /v1/conversations/{id}": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: ConversationChanges;
    reply: Conversation;
    event: never;
  };
  "POST /v1/checks/{name}/run": {
    path: {
      name: string;
    };
    query: never;
    headers: {
      /** A retry with the same key and body joins the first execution */
      "Idempotency-Key"?: string | null;
      /** `respond-async` answers 202 at once */
      Prefer?: string | null;
    };
    body: CheckRequest;
    reply: CheckResult;
    event: Event;
  };
  "POST /v1/conversations/{id}/answers": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: NewAnswer;
    reply: Answer;
    event: never;
  };
  "POST /v1/conversations/{id}/results": {
    path: {
      id: string;
    };
    query: {
      /** Required when the body is a file */
      tool_call_id?: string;
      tool?: string;
      turn_id?: string;
      /** The result's name in SQL and in `earlier` */
      table_name?: string;
      /** For a file: `ok` or `partial` */
      status?: string;
      /** For a file: the rows are incomplete */
      truncated?: boolean;
      /** For a file: that field, as JSON */
      meta?: string;
      /** For a file: that field, as JSON */
      assumptions?: string;
      /** For a file: that field, as JSON */
      source?: string;
      /** For a file: that field, as JSON */
      arguments?: string;
      /** For JSON or a file: Column types, as `zip:text,n:integer` or a JSON object: text, integer, number, decimal, boolean, date, datetime */
      types?: string;
      /** For a file: The texts that mean null in every column, comma-separated or a JSON list; replaces the guess */
      null_values?: string;
      /** For a file: The field separator: one character, or `comma`, `semicolon`, `tab`, `pipe` or `space` */
      delimiter?: string;
      /** For a file: The decimal mark: `point` or `comma` */
      decimal?: string;
      /** For a file: The text encoding, such as `utf-8`, `windows-1252` or `shift_jis`; a byte-order mark overrides it */
      encoding?: string;
      /** For a file: The line or sheet row that holds the column names, from 1; 0 when there is none */
      header_row?: string;
      /** For a file: The worksheet, by name or by position from 1 */
      sheet?: string;
      /** For a file: How to read a date such as 01/02/2024: `dmy` or `mdy`, or `ymd` for 24/02/01 */
      date_order?: string;
      /** For a file: Lines or sheet rows to leave out, such as `2,40-42` */
      skip_rows?: string;
      /** For a file: `keep` reads totals and notes below the table as data; the default is `auto` */
      footer?: string;
      /** For a file: `pad` fills a line that has too few fields with nulls; the default is `refuse` */
      short_rows?: string;
      /** For a file: `none` reads double quotes as ordinary characters; the default is `double` */
      quote?: string;
    };
    headers: never;
    body: QueryResult;
    reply: PostedResult;
    event: never;
  };
  "POST /v1/conversations/{id}/turns": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: NewTurn;
    reply: OpenedTurn;
    event: never;
  };
  "POST /v1/exec": {
    path: never;
    query: never;
    headers: {
      /** A retry with the same key and body joins the first execution */
      "Idempotency-Key"?: string | null;
      /** `respond-async` answers 202 at once */
      Prefer?: string | null;
    };
    body: ExecRequest;
    reply: Execution;
    event: Event;
  };
  "POST /v1/executions/{id}/replay": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: Replay;
    event: never;
  };
  "POST /v1/executions/{id}/stop": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: Execution;
    event: never;
  };
  "POST /v1/executions/{id}/tool-results": {
    path: {
      id: string;
    };
    query: {
      /** Required when the body is a file */
      tool_call_id?: string;
    };
    headers: {
      /** `respond-async` answers 202 once the answers are stored */
      Prefer?: string | null;
    };
    body: ToolResults;
    reply: Execution;
    event: never;
  };
  "POST /v1/files": {
    path: never;
    query: {
      /** The name that it is staged under. A multipart body's own file name will do instead. */
      name?: string;
      /** The file then belongs to this conversation, and is erased with it. */
      conversation_id?: string;
    };
    headers: never;
    body: never;
    reply: File;
    event: never;
  };
  "POST /v1/notebooks": {
    path: never;
    query: never;
    headers: never;
    body: NewNotebook;
    reply: Notebook;
    event: never;
  };
  "POST /v1/notebooks/{id}/interrupt": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: Notebook;
    event: never;
  };
  "POST /v1/notebooks/{id}/restart": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: Notebook;
    event: never;
  };
  "POST /v1/tokens": {
    path: never;
    query: never;
    headers: never;
    body: NewToken;
    reply: Token;
    event: never;
  };
  "PUT /v1/conversations/{id}": {
    path: {
      id: string;
    };
    query: never;
    headers: never;
    body: ConversationSettings;
    reply: Conversation;
    event: never;
  };
  "PUT /v1/notebooks/{id}/files/{path}": {
    path: {
      id: string;
      path: string;
    };
    query: never;
    headers: never;
    body: never;
    reply: WorkspaceEntry;
    event: never;
  };
}
