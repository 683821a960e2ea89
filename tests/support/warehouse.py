"""A warehouse in a temporary folder."""

import pytest

import headrace


class Warehouse:
    """Calling it runs one statement, and gives its rows. `{dir}` is the folder for other files."""

    def __init__(self, folder):
        self.dir = folder
        self.path = folder / "warehouse"
        self.connection = headrace.connect(self.path)

    def __call__(self, statement, parameters=None):
        cursor = self.connection.execute(statement.replace("{dir}", str(self.dir)), parameters)
        return cursor.fetchall() if cursor.description else None

    def script(self, script):
        self.connection.executescript(script.replace("{dir}", str(self.dir)))

    def column(self, statement):
        return [row[0] for row in self(statement)]

    def rows(self, table):
        """A table's rows in order, read with no pipeline."""
        columns = self.connection.tap(table).read().to_pydict().values()
        return sorted(zip(*columns, strict=True), key=repr)

    def file(self, name, text=""):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def error(self, statement, kind=headrace.Error):
        with pytest.raises(kind) as caught:
            self(statement)
        assert not isinstance(caught.value, headrace.InternalError), caught.value
        return str(caught.value)


@pytest.fixture
def sql(tmp_path):
    warehouse = Warehouse(tmp_path)
    yield warehouse
    warehouse.connection.close()
