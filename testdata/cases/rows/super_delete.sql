-- Speculative inserts that lose a race and are taken back, with and without out-of-line values.
CREATE EXTENSION dblink;
CREATE TABLE stock (id int NOT NULL, label text, extra text);
ALTER TABLE stock ALTER label SET STORAGE EXTERNAL, ALTER extra SET STORAGE EXTERNAL;
-- Indexes are filled in order of creation, so this runs after the row is written and before its key is.
CREATE FUNCTION let_rival_win(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    IF id < 0 AND 'rival' = ANY (dblink_get_connections()) THEN
        PERFORM dblink_exec('rival', format('INSERT INTO stock VALUES (%s, ''rival'')', id));
    END IF;
    RETURN id;
END $$;
CREATE INDEX ON stock (let_rival_win(id));
ALTER TABLE stock ADD PRIMARY KEY (id);
-- start
SELECT dblink_connect('rival', format('host=%s port=%s dbname=%s user=postgres', current_setting('unix_socket_directories'), current_setting('port'), current_database()));
INSERT INTO stock VALUES (-1, 'loses') ON CONFLICT DO NOTHING;
INSERT INTO stock VALUES (-2, repeat('loses', 2000)) ON CONFLICT DO NOTHING;
INSERT INTO stock VALUES (-3, repeat('updates', 2000)) ON CONFLICT (id) DO UPDATE SET extra = excluded.label;
BEGIN;
INSERT INTO stock VALUES (1, repeat('a', 5000)), (-4, repeat('b', 90000)), (2, repeat('c', 5000)), (-5, 'd'), (3, 'e') ON CONFLICT DO NOTHING;
INSERT INTO stock VALUES (-6, repeat('f', 5000)) ON CONFLICT DO NOTHING;
INSERT INTO stock VALUES (4, 'plain, after a lost one');
SAVEPOINT s;
INSERT INTO stock VALUES (-7, repeat('g', 5000)) ON CONFLICT DO NOTHING;
RELEASE s;
DELETE FROM stock WHERE id = 1;
INSERT INTO stock SELECT i, 'spills between an insert and its confirmation' FROM generate_series(100, 1500) i ON CONFLICT DO NOTHING;
COMMIT;
