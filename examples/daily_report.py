"""Joins an ORC table, a gzipped JSON log and a CSV drop with bad rows into an ORC report."""

import apache_beam as beam
from sample_data import make_sample_data

from headrace import Csv, Hfs, Json, OrcFile, SinkMode, Sql, Write

make_sample_data("out/data")
orders = Hfs(OrcFile.source().build(), "out/data/orders")
clicks = Hfs(Json("customer int, page struct<url:string>"), "out/data/logs/*.json.gz")
drop = Csv("id int, country string", bad_records_action="redirect", bad_record_path="out/rejects")
people = Hfs(drop, "out/data/drops")
report = Hfs(OrcFile.sink().build(), "out/report", SinkMode.REPLACE)

query = """
    SELECT country, count(*) AS customers, sum(spent) AS spent, sum(visits) AS checkouts
    FROM people
    JOIN (SELECT customer, sum(total) AS spent FROM orders GROUP BY customer) o ON o.customer = id
    LEFT JOIN (SELECT customer, count(*) AS visits FROM clicks
               WHERE page.url = '/checkout' GROUP BY customer) c ON c.customer = id
    GROUP BY country ORDER BY spent DESC"""

with beam.Pipeline("FnApiRunner") as p:
    p | Sql(query, orders=orders, clicks=clicks, people=people) | Write(report) | beam.Map(print)

for row in report.read().to_pylist():
    print(*row.values(), sep="\t")
