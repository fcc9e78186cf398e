-- Made-up visits for the example agent: 240 rows, the same on every run.
CREATE TABLE visits (rid TEXT PRIMARY KEY, day TEXT, clinic TEXT, age INTEGER, systolic INTEGER);

WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 240)
INSERT INTO visits
SELECT
    'v' || n,
    date('2024-01-01', '+' || n || ' days'),
    CASE n % 3 WHEN 0 THEN 'north' WHEN 1 THEN 'harbour' ELSE 'hill' END,
    25 + n * 7 % 53,
    105 + n * 7 % 53 / 2 + n * 11 % 17 + n % 3 * 3
FROM numbers;
