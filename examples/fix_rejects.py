"""Loads a CSV drop with bad records, repairs the rejects, and loads those too."""

import tempfile
from pathlib import Path

import headrace

DROP = """\
id,mill,tonnes,milled
1,Ash Mill,12.5,2024-03-01
2,"Weir, Upper",7.25,14/03/2024
3,Pond Mill,9 t,2024-03-15
4,Lock Mill,3,2024-03-16
"""

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    (folder / "drop.csv").write_text(DROP)
    connection = headrace.connect(str(folder / "warehouse"))
    cursor = connection.cursor()
    cursor.execute("CREATE TABLE flour (id int, mill string, tonnes decimal(6,2), milled date)")

    cursor.execute(
        """LOAD DATA INPATH ? INTO TABLE flour OPTIONS (
            'BAD_RECORDS_ACTION' = 'REDIRECT',
            'BAD_RECORDS_LOGGER_ENABLE' = 'true',
            'BAD_RECORD_PATH' = ?)""",
        [str(folder / "drop.csv"), str(folder / "rejects")],
    )
    print("Loaded {}, rejected {}, skipped {}".format(*cursor.fetchone()))

    # The log says what is wrong with each record.
    for log in folder.glob("rejects/*/*.log"):
        for entry in log.read_text().splitlines():
            _file, line, _column, reason, _record = entry.split("\t", 4)
            print(f"  {line}: {reason}")

    # A redirect file is the header and the records as they came, so it loads like any other.
    for rejects in folder.glob("rejects/*/*.csv"):
        rejects.write_text(
            rejects.read_text().replace("14/03/2024", "2024-03-14").replace("9 t", "9")
        )
        cursor.execute("LOAD DATA INPATH ? INTO TABLE flour", [str(rejects)])
        print("Loaded {}, rejected {}, skipped {}".format(*cursor.fetchone()))

    for row in cursor.execute("SELECT * FROM flour ORDER BY id").fetchall():
        print(*row, sep="\t")
    connection.close()
