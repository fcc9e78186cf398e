-- Each tenant's bytes are stored once. No chunk is rewritten, so this needs room only for the new indexes.

-- Chunks no longer belong to an owner. ALTER TABLE cannot drop a foreign key, and a new table would need as much free
-- space as the old one takes, so this follows SQLite's procedure for changes that leave the stored rows as they are.
-- The statements after it change the schema's version, which makes other connections read it again.
PRAGMA writable_schema = ON;
UPDATE sqlite_schema SET sql = 'CREATE TABLE chunks (
    batch  BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    seq    BIGINT NOT NULL,
    bytes  BLOB NOT NULL,
    PRIMARY KEY (batch, sha256, seq)
)' WHERE type = 'table' AND name = 'chunks';
PRAGMA writable_schema = RESET;

-- A blob's chunks are those with its `batch` and `sha256`. `state` is `writing`, `stored` or `garbage`, and only a
-- stored blob is read. One that is `damaged` has failed its hash, so the next write of the same bytes replaces it.
-- The further copies that this migration finds are `spare`, until the stored one has been seen to match its hash.
CREATE TABLE blobs (
    batch   BIGINT NOT NULL,
    sha256  TEXT NOT NULL,
    tenant  TEXT NOT NULL,
    size    BIGINT NOT NULL,
    state   TEXT NOT NULL,
    damaged BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (batch, sha256)
) WITHOUT ROWID;
INSERT INTO blobs (batch, sha256, tenant, size, state)
SELECT batch, sha256, tenant, sum(length(bytes)),
       CASE row_number() OVER (PARTITION BY tenant, sha256 ORDER BY batch DESC) WHEN 1 THEN 'stored' ELSE 'spare' END
FROM chunks GROUP BY batch, sha256, tenant;
CREATE UNIQUE INDEX blobs_stored ON blobs (tenant, sha256) WHERE state = 'stored';
CREATE INDEX blobs_garbage ON blobs (tenant) WHERE state = 'garbage';
CREATE INDEX blobs_spare ON blobs (tenant, sha256) WHERE state = 'spare';

-- The batches that a replica is still writing.
CREATE TABLE open_batches (
    batch    BIGINT PRIMARY KEY,
    tenant   TEXT NOT NULL,
    instance TEXT NOT NULL
);

-- A blob is in use while one of these three tables names it.
CREATE INDEX parts_by_hash ON parts (tenant, sha256);
CREATE INDEX files_by_hash ON files (tenant, sha256);
CREATE INDEX results_by_hash ON results (tenant, sha256);

-- Blobs that have lost a use, and may have had no other.
CREATE TABLE released (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    sha256 TEXT NOT NULL
);
CREATE INDEX released_by_tenant ON released (tenant);
INSERT INTO released (tenant, sha256)
SELECT tenant, sha256 FROM blobs b WHERE state = 'stored'
AND NOT EXISTS (SELECT 1 FROM parts WHERE tenant = b.tenant AND sha256 = b.sha256);

-- What counts against a tenant's quota: see src/store/usage.rs.
CREATE TABLE tenants (
    tenant TEXT PRIMARY KEY,
    bytes  BIGINT NOT NULL
);
INSERT INTO tenants (tenant, bytes)
SELECT tenant, sum(size) FROM (
    SELECT tenant, size FROM blobs WHERE state = 'stored'
    UNION ALL SELECT tenant, octet_length(record) FROM executions WHERE running_on IS NULL
    UNION ALL SELECT tenant, octet_length(summary) + octet_length(envelope) FROM results
    UNION ALL SELECT tenant, coalesce(length(question), 0) FROM turns
    UNION ALL SELECT tenant, octet_length(defaults) - length('{}') FROM owners
    UNION ALL SELECT tenant, octet_length(document) FROM translations
) AS sizes GROUP BY tenant;

-- An erased owner is hidden at once, and what it holds is then deleted in steps.
ALTER TABLE owners ADD COLUMN erased BIGINT NOT NULL DEFAULT 0;
-- A process of the first release that is still running would delete an owner and leave its bytes.
CREATE TRIGGER owners_are_hidden_first BEFORE DELETE ON owners WHEN OLD.erased = 0
BEGIN SELECT RAISE(ABORT, 'this version of Tallybox is too old for the database'); END;
CREATE INDEX owners_by_use ON owners (erased, used_at);
CREATE INDEX conversations_by_tenant ON owners (tenant, id) WHERE conversation IS NOT NULL;

CREATE INDEX turns_by_owner ON turns (owner, repair_of, id);
CREATE INDEX turns_with_question ON turns (owner, id) WHERE question IS NOT NULL AND repair_of IS NULL;

-- The first and last `created_at` of a tenant's executions whose `seq` / 256 is `block`. It turns a range of dates into
-- a range of keys, whatever the clocks did.
CREATE TABLE execution_times (
    tenant   TEXT NOT NULL,
    block    BIGINT NOT NULL,
    earliest BIGINT NOT NULL,
    latest   BIGINT NOT NULL,
    PRIMARY KEY (tenant, block)
) WITHOUT ROWID;
INSERT INTO execution_times (tenant, block, earliest, latest)
SELECT tenant, seq / 256, min(created_at), max(created_at) FROM executions GROUP BY tenant, seq / 256;

-- The tags for two filters at once, as src/store/tags.rs spells them.
INSERT INTO tags (execution, tenant, tag)
WITH labels AS (SELECT execution, tenant, substr(tag, 7, 100) AS label FROM tags WHERE tag LIKE 'label%'),
     unpaired AS (SELECT execution, tenant FROM labels GROUP BY execution, tenant HAVING count(*) > 6)
SELECT execution, tenant, 'unpaired' FROM unpaired
UNION SELECT execution, l.tenant, e.status || char(10) || label
      FROM labels l JOIN executions e ON e.seq = execution WHERE running_on IS NULL
UNION SELECT a.execution, a.tenant, 'pair' || char(10) || a.label || char(10) || b.label
      FROM labels a JOIN labels b ON b.execution = a.execution AND a.label < b.label
      WHERE a.execution NOT IN (SELECT execution FROM unpaired);
