-- The SQLite migration of the same name explains these.

ALTER TABLE executions ADD COLUMN receipt TEXT;

CREATE TABLE answers (
    seq      BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id       TEXT NOT NULL UNIQUE,
    turn     BIGINT NOT NULL REFERENCES turns ON DELETE CASCADE,
    owner    BIGINT NOT NULL,
    tenant   TEXT NOT NULL,
    receipt  TEXT NOT NULL,
    document TEXT NOT NULL
);
CREATE INDEX answers_by_turn ON answers (turn);
CREATE INDEX answers_by_owner ON answers (owner, seq);
