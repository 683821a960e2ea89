from headrace.sql.ddl.script import split


def test_semicolons_in_quotes_and_comments_end_nothing():
    script = "-- a; b\nSELECT ';', \"\\\";\", `;` /* ; */;;\n\n  USE x -- it's;\n; -- end"
    assert [(piece.line, piece.text) for piece in split(script)] == [
        (2, 'SELECT \';\', "\\";", `;` /* ; */'),
        (4, "USE x -- it's;\n"),
    ]


def test_a_lone_backslash_closes_its_string():
    script = r"LOAD x OPTIONS('ESCAPECHAR'='\'); SELECT '\';'"
    assert len(list(split(script))) == 2


def test_an_open_quote_runs_to_the_end():
    (piece,) = split("SELECT 'a; SELECT 2;")
    assert piece.end == len("SELECT 'a; SELECT 2;")
