-- Values whose text leaves memory in pieces, with short rows around them. A piece may end within a character.
CREATE TABLE long_values (bytes bytea, id int PRIMARY KEY, words text);
-- start
INSERT INTO long_values VALUES
    ('', 1, NULL),
    (repeat('ab', 600000)::bytea, 2, repeat(E'"é\n', 300001) || 'x' || repeat('é', 500000)),
    (NULL, 3, '');
