-- The SQLite migration of the same name explains these tables.

CREATE TABLE notebooks (
    seq          BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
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

CREATE TABLE notebook_files (
    seq      BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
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

ALTER TABLE instances ADD COLUMN url TEXT;
