ALTER TABLE tokens ADD COLUMN is_bound BIGINT NOT NULL DEFAULT 0;

CREATE TABLE ended_sessions (
    sha256     TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);
