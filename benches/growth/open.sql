-- Transactions that are all open at once, and take turns to write. It needs `ulimit -n` of 4,000.
-- conf: max_connections=1010
-- conf: max_files_per_process=4000
CREATE EXTENSION dblink;
CREATE TABLE notes (id int, note text);
-- start
DO $$
DECLARE
    clients int = 100;
    server text = format('host=%L dbname=app user=postgres', current_setting('unix_socket_directories'));
    batch text = 'INSERT INTO notes SELECT i, repeat(''x'', 80) FROM generate_series(1, 100) i';
    command text;
BEGIN
    PERFORM dblink_connect('client' || c, server) FROM generate_series(1, clients) c;
    FOREACH command IN ARRAY '{BEGIN}' || array_fill(batch, '{30}') || '{COMMIT}' LOOP
        PERFORM dblink_exec('client' || c, command) FROM generate_series(1, clients) c;
    END LOOP;
END $$;
