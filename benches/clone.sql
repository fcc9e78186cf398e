-- Copies standalone executions, each with its scope (a row of `owners`), blobs, parts and tags. The table `clones` holds
-- each copy's number and the execution that it copies.
-- Ids and searchable hashes are random, as real ones are, so that the indexes grow as they would in use.
BEGIN;

INSERT INTO owners (id, tenant, used_at)
SELECT c.number, o.tenant, o.used_at
FROM clones c JOIN executions e ON e.seq = c.original JOIN owners o ON o.id = e.owner;

INSERT INTO chunks (owner, tenant, sha256, seq, bytes)
SELECT c.number, k.tenant, k.sha256, k.seq, k.bytes
FROM clones c JOIN executions e ON e.seq = c.original JOIN chunks k ON k.owner = e.owner
ORDER BY c.number;

INSERT INTO executions (seq, id, owner, tenant, status, created_at, record)
SELECT c.number, c.id, c.number, e.tenant, e.status, e.created_at, replace(e.record, e.id, c.id)
FROM clones c CROSS JOIN executions e ON e.seq = c.original;

INSERT INTO parts (execution, side, name, tenant, sha256, size)
SELECT c.number, p.side, p.name, p.tenant, p.sha256, p.size
FROM clones c CROSS JOIN parts p ON p.execution = c.original;

INSERT INTO tags (execution, tag, tenant)
SELECT c.number, iif(t.tag LIKE 'hash%', 'hash' || char(10) || lower(hex(randomblob(32))), t.tag), t.tenant
FROM clones c CROSS JOIN tags t ON t.execution = c.original;

COMMIT;
