-- Copies standalone executions, each with its scope (a row of `owners`), parts and tags. The table `clones` holds each
-- copy's number and the execution that it copies. Copies are a minute apart, from the start of 2020.
-- Ids and searchable hashes are random, as real ones are, so that the indexes grow as they would in use.
BEGIN;

INSERT INTO owners (id, tenant, used_at)
SELECT c.number, o.tenant, o.used_at
FROM clones c JOIN executions e ON e.seq = c.original JOIN owners o ON o.id = e.owner;

INSERT INTO executions (seq, id, owner, tenant, status, created_at, record)
SELECT c.number, c.id, c.number, e.tenant, e.status, 1577836800000 + c.number * 60000, replace(e.record, e.id, c.id)
FROM clones c CROSS JOIN executions e ON e.seq = c.original;

INSERT OR REPLACE INTO execution_times (tenant, block, earliest, latest)
SELECT tenant, seq / 256, min(created_at), max(created_at) FROM executions GROUP BY tenant, seq / 256;

INSERT INTO parts (execution, side, name, tenant, sha256, size)
SELECT c.number, p.side, p.name, p.tenant, p.sha256, p.size
FROM clones c CROSS JOIN parts p ON p.execution = c.original;

INSERT INTO tags (execution, tag, tenant)
SELECT c.number, iif(t.tag LIKE 'hash%', 'hash' || char(10) || lower(hex(randomblob(32))), t.tag), t.tenant
FROM clones c CROSS JOIN tags t ON t.execution = c.original;

-- Every conversation gets a turn for each hundredth copy, with the question and result of its first.
INSERT INTO turns (owner, tenant, name, question)
SELECT t.owner, t.tenant, c.id, t.question FROM clones c CROSS JOIN turns t WHERE c.number % 100 = 0 ORDER BY c.number;

INSERT INTO results (turn, tenant, sha256, summary, envelope)
SELECT t.id, r.tenant, r.sha256, r.summary, r.envelope
FROM results r JOIN turns first ON first.id = r.turn JOIN turns t ON t.owner = first.owner AND t.id > first.id;

UPDATE owners SET current_turn = (SELECT max(id) FROM turns WHERE owner = owners.id) WHERE conversation IS NOT NULL;

COMMIT;
