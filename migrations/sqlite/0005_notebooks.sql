-- `cells` is the last number that was given out. `first_cell` is the one with which the interpreter started empty.
-- `resets` changes whenever a sandbox that holds the notebook must no longer be used. `holder` is the replica that runs
-- its cells, and through `syncs_asked` others ask it to store what background processes have written. A notebook that
-- has ended stays while its conversation does, so that its cells can be replayed.
CREATE TABLE notebooks (
    seq          INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    owner        BIGINT NOT NULL REFERENCES owners ON DELETE CASCADE,
    tenant       TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    settings     TEXT NOT NULL,
    carried      TEXT NOT NULL,
    cells        BIGINT NOT NULL DEFAULT 0,
    last_started BIGINT NOT NULL DEFAULT 0,
    first_cell   BIGINT NOT NULL DEFAULT 0,
    is_restarted BIGINT NOT NULL DEFAULT 0,
    is_ended     BIGINT NOT NULL DEFAULT 0,
    resets       BIGINT NOT NULL DEFAULT 0,
    file_changes BIGINT NOT NULL DEFAULT 0,
    syncs_asked  BIGINT NOT NULL DEFAULT 0,
    syncs_done   BIGINT NOT NULL DEFAULT 0,
    holder       TEXT
);
CREATE INDEX notebooks_by_owner ON notebooks (owner, seq);
CREATE INDEX notebooks_by_tenant ON notebooks (tenant, seq);
CREATE INDEX notebooks_to_sync ON notebooks (holder) WHERE syncs_asked > syncs_done;

-- `opening` and `closing` are the notes of src/domain/ledger. A cell is unfinished while it has no `closing`.
CREATE TABLE cells (
    execution  BIGINT PRIMARY KEY REFERENCES executions ON DELETE CASCADE,
    notebook   BIGINT NOT NULL REFERENCES notebooks ON DELETE CASCADE,
    tenant     TEXT NOT NULL,
    number     BIGINT NOT NULL,
    turn       BIGINT,
    is_command BIGINT NOT NULL,
    is_started BIGINT NOT NULL,
    opening    TEXT NOT NULL,
    closing    TEXT
);
CREATE UNIQUE INDEX cells_in_order ON cells (notebook, number);
CREATE INDEX cells_unfinished ON cells (notebook) WHERE closing IS NULL;

-- A notebook's workspace. A row with no `sha256` is a deleted file.
-- A change is `pending` until it has been among some cell's inputs, and then holds the notebook's `file_changes` of that
-- time. It was either made in the sandbox in a way that a rerun would not repeat, or put through the API. `is_put`
-- says that no sandbox has it yet.
-- `origin` says which rows went into the file, and `staged` is its hash when a request last staged it.
CREATE TABLE notebook_files (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    notebook BIGINT NOT NULL REFERENCES notebooks ON DELETE CASCADE,
    tenant   TEXT NOT NULL,
    path     TEXT NOT NULL,
    sha256   TEXT,
    size     BIGINT NOT NULL,
    pending  BIGINT NOT NULL,
    is_put   BIGINT NOT NULL,
    origin   TEXT,
    staged   TEXT,
    UNIQUE (notebook, path)
);
CREATE INDEX notebook_files_pending ON notebook_files (notebook) WHERE pending > 0;
CREATE INDEX notebook_files_by_hash ON notebook_files (tenant, sha256);

-- Where other replicas reach this one.
ALTER TABLE instances ADD COLUMN url TEXT;
