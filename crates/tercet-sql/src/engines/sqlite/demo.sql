-- The sample shop. Its "random" figures are arithmetic on row numbers, so every run has the same.

CREATE TABLE products ( -- What the shop sells
    name TEXT PRIMARY KEY,
    category TEXT NOT NULL,
    price REAL NOT NULL -- For one unit, in euros
);

CREATE TABLE customers (
    id INTEGER PRIMARY KEY,
    country TEXT NOT NULL, -- ISO 3166 code, such as DE
    segment TEXT NOT NULL CHECK (segment IN ('home', 'office', 'cafe'))
);

CREATE TABLE orders ( -- One product an order, from 2025-08 to 2026-07
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers (id),
    ordered_on TEXT NOT NULL, -- YYYY-MM-DD
    month TEXT NOT NULL, -- YYYY-MM
    product TEXT NOT NULL REFERENCES products (name),
    quantity INTEGER NOT NULL,
    total REAL NOT NULL, -- Quantity times price, in euros
    status TEXT NOT NULL CHECK (status IN ('open', 'shipped', 'delivered', 'cancelled'))
);

CREATE VIEW monthly_revenue AS
SELECT month, count(*) AS orders, sum(total) AS revenue
FROM orders
WHERE status <> 'cancelled'
GROUP BY month;

-- Prices are in quarters of a euro, which binary floats add up exactly.
INSERT INTO products VALUES
    ('Espresso beans', 'coffee', 14.5),
    ('Filter roast', 'coffee', 12.25),
    ('Decaf blend', 'coffee', 13.0),
    ('Green tea', 'tea', 7.5),
    ('Black tea', 'tea', 6.75),
    ('Paper filters', 'supplies', 4.25),
    ('Stoneware mug', 'tableware', 16.0),
    ('French press', 'equipment', 34.5),
    ('Hand grinder', 'equipment', 59.0),
    ('Pour-over kettle', 'equipment', 72.0);

WITH RECURSIVE draws (id, draw) AS (
    SELECT 1, 20250801
    UNION ALL
    SELECT id + 1, draw * 48271 % 2147483647 FROM draws WHERE id < 120
)
INSERT INTO customers
SELECT
    id,
    substr('DEDEDEFRFRNLESITSEPL', draw % 10 * 2 + 1, 2),
    CASE draw / 10 % 6 WHEN 0 THEN 'cafe' WHEN 1 THEN 'office' ELSE 'home' END
FROM draws;

WITH RECURSIVE draws (id, draw) AS (
    SELECT 1, 20260731
    UNION ALL
    SELECT id + 1, draw * 48271 % 2147483647 FROM draws WHERE id < 1200
),
-- The gaps between orders narrow over the year: the shop is growing.
dated AS MATERIALIZED (
    SELECT id, draw, date('2025-08-01', (id * (4800 - id) * 364 / 4320000) || ' days') AS day
    FROM draws
)
INSERT INTO orders
SELECT
    id,
    draw % 120 + 1,
    day,
    substr(day, 1, 7),
    name,
    draw / 120 % 4 + 1,
    (draw / 120 % 4 + 1) * price,
    CASE
        WHEN draw / 480 % 20 = 0 THEN 'cancelled'
        WHEN day >= '2026-07-15' AND draw / 480 % 20 < 14 THEN 'open'
        WHEN day >= '2026-07-08' THEN 'shipped'
        ELSE 'delivered'
    END
FROM dated
CROSS JOIN products ON products.rowid = min(draw / 9600 % 10, draw / 96000 % 14) + 1;
