-- The smallest, largest and oddest values of the scalar types.
CREATE TABLE numbers (b bool, small int2, medium int4, large int8, id oid);
CREATE TABLE strings (t text, v varchar(5), unlimited varchar, c char(5), one char, n name, raw bytea);
CREATE TABLE times (ts timestamp, tstz timestamptz, rounded timestamp(2));
-- start
INSERT INTO numbers VALUES
    (true, 32767, 2147483647, 9223372036854775807, 4294967295),
    (false, -32768, -2147483648, -9223372036854775808, 0),
    (NULL, 0, -1, 4294967296, 2147483648);
INSERT INTO strings VALUES
    ('', '', '', '', '', '', ''),
    ('''', '''''', '\', '''', '''', '''', ''''),
    ('null', 'é€😀', E'\t\r\n\x01\x7f', 'é€', '😀', repeat('n', 63), '\x00ff275c0a'),
    ('  padded  ', 'a    ', 'a|b', ' a', ' ', repeat('é', 40), (SELECT string_agg(set_byte('\x00', 0, i), '') FROM generate_series(0, 255) i));
-- A value's header grows from one byte to four, and becomes aligned, at 127 bytes.
INSERT INTO strings (t, unlimited, raw) SELECT repeat('t', n), repeat('''', n), repeat('r', n)::bytea FROM generate_series(120, 132) n;
-- A quote at each offset of a vector's width.
INSERT INTO strings (t) SELECT repeat('a', n) || '''' || repeat('z', 70 - n) FROM generate_series(0, 70) n;
INSERT INTO times SELECT t::timestamp, t::timestamptz, t::timestamp FROM unnest(ARRAY[
    'infinity', '-infinity', '4714-11-24 00:00:00 BC', '0001-12-31 23:59:59.999999 BC', '0001-01-01 00:00:00',
    '0005-02-29 12:00:00.5 BC', '0099-01-01', '1582-10-10', '1900-02-28 23:59:59.000001', '1969-12-31 23:59:59.9',
    '1999-12-31 23:59:59.999999', '2000-01-01', '2000-02-29 01:02:03.04', '2100-03-01 00:00:00.00012',
    '9999-12-31 23:59:59', '10000-01-01', '294276-12-31 23:59:59.99']) t;
INSERT INTO times VALUES ('294276-12-31 23:59:59.999999', '294276-12-31 23:59:59.999999+00');
INSERT INTO times SELECT t, t FROM generate_series(timestamp '4000-01-01 BC', '9000-01-01', '9973 days 01:01:01.001001') t;
