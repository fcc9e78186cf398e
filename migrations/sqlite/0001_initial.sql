-- The PostgreSQL schema has the same tables and columns; a test compares them.
-- Times are milliseconds since 1970. Order always comes from a key, never from a time.

-- Whatever owns stored bytes: a conversation, or (with no name) a lone execution or file.
-- Erasure deletes one row here, and the rest cascades. Ids are never reused.
CREATE TABLE owners (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant       TEXT NOT NULL,
    conversation TEXT,
    current_turn BIGINT,
    used_at      BIGINT NOT NULL,
    defaults     TEXT NOT NULL DEFAULT '{}',
    UNIQUE (tenant, conversation)
);

-- Blobs, in order of `seq`. They are shared by hash, but only within one owner. An empty blob has no chunk.
CREATE TABLE chunks (
    owner  BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    tenant TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    seq    BIGINT NOT NULL,
    bytes  BLOB NOT NULL,
    PRIMARY KEY (owner, sha256, seq)
);

-- A repair is a row whose `repair_of` is the turn that it stayed in.
CREATE TABLE turns (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    owner     BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    tenant    TEXT NOT NULL,
    name      TEXT NOT NULL,
    repair_of BIGINT,
    failures  BIGINT NOT NULL DEFAULT 0,
    question  BLOB,
    UNIQUE (owner, name)
);

-- `id` gives the call order: a final result takes over its pending row.
CREATE TABLE results (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    turn     BIGINT NOT NULL REFERENCES turns ON DELETE CASCADE,
    tenant   TEXT NOT NULL,
    sha256   TEXT,
    summary  TEXT NOT NULL,
    envelope TEXT NOT NULL
);
CREATE INDEX results_by_turn ON results (turn, id);

-- `record` is the JSON that callers receive. `live` is a running job's output so far, for followers on other replicas.
CREATE TABLE executions (
    seq             INTEGER PRIMARY KEY AUTOINCREMENT,
    id              TEXT NOT NULL UNIQUE,
    owner           BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    tenant          TEXT NOT NULL,
    status          TEXT NOT NULL,
    running_on      TEXT,
    stop_requested  BIGINT NOT NULL DEFAULT 0,
    idempotency_key TEXT,
    request_sha256  TEXT,
    created_at      BIGINT NOT NULL,
    live            TEXT,
    record          TEXT NOT NULL
);
CREATE INDEX executions_by_tenant ON executions (tenant, seq);
CREATE INDEX executions_by_owner ON executions (owner, seq);
CREATE INDEX executions_by_status ON executions (tenant, status, seq);
CREATE INDEX executions_unfinished ON executions (running_on) WHERE running_on IS NOT NULL;
CREATE UNIQUE INDEX executions_by_idempotency_key ON executions (tenant, idempotency_key)
    WHERE idempotency_key IS NOT NULL;

-- What an execution can be found by: its hashes, labels and parent.
CREATE TABLE tags (
    execution BIGINT NOT NULL REFERENCES executions ON DELETE CASCADE,
    tag       TEXT NOT NULL,
    tenant    TEXT NOT NULL,
    PRIMARY KEY (execution, tag)
) WITHOUT ROWID;
CREATE INDEX tags_by_text ON tags (tenant, tag, execution);

-- `side` is `code`, `input` or `output`.
CREATE TABLE parts (
    execution BIGINT NOT NULL REFERENCES executions ON DELETE CASCADE,
    side      TEXT NOT NULL,
    name      TEXT NOT NULL,
    tenant    TEXT NOT NULL,
    sha256    TEXT NOT NULL,
    size      BIGINT NOT NULL,
    PRIMARY KEY (execution, side, name)
) WITHOUT ROWID;

CREATE TABLE translations (
    execution BIGINT NOT NULL REFERENCES executions ON DELETE CASCADE,
    language  TEXT NOT NULL,
    tenant    TEXT NOT NULL,
    document  TEXT NOT NULL,
    PRIMARY KEY (execution, language)
);

-- Uploads, and (with `execution`) the figures and files that jobs wrote.
CREATE TABLE files (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    owner      BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    execution  BIGINT REFERENCES executions ON DELETE CASCADE,
    tenant     TEXT NOT NULL,
    name       TEXT NOT NULL,
    media_type TEXT NOT NULL,
    sha256     TEXT NOT NULL,
    size       BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX files_by_tenant ON files (tenant, seq);
CREATE INDEX files_by_owner ON files (owner, seq);
CREATE INDEX files_by_execution ON files (execution) WHERE execution IS NOT NULL;

CREATE TABLE api_keys (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    tenant     TEXT NOT NULL,
    sha256     TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);

-- A token ends with its conversation, and with the key that made it.
CREATE TABLE tokens (
    sha256     TEXT PRIMARY KEY,
    owner      BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    api_key    TEXT REFERENCES api_keys (id) ON DELETE CASCADE,
    tenant     TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX tokens_by_owner ON tokens (owner);

CREATE TABLE secrets (
    tenant     TEXT NOT NULL,
    variable   TEXT NOT NULL,
    name       TEXT NOT NULL,
    sealed     BLOB NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, variable)
);

-- Checks and environments belong to the administrator's tenant, and every tenant may use them.
CREATE TABLE checks (
    name     TEXT PRIMARY KEY,
    tenant   TEXT NOT NULL,
    document TEXT NOT NULL
);

CREATE TABLE environments (
    name        TEXT PRIMARY KEY,
    tenant      TEXT NOT NULL,
    version     BIGINT NOT NULL,
    building_on TEXT,
    document    TEXT NOT NULL,
    log         TEXT NOT NULL DEFAULT ''
);

-- The running replicas. One is alive while its `beat` keeps changing.
CREATE TABLE instances (
    id   TEXT PRIMARY KEY,
    beat BIGINT NOT NULL
);

CREATE TABLE deployment (
    one BIGINT PRIMARY KEY CHECK (one = 1),
    id  TEXT NOT NULL
);
