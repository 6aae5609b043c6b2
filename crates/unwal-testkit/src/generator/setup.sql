-- What the generated statements rely on. Nothing in this schema is ever chosen for one.
CREATE SCHEMA tools;
CREATE FUNCTION tools.noise(seed int, parts int) RETURNS text IMMUTABLE LANGUAGE sql
    AS $$ SELECT string_agg(md5(seed || '-' || part), '') FROM generate_series(1, parts) part $$;
CREATE TABLE tools.ballast (id int);
