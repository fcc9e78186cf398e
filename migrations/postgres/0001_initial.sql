-- The SQLite schema has the same tables and columns, and explains them; a test compares the two.

CREATE TABLE owners (
    id           BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant       TEXT NOT NULL,
    conversation TEXT,
    current_turn BIGINT,
    used_at      BIGINT NOT NULL,
    defaults     TEXT NOT NULL DEFAULT '{}',
    UNIQUE (tenant, conversation)
);

CREATE TABLE chunks (
    owner  BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    tenant TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    seq    BIGINT NOT NULL,
    bytes  BYTEA NOT NULL,
    PRIMARY KEY (owner, sha256, seq)
);

CREATE TABLE turns (
    id        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner     BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    tenant    TEXT NOT NULL,
    name      TEXT NOT NULL,
    repair_of BIGINT,
    failures  BIGINT NOT NULL DEFAULT 0,
    question  BYTEA,
    UNIQUE (owner, name)
);

CREATE TABLE results (
    id       BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    turn     BIGINT NOT NULL REFERENCES turns ON DELETE CASCADE,
    tenant   TEXT NOT NULL,
    sha256   TEXT,
    summary  TEXT NOT NULL,
    envelope TEXT NOT NULL
);
CREATE INDEX results_by_turn ON results (turn, id);

CREATE TABLE executions (
    seq             BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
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

CREATE TABLE tags (
    execution BIGINT NOT NULL REFERENCES executions ON DELETE CASCADE,
    tag       TEXT NOT NULL,
    tenant    TEXT NOT NULL,
    PRIMARY KEY (execution, tag)
);
CREATE INDEX tags_by_text ON tags (tenant, tag, execution);

CREATE TABLE parts (
    execution BIGINT NOT NULL REFERENCES executions ON DELETE CASCADE,
    side      TEXT NOT NULL,
    name      TEXT NOT NULL,
    tenant    TEXT NOT NULL,
    sha256    TEXT NOT NULL,
    size      BIGINT NOT NULL,
    PRIMARY KEY (execution, side, name)
);

CREATE TABLE translations (
    execution BIGINT NOT NULL REFERENCES executions ON DELETE CASCADE,
    language  TEXT NOT NULL,
    tenant    TEXT NOT NULL,
    document  TEXT NOT NULL,
    PRIMARY KEY (execution, language)
);

CREATE TABLE files (
    seq        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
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
    seq        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    tenant     TEXT NOT NULL,
    sha256     TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);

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
    sealed     BYTEA NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, variable)
);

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

CREATE TABLE instances (
    id   TEXT PRIMARY KEY,
    beat BIGINT NOT NULL
);

CREATE TABLE deployment (
    one BIGINT PRIMARY KEY CHECK (one = 1),
    id  TEXT NOT NULL
);
