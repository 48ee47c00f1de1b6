-- Each column is compared with the field of the same name, ignoring case and underscores.
-- The index need not have updated_at: it tells which rows changed too recently to judge.
SELECT id, name, brand, price, stock, tags, released_at, updated_at
FROM products
