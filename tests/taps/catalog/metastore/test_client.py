import socket
import threading

import pytest

import headrace


@pytest.fixture
def port():
    """Bound, so that it is no one else's, but not yet listening."""
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        yield own


def uri_of(own):
    return f"thrift://127.0.0.1:{own.getsockname()[1]}"


@pytest.mark.parametrize(
    "uri", ["", "127.0.0.1", "http://127.0.0.1", "thrift://127.0.0.1:70000", 7]
)
def test_a_malformed_address_is_refused(uri, tmp_path):
    with pytest.raises(headrace.ProgrammingError, match="thrift://host:9083"):
        headrace.connect(tmp_path, metastore=uri)


def test_a_metastore_that_is_down_fails_the_connection(port, tmp_path):
    with pytest.raises(headrace.OperationalError, match=f"Cannot reach .*{uri_of(port)}"):
        headrace.connect(tmp_path, metastore=uri_of(port))


@pytest.mark.parametrize(
    "answer", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\x80\x01\x00\x02\0"]
)
def test_another_kind_of_server_is_named_as_the_cause(port, answer, tmp_path):
    def serve():
        with port.accept()[0] as peer:
            peer.recv(1000)
            peer.sendall(answer)

    port.listen()
    threading.Thread(target=serve, daemon=True).start()
    with pytest.raises(headrace.OperationalError, match=r"a metastore's port.*Kerberos"):
        headrace.connect(tmp_path, metastore=uri_of(port))


@pytest.mark.hive
def test_the_next_address_stands_in_for_one_that_is_down(hive, port, tmp_path):
    with headrace.connect(tmp_path, metastore=f"{uri_of(port)}, {hive.uri}") as connection:
        assert (hive.database,) in connection.execute("SHOW DATABASES").fetchall()
