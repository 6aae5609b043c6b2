-- Long runs of like rows, and everything that can come between two of them.
CREATE TABLE runs (id int PRIMARY KEY, note text, amount bigint);
CREATE TABLE other (id int, filler text);
ALTER TABLE other ALTER filler SET STORAGE PLAIN;
ALTER TABLE other REPLICA IDENTITY FULL;
-- Several pages of index records lie between two of its rows.
CREATE TABLE indexed (id int, tags int[]);
CREATE INDEX ON indexed USING gin (tags) WITH (fastupdate = off);
CREATE TABLE "a table whose name is as long as a name can be, or very nearly" (
    "a column whose name is as long as a name can be, or very nearly" int, "and another that is too long for a short label" text
);
-- start
INSERT INTO runs SELECT i, CASE
    WHEN i % 701 = 0 THEN repeat('compressed', 900)
    WHEN i % 1103 = 0 THEN (SELECT string_agg(md5(n::text), '') FROM generate_series(i, i + 200) n)
    WHEN i % 97 = 0 THEN 'it''s' || repeat('.', i % 400)
    WHEN i % 13 > 0 THEN repeat('x', i % 70) END, (i - 2000)::bigint * i * i * i * i
FROM generate_series(1, 4000) i;
UPDATE runs SET amount = id WHERE id % 5 > 0 AND id < 1500;
UPDATE runs SET id = CASE WHEN id % 3 = 0 THEN -id ELSE id END WHERE id BETWEEN 2000 AND 2400;
INSERT INTO indexed SELECT i, ARRAY(SELECT generate_series(i * 1000, i * 1000 + 400)) FROM generate_series(1, 8) i;
INSERT INTO other SELECT i, repeat('y', 300 + i * 70) FROM generate_series(1, 100) i;
UPDATE other SET id = -id;
INSERT INTO "a table whose name is as long as a name can be, or very nearly" SELECT i, 'v' || i FROM generate_series(1, 5) i;

BEGIN;
INSERT INTO runs VALUES (5001, 'before', 1), (5002, 'before', 2);
SAVEPOINT lost;
INSERT INTO runs VALUES (5003, 'rolled back', 3), (5004, 'rolled back', 4);
ROLLBACK TO lost;
INSERT INTO runs VALUES (5005, 'between', 5);
SELECT FROM runs WHERE id = 1 FOR UPDATE;
INSERT INTO runs VALUES (5006, 'after a lock', 6);
SELECT FROM pg_logical_emit_message(true, repeat('long prefix ', 6000), 'between two rows');
INSERT INTO runs VALUES (5007, 'after a message', 7);
ALTER TABLE runs RENAME note TO remark;
INSERT INTO runs VALUES (5008, 'after DDL', 8), (5009, 'after DDL', 9);
INSERT INTO runs VALUES (5009, 'conflict', 0), (5010, 'speculative', 10) ON CONFLICT DO NOTHING;
INSERT INTO runs VALUES (5011, 'last', 11);
COMMIT;
DELETE FROM runs WHERE id % 4 > 0;
