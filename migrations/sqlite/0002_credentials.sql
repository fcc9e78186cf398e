-- 1 when `sha256` covers the administrator's key as well as the token, so that the token ends when that key changes.
ALTER TABLE tokens ADD COLUMN is_bound INTEGER NOT NULL DEFAULT 0;

-- The hashes of console cookies that were signed out, until they would have expired anyway.
CREATE TABLE ended_sessions (
    sha256     TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);
