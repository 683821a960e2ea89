"""Gets data into and out of test pipelines."""

import pickle
import uuid

import apache_beam as beam
import pyarrow as pa
from pyarrow import orc

from headrace import Hfs, OrcFile, ToRows


def orc_tap(folder, files=1, **columns):
    """A tap over ORC files that pyarrow wrote."""
    folder.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    for number in range(files):
        orc.write_table(
            table.take(list(range(number, len(table), files))), folder / f"{number}.orc"
        )
    return Hfs(OrcFile.source().build(), str(folder))


def collected(collection, folder):
    """Returns a function that gives the elements, once the pipeline has run in any process."""
    folder = folder / f"collected-{uuid.uuid4().hex}"
    folder.mkdir()

    def save(element):
        (folder / uuid.uuid4().hex).write_bytes(pickle.dumps(element))

    _ = collection | folder.name >> beam.Map(save)
    return lambda: [pickle.loads(file.read_bytes()) for file in folder.iterdir()]


def collected_rows(batches, folder):
    """Likewise, for the rows of batches as sorted tuples."""
    label = uuid.uuid4().hex
    rows = batches | f"rows {label}" >> ToRows() | f"tuples {label}" >> beam.Map(tuple)
    elements = collected(rows, folder)
    return lambda: sorted(elements(), key=lambda row: [(v is not None, v) for v in row])
