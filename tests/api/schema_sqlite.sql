-- A line for each column, index and foreign key, in the same words as schema_postgres.sql.
WITH tables AS (SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name NOT LIKE '%sqlx%')
SELECT 'column ' || t.name || '.' || c.name || ' '
    || CASE c.type WHEN 'INTEGER' THEN 'bigint' WHEN 'BLOB' THEN 'bytea' ELSE lower(c.type) END
    || CASE WHEN c."notnull" OR c.pk THEN ' required' ELSE '' END
    || coalesce(' default ' || c.dflt_value, '')
FROM tables t, pragma_table_info(t.name) c
UNION ALL
SELECT 'index ' || t.name || ' (' || (SELECT group_concat(name, ',') FROM pragma_index_info(i.name)) || ')'
    || CASE WHEN i."unique" THEN ' unique' ELSE '' END
    || CASE WHEN i.partial THEN ' partial' ELSE '' END
FROM tables t, pragma_index_list(t.name) i
UNION ALL
-- An integer primary key is the table's own order, and is not listed as an index.
SELECT 'index ' || t.name || ' (' || c.name || ') unique'
FROM tables t, pragma_table_info(t.name) c WHERE c.pk AND c.type = 'INTEGER'
UNION ALL
SELECT 'reference ' || t.name || '.' || k."from" || ' to ' || k."table"
    || CASE WHEN k.on_delete = 'CASCADE' THEN ' cascade' ELSE '' END
FROM tables t, pragma_foreign_key_list(t.name) k
