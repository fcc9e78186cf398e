-- The SQLite migration of the same name explains these changes.

ALTER TABLE chunks DROP CONSTRAINT chunks_owner_fkey;
ALTER TABLE chunks RENAME COLUMN owner TO batch;

CREATE TABLE blobs (
    batch   BIGINT NOT NULL,
    sha256  TEXT NOT NULL,
    tenant  TEXT NOT NULL,
    size    BIGINT NOT NULL,
    state   TEXT NOT NULL,
    damaged BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (batch, sha256)
);
INSERT INTO blobs (batch, sha256, tenant, size, state)
SELECT batch, sha256, tenant, sum(length(bytes)),
       CASE row_number() OVER (PARTITION BY tenant, sha256 ORDER BY batch DESC) WHEN 1 THEN 'stored' ELSE 'spare' END
FROM chunks GROUP BY batch, sha256, tenant;
CREATE UNIQUE INDEX blobs_stored ON blobs (tenant, sha256) WHERE state = 'stored';
CREATE INDEX blobs_garbage ON blobs (tenant) WHERE state = 'garbage';
CREATE INDEX blobs_spare ON blobs (tenant, sha256) WHERE state = 'spare';

CREATE TABLE open_batches (
    batch    BIGINT PRIMARY KEY,
    tenant   TEXT NOT NULL,
    instance TEXT NOT NULL
);

CREATE INDEX parts_by_hash ON parts (tenant, sha256);
CREATE INDEX files_by_hash ON files (tenant, sha256);
CREATE INDEX results_by_hash ON results (tenant, sha256);

CREATE TABLE released (
    id     BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant TEXT NOT NULL,
    sha256 TEXT NOT NULL
);
CREATE INDEX released_by_tenant ON released (tenant);
INSERT INTO released (tenant, sha256)
SELECT tenant, sha256 FROM blobs b WHERE state = 'stored'
AND NOT EXISTS (SELECT 1 FROM parts WHERE tenant = b.tenant AND sha256 = b.sha256);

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

ALTER TABLE owners ADD COLUMN erased BIGINT NOT NULL DEFAULT 0;
CREATE OR REPLACE FUNCTION refuse_old_erasure() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN RAISE 'this version of Tallybox is too old for the database'; END $$;
CREATE TRIGGER owners_are_hidden_first BEFORE DELETE ON owners
FOR EACH ROW WHEN (OLD.erased = 0) EXECUTE FUNCTION refuse_old_erasure();
CREATE INDEX owners_by_use ON owners (erased, used_at);
CREATE INDEX conversations_by_tenant ON owners (tenant, id) WHERE conversation IS NOT NULL;

CREATE INDEX turns_by_owner ON turns (owner, repair_of, id);
CREATE INDEX turns_with_question ON turns (owner, id) WHERE question IS NOT NULL AND repair_of IS NULL;

CREATE TABLE execution_times (
    tenant   TEXT NOT NULL,
    block    BIGINT NOT NULL,
    earliest BIGINT NOT NULL,
    latest   BIGINT NOT NULL,
    PRIMARY KEY (tenant, block)
);
INSERT INTO execution_times (tenant, block, earliest, latest)
SELECT tenant, seq / 256, min(created_at), max(created_at) FROM executions GROUP BY tenant, seq / 256;

INSERT INTO tags (execution, tenant, tag)
WITH labels AS (SELECT execution, tenant, substr(tag, 7, 100) AS label FROM tags WHERE tag LIKE 'label%'),
     unpaired AS (SELECT execution, tenant FROM labels GROUP BY execution, tenant HAVING count(*) > 6)
SELECT execution, tenant, 'unpaired' FROM unpaired
UNION SELECT execution, l.tenant, e.status || chr(10) || label
      FROM labels l JOIN executions e ON e.seq = execution WHERE running_on IS NULL
UNION SELECT a.execution, a.tenant, 'pair' || chr(10) || a.label || chr(10) || b.label
      FROM labels a JOIN labels b ON b.execution = a.execution AND a.label < b.label COLLATE "C"
      WHERE a.execution NOT IN (SELECT execution FROM unpaired);

-- Only takes up room, which erasure is given when the disk is full. On SQLite a file does this.
CREATE UNLOGGED TABLE reserve (filler BIGINT NOT NULL) WITH (fillfactor = 10, autovacuum_enabled = false);
