-- Values and commit times in a zone with daylight saving, before its first rule and after its last.
-- set: TimeZone=Australia/Lord_Howe
CREATE TABLE times (ts timestamp, tstz timestamptz);
-- start
INSERT INTO times SELECT t::timestamp, t::timestamptz FROM unnest(ARRAY[
    'infinity', '-infinity', '4714-11-24 00:00:00 BC', '0044-03-15 12:00 BC', '0001-01-01 00:00', '1800-01-01',
    '1883-11-18 16:59:59.999999', '1883-11-18 17:00', '1944-07-01', '1969-12-31 23:59:59.5', '2040-01-15', '2040-07-15',
    '9999-12-31 23:59:59', '10000-01-15', '10000-07-15', '200000-01-15', '200000-07-15', '294276-12-30']) t;
-- Every half hour of the days on which clocks change in either hemisphere, and the microsecond before.
INSERT INTO times SELECT NULL, day + half * interval '30 minutes' - early * interval '1 microsecond'
FROM unnest('{2024-03-10,2024-04-06,2024-10-05,2024-11-03,12024-03-10,12024-10-05}'::timestamptz[]) day,
     generate_series(0, 47) half, generate_series(0, 1) early;
