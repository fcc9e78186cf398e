-- A line for each column, index and foreign key, in the same words as schema_sqlite.sql.
WITH tables AS (
    SELECT oid, relname AS name FROM pg_class
    WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND relname NOT LIKE '%sqlx%'
    AND relname <> 'reserve' -- On SQLite it is a file.
)
SELECT 'column ' || t.name || '.' || c.column_name || ' ' || c.data_type
    || CASE WHEN c.is_nullable = 'NO' THEN ' required' ELSE '' END
    || coalesce(' default ' || replace(c.column_default, '::text', ''), '')
FROM tables t JOIN information_schema.columns c ON c.table_schema = 'public' AND c.table_name = t.name
UNION ALL
SELECT 'index ' || t.name || ' ('
    || (SELECT string_agg(pg_get_indexdef(i.indexrelid, n, true), ',' ORDER BY n) FROM generate_series(1, i.indnatts) n)
    || ')'
    || CASE WHEN i.indisunique THEN ' unique' ELSE '' END
    || CASE WHEN i.indpred IS NOT NULL THEN ' partial' ELSE '' END
FROM tables t JOIN pg_index i ON i.indrelid = t.oid
UNION ALL
SELECT 'reference ' || t.name || '.' || a.attname || ' to ' || k.confrelid::regclass
    || CASE WHEN k.confdeltype = 'c' THEN ' cascade' ELSE '' END
FROM tables t
JOIN pg_constraint k ON k.conrelid = t.oid AND k.contype = 'f'
JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = k.conkey[1]
