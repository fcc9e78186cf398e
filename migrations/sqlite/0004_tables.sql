-- Each result with rows has a name in its conversation. `folded` is that name in lower case, and `number` the 7 of `t7`.
CREATE TABLE table_names (
    result BIGINT PRIMARY KEY REFERENCES results ON DELETE CASCADE,
    owner  BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    name   TEXT NOT NULL,
    folded TEXT NOT NULL,
    number BIGINT
);
INSERT INTO table_names (result, owner, tenant, name, folded, number)
SELECT id, owner, tenant, 't' || number, 't' || number, number FROM (
    SELECT r.id, t.owner, r.tenant, row_number() OVER (PARTITION BY t.owner ORDER BY r.id) AS number
    FROM results r JOIN turns t ON t.id = r.turn WHERE r.sha256 IS NOT NULL
) AS numbered;
CREATE UNIQUE INDEX table_names_by_name ON table_names (owner, folded);
CREATE INDEX table_names_by_number ON table_names (owner, number);
CREATE INDEX table_names_in_order ON table_names (owner, result);

-- The latest requests to run code that a turn's rules refused.
CREATE TABLE refusals (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    turn     BIGINT NOT NULL REFERENCES turns ON DELETE CASCADE,
    tenant   TEXT NOT NULL,
    document TEXT NOT NULL
);
CREATE INDEX refusals_by_turn ON refusals (turn, id);
