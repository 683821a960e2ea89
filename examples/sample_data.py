"""Makes the small warehouse that the daily report reads."""

import gzip
import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from pyarrow import orc

PEOPLE = """\
id,country
1,Norway
2,Chile
3,Japan
four,Chile
5,Norway
6,Japan,extra
"""


def make_sample_data(folder):
    root = Path(folder)
    for name in ("orders", "logs", "drops"):
        (root / name).mkdir(parents=True, exist_ok=True)

    ids = range(1000)
    orders = {
        "id": pa.array(ids, pa.int64()),
        "customer": pa.array([n % 6 + 1 for n in ids], pa.int32()),
        "total": pa.array([Decimal(n * 37 % 5000) / 100 for n in ids], pa.decimal128(10, 2)),
    }
    orc.write_table(pa.table(orders), root / "orders/000000_0")

    pages = ["/", "/search", "/item", "/checkout"]
    with gzip.open(root / "logs/clicks.json.gz", "wt") as log:
        for n in range(500):
            print(json.dumps({"customer": n % 5 + 1, "page": {"url": pages[n % 4]}}), file=log)

    (root / "drops/people.csv").write_text(PEOPLE)
