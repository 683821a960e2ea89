"""Logins, TLS, limits, and bytes that are not the protocol."""

import random
import socket
import ssl
import struct
from contextlib import suppress

import pytest
import trustme
from impala.error import Error
from TCLIService.ttypes import THandleIdentifier, TSessionHandle
from thrift.Thrift import TApplicationException
from thrift.transport.TTransport import TTransportException

from headrace import OperationalError, ProgrammingError
from headrace.server.limits import Limits
from headrace.server.listener import Server, listening_address, tls_context
from support.server import (
    ENDLESS,
    HOST,
    PASSWORD,
    Calls,
    add_numbers,
    eventually,
    impyla,
    rows,
    serving,
)


def is_closed(connection):
    connection.settimeout(60)
    with suppress(ConnectionError):
        while connection.recv(4096):
            pass
    return True


@pytest.mark.parametrize("password", ["wrong", PASSWORD + "\0"])
def test_a_wrong_password_is_refused(server, password):
    with pytest.raises(TTransportException, match="password is wrong"), impyla(server, password):
        pass


def test_a_client_that_skips_the_login_is_told_how_to_log_in(server):
    with (
        pytest.raises(TApplicationException, match="auth_mechanism='PLAIN'"),
        impyla(server, auth_mechanism="NOSASL"),
    ):
        pass
    assert not server.clients.all()


def test_a_handle_is_nothing_without_its_secret(server):
    with Calls(server) as calls:
        calls.session = TSessionHandle(THandleIdentifier(calls.session.sessionId.guid, bytes(16)))
        assert calls.execute("SHOW TABLES").status.sqlState == "HY010"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "0"])
def test_other_addresses_need_tls(host):
    """Only the address is worked out. Nothing listens there."""
    with pytest.raises(ProgrammingError, match="needs TLS"):
        listening_address(host, 26002, encrypted=False)
    assert listening_address(host, 26002, encrypted=True)[1][1] == 26002


def test_a_port_in_use_is_reported(server):
    with pytest.raises(OperationalError, match="already in use"):
        Server(None, listening_address(HOST, server.port, False), b"x", None, Limits())


def test_tls(sql, tmp_path):
    authority, pem, trusted = trustme.CA(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(trusted)
    with pytest.raises(ProgrammingError, match="Cannot use the certificate"):
        tls_context(str(trusted), None)
    with (
        serving(sql, tls=tls_context(str(pem), None)) as server,
        socket.create_connection((HOST, server.port)),  # One that stalls holds up no other.
    ):
        with impyla(server, use_ssl=True, ca_cert=str(trusted), verify_cert=True) as cursor:
            assert rows(cursor, "SHOW DATABASES") == [("default",)]
        with pytest.raises((TTransportException, ConnectionError, ssl.SSLError)), impyla(server):
            pass


def test_random_bytes_harm_no_other_session(sql, server, cursor):
    add_numbers(sql, 1000)
    cursor.arraysize = 10
    cursor.execute("SELECT n FROM numbers ORDER BY n")
    before, chance = cursor.fetchmany(10), random.Random(0)
    call = struct.pack(">II", 0x80010001, 16) + b"ExecuteStatement" + bytes(4)
    for start in [b"", b"\x01", b"\x80\x01", b"GET / HTTP/1.1\r\n"] * 10:
        with socket.create_connection((HOST, server.port)) as stranger, suppress(OSError):
            stranger.sendall(start + chance.randbytes(chance.randrange(2000)))
    for start in [b"", call, call + b"\x0c\0\x01", call + b"\x0c\0\x09" * 20_000] * 10:
        with Calls(server) as calls:
            body = start + chance.randbytes(chance.randrange(200))
            calls.socket.write(struct.pack(">I", len(body)) + body)
    assert before + cursor.fetchall() == [(n,) for n in range(1000)]
    eventually(lambda: len(server.clients.all()) == 1)


def test_a_large_message_is_refused_and_the_session_goes_on(sql):
    with serving(sql, message_bytes=10_000) as server, Calls(server) as calls:
        with pytest.raises(TApplicationException, match="the limit is 10000"):
            calls.execute("SELECT '" + "x" * 1_000_000 + "'")
        assert calls.execute("SHOW TABLES").operationHandle


def test_sessions_and_their_statements_are_limited(sql):
    with serving(sql, sessions=1, operations=2) as server:
        with Calls(server) as calls:
            with pytest.raises(Error, match="--max-sessions"), impyla(server):
                pass
            first, _, third = (calls.execute("SHOW TABLES") for _ in range(3))
            assert "2 open statements" in third.status.errorMessage
            calls("CloseOperation", first.operationHandle)
            assert calls.execute("SHOW TABLES").operationHandle
            calls("CloseSession", calls.session)
        with impyla(server) as cursor:
            assert cursor.ping()


def test_connections_are_limited(server, cursor, monkeypatch):
    monkeypatch.setattr(Limits, "connections", 1)
    with socket.create_connection((HOST, server.port), timeout=5) as another:
        assert another.recv(1) == b""
    assert cursor.ping()


def test_silence_ends_a_login_or_a_session_but_not_a_running_statement(sql):
    add_numbers(sql)
    with (
        serving(sql, idle_seconds=1, login_seconds=1) as server,
        socket.create_connection((HOST, server.port)) as stranger,
        Calls(server) as busy,
    ):
        handle = busy.start(ENDLESS)
        with Calls(server) as idle:
            assert is_closed(idle.socket.handle)
        assert is_closed(stranger)
        eventually(lambda: len(server.clients.all()) == 1)
        assert not busy("CancelOperation", handle).status.errorMessage
