-- pg_proc, pg_type and their TOAST tables are rewritten with values out of line, under an open transaction.
CREATE EXTENSION dblink;
CREATE TABLE events (id int);
CREATE PROCEDURE add_long_rows(name text) LANGUAGE plpgsql AS $$
DECLARE long text := (SELECT string_agg(md5(name || n), '') FROM generate_series(1, 300) n);
BEGIN
    EXECUTE format('CREATE FUNCTION %I() RETURNS text LANGUAGE sql AS %L', name, format('SELECT %L', long));
    EXECUTE format('CREATE DOMAIN %I AS text DEFAULT %L', name, long);
END $$;
CALL add_long_rows('early');
-- start
SELECT dblink_connect('slow', format('host=%s port=%s dbname=%s user=postgres', current_setting('unix_socket_directories'), current_setting('port'), current_database()));
SELECT dblink_exec('slow', 'BEGIN; INSERT INTO events VALUES (1)');
CALL add_long_rows('late');
VACUUM FULL pg_toast.pg_toast_1255, pg_toast.pg_toast_1247;
ALTER FUNCTION early RENAME TO earlier;
VACUUM FULL pg_proc, pg_type;
ALTER DOMAIN early RENAME TO earlier;
-- The output function of this type is a row of pg_proc in its new file.
CREATE TYPE counter;
CREATE FUNCTION counter_in(cstring) RETURNS counter LANGUAGE internal IMMUTABLE STRICT AS 'int4in';
CREATE FUNCTION counter_out(counter) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'int4out';
CREATE TYPE counter (INPUT = counter_in, OUTPUT = counter_out, LIKE = int4);
CREATE TABLE uses (a earlier, b late, c counter);
INSERT INTO uses (c) VALUES ('7');
VACUUM FULL pg_toast.pg_toast_1255, pg_proc;
DROP FUNCTION earlier, late;
SELECT dblink_exec('slow', 'INSERT INTO uses VALUES (''a'', ''b'', ''8''); COMMIT');
