SELECT id, i, CAST(b AS BIGINT) b, CAST(x AS DOUBLE) x, CAST(m AS DECIMAL(10,2)) m,
       CAST(w AS DECIMAL(38,10)) w, s, n, CAST(d AS DATE) d, CAST(t AS TIMESTAMP) t, p, a, kv
FROM VALUES
  (1, 7, '9007199254740993', '2.675', '12.35', '1234567890123456789012.0123456789',
   'Hello big  World', '12', '2020-01-31', '2020-02-29 13:04:05.123456', true,
   array(3, 1, 2, 1), map('a', 1, 'b', 2)),
  (2, -3, '-1', '-0.5', '-0.05', '-0.0000000005',
   'héllo wörld ß', ' -7 ', '1969-12-31', '1969-12-31 23:59:59.5', false,
   array(5, NULL, 4), map('a', NULL)),
  (3, 0, '0', '0', '0', '0',
   '', '0', '2024-02-29', '2021-03-14 02:30:00', true,
   slice(array(1), 1, 0), map('z', 0)),
  (4, 2, '255', '12345678.125', '99999999.99', '3.5',
   ' a,b,,c ', '2147483647', '2000-01-02', '2021-11-07 01:30:00', false,
   array(2), map('b', -1)),
  (5, 2, '-4000000000', '0.00025', '-2.50', '-7.25',
   'a1b22.c\n', '+5', '1999-12-15', '1900-01-01 00:00:00', NULL,
   array(7, 7), map('c', 3)),
  (6, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
AS given(id, i, b, x, m, w, s, n, d, t, p, a, kv)
