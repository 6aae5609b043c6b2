-- The demo: orders are placed and paid, a mistake is rolled back, and the table gains a column.
-- initdb: --wal-segsize=1
CREATE TABLE orders (id int PRIMARY KEY, item text, paid boolean);
-- start
INSERT INTO orders VALUES (1, 'kettle', false), (2, 'teapot', false);
BEGIN;
DELETE FROM orders;
ROLLBACK;
BEGIN;
ALTER TABLE orders ADD COLUMN note text;
UPDATE orders SET paid = true, note = 'gift' WHERE id = 1;
DELETE FROM orders WHERE id = 2;
COMMIT;
