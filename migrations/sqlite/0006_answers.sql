-- A receipt is written with the final record and never later, so older records have none.
ALTER TABLE executions ADD COLUMN receipt TEXT;

-- The model's final texts, checked. `document` is the JSON that callers receive.
CREATE TABLE answers (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    id       TEXT NOT NULL UNIQUE,
    turn     BIGINT NOT NULL REFERENCES turns ON DELETE CASCADE,
    owner    BIGINT NOT NULL,
    tenant   TEXT NOT NULL,
    receipt  TEXT NOT NULL,
    document TEXT NOT NULL
);
CREATE INDEX answers_by_turn ON answers (turn);
CREATE INDEX answers_by_owner ON answers (owner, seq);
